import re

import pandas as pd
import pytest

from ridgepoint.files import project_root
from ridgepoint.report.diagnosis import Diagnosis, mode_warnings
from ridgepoint.report.source import read_measurements
from ridgepoint.tables.ratios import FINAL_TIMES
from tools.figures import RECORDING


@pytest.fixture(scope="module")
def recorded():
    return read_measurements(project_root() / RECORDING)


def test_a_diagnosis_follows_from_the_roofs_the_floor_and_the_build(recorded):
    roofs = pd.DataFrame(
        {"roof": ["read", "fp8", "launch"], "value": [3000, 1000, 1], "status": "ok"}
    )
    builds = pd.DataFrame([{"build": "b", "kernel": "k", "spill_store_bytes": 48}])
    floor = recorded.timings.query("kind == 'floor' and mode == 'serial'").iloc[:1]
    diagnosis = Diagnosis(floor.assign(time_us=21), roofs, builds)
    row = floor.to_dict("records")[0] | {"kind": "own", "roof": "fp8", "time_us": 25}
    row |= {"bytes": 6e7, "flops": 1e9, "occupancy": None}
    assert diagnosis.of(row) == (
        "The problem is limited by memory: 20.0 µs at the roof. "
        "This kernel: 4.0 µs above the floor."
    )
    assert diagnosis.of(row | {"flops": 2.4e10}) == (
        "The problem is limited by maths: 24.0 µs at the roof. This kernel: 1.0 µs above the roof."
    )
    assert "limited by launch" in diagnosis.of(row | {"bytes": 1, "flops": 1})
    assert diagnosis.of(row | {"time_us": 8400}).endswith(
        "It takes 400 times the limit, so that does not hold it back. "
        "`snakemake --cores 1 profile` shows what does."
    )
    row |= {"build": "b", "kernel": "k", "occupancy": 0.25, "waves": 2.1}
    assert diagnosis.of(row).endswith(
        "spills 48 bytes a thread; occupancy 25%; the last of 3 waves is 10% full."
    )
    assert "wave" not in diagnosis.of(row | {"splits_k": True})


def test_a_winner_that_changes_with_the_mode_is_warned_of(recorded):
    race = recorded.timings.query("experiment == 'skinny_fp8' and M == 16").copy()
    assert list(mode_warnings(race)) == []
    slowed = race.eval("mode == 'chained' and kind == 'own'")
    race.loc[slowed, ["time_us", "time_low_us", "time_high_us"]] *= 2
    race[FINAL_TIMES] = [
        tuple(2 * time for time in times) if is_slowed else times
        for times, is_slowed in zip(race[FINAL_TIMES], slowed, strict=True)
    ]
    (warning,) = mode_warnings(race)
    assert re.search(r"tma_wgmma .* when serial, but cu.* when chained", warning)


def test_counters_say_what_holds_a_kernel_below_its_roof(recorded):
    row = recorded.timings.query("variant == 'naive' and status == 'ok'").to_dict("records")[0]

    def said(race=row["race"], **counters):
        profile = {"moved_over_useful": 1.02, "tensor_pipe_share": 0, "bank_conflict_share": 0.01}
        profile |= {"achieved_occupancy": 0.31, "stall": "barrier", "stall_share": 0.4} | counters
        profiles = {(race, row["row_id"]): profile}
        return Diagnosis(recorded.timings, recorded.roofs, recorded.builds, profiles).of(row)

    assert "achieved occupancy 31%; warps wait most for a barrier (barrier, 40%)." in said()
    assert "profile" not in said() and "profile" in said(race="another")
    assert "moves 3.2 times its useful bytes" in said(moved_over_useful=3.2)
    assert "92% of shared-memory wavefronts" in said(bank_conflict_share=0.92)
    assert "tensor pipe is busy 45%" in said(tensor_pipe_share=0.45)
    assert "achieved" not in said(race="of another version of the kernel")
