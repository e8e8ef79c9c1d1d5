"""References in PyTorch, and files in KernelBench's form."""

import numpy as np
import pytest

from ridgepoint.catalog import torch_reference
from ridgepoint.catalog.loading import load_operation
from ridgepoint.errors import Unsupported
from ridgepoint.measure.timing import rotation
from ridgepoint.measure.timing.race import barred
from ridgepoint.tables.aggregate import _with_twins_excused
from support.scale import outcomes
from support.stand_in import StandIn, race_rows

torch = pytest.importorskip("torch")

OPERATION = """
import torch
from ridgepoint.api import Array, Operation

def reference(x, w, N):
    {body}

OPERATION = Operation(
    dimensions=["M", "N"],
    operands=dict(
        x=Array(shape="M, N", dtype="bf16"),
        w=Array(shape="N, N", dtype="bf16", role="constant"),
        y=Array(shape="M, N", dtype="bf16", role="output"),
    ),
    torch_reference=reference,
)
"""


def declared(write, body):
    write("op/operation.py", OPERATION.format(body=body))
    return {"name": "a", "operation": "op", "shapes": "16x16"}


def result(x, w):
    operation = load_operation("./op")
    return operation.results(operation.case(16, 16), {"x": x, "w": w}, range(16))["y"][0]


X, W = np.random.default_rng(0).normal(size=(2, 16, 16))


def test_it_computes_in_fp64_whatever_it_casts_to_and_races_as_the_baseline(lab, write):
    planned = declared(
        write, "return (x.float() @ w.to(torch.float32) + torch.ones(N) / 3).bfloat16()"
    )
    (row,) = lab.rows_of(planned)
    assert (row["variant"], row["kind"], row["status"]) == ("pytorch", "peer", "ok")
    assert load_operation("./op").baseline == "pytorch"
    np.testing.assert_allclose(result(X, W), X @ W + 1 / 3, rtol=1e-12)
    assert torch.get_default_dtype() is torch.float32


@pytest.mark.parametrize(("keys", "later"), [("tolerance=2**-7", set()), ("", {"keeps the cache"})])
def test_no_reference_frees_what_the_graphs_of_a_race_use(cpu, write, monkeypatch, keys, later):
    """The values come before any graph. Only deriving a bound calls the reference afterwards."""
    events, evaluate, capture = [], torch_reference._within_memory, StandIn.timed_graph

    def reference(*arguments):
        events.append("keeps the cache" if torch_reference._is_in_a_race else "empties it")
        return evaluate(*arguments)

    monkeypatch.setattr(rotation, "MOST_COPIES", 2)
    monkeypatch.setattr(torch_reference, "_within_memory", reference)
    monkeypatch.setattr(StandIn, "timed_graph", lambda *a: events.append("graph") or capture(*a))
    planned = declared(write, body := "return x * 3 * 5")  # It rounds twice.
    write("op/operation.py", f"{OPERATION.format(body=body)[:-2]}{keys})")
    assert [row["status"] for row in race_rows(cpu, planned, ["pytorch"], ["serial"])] == ["ok"]
    assert set(events[events.index("graph") :]) == {"graph", *later}


@pytest.mark.gpu
def test_a_function_with_large_temporaries_survives_the_references_of_its_race(project, write):
    planned = declared(write, "return (x @ w.repeat(1, 16)).unflatten(1, (16, N)).amax(1)")
    project.configure(planned | {"operation": "../op", "shapes": "4096x1024"}, budget_s=1)
    project.snakemake()
    rows = project.table("timings").query("kind == 'peer'")
    assert set(rows["status"]) == {"ok"}


def test_a_reference_that_cannot_race_is_still_the_reference(lab, write):
    (row,) = lab.rows_of(declared(write, "return x @ w.double()"))
    assert row["status"] == "skipped" and "working precision: op/operation.py:6" in row["reason"]


TIGHT = "if len(x) > 4: raise torch.OutOfMemoryError\n    "


def test_rows_are_halved_until_the_reference_fits(write):
    declared(write, TIGHT + "return (x @ w).softmax(-1)")
    np.testing.assert_allclose(result(X, W), torch.tensor(X @ W).softmax(-1), rtol=1e-12)


def test_rows_that_depend_on_each_other_are_not_cut(write):
    declared(write, TIGHT + "return (x @ w).softmax(0)")
    with pytest.raises(Unsupported, match="does not fit"):
        result(X, W)


PROBLEM = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, width, factor):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, 2 * width), nn.BatchNorm1d(2 * width))
        self.layers.append(nn.Dropout())
        self.factor, self.shift = factor, torch.randn(1)

    def forward(self, x, power):
        return self.layers(x) ** power * self.factor + self.shift.to(x.device)

batch_size, width = 4 * 1024, 1024
shape = (batch_size, width)
factor = 0.5

def get_inputs():
    return [torch.rand(*shape), 2]

def get_init_inputs():
    return [width, factor]
"""
NEW = """
import torch
import torch.nn as nn

class ModelNew(nn.Module):
    def __init__(self, width, factor):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, 2 * width), nn.BatchNorm1d(2 * width)
        self.factor, self.shift = factor, nn.Buffer(torch.randn(1))

    def forward(self, x, power):
        return self.norm(self.linear(x)).square() * self.factor + self.shift
"""
SMALL = {"name": "a", "operation": "level2/7_Linear.py", "shapes": {"batch_size": 24, "width": 8}}


def test_a_kernelbench_file_is_an_operation_at_its_own_sizes(cpu, write):
    write(
        "level2/7_Linear.py", PROBLEM + NEW + "\nraise SystemExit('an extension is compiled here')"
    )
    (jobs,) = cpu.plan({"name": "a", "operation": "level2/7_Linear.py"}).experiments
    (case,), operation = jobs.checks[0].cases, load_operation("./level2/7_Linear.py")
    assert (jobs.checks[0].operation_name, case.shape) == (
        "7_Linear",
        {"Batch_size": 4096, "Width": 1024},
    )
    assert operation.work(case).flops == 2 * 4096 * 1024 * 2048
    roles = [buffer.role.value for buffer in operation.buffers(case)]
    assert roles == ["input", *["constant"] * 4, "output"]
    assert [str(twin) for twin in jobs.edge_check.cases] == ["128x128"]


def test_a_model_new_is_a_candidate_from_that_file_or_another(lab, write):
    # No graph could hold the copy of a plain attribute to the card.
    on_the_card = PROBLEM.replace("torch.randn(1)", "nn.Buffer(torch.randn(1))")
    write("level2/7_Linear.py", on_the_card + NEW)
    write("other.py", NEW.replace(".square()", ".abs()"))
    rows = lab.rows_of(SMALL | {"callables": {"other": "other.py:ModelNew"}})
    assert {row["variant"]: (row["kind"], row["status"]) for row in rows} == {
        "ModelNew": ("own", "ok"),
        "other": ("own", "wrong"),
        "pytorch": ("peer", "ok"),
    }


def test_both_models_race(cpu, write, monkeypatch):
    monkeypatch.setattr(rotation, "MOST_COPIES", 2)
    write("level2/7_Linear.py", PROBLEM + NEW)
    rows = race_rows(cpu, SMALL, ["ModelNew", "pytorch"], ["serial"])
    assert outcomes(rows) == {"ModelNew": "ok: ", "pytorch": "ok: "}


MODEL = """
class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, x):
        return {forward}
"""
HEAD = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
HEAD += "rows = {rows}\nwidth = 64\n"
INPUTS = "def get_inputs(): return [torch.rand(rows, width)]\ndef get_init_inputs(): return []"
NORM = ("self.norm = nn.LayerNorm(width)", "self.norm(x)")


def problem(write, model, candidate, rows=8, **keys):
    """Each model is the body of its `__init__`, and what its `forward` returns."""
    head = HEAD.format(rows=rows)
    for file, name, (init, forward) in (("p", "Model", model), ("new", "ModelNew", candidate)):
        write(f"{file}.py", head + MODEL.format(name=name, init=init, forward=forward) + INPUTS)
    return {"name": "a", "operation": "p.py", "callables": {"new": "new.py:ModelNew"}} | keys


def verdicts(rows):
    return {row["variant"]: row.get("flags") or row["status"] for row in rows}


@pytest.mark.parametrize(
    ("model", "candidate", "verdict"),
    [
        (("pass", "x.relu()"), ("pass", "x.clone()"), "wrong"),
        (("pass", "x.clamp(0, 6)"), ("pass", "x.relu()"), "wrong"),
        (("pass", "x.log()"), ("pass", "x.abs().log()"), "ok"),
        (NORM, (NORM[0], "F.layer_norm(x, [width])"), "wrong"),
        (NORM, ("pass", "F.layer_norm(x, [width])"), "wrong"),
        (NORM, (NORM[0], "F.layer_norm(x, [width], self.norm.weight)"), "wrong"),
        (
            NORM,
            (
                "self.b, self.g = (nn.Parameter(f(1, width)) for f in (torch.zeros, torch.ones))",
                "F.layer_norm(x, [width]) * self.g + self.b",
            ),
            "ok",
        ),
        (
            NORM,
            (
                f"{NORM[0]}; self.both = torch.stack(list(self.parameters())).detach()",
                "F.layer_norm(x, [width], *self.both)",
            ),
            "weak_check",
        ),
        (("pass", "x + torch.randn(width)"), ("pass", "torch.randn(width) + x"), "ok"),
        (("pass", "x + torch.randn(width)"), ("pass", "0 * x"), "wrong"),
        (*[("m = self.m = nn.Linear(width, 8); self.f = lambda x: m(x)", "self.f(x)")] * 2, "ok"),
        (
            *[("self.f = nn.Sequential(nn.Linear(width, 8), nn.BatchNorm1d(8))", "self.f(x)")] * 2,
            "ok",
        ),
    ],
)
def test_a_model_new_gets_its_verdict_and_pytorch_no_flag(cpu, write, model, candidate, verdict):
    rows = cpu.rows_of(problem(write, model, candidate, rows=32))
    assert verdicts(rows) == {"new": verdict, "pytorch": "ok"}


def test_a_reference_that_is_random_in_another_way_is_refused(cpu, write):
    noisy = ("pass", "x + torch.empty_like(x).normal_()")
    rows = cpu.rows_of(problem(write, noisy, ("pass", "0 * x")))
    assert all("gives another output each time" in row["reason"] for row in rows)


def test_a_model_new_gets_the_sizes_of_the_shape(cpu, write):
    mean = problem(write, ("pass", "x.mean(0)"), ("pass", "x.sum(0) / rows"), shapes={"rows": 5})
    assert verdicts(cpu.rows_of(mean))["new"] == "ok"


def test_a_large_problem_is_checked_at_a_small_twin(cpu, write):
    planned = problem(write, ("pass", "x.relu()"), ("pass", "x.clone()"), rows=1 << 24)
    (row,) = cpu.rows_of(planned, edge=True)
    assert (row["shape"], row["status"]) == ({"Rows": 128, "Width": 64}, "wrong")
    assert list(barred([row | {"status": "ok"}], [row])) != []


def test_a_kernel_for_the_problems_own_sizes_need_not_work_at_the_twin(cpu, write):
    planned = problem(write, ("pass", "x.mean(0)"), ("pass", "x.sum(0) / 2**24"), rows=1 << 24)
    (at_twin,) = (row | {"edge": True} for row in cpu.rows_of(planned, edge=True))
    at_own_sizes = at_twin | {"status": "ok", "edge": False}
    assert list(barred([at_own_sizes], [at_twin])) == []
    at_twin["params"] = at_own_sizes["params"] = "{}"
    for others, status in (([at_own_sizes], "skipped"), ([], "wrong")):
        assert next(_with_twins_excused([at_twin, *others]))["status"] == status


IN_TUPLES = """
import torch
rows, axis, stride = 8, 1, (2, 2)
row_shape = (64,)
more = [3, 5]
class Model(torch.nn.Module):
    def forward(self, x): return x.cumsum(axis) * stride[0]
def get_inputs(): return [torch.rand(rows, *row_shape, *more)]
def get_init_inputs(): return []
"""


def test_sizes_in_a_tuple_are_dimensions_and_an_axis_is_none(write):
    write("tuples.py", IN_TUPLES)
    operation = load_operation("./tuples.py")
    assert operation.default_sizes == {"Rows": 8, "Row_shape": 64, "More_0": 3, "More_1": 5}
    assert operation.buffers(operation.case(2, 7, 3, 4))[0].shape == (2, 7, 3, 4)


@pytest.mark.slow
def test_the_compiled_baseline_is_compiled_and_takes_the_operands(write):
    import torch

    from ridgepoint.catalog.kernelbench import problem_in

    text = IN_TUPLES.replace(
        "x.cumsum(axis) * stride[0]", "self.layer(x) + torch.compiler.is_compiling()"
    )
    init = "def __init__(self): super().__init__(); self.layer = torch.nn.Linear(5, 2, bias=False)"
    write("compiled.py", text.replace("def forward", f"{init}\n    def forward"))
    operation = load_operation("./compiled.py")
    compiled = problem_in(operation.file, "").at(operation.case(2, 1, 1, 5)).compiled()
    for weight in (torch.ones(2, 5), torch.zeros(2, 5)):
        (found,) = compiled(x=torch.ones(2, 1, 1, 5), layer_weight=weight)
        assert (found == weight[0].sum() + 1).all()
