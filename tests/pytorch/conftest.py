import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, own_cache):
    pytest.importorskip("torch").manual_seed(0)
    return request.param
