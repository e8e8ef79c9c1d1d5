"""The cache of builds, which all of a user's processes share."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ridgepoint import calls
from ridgepoint.build import toolchain
from ridgepoint.plan.builds import Builds
from ridgepoint.runtime import compiling
from ridgepoint.runtime.compiling import compile_if_missing
from ridgepoint.spec.card import Card
from ridgepoint.store.layout import Store
from ridgepoint.store.revisions import Revisions

H100 = Card("NVIDIA H100 80GB HBM3", "sm_90a", 132, 50 << 20, 227 << 10, "")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


@pytest.fixture
def build(write, store):
    write("mine.cu", '#include "name.cuh"\nextern "C" __global__ void NAME() {}\n')
    write("name.cuh", "#define NAME ours\n")
    return Builds(H100, toolchain.versions(), Revisions(store)).for_source("./mine.cu")


def test_a_build_that_another_process_made_meanwhile_from_other_headers_is_not_taken(
    write, store, build
):
    write("name.cuh", "#define NAME theirs\n")
    assert b"theirs" in store.build(compile_if_missing(build, store), "cubin").read_bytes()
    write("name.cuh", "#define NAME ours\n")
    assert b"theirs" not in store.build(compile_if_missing(build, store), "cubin").read_bytes()


def test_callers_that_start_together_compile_once(store, build, monkeypatch):
    jobs, run_job = [], compiling.run_job
    monkeypatch.setattr(compiling, "run_job", lambda *job: (jobs.append(job), run_job(*job)))
    with ThreadPoolExecutor(3) as pool:
        names = set(pool.map(compile_if_missing, [build] * 3, [store] * 3))
    assert names == {build.name} and len(jobs) == 1


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a file"))
    with pytest.raises(RuntimeError, match=r"cannot be compiled into .*Set XDG_CACHE_HOME"):
        calls.open_context("cpu")
