"""Operations in a user's folder, and the starters."""

import re
from dataclasses import replace

import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.cli.starter import write_starter
from ridgepoint.config.layers import plain_value, read_layer
from ridgepoint.errors import UserError
from ridgepoint.files import project_root
from ridgepoint.measure.checking import judge
from ridgepoint.measure.timing import rotation
from ridgepoint.measure.timing import timer as timing
from ridgepoint.report.render import draw_plots
from ridgepoint.report.source import read_measurements
from ridgepoint.store.jobs import Race
from ridgepoint.tables.aggregate import timing_rows
from ridgepoint.tables.ratios import read_timings
from ridgepoint.tables.schema import write_table
from support.faults import FAULTS
from support.scale import OPERATION, outcomes
from support.stand_in import race_rows

GATHER = """
from ridgepoint.api import Array, Function, Operation
from .maths import expected

OPERATION = Operation(
    dimensions=["Rows", "V"],
    options={"dtype": ["fp32", "fp16"], "shift": 0.5},
    operands={
        "table": Array(shape="V, 3", dtype="dtype", role="constant", uniform=(1, 2)),
        "ids": Array(shape="Rows", dtype="i32", below="V"),
        "y": Array(shape="Rows, 3", dtype="dtype", role="in_out"),
        "total": Array(shape="3", role="output"),
    },
    reference=expected,
    flops="Rows",
    callables={
        name: Function(function=f"maths.py:{name}", arrays="plain", on_cpu=True)
        for name in ("right", "no_last")
    },
)
"""
MATHS = """
def expected(table, ids, y, shift):
    return {"y": y + table[ids] + shift, "total": table[ids].sum(0)}

def right(table, ids, y, shift):
    y[:] = y.astype(float) + table[ids] + shift
    return table[ids].sum(0, dtype="float32")

def no_last(table, ids, y, shift):
    right(table, ids, y, shift)
    return table[ids[:-1]].sum(0, dtype="float32")
"""


def started(folder, operation=None):
    *_, config = write_starter(folder, operation)
    (experiment,) = plain_value(read_layer(config).content["experiments"])
    return experiment


def test_options_indices_and_several_results(cpu, write):
    write("ops/a gather/operation.py", GATHER)
    write("ops/a gather/maths.py", MATHS)
    planned = {"name": "a", "operation": "ops/a gather/", "shapes": {"rows": 50, "v": 7}}
    found = outcomes(cpu.rows_of(planned | {"options": {"dtype": "fp16", "shift": 2}}))
    assert found["right"] == "ok: " and "the worst is total[" in found["no_last"]


@pytest.mark.parametrize("by_rows", ["[]", "['x']"])
@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_the_checker_sees_every_chunk(cpu, write, monkeypatch, by_rows, fault):
    write("scale/operation.py", OPERATION.replace("    flops", f"    by_rows={by_rows}, flops"))
    monkeypatch.setattr(judge, "CHUNK_ELEMENTS", 20)
    operation, spoil = load_operation("./scale"), FAULTS.get(fault, lambda values: values)
    verdict = cpu.verdict_on(operation, operation.case(5, 9), lambda g: {"y": spoil(2 * g["x"])})
    assert bool(verdict.reason) == bool(fault)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("flops=", "flops", r":9: positional argument"),
        ("import Array", "import Aray", r":2: ImportError"),
        ("flops=", "flop=", r":4: flop: unknown key 'flop'. Did you mean 'flops'"),
        ('"output"', '"out"', r":6: role: found 'out'"),
        ('"output"', '"input"', r": operands: none has the role output"),
        ('role="output"', 'role="output", dtype="i33"', r": operands.y.dtype: unknown output type"),
        ('"M * N"', '"M * K"', r": flops: unknown name 'K'"),
        ('["M", "N"]', '["M", "N", "mode"]', r": dimensions: each should start with a capital"),
        ("lambda x:", "lambda x, y:", r": reference: unknown input 'y'"),
        ("OPERATION =", "OTHER =", r": .*should set OPERATION"),
        ("2 * x", "x[0]", r": .*the reference gives y as \(5,\); its shape is \(2, 5\)"),
        ("2 * x", "x.nothing", r":7: AttributeError"),
        ("2 * x", "x + float('nan')", r": .*the reference gives NaN"),
    ],
)
def test_a_mistake_names_their_file(cpu, write, old, new, message):
    write("scale/operation.py", OPERATION.replace(old, new))
    with pytest.raises(UserError, match=rf"^scale/operation\.py{message}"):
        operation = load_operation("./scale")
        cpu.verdict_on(operation, operation.case(2, 5), lambda given: {"y": given["x"]})


@pytest.mark.parametrize("has_flops", [True, False])
def test_the_starter_is_raced_and_drawn(cpu, write, tmp_path, monkeypatch, has_flops):
    monkeypatch.setattr(timing, "SAMPLE_US", 200)
    monkeypatch.setattr(rotation, "MOST_COPIES", 2)
    planned = started(tmp_path / "it's $(a)") | {"shapes": "2x40"}
    if not has_flops:
        file = tmp_path / "it's $(a)/operation.py"
        file.write_text(re.sub(r"flops=.*", 'flops="0",', file.read_text()))
    assert set(outcomes(cpu.rows_of(planned, edge=True)).values()) == {"ok: "}

    rows = race_rows(cpu, planned, ["block_per_row", "floor_vector"], ["serial"])
    (jobs,) = cpu.plan(planned | {"name": "mine"}).experiments
    timings = timing_rows(jobs, Race(jobs.checks[0], "", ("serial",), 3, 0), rows, {})
    write_table(tmp_path / "timings.parquet", timings, {}, ["M", "N"])
    (recorded,) = project_root().glob("results/recorded/*h100*")
    table, _ = read_timings(tmp_path)
    assert list(table["operation"]) == ["it's $(a)"] * 2 and set(table["bytes"]) == {800}
    draw_plots(
        replace(read_measurements(recorded), timings=table),
        tmp_path,
        {"mine": "it's $(a)"},
    )
    assert "block_per_row" in (tmp_path / "bandwidth-mine.svg").read_text()
    assert (tmp_path / "roofline.svg").exists() == has_flops
    assert not has_flops or "block_per_row" in (tmp_path / "roofline.svg").read_text()


@pytest.mark.parametrize(
    "name", ["gemm", "gemm_fp8", "lora", "cross_entropy", "cross_entropy_backward"]
)
def test_the_starter_for_each_of_our_operations_is_right(cpu, write, tmp_path, name):
    planned = started(tmp_path / "naive", name)
    cpu.plan(planned)
    planned["shapes"] = "x".join("3" * len(load_operation(name).dimensions))
    assert set(outcomes(cpu.rows_of(planned)).values()) == {"ok: "}


def test_a_starter_overwrites_nothing(write, tmp_path):
    write("mine/kernel.cu", "precious")
    with pytest.raises(UserError, match="exists already"):
        write_starter(tmp_path / "mine", None)
    with pytest.raises(UserError, match="Did you mean 'lora'"):
        write_starter(tmp_path / "other", "lara")
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["precious"]
