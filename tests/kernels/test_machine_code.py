"""What a check would catch only by rare chance, read from the tuned GEMM's SASS."""

import re

import pytest

from ridgepoint.catalog.floors import all_variants
from ridgepoint.spec.card import Card
from support.lab import GEMM, Lab, gemm_case, gemm_macros, instances
from support.mutants import mutant

pytestmark = pytest.mark.slow

CASE = gemm_case(256, 256, 256, scaling="block")
# From a step's last wgmma to the release of its stage.
STEP = re.compile(r"QGMMA(?:(?!QGMMA|EXIT).)*?SYNCS\.ARRIVE", re.DOTALL)
LOAD = re.compile(r"LDS\S* (R\d+),")


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    card = Card("A card", "sm_90a", 132, 50 << 20, 227 << 10, "")
    return Lab(card, tmp_path_factory.mktemp("sass"))


def are_used_in_time(sass):
    """For each load from shared memory in a step, whether its value is read before the release."""
    return [
        bool(re.search(rf", -?{load[1]}\b", step[load.end() :]))
        for step in STEP.findall(sass)
        for load in LOAD.finditer(step)
    ]


def test_block_scales_have_arrived_before_their_stage_is_released(hopper):
    found = are_used_in_time(hopper.sass(hopper.program("tma_wgmma", CASE)[1]))
    assert found and all(found)


def test_without_the_fence_they_have_not(hopper):
    build = hopper.build_text(
        mutant("gemm_fp8/tma_wgmma.cu", ("!std::is_empty_v<decltype(scale)>", "false")),
        defines=gemm_macros(CASE) | {"ACCUMULATION": "fp32"},
        instances=instances(all_variants(GEMM)["tma_wgmma"], tile_m=128, tile_n=64),
    )
    assert not all(are_used_in_time(hopper.sass(build)))
