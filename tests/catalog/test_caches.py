"""The role `cache` in a user's operation."""

import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.measure.timing.rotation import rotation_for
from support.scale import outcomes

OPERATION = """
from ridgepoint.api import Array, Kernel, Operation

def reference(cache, row, at):
    cache[at[0]] = row
    return cache

def kernel(name):
    launch = {"grid": "1", "block": "D", "arguments": "cache, row, at, D"}
    return Kernel(source="append.cu", kernel=name, **launch)

OPERATION = Operation(
    dimensions=["S", "D"],
    operands={
        "row": Array(shape="D"),
        "at": Array(shape="1", dtype="i32", below="S - 1"),
        "cache": Array(shape="S, D", role="cache", written="D"),
    },
    reference=reference,
    bytes_read=lambda: {"cache": 0},
    edge_shapes=[(5, 3)],
    kernels={name: kernel(name) for name in ("right", "lost", "stray")},
)
"""
KERNELS = """
#define KERNEL(NAME) __global__ void NAME(float* cache, const float* row, const int* at, int d)
KERNEL(right) { cache[*at * d + threadIdx.x] = row[threadIdx.x]; }
KERNEL(lost) {}
KERNEL(stray) {
  cache[*at * d + threadIdx.x] = cache[(*at + 1) * d + threadIdx.x] = row[threadIdx.x];
}
"""


@pytest.fixture
def append(write):
    write("append/operation.py", OPERATION)
    write("append/append.cu", KERNELS)
    return load_operation("./append")


def test_a_lost_or_a_stray_write_is_wrong(lab, append):
    planned = {"name": "test", "operation": "./append", "shapes": {"S": 40, "D": 32}}
    rows = lab.rows_of(planned)
    statuses = {row["variant"]: row["status"] for row in rows}
    assert statuses == {"right": "ok", "lost": "wrong", "stray": "wrong"}, outcomes(rows)


def test_only_the_rows_written_count_and_a_race_restores_nothing(append):
    case = append.case(4096, 32)
    assert append.useful_bytes(case) == 2 * 4 * 32 + 4 and not append.in_place(case)
    rotation = rotation_for(append.work(case), append.buffers(case), "resident", 50 << 20, 2)
    assert not rotation.warms_in_place and rotation.single == {"row", "at"}
