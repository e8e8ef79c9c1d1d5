import pytest

from ridgepoint import calls
from support.libraries import LIBRARIES


@pytest.fixture(autouse=True)
def in_own_cache(own_cache):
    pass


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.gpu] * ("cpu" not in name)) for name in LIBRARIES]
)
def library(request):
    return LIBRARIES[request.param]()


@pytest.fixture
def context(library):
    return calls.open_context(library.device)


@pytest.fixture
def on_cpu():
    return calls.open_context("cpu")
