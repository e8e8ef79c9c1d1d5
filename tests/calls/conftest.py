import pytest

from ridgepoint import calls
from support.libraries import LIBRARIES


@pytest.fixture(scope="session")
def cache(tmp_path_factory, cpu):
    """With the builds of the other tests in it."""
    cpu.cpu(0)
    folder = tmp_path_factory.mktemp("cache")
    (folder / "ridgepoint").mkdir()
    (folder / "ridgepoint" / "cpu").symlink_to(cpu.store.root)
    return folder


@pytest.fixture(autouse=True)
def own_cache(cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))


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
