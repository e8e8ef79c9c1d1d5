"""Kernels that a config declares."""

import json
import re

import pytest

from ridgepoint.errors import UserError
from support.lab import experiment
from support.scale import KERNEL, LAUNCH, outcomes, scale

GEMM = """
#include <cuda_runtime.h>
#include <formats.cuh>
#include <shape.h>
#include "deep/scale.h"
namespace mine {
template <int kTile, typename Out>
__global__ void gemm(const e4m3* x, const e4m3* w, Scales scales, float* sums, Shape s) {
  const int m = blockIdx.y, n = blockIdx.x * kTile + threadIdx.x;
  for (int k = blockIdx.z; n < s.n && k < s.k; k += SPLITS)
    atomicAdd(sums + m * s.n + n, float(x[m * s.k + k]) * float(w[n * s.k + k]));
}
static __global__ void finish(const float* sums, Scales scales, bf16* y, double one) {
  y[blockIdx.x] = sums[blockIdx.x] * (*scales.x * *scales.w) * one * ONE;
}
}
"""
MINE = {
    "source": "my $(dir)/it's a gemm.cu",
    "includes": "$(touch written) `a`",
    "nvcc_flags": "-Imore -DONE=1",
    "kernel": "mine::gemm<tile, out_dtype>",
    "parameters": {"tile": [8, 16]},
    "macros": {"SPLITS": 2},
    "requires": "K > 1",
    "workspace": {"sums": {"shape": "M, N"}},
    "zero": "sums",
    "grid": ["ceil_div(N", "tile)", "M", "SPLITS"],  # As YAML splits it in a flow list.
    "block": "tile",
    "arguments": ["x", "w", ["x_scale", "w_scale"], "sums", "(N, int64(K))"],
    "then": {
        **{"kernel": "finish", "grid": "M * N", "block": 1},
        "arguments": "sums, (x_scale, w_scale), y, double(1)",
    },
}


@pytest.fixture
def mine(write):
    write(MINE["source"], GEMM)
    write(f"{MINE['includes']}/shape.h", "struct Shape { int n; long k; };")
    write("more/deep/scale.h", "struct Scales { const float *x, *w; };")
    return lambda **changes: experiment((3, 20, 9), kernels={"mine": MINE | changes})


def test_includes_templates_linkage_flags_and_several_launches_work(lab, mine, tmp_path):
    rows = lab.rows_of(mine())
    assert [(row["params"]["tile"], row["reason"]) for row in rows] == [(16, ""), (8, "")]
    assert "mine::finish" in lab.result(rows[0]["build"])["names"].values()
    assert not list(tmp_path.rglob("written"))
    first, *others = lab.rows_of(mine(parameters={"tile": 8}, requires="1 < K < 60"), edge=True)
    assert first["reason"] == "needs 1 < K < 60" and "ok" in {row["status"] for row in others}


def test_scratch_that_is_not_zeroed_is_noticed(cpu, mine):
    assert {row["status"] for row in cpu.rows_of(mine(zero=[]))} == {"wrong"}


@pytest.mark.parametrize("header", [f"{MINE['includes']}/shape.h", "more/deep/scale.h"])
@pytest.mark.slow
def test_an_edit_to_their_header_is_a_new_build(cpu, mine, write, header):
    planned = mine()
    before = {cpu.compiled(build.name) for build in cpu.plan(planned).builds}
    write(header, "")
    assert {b.source for b in cpu.plan(planned).builds if b.name not in before} == {
        f"./{MINE['source']}"
    }


BROKEN = """
__device__ int calls;
#define KERNEL(NAME, CODE) __global__ void NAME(float* x, float* y, int n) { \\
  const int i = blockIdx.x * n + threadIdx.x; float value = 2 * x[i]; CODE; y[i] = value; }
KERNEL(right, )
KERNEL(tail, if (threadIdx.x >= n - 3) value += 1)
KERNEL(half, if (blockIdx.x >= 2) return)
KERNEL(not_a_number, if (i == 13) value = nanf(""))
KERNEL(once, if (i == 0 && calls++) return)
"""
EXPECTED = {
    "right": r"ok: $",
    "tail": r"wrong: 12 out of bound; the worst is y\[.*expected .* they fill the last 3 columns",
    "half": r"wrong: 20 .* y\[2, 0\] = nan \(unwritten.* they fill the last 2 rows",
    "not_a_number": r"wrong: 1 out of bound; the worst is y\[1, 3\] = nan, expected",
    "once": r"wrong: right at first, but wrong when called again: 1 out of bound",
    "threads": r"skipped: needs 2560 threads a block; the card allows 1024",
    "shared": r"skipped: needs 400000 bytes of shared memory a block; the card allows 232448",
}


def test_each_broken_kernel_gets_its_reason(lab, write):
    write("mine.cu", BROKEN)
    kernels = {name: LAUNCH | {"kernel": name} for name in EXPECTED}
    kernels["threads"] |= {"kernel": "right", "block": "256, N"}
    kernels["shared"] |= {"kernel": "right", "shared_bytes": "M * N * 10_000"}
    found = outcomes(lab.rows_of(scale(write, kernels=kernels)))
    assert {n: said for n, said in found.items() if not re.match(EXPECTED[n], said)} == {}
    assert found.keys() == EXPECTED.keys()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": "rihgt"}, "kernel 'rihgt'. Did you mean 'right'"),
        ({}, "set `kernel` to one of: .*half"),
        ({"kernel": "right", "arguments": "x, y, (N, N)"}, r"\[8, 8, 4\] bytes, not \[8, 8, 8\]"),
        ({"kernel": "right", "arguments": "x, y"}, r"takes 3 arguments \(float\*, float\*, int\)"),
        ({"kernel": "right", "arguments": "x, N, y"}, r"argument 2 is the number 10, but right"),
        ({"kernel": "right", "arguments": "x, y, y"}, r"argument 3 is the array y, but right"),
        ({"kernel": "right", "arguments": "x, y, 0.5"}, r"argument 3 is the number 0.5, but"),
        ({"kernel": "right", "grid": "(M + 255) / 256"}, r"divide with // or ceil_div"),
        ({"kernel": "right", "arguments": "x, y, N << 30"}, r"10737418240, but right takes int"),
    ],
)
def test_a_launch_that_cannot_work_says_why(cpu, write, changes, message):
    """In a run, the worker turns this into the candidate's row."""
    write("mine.cu", BROKEN)
    with pytest.raises(Exception, match=message):
        cpu.rows_of(scale(write, kernels={"mine": LAUNCH | changes}))


def test_a_shape_that_does_not_fit_is_skipped_with_its_size(cpu, write, monkeypatch):
    write("mine.cu", KERNEL)
    monkeypatch.setattr("ridgepoint.spec.operation.CPU_BYTES", 2**62)
    monkeypatch.setattr("ridgepoint.spec.operation.CPU_FLOPS", 2**62)
    planned = scale(write, kernels={"mine": LAUNCH}, shapes=f"{10**9}x{10**6}")
    assert outcomes(cpu.rows_of(planned)) == {
        "mine": "skipped: out of memory: checking this shape needs 8,000,000.00 GB"
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": "mime.cu"}, r"source: there is no file mime.cu"),
        ({"includes": "none"}, r"includes: there is no folder none"),
        ({"gird": "M"}, r"gird: unknown key 'gird'. Did you mean 'grid'"),
        ({"grid": None}, r"grid: is missing"),
        ({"arguments": "x, z"}, r"arguments: unknown name 'z'"),
        ({"block": "N +"}, r"block: found 'N \+', which is not an expression"),
        ({"like": "nave"}, r"like: unknown variant 'nave'"),
        ({"like": "naive"}, r"arguments: comes from naive"),
        ({"launcher": "go"}, r"block: is the launcher's own business"),
        ({"constant_memory": {"c": "y"}}, r"constant_memory.c: unknown input or constant 'y'"),
        ({"prepare": {"grid": 1, "block": 1, "arguments": "x"}}, r"prepare.arguments: x has not"),
        ({"kernel": 'a"; b'}, r"kernel: found .* should be a name"),
        ({"macros": {"A": "$(id)"}}, r"macros.A: found '\$\(id\)'"),
        ({"zero": "x"}, r"zero: unknown output or workspace 'x'"),
        ({"then": {"kernel": "b"}}, r"then.grid: is missing"),
    ],
)
def test_a_mistake_names_its_line(plan, write, changes, message):
    write("mine.cu", KERNEL)
    planned = experiment(kernels={"mine": LAUNCH | changes})
    with pytest.raises(UserError, match=rf"config\.yaml:\d+: experiments.kernels.mine.{message}"):
        plan(json.dumps({"device": "cpu", "experiments": planned}, indent=1))


def test_their_names_cannot_hide_ours(cpu, write):
    write("mine.cu", KERNEL)
    with pytest.raises(ValueError, match="the name 'naive' is taken"):
        cpu.plan(experiment(kernels={"naive": LAUNCH}))
    with pytest.raises(ValueError, match="'N' names two things"):
        cpu.plan(experiment(kernels={"mine": LAUNCH | {"parameters": {"N": 1}}}))
