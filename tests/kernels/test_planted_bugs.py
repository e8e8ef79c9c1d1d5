"""Bugs planted in copies of the real kernels, which the CPU check must catch in any order."""

import re
from contextlib import closing

import pytest

from ridgepoint.catalog.floors import all_variants
from ridgepoint.device.base import DeviceFault
from ridgepoint.measure.checking.judge import Judge
from ridgepoint.store.jobs import Candidate
from support.lab import GEMM, gemm_case, gemm_macros, instances
from support.mutants import mutant

pytestmark = pytest.mark.slow

WRONG = "out of bound;"
# The variant, the edit, and what the check says of it.
BUGS = {
    "a wrong tail bound": ("tma_wgmma", "at.m >= size.m", "at.m > size.m", "out of bounds"),
    "a wrong tail in K": ("mma_sync", "k < p.k && n < p.n", "n < p.n", "out of bounds"),
    "a dropped wait for the copy": (
        "tma_wgmma",
        "kActivations);\n    ring.wait_until_full(kWeights);",
        "kActivations);",
        f"mbarrier|never|{WRONG}",
    ),
    "a dropped wait for the stage": (
        *("tma_wgmma", "next.wait_until_empty();\n      } else", "} else"),
        f"mbarrier|{WRONG}",
    ),
    "x that does not wait for its stage": (
        *("tma_wgmma", "Paced ? oldest.wait_until_used() : next.wait_until_free();", ""),
        f"mbarrier|{WRONG}",
    ),
    "a stage released early": (
        "tma_wgmma",
        "ptx::wgmma_wait(partial);\n    ring.release(stage);",
        "ring.release(stage); ptx::wgmma_wait(partial);",
        f"deadlock|{WRONG}",
    ),
    "a dropped wait for wgmma": (
        "tma_wgmma",
        "ptx::wgmma_wait(partial);\n    ring",
        "ring",
        "wgmma that it never",
    ),
    "a wrong swizzle in the packing": (
        "tma_wgmma",
        "vector ^ (row % 8)",
        "vector ^ (row % 4)",
        WRONG,
    ),
    "a wrong swizzle in wgmma": ("tma_wgmma", "kSwizzleMode = 1", "kSwizzleMode = 2", WRONG),
    "a wrong phase bit": (
        "tma_wgmma",
        "early(empty(stage), lap_parity ^ 1",
        "early(empty(stage), lap_parity",
        "deadlock",
    ),
    "a phase bit that never flips": ("tma_wgmma", "lap_parity ^= 1;", "", f"mbarrier|{WRONG}"),
    "a dropped wait for the previous kernel": (
        *("tma_wgmma", "ptx::wait_for_previous_kernel();  // x is", "// x is"),
        "reads x before waiting",
    ),
    "a counter that is not reset": (
        "tma_wgmma",
        "resets ? count - 1 : ~0u",
        "~0u",
        "state counters",
    ),
    "a ticket drawn one too early": (
        "tma_wgmma",
        "ticket, 0) == count - 1",
        "ticket, 0) == count - 2",
        WRONG,
    ),
    "a dropped __syncthreads": ("shared_tiles", "__syncthreads();  // The next", "//", WRONG),
}
PARAMS = {
    "tma_wgmma": {
        "stages": 2,
        "weights": "packed",
        "tile_n": 128,
        "splits": 3,
        "exchange": "workspace",
        "cluster": "1x1",
        "blocks": 2,
    }
}
CASE = gemm_case(5, 144, 1040)


def findings(cpu, variant, *edits):
    real = all_variants(GEMM)[variant]
    program = real.program(CASE, params := real.defaults | PARAMS.get(variant, {}), cpu.card)
    text = mutant(f"gemm_fp8/{variant}.cu", *edits)
    defines = real.macros(params, CASE.options) | gemm_macros(CASE)
    build = cpu.build_text(text, defines=defines, instances=instances(real, tile_m=16))
    for seed in range(4):
        with closing(cpu.bench(GEMM.operands(CASE), device=cpu.cpu(seed))) as bench:
            judge = Judge(bench, GEMM, CASE, None, seed)
            bench.reset(program, build)
            try:
                bench.call(program, build, chained=True)()
                yield judge.verdict(Candidate(variant, "own", {}, "", build), program).reason
            except DeviceFault as fault:
                yield str(fault)


@pytest.mark.parametrize("variant", sorted({bug[0] for bug in BUGS.values()}))
def test_a_copy_with_no_bug_passes(cpu, variant):
    assert set(findings(cpu, variant)) == {""}


@pytest.mark.parametrize("bug", BUGS)
def test_the_bug_is_caught(cpu, bug):
    variant, old, new, expected = BUGS[bug]
    for finding in findings(cpu, variant, (old, new)):
        assert re.search(expected, finding), finding
