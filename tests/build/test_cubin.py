import pytest

from ridgepoint.build.source import first_error
from ridgepoint.errors import UserError
from ridgepoint.spec.card import Card
from support.lab import Lab, gemm_case

KERNELS = """
extern "C" __global__ void tidy(float* out) {
  __shared__ float tile[100];
  tile[threadIdx.x] = *out;
  __syncthreads();
  *out = tile[SIZE];
}
extern "C" __global__ void hungry(float* out, int n) {
  float values[48];
  for (float& value : values) value = *out++;
  for (int i = 0; i < n; ++i) for (int j = 0; j < 48; ++j) values[j] *= values[(j + 1) % 48];
  for (float value : values) *out++ = value / n;
}
"""


def test_resources_are_reported_for_each_kernel(cpu):
    kernels = cpu.result(cpu.build_text(KERNELS, defines={"SIZE": 3}))["kernels"]
    assert kernels["tidy"]["static_shared_bytes"] == 400
    assert kernels["hungry"]["static_shared_bytes"] == kernels["hungry"]["spill_store_bytes"] == 0
    assert kernels["hungry"]["registers"] > 48 > kernels["tidy"]["registers"] > 0


def test_flags_reach_the_compiler(cpu):
    build = cpu.build_text(KERNELS, flags="-DSIZE=3 --maxrregcount=32 --use_fast_math")
    hungry = cpu.result(build)["kernels"]["hungry"]
    assert hungry["registers"] <= 32 and hungry["spill_store_bytes"] > 0
    assert "FMUL.FTZ" in cpu.sass(build)
    assert cpu.result(build)["cpu_lacks"] == ""


def test_a_compile_error_names_its_line(cpu):
    result = cpu.result(cpu.build_text(KERNELS))
    assert result["status"] == "compile_error"
    assert '.cu(6): error: identifier "SIZE" is undefined' in result["reason"]


@pytest.mark.slow
def test_the_tuned_kernel_uses_tma_and_wgmma(tmp_path):
    lab = Lab(Card("A card", "sm_90a", 132, 50 << 20, 227 << 10, ""), tmp_path)
    build = lab.program("tma_wgmma", gemm_case(16, 16, 16))[1]
    sass = lab.sass(build)
    assert "UTMALDG" in sass and "QGMMA" in sass
    spilling = {name for name, used in lab.result(build)["kernels"].items() if used["stack_bytes"]}
    assert spilling <= {"tma_wgmma_m256"}  # It spills a little, outside its main loop.


def test_a_full_disk_is_no_compile_error_but_a_source_that_speaks_of_one_is(cpu):
    with pytest.raises(UserError, match="The next run tries again"):
        first_error("a.cu:9:1: fatal error: cannot write /tmp/a.ii: No space left on device")
    result = cpu.result(cpu.build_text('static_assert(false, "out of memory");'))
    assert result["status"] == "compile_error" and "out of memory" in result["reason"]
