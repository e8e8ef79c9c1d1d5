"""The CPU executor names races on shared memory and stray shuffles, with their lines."""

import re

import pytest

from support.scale import scale

KERNEL = """#include "helper.cuh"
__global__ void twice(const float* x, float* y) {{
  __shared__ float4 quads[64];
  __shared__ float slots[64];
  const int t = threadIdx.x, other = 63 - t;
  {0}
  {1}
  {2}
}}
"""
HELPER = "\n__device__ inline void put(float* to, float value) { *to = value; }"
STORE, LOAD = "slots[other] = x[other];", "y[t] = 2 * slots[t];"
TWICE = "y[t] = 2 * x[t];"


def row_of(cpu, write, *lines):
    write("helper.cuh", HELPER)
    launch = {"source": write("my kernel.cu", KERNEL.format(*lines)), "grid": 1, "block": 64}
    kernels = {"mine": launch | {"arguments": "x, y"}}
    (row,) = cpu.rows_of(scale(write, shapes="1x64", kernels=kernels))
    return row


@pytest.mark.parametrize(
    ("lines", "places"),
    [
        ((STORE, "", LOAD), {"kernel.cu:6", "kernel.cu:8"}),
        ((STORE, "__syncwarp();", LOAD), {"kernel.cu:6", "kernel.cu:8"}),
        ((f"{STORE} __syncthreads();", LOAD, "slots[other] = 7;"), {"kernel.cu:7", "kernel.cu:8"}),
        (("put(slots + other, x[other]);", "", LOAD), {"helper.cuh:2", "kernel.cu:8"}),
        (
            (
                "quads[other] = ((const float4*)x)[other / 4];",
                "",
                "y[t] = 2 * (&quads[t].x)[t % 4];",
            ),
            {"kernel.cu:6", "kernel.cu:8"},
        ),
        (
            ("slots[t] = 0; __syncthreads();", "atomicAdd(slots + other, x[other]);", LOAD),
            {"kernel.cu:7", "kernel.cu:8"},
        ),
    ],
)
def test_a_race_is_named_with_both_lines(cpu, write, lines, places):
    row = row_of(cpu, write, *lines)
    assert row["status"] == "wrong" and row["reason"].startswith("a race on shared memory")
    assert set(re.findall(r"\w+\.cuh?:\d+", row["reason"])) == places


@pytest.mark.parametrize(
    "lines",
    [
        (STORE, "__syncthreads();", LOAD),
        ("slots[t ^ 1] = x[t ^ 1];", "__syncwarp();", LOAD),
        ("slots[0] = 2;", "", "y[t] = *(volatile float*)slots * x[t];"),
        (
            "slots[t] = 0; __syncthreads();",
            "atomicAdd(slots, 1); __syncthreads();",
            "y[t] = slots[0] / 32 * x[t];",
        ),
        (
            "float v = x[t];",
            "if (t < 8) { float w = __shfl_down_sync(0xff, v, 4); if (t == 64) v = w; }",
            "y[t] = 2 * v;",
        ),
    ],
)
def test_what_is_ordered_or_harmless_is_not(cpu, write, lines):
    row = row_of(cpu, write, *lines)
    assert (row["status"], row["flags"]) == ("ok", "")


def test_a_race_that_did_no_harm_is_flagged(cpu, write):
    row = row_of(cpu, write, "((volatile float*)slots)[0] = t;", "", TWICE)
    assert (row["status"], row["flags"]) == ("ok", "data_race") and "kernel.cu:6" in row["reason"]


def test_a_shuffle_from_outside_its_mask_is_named(cpu, write):
    row = row_of(cpu, write, TWICE, "", "if (t < 8) y[t] += 0 * __shfl_down_sync(0xff, x[0], 16);")
    assert re.match(r"the shuffle at my kernel.cu:8 .* outside its mask 0xff", row["reason"])
