"""The page tables and lengths of each trial, and the caches where a trial needs certain values."""

from typing import Any

import numpy as np
from numpy.random import Generator

from ridgepoint.spec.buffers import REAL, Trial
from ridgepoint.spec.case import Case

from .problem import sizes, timed_lengths

Given = dict[str, Any]

# Larger caches are drawn on the card, so there a trial has only its table, its lengths and its q.
MOST_ELEMENTS = 1 << 23


def shuffled(case: Case, rng: Generator) -> Given:
    """The table's unused entries name a page that no sequence has, where there is one."""
    s, lengths = sizes(case), rng.permutation(timed_lengths(case))
    is_used = s.page * np.arange(s.table_width) < lengths[:, None]
    pages = rng.permutation(s.pages)
    table = np.full(is_used.shape, pages[-1])
    table[is_used] = np.resize(pages, is_used.sum())
    return {"page_table": table, "seq_lens": lengths}


def _caches(case: Case, rng: Generator) -> Given:
    """Indexed by page, token and head, whatever their layout."""
    s = sizes(case)
    shape = (s.pages, s.page, s.key_heads, s.head_size)
    if np.prod(shape) > MOST_ELEMENTS:
        return {}
    size = 32 if s.cache_dtype == "e4m3" else 1
    return {f"{name}_cache": size * rng.standard_normal(shape, np.float32) for name in "kv"}


def _laid_out(case: Case, caches: Given) -> Given:
    is_nhd = case.options["layout"] == "nhd"
    return {name: cache if is_nhd else cache.swapaxes(1, 2) for name, cache in caches.items()}


def _seen(case: Case, length: int) -> np.ndarray:
    """The tokens that some query sees."""
    window, queries = int(case.options["window"]), int(case.options["queries"])
    return np.arange(max(0, length - queries + 1 - window) if window else 0, length)


def ragged(case: Case, rng: Generator) -> Given:
    """Every third sequence has no tokens or one."""
    given = shuffled(case, rng)
    lengths = given["seq_lens"] = rng.integers(1, given["seq_lens"] + 1)
    lengths[1::6], lengths[4::6] = 0, 1
    return given


def ragged_among_nan(case: Case, rng: Generator) -> Given:
    """Every slot that no query sees holds NaN."""
    s, given, caches = sizes(case), ragged(case, rng), _caches(case, rng)
    is_seen = np.zeros((s.pages, s.page), bool)
    for pages, length in zip(given["page_table"], given["seq_lens"], strict=True):
        tokens = _seen(case, length)
        is_seen[pages[tokens // s.page], tokens % s.page] = True
    for cache in caches.values():
        cache[~is_seen] = np.nan
    return given | _laid_out(case, caches)


def one_key(case: Case, rng: Generator) -> Given:
    """For each head, one key has a score of about 12 where the others have about 0. So it outweighs
    32,768 of them, and their small weights still count."""
    s, given, caches = sizes(case), shuffled(case, rng), _caches(case, rng)
    signs = rng.choice([-1.0, 1.0], (s.sequences, s.key_heads, s.head_size))
    given["q"] = np.tile(np.repeat(signs, s.group, 1)[:, None], (1, s.queries, 1, 1))
    size = 12 / np.sqrt(s.head_size) * (32 if s.cache_dtype == "e4m3" else 1)
    for sequence, head in np.ndindex(signs.shape[:2]) if caches else ():
        index, token = divmod(rng.choice(_seen(case, given["seq_lens"][sequence])), s.page)
        page = given["page_table"][sequence, index]
        caches["k_cache"][page, token, head] = size * signs[sequence, head]
    return given | _laid_out(case, caches)


def out_of_range(case: Case, rng: Generator) -> Given:
    s, given = sizes(case), shuffled(case, rng)
    table, lengths = given["page_table"], given["seq_lens"]
    # A length that is too large reaches the unused entries. If they all named one page, the errors
    # of its weights would repeat, and outgrow a bound for independent ones.
    is_wrong = (rng.random(table.shape) < 0.25) | (
        s.page * np.arange(s.table_width) >= lengths[:, None]
    )
    table[is_wrong] = rng.choice([-1, s.pages, 2**31 - 1, -(2**31)], is_wrong.sum())
    lengths[::3], lengths[1::6], lengths[4::6] = 2**31 - 1, -(2**31), s.table_width * s.page + 1
    return given


OUT_OF_RANGE = Trial("pages and lengths out of range", for_peers=False)
INPUTS = {
    REAL: shuffled,
    Trial("one key that matters"): one_key,
    Trial("ragged lengths and NaN in unused slots", for_peers=False): ragged_among_nan,
    OUT_OF_RANGE: out_of_range,
}
