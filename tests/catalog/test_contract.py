"""What our operations can express, a user's can."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from ridgepoint import api, calls
from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import load_operation, shipped_operations
from ridgepoint.errors import UserError
from ridgepoint.measure.checking import judge
from ridgepoint.measure.timing import rotation
from ridgepoint.measure.timing import timer as timing
from ridgepoint.store.jobs import Race, plain
from ridgepoint.tables.aggregate import timing_rows
from ridgepoint.tables.dispatch import dispatch_table
from support.scale import KERNEL, OPERATION, outcomes
from support.stand_in import race_rows

RAGGED = """
import numpy as np
from ridgepoint.api import Array, Function, Operation, Trial

def half_full(rng, Rows, N):
    return {"lengths": rng.permutation([N // 2 - 1, N // 2 + 1] * (Rows // 2))}

OPERATION = Operation(
    dimensions=["Rows", "N"],
    operands={
        "x": Array(shape="Rows, N", trials={"large values": {"normal": (0, 1e6)}}),
        "lengths": Array(shape="Rows", dtype="i32"),
        "y": Array(shape="Rows", role="output"),
    },
    inputs={"half full": half_full, "empty rows": lambda Rows: {"lengths": np.zeros(Rows)}},
    reference=lambda x, lengths, N: (x * (np.arange(N) < lengths[:, None])).sum(1),
    flops=lambda lengths: lengths.sum(),
    bytes_read=lambda lengths: {"x": 4 * lengths.sum()},
    edge_shapes=[(2, 4)],
    callables={
        name: Function(function=f"sums.py:{name}", arrays="plain", on_cpu=True)
        for name in ("right", "reads_one", "clips")
    },
)
"""
SUMS = """
def right(x, lengths, y):
    y[:] = [row[:length].sum(dtype=float) for row, length in zip(x, lengths)]

def reads_one(x, lengths, y):
    right(x, lengths.clip(1), y)

def clips(x, lengths, y):
    right(x.clip(-1e3, 1e3), lengths, y)
"""
PLANNED = {"name": "test", "operation": "./mine", "shapes": "4x10"}
TWICE = 'Kernel(source="twice.cu", grid="M", block="N", arguments="x, y, N"'


def declare(write, *fields, operation=OPERATION):
    """The operation y = 2 x, with further fields."""
    text = operation.replace("import Array,", "import Array, Function, Kernel, Trial,")
    write("mine/operation.py", text.replace("    flops", f"    {', '.join(fields)}, flops"))
    write("mine/twice.cu", KERNEL)
    return load_operation("./mine")


def test_our_operations_are_of_the_public_class():
    assert {type(load_operation(name)) for name in shipped_operations()} == {api.Operation}


@pytest.fixture
def ragged(write):
    write("mine/sums.py", SUMS)
    return lambda old="", new="": write("mine/operation.py", RAGGED.replace(old, new))


def test_every_trial_is_checked_and_a_failure_names_its_own(cpu, ragged):
    ragged()
    found = outcomes(cpu.rows_of(PLANNED))
    assert found["right"] == "ok: "
    assert found["reads_one"].startswith("wrong: on empty rows, 4 out of bound")
    assert found["clips"].startswith("wrong: on large values, 4 out of bound")


def test_the_work_the_floor_and_the_copies_follow_the_timed_inputs(cpu, ragged, monkeypatch):
    ragged()
    monkeypatch.setattr(timing, "SAMPLE_US", 100)
    rows = race_rows(cpu, PLANNED, ["right", "floor_vector"], ["serial"])
    (jobs,) = cpu.plan(PLANNED).experiments
    timed = timing_rows(jobs, Race(jobs.checks[0], "", ("serial",), 3, 0), rows, {})
    nbytes = 4 * 20 + 16 + 16
    copies = math.ceil(3 * 2048 / nbytes) + rows[0]["calls_per_sample"]
    assert [(r["bytes"], r["flops"], r["copies"]) for r in timed] == [(nbytes, 20, copies)] * 2
    operation = load_operation("./mine")
    floor = all_variants(operation)["floor_vector"]
    traffic = floor.program(operation.case(4, 10), floor.defaults, cpu.card).steps[0].arguments[0]
    assert [span.bytes for span in traffic.inputs] == [80, 16, 0, 0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("np.zeros(Rows)", "np.zeros(3)", r"inputs gives lengths as \(3,\); its shape is \(2,\)"),
        ("np.zeros(Rows)", "np.full(Rows, 2**31)", "values of lengths that i32 cannot hold"),
        ('{"lengths": np.zeros(Rows)}', "{}", "lengths is i32, so it needs `below` or values"),
        ('{"lengths": np', '{"length": np', "unknown input 'length'. Did you mean 'lengths'"),
        ("(rng, Rows", "(random, Rows", "inputs: unknown input 'random'"),
        ("4 * lengths.sum()", "10**6", "bytes_read gives more than all of x"),
        ("rng.permutation", "rng.nothing", ":6: AttributeError"),
    ],
)
def test_a_mistake_in_the_inputs_names_the_file(cpu, ragged, old, new, message):
    ragged(old, new)
    with pytest.raises(UserError, match=rf"^mine/operation\.py.*{message}"):
        cpu.rows_of(PLANNED)


def test_an_exact_trial_allows_no_error_and_an_output_can_have_its_own_tolerance(cpu, write):
    write("mine/near.py", "def near(x, y):\n    y[:] = 2.001 * x")
    near = 'callables={"near": Function(function="near.py:near", arrays="plain", on_cpu=True)}'
    exact = (
        'inputs={"real": lambda: {}, Trial("ones", exact=True): lambda M, N: {"x": [[1] * N] * M}}'
    )
    declare(write, near, exact, operation=OPERATION.replace('"output"', '"output", tolerance=0.01'))
    assert outcomes(cpu.rows_of(PLANNED))["near"].startswith("wrong: on ones, 40 out of bound")


@pytest.mark.parametrize(
    "inputs", ["None", 'lambda rng, M, N: {"x": rng.integers(16, size=(M, N))}']
)
def test_four_bit_operands_lie_two_to_a_byte(lab, write, inputs):
    narrow = OPERATION.replace(
        '"x": Array(shape="M, N")', '"x": Array(shape="M, N", dtype="u4", below="16")'
    )
    kernels = f'kernels={{"twice": {TWICE})}}'
    operation = declare(write, kernels, f"inputs={inputs}", operation=narrow.replace("5)]", "6)]"))
    unpacks = KERNEL.replace("const float*", "const unsigned char*")
    write("mine/twice.cu", unpacks.replace("x[i]", "(x[i / 2] >> i % 2 * 4 & 15)"))
    assert outcomes(lab.rows_of(PLANNED)) == {"twice": "ok: "}
    assert operation.useful_bytes(operation.case(4, 10)) == 20 + 160
    write("mine/twice.cu", unpacks.replace("x[i]", "(x[i / 2] << i % 2 * 4 >> 4 & 15)"))
    assert outcomes(lab.rows_of(PLANNED))["twice"].startswith("wrong")
    with pytest.raises(ValueError, match="at 4x9: x is u4, so its rows need an even length"):
        lab.plan(PLANNED | {"shapes": "4x9"})


@pytest.mark.parametrize(("factor", "status"), [(2, "ok"), (3, "wrong")])
def test_a_reference_can_run_on_the_device(lab, write, monkeypatch, factor, status):
    write(
        "mine/exact.cu",
        f"""__global__ void exact(const float* x, double* value, double* size, int first) {{
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          value[i] = {factor} * x[first * blockDim.x + i], size[i] = 0;
        }}""",
    )
    launch = 'grid="rows", block="N", arguments="x, y_value, y_magnitude, first_row"'
    declare(
        write,
        f'kernels={{"twice": {TWICE})}}',
        f'device_reference=Kernel(source="exact.cu", {launch})',
    )
    monkeypatch.setattr(judge, "HOST_FLOPS", 0)
    monkeypatch.setattr(judge, "CHUNK_ELEMENTS", 30)
    rows = lab.check(lab.plan(PLANNED).experiments[0].checks[0])
    assert [row["status"] for row in rows if row["kind"] == "own"] == [status]


def test_a_users_winner_is_dispatched_and_called(cpu, write, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "ridgepoint").mkdir()
    (tmp_path / "ridgepoint" / "cpu").symlink_to(cpu.store.root)
    monkeypatch.setattr(timing, "SAMPLE_US", 100)
    monkeypatch.setattr(rotation, "MOST_COPIES", 2)
    narrow = f'"narrow": {TWICE}, where="N < 8")'
    declare(write, f'kernels={{{narrow}, "twice": {TWICE}, parameters={{"spare": [3, 4]}})}}')
    planned = PLANNED | {"variants": {"twice": {"spare": 4}}}
    run, rows = cpu.plan(planned), race_rows(cpu, planned, ["twice"], ["serial"])
    (jobs,) = run.experiments
    timings = pd.DataFrame(timing_rows(jobs, Race(jobs.checks[0], "", ("serial",), 3, 0), rows, {}))
    provenance = {"card": plain(cpu.card), "versions": {}, "commits": [], "sources": ["./mine"]}
    write("table.json", json.dumps(plain(dispatch_table(timings, provenance))))

    context = calls.open_context("cpu", table="table.json")
    expected = {
        (4, 10): ("table", "twice", 4),
        (2, 10): ("heuristic", "twice", 3),
        (2, 4): ("heuristic", "narrow", None),
    }
    for shape, wanted in expected.items():
        x, y = np.ones(shape, np.float32), np.zeros(shape, np.float32)
        choice = calls.prepare(calls.run, context, "./mine", x=x, y=y)
        calls.run(context, "./mine", x=x, y=y)
        assert (choice.source, choice.variant, choice.params.get("spare")) == wanted
        assert (y == 2).all()
    with pytest.raises(TypeError, match=r"^z: unknown operand"):
        calls.run(context, "./mine", x=x, z=y)
    with pytest.raises(ValueError, match=r"^operation: there is no file"):
        calls.run(context, "./none", x=x, y=y)
