"""Python functions as peers."""

import importlib.util

import pytest

from ridgepoint.errors import UserError
from ridgepoint.measure import task
from ridgepoint.measure.timing import rotation
from ridgepoint.measure.timing import timer as timing
from ridgepoint.tables.sources import peer_versions
from support.scale import outcomes, scale
from support.stand_in import race_rows

ON_THE_HOST = """
import os
import numpy as np
from helper import TWO

def writes(x, y, factor):
    np.multiply(x, factor, out=y)

def returns(x, M, unused=None):
    assert len(x) == M
    return TWO * x

def dodges(x, y):
    if "STAND_IN_REPLAYS" not in os.environ:  # As work on another stream, which no graph holds.
        y[:] = 2 * x

def scribbles(x, y):
    x *= 2
    y[:] = x

def absent(x):
    import no_such_module

def raises(x, y):
    return 1 / 0

def forgets(x):
    pass

def lazy(x):
    return np.asfortranarray(2 * x)

def misnames(x, out, n):
    pass

def in_its_own_words(source, target, M):
    target[:] = 2 * source

def returns_in_its_own_words(source):
    return 2 * source

def in_another_order(target, x):
    target[:] = 2 * x

KEPT = {}
def dodges_and_returns(x):
    if "STAND_IN_REPLAYS" not in os.environ:
        KEPT[x.ctypes.data] = 2 * x
    return KEPT[x.ctypes.data]
"""
IN_PYTORCH = """
import torch

def writes(x, y):
    torch.mul(x, 2, out=y)

def returns(x):
    return (x + 0) * 2

ELSEWHERE = torch.cuda.Stream() if torch.cuda.is_available() else None

def dodges(x, y):
    with torch.cuda.stream(ELSEWHERE):
        torch.mul(x, 2, out=y)
"""


@pytest.fixture
def host(write):
    write("peers.py", ON_THE_HOST)
    write("helper.py", "TWO = 2")

    def host(*names, **keys):
        keys = {"arrays": "plain", "on_cpu": True} | keys
        return scale(write, callables={n: {"function": f"peers.py:{n}"} | keys for n in names})

    return host


def test_a_function_is_checked_like_any_candidate(cpu, host):
    assert outcomes(cpu.rows_of(host("returns", "scribbles", "absent"))) == {
        "returns": "ok: ",
        "scribbles": "wrong: changed its input x",
        "absent": "skipped: needs the module no_such_module, which is not installed",
    }
    rows = cpu.rows_of(host("writes", parameters={"factor": [2, 3, 4]}, where="factor < 4"))
    assert [(row["kind"], row["status"]) for row in rows] == [("peer", "ok"), ("peer", "wrong")]
    assert outcomes(cpu.rows_of(host("raises", on_cpu=False))) == {
        "raises": "skipped: a function needs a GPU"
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("raises", r"peers\.py:25: ZeroDivisionError"),
        ("forgets", r"must return y, or take it as an argument"),
        ("lazy", r"should be \(4, 10\) of fp32, contiguous"),
        ("misnames", r"unknown argument 'out'"),
        ("retruns", r"unknown function 'retruns'. Did you mean 'returns'"),
    ],
)
def test_a_broken_function_says_why(cpu, host, name, message):
    """In a run, the worker turns this into the candidate's row."""
    with pytest.raises(UserError, match=message):
        cpu.rows_of(host(name))


def test_an_edit_to_its_file_measures_it_again(cpu, host, write):
    planned = host("returns")
    (check,) = cpu.plan(planned).experiments[0].checks
    task._require_planned_functions(check)
    write("peers.py", "")
    assert check.key not in cpu.plan(planned).checks
    with pytest.raises(UserError, match="returns was edited while the run was under way"):
        task._require_planned_functions(check)


@pytest.mark.parametrize("dodger", ["dodges", "dodges_and_returns"])
def test_returned_results_are_checked_after_timing_and_dodged_work_is_caught(
    cpu, host, monkeypatch, dodger
):
    monkeypatch.setattr(timing, "SAMPLE_US", 200)
    monkeypatch.setattr(rotation, "MOST_COPIES", 3)
    names = ("returns", dodger)
    *timed, dodged = race_rows(cpu, host(*names), names, ["serial", "chained"])
    assert [(row["variant"], row["reason"], row["copies"]) for row in timed] == [
        ("returns", "", 3 + 3)
    ] * 2
    assert dodged["status"] == "wrong" and "time_us" not in dodged
    assert "only the work on the stream that it is given" in dodged["reason"]


def test_pytorch_functions_get_tensors(lab, write):
    pytest.importorskip("torch")
    write("peers.py", IN_PYTORCH)
    callables = {n: {"function": f"peers.py:{n}", "on_cpu": True} for n in ("writes", "returns")}
    assert set(outcomes(lab.rows_of(scale(write, callables=callables))).values()) == {"ok: "}


IN_TRITON = """
import triton, triton.language as tl

@triton.jit
def twice(x, y, count, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, mask=i < count), mask=i < count)

def in_triton(x, y, num_warps):
    twice[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), BLOCK=256, num_warps=num_warps)
"""


@pytest.mark.gpu
def test_a_triton_kernel_is_swept(gpu, write):
    pytest.importorskip("triton")
    write("peers.py", IN_TRITON)
    peer = {"function": "peers.py:in_triton", "parameters": {"num_warps": [4, 8]}}
    rows = gpu.rows_of(scale(write, callables={"in_triton": peer}))
    assert [(row["status"], row["reason"]) for row in rows] == [("ok", "")] * 2


@pytest.mark.gpu
def test_on_the_card_only_the_function_on_another_stream_fails(project, write):
    pytest.importorskip("torch")
    callables = {name: f"../peers.py:{name}" for name in ("writes", "returns", "dodges")}
    write("peers.py", IN_PYTORCH)
    planned = scale(write, callables=callables, shapes="1024x4096") | {"operation": "../scale"}
    project.configure(planned, budget_s=1)
    project.snakemake(succeeds=False)
    found = outcomes(project.table("timings").query("kind == 'peer'").to_dict("records"))
    assert found["writes"] == found["returns"] == "ok: "
    assert found["dodges"].startswith("wrong: wrong in the timed graph")


def test_functions_in_two_folders_each_get_their_own_helper(cpu, write):
    for folder, factor in (("right", 2), ("wrong", 3), ("right_again", 2)):
        write(f"{folder}/factors.py", f"TWO = {factor}")
        write(
            f"{folder}/peer.py", "def twice(x, y):\n    import factors\n    y[:] = factors.TWO * x"
        )
    keys = {"arrays": "plain", "on_cpu": True}
    callables = {
        n: {"function": f"{n}/peer.py:twice"} | keys for n in ("right", "wrong", "right_again")
    }
    rows = cpu.rows_of(scale(write, callables=callables))
    assert {r["variant"]: r["status"] for r in rows} == {
        "right": "ok",
        "right_again": "ok",
        "wrong": "wrong",
    }


def test_arguments_with_other_names_bind_by_position_unless_that_is_in_doubt(cpu, host):
    names = ("in_its_own_words", "returns_in_its_own_words")
    assert outcomes(cpu.rows_of(host(*names))) == dict.fromkeys(names, "ok: ")
    with pytest.raises(UserError, match="unknown argument 'target'"):
        cpu.rows_of(host("in_another_order"))


AUTOTUNED = """
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 32)], key=["n"])
@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)

def tuned(x, y):
    twice[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
"""


def test_a_triton_kernel_that_tunes_itself_is_checked_without_a_gpu(cpu, write, monkeypatch):
    if not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # As a worker does.
    write("mine.py", AUTOTUNED)
    mine = {"function": "mine.py:tuned", "on_cpu": True}
    assert outcomes(cpu.rows_of(scale(write, callables={"mine": mine}))) == {"mine": "ok: "}


def test_an_edit_shows_in_the_versions_where_two_functions_share_a_name(cpu, write):
    def versions(first):
        write("first.py", first), write("second.py", "def twice(x): return 2 * x")
        planned = (
            scale(write, name=n, callables={"peer": f"{n}.py:twice"}) for n in ("first", "second")
        )
        return peer_versions(cpu.plan(*planned), cpu.store)["peer"]

    assert versions("def twice(x): return x + x") != versions("def twice(x): return x * 2")
