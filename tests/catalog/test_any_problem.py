"""Every type in every role, inputs from files, and work that depends on the data."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import load_operation
from ridgepoint.errors import UserError
from ridgepoint.spec.buffers import ITEM_BITS
from support.scale import outcomes
from support.stand_in import race_rows

HEAD = "import numpy as np\nfrom ridgepoint.api import *\nOPERATION = Operation(dimensions=['N'], "
BYTES = """
def raw(a): return a.view("u1")
def right(x, c, state, y): raw(y)[:] = raw(x); raw(state)[:] = raw(c)
def last_bit(x, c, state, y): right(x, c, state, y); raw(y)[-1] ^= 1
def lazy(x, c, state, y): raw(y)[:] = raw(x)
"""


def declare(write, keys, functions="", **more):
    write("op/operation.py", f"{HEAD}{keys})")
    write("f.py", functions)
    names = [line[4:].partition("(")[0] for line in functions.splitlines() if line[:4] == "def "]
    how = {"arrays": "plain", "on_cpu": True}
    callables = {name: how | {"function": f"f.py:{name}"} for name in names if name != "raw"}
    return {"name": "a", "operation": "op", "shapes": 64, "callables": callables} | more


def statuses(rows):
    return {row["variant"]: row["status"] for row in rows}


@pytest.mark.parametrize("dtype", ITEM_BITS)
def test_every_type_serves_in_every_role(cpu, write, dtype):
    law = ", uniform=(-9, 9)" if dtype in ("i32", "i64") else ""
    roles = {"x": "input", "c": "constant", "state": "in_out", "y": "output"}
    operands = (
        f"{n!r}: Array(shape='2 * N', dtype={dtype!r}, role={r!r}{law})" for n, r in roles.items()
    )
    keys = f"operands={{{', '.join(operands)}}}, reference=lambda x, c: dict(y=x, state=c)"
    found = statuses(cpu.rows_of(declare(write, keys, BYTES)))
    if dtype.startswith("e"):  # There the last byte's last bit is one rounding.
        del found["last_bit"]
    assert found.pop("right") == "ok" and set(found.values()) == {"wrong"}


def test_integers_are_exact_even_where_fp64_is_not_and_none_may_stay_unwritten(cpu, write):
    keys = """operands={"y": Array(shape="N", dtype="i64", role="output")},
        reference=lambda N: np.r_[-1, np.full(N - 1, 2**62 + 1)]"""
    functions = """
def right(y): y[0] = -1; y[1:] = 2**62 + 1
def one_off(y): right(y); y[5] += 1
def skips_the_minus_one(y): y[1:] = 2**62 + 1
"""
    found = outcomes(cpu.rows_of(declare(write, keys, functions)))
    assert found["right"] == "ok: " and found["skips_the_minus_one"].startswith("wrong")
    assert f"y[5] = {2**62 + 2}, expected {2**62 + 1}" in found["one_off"]


def test_narrow_integers_do_not_wrap_in_the_reference_and_a_scalar_is_a_result(cpu, write):
    keys = """operands={"x": Array(shape="N", dtype="i8"),
        "y": Array(shape=(), dtype="i32", role="output")},
        reference=lambda x: x @ x"""
    functions = """
def right(x, y): y[0] = x.astype(int) @ x
def wraps(x, y): y[0] = x @ x
"""
    assert statuses(cpu.rows_of(declare(write, keys, functions))) == {
        "right": "ok",
        "wraps": "wrong",
    }


def test_fp64_is_held_to_its_own_precision(cpu, write):
    keys = """operands={"x": Array(shape="N, 500", dtype="fp64"),
        "y": Array(shape="N", dtype="fp64", role="output")},
        reference=lambda x: x.sum(1)"""
    functions = """
def in_order(x, y): y[:] = x.cumsum(1)[:, -1]
def in_fp32(x, y): y[:] = x.astype("f4").sum(1)
"""
    rows = cpu.rows_of(declare(write, keys, functions))
    flags = {row["variant"]: (row["status"], row["flags"]) for row in rows}
    assert flags == {"in_order": ("ok", ""), "in_fp32": ("ok", "less_precise")}


FILES = """operands={
    "w": Array(shape="N", dtype="bf16", role="constant", file="model.safetensors:layer.0.weight"),
    "order": Array(shape="N", dtype="i32", file="order{N}.npy",
                   trials={"other": {"file": "more.npz"}}),
    "y": Array(shape="N", role="output")}, reference=lambda w, order: w[order]"""
GATHERS = """
def right(w, order, y): y[:] = (w.astype("u4") << 16).view("f4")[order]
def knows_the_first(y): y[:] = range(63, -1, -1)
"""


@pytest.fixture
def files(write, tmp_path):
    planned = declare(write, FILES, GATHERS)
    weights = {"layer.0.weight": np.arange(64).astype(ml_dtypes.bfloat16), "bias": np.zeros(3)}
    save_file(weights, tmp_path / "op/model.safetensors")
    np.save(tmp_path / "op/order64.npy", np.arange(63, -1, -1))
    np.savez(tmp_path / "op/more.npz", order=np.arange(64), unused=np.zeros(1))
    return planned


def test_inputs_come_from_files_in_several_trials(cpu, files):
    found = outcomes(cpu.rows_of(files))
    assert found["right"] == "ok: " and found["knows_the_first"].startswith("wrong: on other")
    for declared in files["callables"].values():
        declared["kind"] = "own"
    assert set(outcomes(cpu.rows_of(files, edge=True)).values()) == {
        "skipped: no file gives order at this shape"
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("order64.npy", np.arange(5), r"a file gives order as \(5,\); its shape is \(64,\)"),
        ("order64.npy", np.arange(64) / 2, "values of order that i32 cannot hold"),
        ("order64.npy", np.array([{}]), "order64.npy cannot be read"),
        ("model.safetensors", b"version https://git-lfs", "model.safetensors cannot be read"),
        ("more.npz", None, "there is no file op/more.npz"),
    ],
)
def test_a_file_that_does_not_fit_is_named_before_compiling(
    cpu, files, tmp_path, name, content, message
):
    (path := tmp_path / "op" / name).unlink()
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(UserError, match=message):
        cpu.plan(files)


def test_the_floor_moves_the_bytes_that_drawn_lengths_make_useful(cpu, write):
    keys = """operands={"cache": Array(shape="N, 100"),
        "lengths": Array(shape="N", dtype="i32", below="100"),
        "y": Array(shape="N", role="output")},
        reference=lambda cache, lengths: (cache * (np.arange(100) < lengths[:, None])).sum(1),
        bytes_read=lambda lengths: {"cache": 4 * lengths.sum()}"""
    declare(write, keys)
    case = (operation := load_operation("./op")).case(64)
    filled = 4 * operation.timed_inputs(case, 7)["lengths"].sum()
    work = operation.work(case, 7)
    assert (work.nbytes, work.flops) == (filled + 2 * 4 * 64, 0) and filled < 0.7 * 4 * 6400
    floor = all_variants(operation, 7)["floor_vector"]
    (launch,) = floor.program(case, floor.defaults, cpu.card).steps
    assert launch.arguments[0].inputs[0].bytes == filled


COPY = """operands={"x": Array(shape="N"), "y": Array(shape="N", role="output")}, reference="""


@pytest.mark.parametrize("reference", ["lambda x: x.nothing", "lambda x: x[1:]", "lambda x: x)"])
def test_a_mistake_leaves_out_only_its_own_experiment(cpu, write, reference):
    other = {"name": "b", "operation": "lora", "shapes": "1x1x1x1", "variants": "naive"}
    run = cpu.plan(declare(write, COPY + reference), other)
    assert [jobs.name for jobs in run.experiments] == ["b"]
    assert run.mistakes["a"].startswith("op/operation.py")


def test_a_mistake_that_shows_only_at_a_large_shape_becomes_rows(cpu, write):
    functions = "def right(x, y): y[:] = x"
    planned = declare(write, COPY + "lambda x: x[:100]", functions, shapes=200_000)
    assert "crashed: the operation itself failed" in outcomes(cpu.rows_of(planned))["right"]


def test_a_function_prepares_from_the_constants_alone(cpu, write):
    keys = """operands={"x": Array(shape="N"), "w": Array(shape="N", role="constant"),
        "y": Array(shape="N", role="output")}, reference=lambda x, w: x * w"""
    planned = declare(write, keys, "def use(x, backwards, y): y[:] = x * backwards[::-1]")
    write(
        "f.py",
        "def use(x, backwards, y): y[:] = x * backwards[::-1]\n"
        "def pack(w): return {'backwards': w[::-1].copy()}\ndef cheat(x, w): return {}",
    )
    planned["callables"]["use"]["prepare"] = "pack"
    (row,) = race_rows(cpu, planned | {"shapes": 200}, ["use"], ["serial"])
    assert (row["status"], row["reason"], row["prepared"]) == ("ok", "", True)
    planned["callables"]["use"]["prepare"] = "cheat"
    with pytest.raises(UserError, match="unknown argument 'x'"):
        cpu.rows_of(planned)
