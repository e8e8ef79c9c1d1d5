"""PyTorch extensions, as KernelBench's solutions write them."""

import pytest

from ridgepoint.errors import UserError
from support.scale import outcomes, scale

pytestmark = pytest.mark.slow

EXTENSION = '''
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void add(const float* x, float* y, int n) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) y[i] += x[i];
}
torch::Tensor twice(torch::Tensor x) {
  auto y = x.clone();
  add<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}
"""
built = load_inline("twice", "torch::Tensor twice(torch::Tensor);", SOURCE, functions=["twice"])

def twice(x):
    return built.twice(x)
'''


def test_without_a_gpu_an_extension_is_compiled(cpu, write):
    pytest.importorskip("torch")
    write("good.py", EXTENSION), write("bad.py", EXTENSION.replace("+= x[i]", "+= z[i]"))
    found = outcomes(cpu.rows_of(scale(write, callables={"good": "good.py:twice"})))
    assert found["good"] == "skipped: a function needs a GPU; its extension compiles"
    with pytest.raises(UserError, match=r"does not compile: cuda_sources.cu\(4\).*\"z\""):
        cpu.rows_of(scale(write, callables={"bad": "bad.py:twice"}))


@pytest.mark.gpu
def test_an_extension_on_the_default_stream_is_timed(project, write):
    pytest.importorskip("torch")
    write("good.py", EXTENSION)
    planned = scale(write, callables={"good": "../good.py:twice"}, shapes="4096x4096")
    project.configure(
        planned | {"operation": "../scale", "modes": "serial"}, budget_s=1, timeout_s=20
    )
    project.snakemake("tables")
    times = project.table("timings").groupby("kind")["time_us"].min()
    assert times["peer"] > 1.5 * times["floor"]  # The copy and the kernel are both in its time.
