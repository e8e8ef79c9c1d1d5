import pytest


@pytest.fixture(autouse=True)
def shared_builds(own_cache):
    """Every test here may run a layer."""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    pytest.importorskip("torch").manual_seed(0)
    return request.param
