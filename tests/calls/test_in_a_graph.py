import runpy

import pytest

from ridgepoint import calls
from ridgepoint.files import project_root

EXAMPLE = project_root() / "examples" / "llama_mlp.py"


@pytest.mark.gpu
def test_prepared_calls_are_captured_in_pytorchs_graph():
    torch = pytest.importorskip("torch")
    context, like = calls.open_context(), {"device": "cuda", "dtype": torch.bfloat16}
    x, w = (torch.zeros(shape, **like) for shape in ((64, 16384), (256, 16384)))
    y, z = torch.empty(64, 256, **like), torch.empty(64, 16384, **like)
    w.random_(-1, 2)
    steps = [((x, calls.Packed(w), y), {}), ((y, w, z), {"layout": "nn"})]  # Ours, then cuBLAS.
    for arguments, keywords in steps:
        calls.prepare(calls.gemm, context, *arguments, **keywords)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for arguments, keywords in steps:
            calls.gemm(context, *arguments, **keywords)
    for column in range(3):
        x.zero_()[:, column] = 1
        graph.replay()
        assert torch.equal(y, x @ w.T) and torch.equal(z, y @ w)


@pytest.mark.parametrize("device", ["cpu", pytest.param(0, marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_the_examples_layers_agree_with_pytorch(device, triton_on):
    triton_on(device)
    example = runpy.run_path(str(EXAMPLE))
    stack = example["Stack"](calls.open_context(device), device, 2, 144, 16, 272)
    x = stack.normal(4, 144).bfloat16()
    for result in (stack.ours(x), stack.ours(x, True), stack.library(x, example["cublaslt"])):
        assert 0 < stack.disagreement(x, result) < 0.08
