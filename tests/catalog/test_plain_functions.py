"""A plain PyTorch function as a problem, in the forms in which people write one."""

import pytest

from ridgepoint.catalog.loading import load_operation
from support.scale import outcomes

pytest.importorskip("torch")

TWO = "[torch.randn(n, d), torch.randn(n, d)]"
# A problem `f`, its example arguments, a right candidate and a wrong one.
FORMS = {
    "a built-in function and a bare tensor": (
        "f = torch.relu",
        "torch.randn(n, d)",
        "functools.partial(torch.clamp, min=0)",
        "torch.abs",
    ),
    "inputs that ask for a card": (
        "def f(a, b): return a - b",
        "[torch.randn(n, d).cuda(), torch.randn(n, d, device='cuda').to('cuda', torch.float32)]",
        "lambda a, b: -b + a",
        "lambda a, b: b - a",
    ),
    "a dict of results": (
        "def f(a, b): return {'sum': a + b, 'difference': a - b}",
        TWO,
        "lambda a, b: {'difference': a - b, 'sum': b + a}",
        "lambda a, b: {'sum': a - b, 'difference': b + a}",
    ),
    "a list of inputs and nested results": (
        "def f(xs): return xs[0] * 2, (xs[1] * 3, None)",
        f"[{TWO}]",
        "lambda xs: (2 * xs[0], (3 * xs[1], None))",
        "lambda xs: (2 * xs[0], (3 * xs[0], None))",
    ),
    "an update in place": (
        "def f(a, b): a.add_(b)",
        TWO,
        "lambda a, b: a.copy_(b + a)",
        "lambda a, b: a + b",
    ),
    "an update in place beside a result": (
        "def f(a, b): return a.add_(b).square(), a",
        TWO,
        "lambda a, b: (a.add_(b) * a, a)",
        "lambda a, b: ((a + b) ** 2, a + b)",
    ),
    "a shape that is changed in place": (
        "def f(a, b): return a.unsqueeze_(0).sum(1) + b[0]",
        TWO,
        "lambda a, b: a.sum(0, keepdim=True) + b[0]",
        "lambda a, b: a.mean(0, keepdim=True) + b[0]",
    ),
    "a module beside the file": (
        "from factors import TWO\ndef f(a, b): return TWO * a + b",
        TWO,
        "lambda a, b: a + a + b",
        "lambda a, b: a + b",
    ),
}


def written(write, form):
    function, inputs, right, wrong = FORMS[form]
    write("folder/factors.py", "TWO = 2")
    write("mine.py", f"import functools, torch\nright, wrong = {right}, {wrong}")
    write(
        "folder/problem.py",
        f"import torch\nn, d = 5, 24\n{function}\ndef get_inputs(): return {inputs}",
    )
    return "./folder/problem.py:f"


@pytest.mark.parametrize("form", FORMS)
def test_a_right_and_a_wrong_candidate_get_their_verdicts(lab, write, form):
    callables = {
        name: {"function": f"mine.py:{name}", "kind": "own", "on_cpu": True}
        for name in ("right", "wrong")
    }
    rows = lab.rows_of({"name": "a", "operation": written(write, form), "callables": callables})
    found = outcomes(rows)
    assert found.pop("wrong").startswith("wrong: ")
    assert found == {"pytorch": "ok: ", "right": "ok: "}


def test_an_input_that_is_updated_and_returned_is_one_operand(write):
    operation = load_operation(written(write, "an update in place beside a result"))
    roles = {each.name: each.role.value for each in operation.buffers(operation.case(5, 24))}
    assert roles == {"a": "in_out", "b": "input", "output": "output"}
