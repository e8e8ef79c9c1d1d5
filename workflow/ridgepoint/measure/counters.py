"""Asks ncu for the counters that say why a call is slow, and adds them up over its launches."""

import csv
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ridgepoint.errors import UserError
from ridgepoint.measure import profilers
from ridgepoint.measure.worker import Row
from ridgepoint.store.jobs import Check
from ridgepoint.store.layout import Store

# Why a warp issued no instruction, in ncu's word and in plain ones.
STALLS = {
    "barrier": "a barrier",
    "branch_resolving": "a branch's target",
    "dispatch_stall": "the dispatcher",
    "drain": "their last stores",
    "gmma": "wgmma",
    "imc_miss": "constant memory",
    "lg_throttle": "room in the queue for global memory",
    "long_scoreboard": "global memory",
    "math_pipe_throttle": "a busy arithmetic pipe",
    "membar": "a memory fence",
    "mio_throttle": "room in the queue for shared memory",
    "no_instruction": "instructions to be fetched",
    "not_selected": "their turn",
    "short_scoreboard": "shared memory or a special function",
    "sleeping": "a sleep to end",
    "tex_throttle": "room in the texture queue",
    "wait": "the instruction before",
}
_STALL = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
_TIME_NS = "gpu__time_duration.sum"
_SUMS = {
    "dram_read_bytes": "dram__bytes_read.sum",
    "dram_written_bytes": "dram__bytes_write.sum",
    "l2_hits": "lts__t_sectors_lookup_hit.sum",
    "l2_misses": "lts__t_sectors_lookup_miss.sum",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
}
_SINCE_SM_120 = ("dram__bytes_", "dram__bytes_op_")
_PERCENTAGES = {
    "tensor_pipe_share": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "achieved_occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
}


def metrics(capability: int) -> list[str]:
    """ncu refuses a metric that the card's architecture lacks."""
    lacks = {"gmma": capability != 90, "imc_miss": capability >= 100}
    stalls = (_STALL.format(name) for name in STALLS if not lacks.get(name))
    sums = (name.replace(*_SINCE_SM_120) if capability >= 120 else name for name in _SUMS.values())
    return [_TIME_NS, *sums, *_PERCENTAGES.values(), *stalls]


def launches_in(output: str) -> list[dict[str, float]]:
    """The metrics of each launch in ncu's raw CSV, whose second row holds the units. A metric that
    the card lacks is left out."""
    output = output.replace(_SINCE_SM_120[1], _SINCE_SM_120[0])
    lines = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    wanted = metrics(90)
    return [
        {n: float(line[n].replace(",", "")) for n in wanted if line.get(n, "")[:1].isdigit()}
        for line in lines
        if line.get("ID")
    ]


def call_counters(launches: Sequence[dict[str, float]]) -> Row:
    """Counts are added, and shares are weighted by each launch's time."""
    time_ns = sum(launch[_TIME_NS] for launch in launches)

    def total(metric: str, is_weighted: bool = False) -> float | None:
        parts = [
            launch[metric] * (launch[_TIME_NS] / time_ns if is_weighted else 1)
            for launch in launches
            if metric in launch
        ]
        return sum(parts) if parts else None

    def share(part: float | None, whole: float | None) -> float | None:
        return part / whole if part is not None and whole else None

    stalls = Counter[str]()
    for launch in launches:
        warps = {name: launch.get(_STALL.format(name), 0) for name in STALLS}
        for name, count in warps.items():
            stalls[name] += (share(count, sum(warps.values())) or 0) * launch[_TIME_NS] / time_ns  # type: ignore[assignment]
    ((stall, stall_share),) = stalls.most_common(1)
    row: Row = {name: total(metric) for name, metric in _SUMS.items()}
    row |= {name: share(total(metric, True), 100) for name, metric in _PERCENTAGES.items()}
    return row | {
        "launches": len(launches),
        "profiled_us": time_ns / 1000,
        "l2_hit_rate": share(row["l2_hits"], (row["l2_hits"] or 0) + (row["l2_misses"] or 0)),
        "bank_conflict_share": share(row["bank_conflicts"], row["wavefronts"]),
        "stall": stall if stall_share else None,
        "stall_share": stall_share or None,
    }


def counters_of(check: Check, store: Store, options: Sequence[str], timeout_s: float) -> Row:
    """Profiles one call of the check's candidate, with L2 cold and the clocks left alone."""
    card, log = check.setting.card, store.log(f"ncu-{check.key}")
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, log.open("w") as said:
        (table := Path(folder, "ncu.csv")).touch()
        command: list[str | Path] = [*profilers.ncu(card.is_cpu), "--cache-control", "all"]
        command += ["--metrics", ",".join(metrics(card.capability)), "--print-units", "base"]
        command += ["--csv", "--page", "raw", "--log-file", table]
        status = profilers.watched(command, check, store, options, timeout_s, said)
        said.write(output := table.read_text(errors="replace"))
    if "ERR_NVGPUCTRPERM" in (everything := log.read_text(errors="replace")):
        raise UserError(
            "ncu may not read this GPU's counters: run as root, or load the driver with "
            "NVreg_RestrictProfilingToAdminUsers=0."
        )
    if status is None:
        limit = profilers.SLOWDOWN * timeout_s
        return {"status": "timeout", "reason": f"ncu did not finish in {limit:g} s"}
    if status or not (launches := [each for each in launches_in(output) if each.get(_TIME_NS)]):
        errors = (line for line in everything.splitlines() if line.startswith("==ERROR=="))
        cause = next(errors, "it saw no launch").removeprefix("==ERROR==").strip(" .")
        return {"status": "crashed", "reason": f"ncu failed: {cause}. See {log}"}
    return call_counters(launches) | {"status": "ok", "reason": ""}
