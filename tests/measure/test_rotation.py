import pytest

from ridgepoint.measure.timing.rotation import rotation_for
from support.lab import GEMM, gemm_case


@pytest.mark.parametrize(
    ("shape", "cache", "multiple", "expected"),
    [
        ((16, 14336, 4096), "cold", 3, (3, 58, ())),
        ((2, 14336, 4096), "cold", 3, (27, 82, ())),
        ((16, 14336, 4096), "cold", 64, (57, 112, ())),
        ((16, 14336, 4096), "resident", 3, (3, 58, ())),
        ((1, 16, 16), "cold", 3, (512, 1024, ("too_few_copies",))),
        ((4096, 4096, 4096), "resident", 3, (3, 194, ("exceeds_l2",))),
        ((16, 100_000, 100_000), "cold", 3, (1, 1, ())),
    ],
)
def test_the_lap_covers_l2_and_the_copies_a_whole_sample(shape, cache, multiple, expected):
    case = gemm_case(*shape)
    found = rotation_for(GEMM.work(case), GEMM.buffers(case), cache, 50 << 20, multiple)
    assert (found.lap, found.copies, found.flags) == expected


@pytest.mark.parametrize(
    ("m", "cache", "is_dirty"),
    [(1, "cold", False), (2, "cold", True), (16, "cold", True), (64, "resident", False)],
)
def test_a_sample_starts_dirty_where_a_long_run_would_end_so(m, cache, is_dirty):
    case = gemm_case(m, 14336, 4096)
    rotation = rotation_for(GEMM.work(case), GEMM.buffers(case), cache, 50 << 20, 3)
    assert rotation.starts_dirty == is_dirty


@pytest.mark.parametrize(("m", "settling"), [(1, 0), (2, 888), (3, 583), (12, 126), (16, 0)])
def test_small_outputs_get_further_calls_to_settle_on_copies_of_their_own(m, settling):
    case = gemm_case(m, 14336, 4096)
    rotation = rotation_for(GEMM.work(case), GEMM.buffers(case), "cold", 50 << 20, 3)
    assert rotation.settling == settling
    assert not settling or ({"x", "y"} <= rotation.small and "w" not in rotation.small)
