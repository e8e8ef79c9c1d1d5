"""paged_attention: its kernels, and what its check can see."""

import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.base import DeviceFault
from support.lab import experiment
from support.mutants import mutant
from support.scale import outcomes

ATTENTION = load_operation("paged_attention")
OPTIONS = {
    "plain": {},
    "fp8": {"cache_dtype": "e4m3", "page": 16, "queries": 3, "lengths": "ragged"},
    "window": {"dtype": "fp16", "layout": "hnd", "page": 48, "queries": 8, "window": 21},
}
each_option_set = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


def test_the_reference_follows_the_definition():
    """Two queries with a window of 2, over three tokens on page 1. The last key has a score."""
    k, v = np.full((2, 3, 16, 1, 1), np.nan)
    k[1, :3, 0, 0], v[1, :3, 0, 0] = [0, 0, np.log(3)], [10, 20, 40]
    inputs = {"q": np.ones((1, 2, 1, 1)), "k_cache": k, "v_cache": v}
    inputs |= {"page_table": np.array([[1]]), "seq_lens": np.array([3])}
    case = ATTENTION.case(1, 3, 1, 1, 1, page=16, queries=2, window=2)
    y, _ = ATTENTION.reference(case, inputs, range(1))["y"]
    assert y.ravel() == pytest.approx([15, (20 + 3 * 40) / 4])


def test_useful_bytes_count_only_the_tokens_that_are_seen():
    others = 2 * 2 * 3 * 8 * 64 + 4 * 3 * (2 + 1)  # q and y, the table and the lengths.
    for options, tokens in (({}, 100), ({"window": 30}, 30)):
        case = ATTENTION.case(3, 100, 8, 2, 64, cache_dtype="e4m3", **options)
        assert ATTENTION.useful_bytes(case) == 2 * 3 * tokens * 2 * 64 + others + 2 * 4


@pytest.mark.parametrize("trial", range(5))
def test_the_references_agree(lab, trial):
    case = ATTENTION.case(5, 37, 4, 2, 64, **OPTIONS["fp8"], window=30)
    lab.assert_references_agree(ATTENTION, case, range(2, 5), ATTENTION.trials(case)[trial])


@pytest.mark.slow
@each_option_set
def test_every_kernel_is_right_at_the_edge_shapes(lab, options):
    variants = {
        "naive": None,
        "split_tokens": None,
        "single_launch": {"warps": "auto"},
    }
    assert lab.assert_right_at_the_edges(ATTENTION, options=options, variants=variants) >= {
        *variants
    }


@pytest.mark.slow
@each_option_set
def test_any_cut_of_the_line_is_right(lab, options):
    sweep = [
        {"warps": 2, "stages": 1, "task_tiles": 2, "blocks": 5},
        {"warps": 3, "stages": 4, "task_tiles": 1, "blocks": 13, "team": 2},
        {"warps": 1, "blocks": 23, "team": 1, "task_cost": 4},
    ]
    assert len(lab.decisions(ATTENTION, [(3, 150, 6, 2, 64)], sweep, options, "single_launch")) == 3


@pytest.mark.slow
def test_a_task_of_many_pieces_merges_in_groups(lab):
    sweep = {"warps": 1, "blocks": [50, 75], "team": 1}
    assert lab.decisions(
        ATTENTION, [(2, 1150, 1, 1, 64)], sweep, {"lengths": "ragged"}, "single_launch"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("U::offset(slot % U::kPartTokens, chunk)) = {};", "0);", "NaN in unused slots"),
        ("found >= 0 && found < pages ? found : -1", "found", "out of"),
        ("total[eight][i] *= shrink;", "0;", "out of bound"),
        ("length - (queries - 1 - query)", "length", "out of bound"),
        ("    ptx::wait_for_copies<1>();\n", "", "out of bound"),
    ],
    ids=["NaN values", "any page", "a stale total", "not causal", "a dropped wait"],
)
def test_a_planted_bug_is_caught(cpu, write, old, new, said):
    write("mine.cu", mutant("paged_attention/split_tokens.cu", (old, new)))
    keys = {
        "kernels": {"mine": {"source": "mine.cu", "like": "split_tokens"}},
        "variants": {"mine": {"splits": 1}},
        "options": {"queries": 2, "page": 16},
    }
    try:
        found = outcomes(cpu.rows_of(experiment((3, 70, 2, 1, 128), ATTENTION, **keys)))["mine"]
    except DeviceFault as fault:
        found = str(fault)
    assert said in found
