"""What claims to run on another architecture compiles for it."""

import pytest

from ridgepoint.catalog.loading import load_operation, shipped_operations
from ridgepoint.spec.card import Card
from support.lab import Lab, experiment

pytestmark = pytest.mark.system

HOPPER_ONLY = {"tma_wgmma", "fused_wgmma", "separate", "chain", "fused_chain", "deepgemm"}
HOPPER_ONLY |= {"fp8_chain", "w4_chain", "humming"}
NEEDED = dict.fromkeys(("mma_sync", "cublaslt", "cublaslt_calibrated"), 89)
NEEDED |= dict.fromkeys(("floor_bulk", "row_in_cluster", "on_chip", "single_launch"), 90)


@pytest.mark.parametrize("arch", [80, 89, 100, 120])
def test_every_variant_compiles_or_is_skipped_with_the_reason(tmp_path, arch):
    lab = Lab(Card("A card", f"sm_{arch}", 100, 1 << 25, 99 << 10, ""), tmp_path)
    operations = map(load_operation, shipped_operations())
    run = lab.plan(*(experiment(o.edge_shapes[0], o, name=o.name) for o in operations))
    every = ((jobs.name, c) for jobs in run.experiments for c in jobs.checks[0].candidates)
    # That peer needs Hopper, where its namesakes need less.
    candidates = [c for name, c in every if (name, c.variant) != ("decoder_layer", "cublaslt")]
    # Between the oldest and the newest, only what the oldest lacks is compiled.
    newer = {c.build for c in candidates if c.variant in NEEDED}
    builds = [b for b in run.builds if arch in (80, 120) or b.name in newer]
    assert builds
    assert [b.source for b in builds if lab.result(lab.compiled(b.name))["status"] != "ok"] == []

    skipped = {c.variant for c in candidates if c.skipped.endswith(f"; the card is sm_{arch}")}
    assert skipped == HOPPER_ONLY | {name for name, least in NEEDED.items() if arch < least}
    assert all(
        c.build
        for c in candidates
        if c.kind == "own" and not c.version and c.variant not in skipped
    )
