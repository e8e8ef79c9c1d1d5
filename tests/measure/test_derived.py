"""With no tolerance given, right code passes and wrong code fails. The candidates are NumPy."""

import re

import numpy as np
import pytest

from ridgepoint.measure.timing import timer as timing
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.reference import run_reference
from support.stand_in import race_rows

HELPERS = """
import numpy as np
from ml_dtypes import bfloat16

f32 = np.float32
def bf(x): return np.asarray(x, f32).astype(bfloat16).astype(f32)
def half(x): return np.asarray(x).astype(np.float16).astype(f32)
def tf32(x): return (x.view(np.uint32) & 0xFFFFE000).view(f32)
def in_turn(x): return np.cumsum(x, -1, dtype=x.dtype)[..., -1:]
def softmax(x, total=in_turn): e = np.exp(x - x.max(-1, keepdims=True)); return e / total(e)
def rms(x, eps=1e-5): return 1 / np.sqrt((x * x).mean(1, keepdims=True) + eps)
def gelu(x): return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))
def centred(x): return x - x.mean(1, keepdims=True)
def signs(x): return np.random.default_rng(1).choice([-1, 1], x.shape)
def in_one_row(x, factor): x = x.copy(); x[1] *= factor; return x
"""
OPERATION = """
from ridgepoint.api import Array, Function, Operation
from .helpers import *

OPERATION = Operation(
    dimensions=["M", "N"], operands=dict({operands}), reference=lambda {inputs}: {reference},
    flops="M * N", {more}
)
"""
CANDIDATE = """
def candidate_{index}({names}):
    target = {output}.view(bfloat16) if {output}.dtype == np.uint16 else {output}
    {inputs}, = ((a.view(bfloat16) if a.dtype == np.uint16 else a).astype(f32) for a in ({inputs},))
    with np.errstate(all="ignore"):
        target[:] = {expression}
"""
OK, LESS, EXTREMES, WRONG = "ok", "less_precise", "fails_on_extremes", "wrong"


def array(shape="M, N", dtype="fp32", role="input", more=""):
    return f"Array(shape={shape!r}, dtype={dtype!r}, role={role!r}, {more})"


def planned(write, shape, operands, reference, expressions, more="", **declared):
    """An experiment with a function for each expression."""
    output = next(name for name, text in operands.items() if "out" in text)
    inputs = ", ".join(name for name, text in operands.items() if "output" not in text)
    listed = ", ".join(f"{name}={text}" for name, text in operands.items())
    write("op/helpers.py", HELPERS)
    write(
        "op/operation.py",
        OPERATION.format(operands=listed, inputs=inputs, reference=reference, more=more),
    )
    keys = {"names": ", ".join(operands), "output": output, "inputs": inputs}
    functions = (CANDIDATE.format(index=i, expression=e, **keys) for i, e in enumerate(expressions))
    write("op/them.py", "from .helpers import *\n" + "".join(functions))
    callables = {
        text: {"function": f"op/them.py:candidate_{i}", "arrays": "plain", "on_cpu": True}
        | declared
        for i, text in enumerate(expressions)
    }
    return {"name": "test", "operation": "./op", "shapes": shape, "callables": callables}


def verdicts(rows):
    return {row["variant"]: row.get("flags") or row["status"] for row in rows}


X_TO_Y = {"x": array(), "y": array(role="output")}
IN_BF16 = {
    "x": array(dtype="bf16"),
    "g": array("N", "bf16", "constant"),
    "y": array(dtype="bf16", role="output"),
}
PRODUCT = {"x": array(), "w": array("64, N"), "y": array("M, 64", role="output")}
CASES = {
    "a mask that the reference holds": (
        "4x256",
        X_TO_Y,
        "np.where(x > 1, -1e9, x / 8)",
        {
            "np.where(x > 1, -1e9, x / 8)": OK,
            "np.where(x > 1, -1e9, x)": WRONG,
            "np.where(x > 1, -1e9, 1000)": WRONG,
        },
    ),
    "a mask in most of an input": (
        "4x256",
        {"mask": array(more="uniform=(-2e9, -1e9)")} | X_TO_Y,
        "np.where(x > -1, mask, x / 8)",
        {"np.where(x > -1, mask, x / 8)": OK, "np.where(x > -1, mask, x / 8.01)": WRONG},
    ),
    "a tiny update in place": (
        "4x256",
        {"p": array(role="in_out"), "g": array()},
        "p - 1e-6 * g",
        {"p - f32(1e-6) * g": OK, "p": WRONG, "p + f32(1e-6) * g": WRONG},
    ),
    "a tiny update": (
        "4x256",
        {"g": array()} | X_TO_Y,
        "x - 1e-6 * g",
        {"x - f32(1e-6) * g": OK, "x": WRONG},
    ),
    "a small update": ("4x256", {"g": array()} | X_TO_Y, "x - 1e-3 * g", {"x - 1.1e-3 * g": WRONG}),
    "a row sum": (
        "256x1024",
        {"x": array(), "y": array("M, 1", role="output")},
        "x.sum(1, keepdims=True)",
        {"in_turn(x)": OK, "in_turn(x[:, 1:])": WRONG, "in_turn(bf(x))": LESS},
    ),
    "a softmax": (
        "8x5000",
        X_TO_Y,
        "softmax(x)",
        {
            "softmax(x)": OK,
            "softmax(x * 1.001)": WRONG,
            "np.exp(x) / in_turn(np.exp(x))": EXTREMES,
            "softmax(x, lambda e: in_turn(e[:, 1:]))": WRONG,
            "half(softmax(x) * 1024) / 1024": LESS,
        },
    ),
    "an overflow": (
        "4x256",
        {"x": array(more="normal=(0, 5)"), "y": array(dtype="fp16", role="output")},
        "np.exp(x)",
        {
            "np.exp(x)": OK,
            "np.exp(x).clip(0, 65504)": WRONG,
            "np.exp(x) * np.where(x > 9, np.inf, 1)": WRONG,
        },
    ),
    "cancelling within": (
        "16x4096",
        X_TO_Y,
        "gelu(x)",
        {"gelu(x)": OK, "gelu(x) * 1.0005": WRONG, "in_one_row(gelu(x), 1.001)": WRONG},
    ),
    "a norm in bf16": (
        "8x512",
        IN_BF16,
        "x * rms(x) * g",
        {
            "x * rms(x) * g": OK,
            "bf(x * bf(rms(x))) * g": LESS,
            "x * rms(x, 0) * g": EXTREMES,
            "x * rms(x) * g * 1.01": WRONG,
            "x * rms(x) * g * (1 + signs(x) / 100)": WRONG,
            "in_one_row(x * rms(x) * g, 1.02)": WRONG,
        },
    ),
    "a term that is dropped or doubled in a norm": (
        "8x1024",
        IN_BF16,
        "x * rms(x) * g",
        {
            "x * rms(x * (np.arange(1024) < 1023)) * g": WRONG,
            "x * rms(x * np.where(np.arange(1024) == 700, 2**0.5, 1)) * g": WRONG,
            "bf(x * bf(1 / np.sqrt(bf(bf(x * x).mean(1, keepdims=True)) + 1e-5))) * g": LESS,
        },
    ),
    "the same in a norm with a bias": (
        "8x1024",
        {"b": array("N", "bf16", "constant")} | IN_BF16,
        "centred(x) * rms(centred(x)) * g + b",
        {
            "centred(x) * rms(centred(x) * (np.arange(1024) > 0)) * g + b": WRONG,
            "bf(bf(centred(x)) * bf(rms(centred(x)))) * g + b": LESS,
        },
    ),
    "the same in a softmax": (
        "8x4003",
        {"x": array(dtype="bf16"), "y": array(dtype="bf16", role="output")},
        "softmax(x)",
        {
            "softmax(x, lambda e: in_turn(e[:, :4000]))": WRONG,
            "softmax(x, lambda e: in_turn(e) + e[:, 256:257])": WRONG,
            "softmax(x, lambda e: bf(in_turn(e)))": LESS,
        },
    ),
    "an input of one sign": (
        "4x256",
        {"x": array(more="uniform=(0, 1)"), "y": array(role="output")},
        "np.where(x > 0, x, x / 100)",
        {"np.maximum(x, x / 100)": OK, "x": WRONG, "np.maximum(x, x / 50)": WRONG},
    ),
    "a reference that refuses the other sign": (
        "4x256",
        {"x": array(more="uniform=(0, 1)"), "y": array(role="output")},
        "2 * x if (x >= 0).all() else int('x must be positive')",
        {"2 * abs(x)": OK},
    ),
    "an input that must keep its sign": (
        "4x256",
        {"v": array(more="uniform=(0.1, 1)")} | X_TO_Y,
        "x / (v**0.5 + 1e-8)",
        {"x / (abs(v) ** 0.5 + 1e-8)": OK, "x / (v + 1e-8) ** 0.5": EXTREMES},
    ),
    "a scale that is taken to be positive": (
        "4x256",
        {"s": array("N", more="uniform=(0.5, 1.5)")} | X_TO_Y,
        "np.maximum(s * x, 0)",
        {"np.maximum(s * x, 0)": OK, "s * np.maximum(x, 0)": EXTREMES},
    ),
    "a clamp": ("4x256", X_TO_Y, "x", {"x.clip(-6, 6)": WRONG, "x.clip(-100, 100)": EXTREMES}),
    "a variance": (
        "8x512",
        X_TO_Y,
        "centred(x) * rms(centred(x))",
        {
            "centred(x) * rms(centred(x))": OK,
            "centred(x) / np.sqrt((x * x).mean(1) - x.mean(1) ** 2 + 1e-5)[:, None]": EXTREMES,
        },
    ),
    "a product": (
        "64x2048",
        PRODUCT,
        "x @ w.T",
        {"x @ w.T": OK, "tf32(x) @ tf32(w).T": LESS, "x[:, 1:] @ w[:, 1:].T": WRONG},
    ),
    "attention in bf16": (
        "128x64",
        {name: array(dtype="bf16") for name in "qkv"} | {"y": array(dtype="bf16", role="output")},
        "softmax(q @ k.T / 8) @ v",
        {
            "softmax(q @ k.T / 8) @ v": OK,
            "bf(softmax(q @ k.T / 8)) @ v": LESS,
            "bf(softmax(bf(q @ k.T) / 8)) @ v": f"{LESS},{EXTREMES}",
            "softmax(q @ k.T / 8.2) @ v": WRONG,
            "softmax(q @ k[1:].T / 8) @ v[1:]": WRONG,
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_each_candidate_gets_its_verdict(cpu, write, name):
    *problem, expected = CASES[name]
    assert verdicts(cpu.rows_of(planned(write, *problem, expected))) == expected


@pytest.mark.parametrize(
    ("given", "reference", "expected"),
    [
        ("np.ones(N)", "x * g", {"x * g": OK, "x * (g != 0)": OK, "x": WRONG}),
        ("np.zeros(N)", "x + g", {"x + g": OK, "x": WRONG}),
        ("np.full(N, 0.125)", "x * g", {"x * g": OK, "x / 8": WRONG}),
        ("rng.dirichlet(np.ones(N))", "x + g.sum()", {"x + 1": OK}),
    ],
)
def test_an_input_of_one_value_varies_but_probabilities_stay(
    cpu, write, given, reference, expected
):
    more = f"inputs=lambda N, rng: dict(g={given})"
    rows = cpu.rows_of(
        planned(write, "1x256", {"g": array("N")} | X_TO_Y, reference, expected, more)
    )
    assert {row["variant"]: row["status"] for row in rows} == expected


def test_a_verdict_does_not_depend_on_the_order_of_a_set():
    seen, case = [], Case({}, {})
    inputs, output = dict.fromkeys("hgfedcba", np.ones(1)), Buffer("y", (1,), "fp32", Role.OUTPUT)
    problem = (lambda a, b, c, d, e, f, g, h: a, (), [output], case, inputs, range(1))
    run_reference(*problem, lambda name, array: seen.append(name) or array)
    assert seen == sorted(inputs)


@pytest.mark.parametrize("key", ["x.shape", "x.ctypes.data", "id(x)", "float(x[0, 0])"])
def test_a_result_that_is_kept_is_wrong(cpu, write, key):
    experiment = planned(write, "8x64", X_TO_Y, "2 * x", ["kept"])
    body = f"y[:] = KEPT.setdefault({key}, (x, 2 * x))[1]"
    write("op/them.py", f"KEPT = {{}}\ndef candidate_0(x, y):\n    {body}")
    assert verdicts(cpu.rows_of(experiment)) == {"kept": WRONG}


def test_a_failure_names_a_tolerance_with_which_it_passes_flagged(cpu, write):
    problem = ("4x256", X_TO_Y, "2 * x", ["2.001 * x", "2 * x"])
    wrong, _ = cpu.rows_of(planned(write, *problem))[::-1]
    tolerance = re.search(r"a tolerance of (\S+) would pass", wrong["reason"])[1]
    assert verdicts(cpu.rows_of(planned(write, *problem, tolerance=tolerance))) == {
        "2.001 * x": LESS,
        "2 * x": OK,
    }
    too_low = planned(write, *problem, tolerance=float(tolerance) / 2.2)
    assert verdicts(cpu.rows_of(too_low)) == {"2.001 * x": WRONG, "2 * x": OK}


@pytest.mark.parametrize(
    ("operands", "reference", "more", "said"),
    [
        (
            X_TO_Y,
            "np.where(x > 1, -1e4, x / 8)",
            "tolerance=1e-5",
            "an error of 1% in most elements of y",
        ),
        (
            {"p": array(role="in_out"), "g": array()},
            "p - 1e-6 * g",
            "tolerance=1e-5",
            "p left untouched",
        ),
        (
            {"p": array(dtype="bf16", role="in_out"), "g": array()},
            "p * (1 - 1e-6 * g)",
            "",
            "p left untouched",
        ),
        ({"x": array(), "y": array(dtype="fp16", role="output")}, "1e-10 * x", "", "zeros in y"),
    ],
)
def test_a_check_that_cannot_tell_says_so(cpu, write, operands, reference, more, said):
    (row,) = cpu.rows_of(planned(write, "4x256", operands, reference, [reference], more))
    assert (row["status"], row["flags"], row["reason"]) == (
        "ok",
        "weak_check",
        f"the check would pass {said}",
    )


def test_flagged_candidates_are_timed_with_their_errors_and_values(cpu, write, monkeypatch):
    monkeypatch.setattr(timing, "SAMPLE_US", 100)
    names = ["bf(x * bf(rms(x))) * g", "x * rms(x, 0) * g"]
    experiment = planned(write, "4x256", IN_BF16, "x * rms(x) * g", names)
    rounds, lacks_eps = race_rows(cpu, experiment, names, ["serial"])
    assert rounds["time_us"] > 0 and LESS in rounds["flags"] and 1 < rounds["error_over_bound"] < 4
    assert lacks_eps["time_us"] > 0 and EXTREMES in lacks_eps["flags"]
    assert lacks_eps["reason"].startswith("on tiny values (x times 0.0001), ")


ON_THE_CARD = """
import numpy as np
from ridgepoint.api import Array, Function, Kernel, Operation

def attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v

HEADS = Array(shape="B, H, S, D", dtype="bf16")
ATTENTION = Operation(
    dimensions=["B", "H", "S", "D"], reference=attention, by_rows=["q", "k", "v"],
    flops="4*B*H*S*S*D",
    operands={"q": HEADS, "k": HEADS, "v": HEADS, "o": HEADS.model_copy(update={"role": "output"})},
    callables={"theirs": "peers.py:attention"},
)
HALVES = Array(shape="N, N", dtype="fp16")
GEMM = Operation(
    dimensions=["N"], reference=lambda x, w: x @ w.T, flops="2 * N**3",
    operands={"x": HALVES, "w": HALVES, "y": Array(shape="N, N", role="output")},
    kernels={"theirs": Kernel(source="wmma.cu",
        grid="N // 16, N // 16", block=32, arguments="x, w, y, N")},
)
"""
PEERS = """
from torch.nn.functional import scaled_dot_product_attention

def attention(q, k, v):
    return scaled_dot_product_attention(q, k, v).contiguous()
"""
WMMA = """
#include <mma.h>
using namespace nvcuda::wmma;
__global__ void product(const half* x, const half* w, float* y, int n) {
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  for (int k = 0; k < n; k += 16) {
    load_matrix_sync(a, x + 16 * blockIdx.y * n + k, n);
    load_matrix_sync(b, w + 16 * blockIdx.x * n + k, n);
    mma_sync(sum, a, b, sum);
  }
  store_matrix_sync(y + 16 * (blockIdx.y * n + blockIdx.x), sum, n, mem_row_major);
}
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "shape", "flags"),
    [
        ("GEMM", "4096", ""),
        ("GEMM", "512", ""),
        ("ATTENTION", "32x16x256x128", LESS),
        ("ATTENTION", "2x4x256x64", LESS),
    ],
)
def test_tensor_cores_and_pytorchs_attention_are_right(gpu, write, name, shape, flags):
    pytest.importorskip("torch")
    write("op/operation.py", f"{ON_THE_CARD}OPERATION = {name}")
    write("op/wmma.cu", WMMA)
    write(
        "op/peers.py",
        PEERS,
    )
    (row,) = gpu.rows_of({"name": "test", "operation": "./op", "shapes": shape})
    print(row["error_over_bound"], row["reason"])
    assert (row["status"], row["flags"]) == ("ok", flags), row["reason"]
