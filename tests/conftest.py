import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from ridgepoint.device.probe import find_devices
from ridgepoint.runner.study import open_study
from ridgepoint.spec.card import CPU
from support.driver import build_driver
from support.lab import Lab
from support.project import Project

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The pipeline's tests start hundreds of jobs.


@cache
def card():
    return find_devices("auto")[0].card


def pytest_xdist_auto_num_workers():
    """Tests on a card must have it to themselves."""
    return min(8, len(os.sched_getaffinity(0))) if card().is_cpu else 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and card().is_cpu:
        pytest.skip("needs a GPU, and this machine has none")
    if item.get_closest_marker("gpu") and card().arch != "sm_90a":
        pytest.skip(f"needs a Hopper GPU, and this one is {card().arch}")


@pytest.fixture(scope="session")
def folder_of_all_workers(tmp_path_factory, worker_id):
    """CI names one, so that its sets of tests share their builds. It must start empty: a build
    there is not made again when a header changes."""
    if named := os.environ.get("RIDGEPOINT_TEST_BUILDS"):
        return Path(named)
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session")
def cpu(folder_of_all_workers):
    return Lab(CPU, folder_of_all_workers / "cpu")


@pytest.fixture(scope="session")
def gpu(folder_of_all_workers):
    return Lab(card(), folder_of_all_workers / "gpu")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def lab(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a user's file in a new working folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write


@pytest.fixture
def plan(write):
    def plan(text, *more_files, **overrides):
        write("config.yaml", text)
        return open_study(more_files, overrides).run

    return plan


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a project")


@pytest.fixture(scope="session")
def cache_of_calls(folder_of_all_workers, cpu):
    """With the builds of the other tests in it."""
    cpu.cpu(0)
    (ours := folder_of_all_workers / "cache" / "ridgepoint").mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (ours / "cpu").symlink_to(cpu.store.root)
    return ours.parent


@pytest.fixture
def own_cache(cache_of_calls, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_of_calls))


def pytest_configure():
    """Triton's own functions can be interpreted only if that was asked for at their import."""
    if card().is_cpu and find_spec("triton"):
        with patch.dict(os.environ, TRITON_INTERPRET="1"):
            import triton  # noqa: F401


def converted(bits, source, target, rounding):
    """Triton's interpreter loses the carry when it rounds to a narrow type."""
    types = {"fp32": np.float32, "bf16": ml_dtypes.bfloat16, "fp8e4nv": ml_dtypes.float8_e4m3fn}
    values, most = bits.view(types[source.name]), float(ml_dtypes.finfo(types[target.name]).max)
    return values.astype(np.float32).clip(-most, most).astype(types[target.name])


@pytest.fixture
def triton_on(monkeypatch):
    def triton_on(device):
        pytest.importorskip("torch")
        pytest.importorskip("triton")
        if (device == "cpu") != card().is_cpu:
            pytest.skip("Triton was imported for the card")
        monkeypatch.setenv("TRITON_INTERPRET", str(int(device == "cpu")))
        monkeypatch.setattr("triton.runtime.interpreter._convert_float", converted)

    return triton_on
