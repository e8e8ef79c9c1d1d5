"""A kept reference saves time, and never stands in for one that would differ."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.measure.checking import judge, kept_arrays
from ridgepoint.measure.checking.kept_arrays import KeptArrays
from ridgepoint.spec.launch import Program
from ridgepoint.store.jobs import Candidate
from ridgepoint.store.reads import state_of
from support.lab import unsupervised
from support.scale import KERNEL, LAUNCH, outcomes, scale


@pytest.fixture
def is_computed(write, monkeypatch):
    monkeypatch.setattr(kept_arrays, "FEWEST_SECONDS", 0)
    monkeypatch.setattr(kept_arrays, "BYTES_A_SECOND", np.inf)
    table = str(Path(write("table.txt", "2")).absolute())

    def is_computed(*key):
        """As in a new worker, whose reference reads the table."""
        progress, calls = unsupervised(), []
        progress.reads = {}

        def compute():
            calls.append(progress.note_reads({table: state_of(table)}))
            return {"y": np.arange(1000.0) * float(Path(table).read_text())}

        found = KeptArrays(Path("kept"), progress).of(*key).or_else(compute)
        assert found["y"][1:3].tolist() == [i * float(Path(table).read_text()) for i in (1, 2)]
        assert table in progress.reads
        return bool(calls)

    return is_computed


def test_it_is_computed_again_for_another_key_an_edited_file_or_after_damage(is_computed, write):
    assert is_computed("a") and not is_computed("a")
    write("table.txt", "3")
    assert is_computed("a") and not is_computed("a")
    (file,) = Path("kept").glob("*/*.npy")
    for damaged in (file.read_bytes()[:-8] + bytes(8), b"", b"no array"):
        file.write_bytes(damaged)
        assert is_computed("a") and not is_computed("a")
    assert is_computed("b")


def test_what_was_used_longest_ago_makes_room(is_computed, monkeypatch):
    monkeypatch.setattr(kept_arrays, "MOST_BYTES", 20_000)
    assert all(map(is_computed, "abc"))
    assert not is_computed("c") and len(list(Path("kept").iterdir())) == 2


@pytest.mark.parametrize("fault", ["", " + (i == 37) * 1e-3f", " / (i != 0)"])
def test_comparing_on_the_device_gives_the_verdict_of_the_host(lab, write, monkeypatch, fault):
    write("mine.cu", KERNEL.replace("2 * x[i]", f"2 * x[i]{fault}"))
    planned = scale(write, kernels={"mine": LAUNCH})
    on_host = outcomes(lab.rows_of(planned))
    uploads, upload = [], judge.Judge._upload
    monkeypatch.setattr(judge, "COMPARED_ON_HOST", 0)
    monkeypatch.setattr(
        judge.Judge, "_upload", lambda *a: uploads.append(upload(*a)) or uploads[-1]
    )
    assert outcomes(lab.rows_of(planned)) == on_host and any(uploads)
    assert on_host["mine"].startswith("wrong" if fault else "ok")


@pytest.mark.parametrize(("error", "is_derived"), [(0, False), (3e-7, False), (1e-4, True)])
def test_after_timing_a_bound_is_derived_only_for_a_result_that_needs_it(
    cpu, write, monkeypatch, error, is_derived
):
    monkeypatch.setattr(judge, "COMPARED_ON_HOST", 0)
    scale(write)
    operation = load_operation("./scale")
    with closing(cpu.bench(operation.buffers(case := operation.case(4, 10)))) as bench:
        its = judge.Judge(bench, operation, case, None, 0, repeats=True)
        y = 2 * its.inputs()["x"]
        y[1, 2] *= 1 + error
        cpu.upload(bench.operands["y"].view(0), y)
        verdict = its.verdict(Candidate("", "own", {}, "", None), Program(()))
        assert ("derived" in vars(its.reference())) == bool(verdict.reason) == is_derived
