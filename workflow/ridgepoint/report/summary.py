"""What a run prints at its end: the winners, where its files are, and last the bad news."""

from collections.abc import Collection

from ridgepoint.report import verdicts
from ridgepoint.report.cells import (
    Cells,
    against_peer,
    against_reference,
    case_name,
    flags_of,
    kernel_name,
    score,
    shown,
    with_interval,
    with_tuning,
)
from ridgepoint.report.limits import Limits
from ridgepoint.report.source import Measurements, measurements_for
from ridgepoint.report.terminal import listed, print_by_experiment, say
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store
from ridgepoint.tables.rank import Standing, like_for_like, standings
from ridgepoint.tables.schema import read_table

# The tables that each target answers for.
TARGET_TABLES = {
    "compile": ("builds",),
    "check": ("builds", "checks"),
    "tables": ("builds", "checks", "timings"),
    "all": ("builds", "checks", "timings", "roofs"),
}


def _winner(standing: Standing, limits: Limits) -> Cells:
    winner, flags = standing.winner, ", ".join(flags_of(standing.winner))
    return {
        "experiment": winner["experiment"],
        "shape": case_name(winner, "\n"),
        "mode": winner["mode"],
        "winner": kernel_name(winner) + (flags and f" [{flags}]"),
        "µs": shown(winner["time_us"], ",.2f"),
        "mJ": shown(1000 * winner["joules_per_call"], ",.2f"),
        "ns a token": shown(winner["ns_per_token"], ",.1f"),
        "reaches": limits.share(winner, standing.floor),
        "ours vs peer": against_peer(standing),
        "vs reference": against_reference(standing),
    }


def _loss(standing: Standing) -> str:
    own, peer, ratio = standing.own, standing.peer, standing.ratio
    assert own and peer and ratio
    return (
        f"{own['experiment']}, {case_name(own)}, {own['mode']}: {with_interval(ratio)}, "
        f"{ratio.outcome}: {own['series']} {own['time_us']:,.2f} µs against {peer['series']} "
        f"{peer['time_us']:,.2f}"
    )


def print_winners(measurements: Measurements, experiments: Collection[str]) -> list[str]:
    """Returns a line for each ratio under 1, the lowest first."""
    timings, limits = measurements.timings, Limits(measurements.roofs)
    found = list(standings(with_tuning(timings[timings["experiment"].isin(experiments)])))
    print_by_experiment([_winner(standing, limits) for standing in found])
    say("\n")
    if any(standing.outcome for standing in found):
        say(f"Ours vs best peer, like for like: {score(like_for_like(found)[0])}.")
    say("\n".join((measurements.origin, *measurements.warnings)))
    behind = (standing for standing in found if standing.is_behind)
    return list(map(_loss, sorted(behind, key=lambda standing: standing.speedup or 0)))


def print_summary(run: Run, store: Store, target: str) -> tuple[str, bool]:
    """Returns the remarks that are worth repeating, and whether nothing failed."""
    remarks, losses = "", list[str]()
    has_times = target == "all" or (target == "tables" and not run.setting.card.is_cpu)
    if has_times and (measurements := measurements_for(run, store)):
        losses = print_winners(measurements, {experiment.name for experiment in run.experiments})
    if target != "compile":
        checks, provenance = read_table(store.table("checks"))
        say(verdicts.check_counts(checks, provenance["card"]["name"]))
        remarks = listed("flagged", verdicts.flagged(checks))
        remarks += listed("not checked", verdicts.unchecked(checks, run))
    say(f"Tables: {store.root}/*.parquet and *.csv. SASS: {store.root}/builds/.")
    if target == "all":
        say(f"Plots: {store.plots}/, and all on one page in {store.page}.")
    failures = verdicts.failures(run, store, TARGET_TABLES[target])
    say(remarks + listed("under 1x of a peer", losses, len(losses)) + listed("failed", failures))
    if any(" (row " in line for line in failures):
        say("`ridgepoint rerun ROW`, with this run's --configfile if any, runs one by itself.")
    return remarks, not failures
