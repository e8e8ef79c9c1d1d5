"""The kernels in examples/languages, through `ridgepoint bench`."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

import ridgepoint
from ridgepoint.files import project_root

FOLDER = project_root() / "examples/languages"
PACKAGES = {
    "cupy": "cupy",
    "numba": "numba",
    "helion": "helion",
    "cute": "cutlass",
    "tilelang": "tilelang",
}


@pytest.mark.gpu
def test_each_whose_package_is_installed_is_right_and_timed(write, tmp_path):
    if not (names := [name for name, package in PACKAGES.items() if find_spec(package)]):
        pytest.skip("needs one of " + ", ".join(PACKAGES.values()))
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    result = ridgepoint.bench(
        *(f"in_{name}.py:with_{name}" for name in names), against="problem.py:gated"
    )
    mine = result.timings.query("kind == 'own'")
    assert list(mine["reason"]) == [""] * len(names)
    assert result.verdict == "right" and (mine["time_us"] > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"), [("cute", ""), ("tilelang", "{'kind': 'cuda', 'arch': 'sm_90a'}")]
)
def test_these_compile_without_a_gpu(name, arguments):
    if not find_spec(PACKAGES[name]):
        pytest.skip(f"needs {PACKAGES[name]}")
    code = f"import in_{name}; assert in_{name}.compiled.__wrapped__({arguments})"
    environment = os.environ | {"CUTE_DSL_ARCH": "sm_90a"}
    subprocess.run([sys.executable, "-B", "-c", code], cwd=FOLDER, env=environment, check=True)


@pytest.mark.slow
def test_helions_is_right_in_its_interpreter():
    if not find_spec("helion"):
        pytest.skip("needs helion")
    code = (
        "import in_helion, problem, torch; x, y = torch.randn(2, 3000);"
        "torch.testing.assert_close(in_helion.with_helion(x, y), problem.gated(x, y))"
    )
    environment = os.environ | {"HELION_INTERPRET": "1"}
    subprocess.run([sys.executable, "-B", "-c", code], cwd=FOLDER, env=environment, check=True)
