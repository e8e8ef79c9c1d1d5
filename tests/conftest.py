from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from ridgepoint.device.probe import find_device
from ridgepoint.plan.card import CPU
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


@cache
def card():
    return find_device("auto").card


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and card().is_cpu:
        pytest.skip("needs a GPU, and this machine has none")
    if item.get_closest_marker("gpu") and card().arch != "sm_90a":
        pytest.skip(f"needs a Hopper GPU, and this one is {card().arch}")


@pytest.fixture(scope="session")
def cpu(tmp_path_factory):
    return Lab(CPU, tmp_path_factory.mktemp("cpu"))


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    return Lab(card(), tmp_path_factory.mktemp("gpu"))


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def lab(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a project")
