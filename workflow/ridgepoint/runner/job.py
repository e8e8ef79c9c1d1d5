"""The rules' commands: `python -m ridgepoint.runner.job VERB results/<device> NAME`.

Each verb imports its stage when it is called, so that a check does not wait for pandas.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ridgepoint.errors import UserError, as_sentences
from ridgepoint.files import read_json, write_json, write_text
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.resume import drop_outdated
from ridgepoint.store.jobs import Check, Race, Roofs, Run, plain
from ridgepoint.store.keys import operation_key, require_unedited
from ridgepoint.store.layout import Store
from ridgepoint.store.provenance import made_now
from ridgepoint.store.reads import MODULE, Reads, state_of

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Seconds = Annotated[float, typer.Option()]
Cards = Annotated[str, typer.Option()]

# The tables that each target answers for.
TARGET_TABLES = {
    "compile": ("builds",),
    "check": ("builds", "checks"),
    "all": ("builds", "checks", "timings", "roofs"),
}


def _require_same_python(check: Check) -> None:
    require_unedited(check.operation, check.operation_key, operation_key(check.operation))
    if planned := {c.variant: c.version for c in check.candidates if c.version and not c.build}:
        from ridgepoint.catalog.loading import operation_of

        for variant in operation_of(check).variants:
            require_unedited(
                variant.name, planned.get(variant.name, variant.versions), variant.versions
            )


def _all_reads(job: Check | Race | Roofs, of_workers: Reads, store: Store) -> Reads:
    """What the job's workers and its builds read. The versions of installed packages count only
    where a Python function takes part."""
    check = job.check if isinstance(job, Race) else job
    if isinstance(check, Roofs):
        builds, has_functions = [*check.builds.values(), *check.setting.tools.values()], False
    else:
        builds = check.builds
        has_functions = any(c.version and not (c.build or c.skipped) for c in check.candidates)
    files = {name: state for name, state in of_workers.items() if not name.startswith(MODULE)}
    # A file that came or went during the job is a library's cache or a temporary file.
    reads = {
        name: state
        for name, state in files.items()
        if name.endswith(".py") or (state is None) == (state_of(name) is None)
    }
    if has_functions:
        reads |= {name: state_of(name) for name in of_workers if name.startswith(MODULE)}
    for build in builds:
        reads |= read_json(store.build(build))["reads"]
    return reads


@app.command()
def measure(root: Path, stage: str, key: str, timeout_s: Seconds, cards: Cards) -> None:
    from ridgepoint.measure.task import run_task
    from ridgepoint.measure.worker import supervise

    store = Store(root)
    kinds: dict[str, type[Check | Race | Roofs]] = {"checks": Check, "races": Race, "roofs": Roofs}
    job = store.load(kinds[stage], key)
    with claimed(job.check.setting if isinstance(job, Race) else job.setting, cards) as found:
        task = partial(run_task, job, store, found.index)
        returned, settled, reads = supervise(task, timeout_s)
    if not isinstance(job, Roofs):
        _require_same_python(job.check if isinstance(job, Race) else job)
    result = {"rows": (returned or []) + settled, "card": plain(found.card), "gpu": found.uuid}
    result |= {"reads": _all_reads(job, reads, store), "files": {}}
    write_json(store.measured(stage, key), result | made_now())


@app.command()
def sanitize(root: Path, key: str, timeout_s: Seconds, cards: Cards) -> None:
    from ridgepoint.measure import profilers

    store = Store(root)
    run = store.load(Run, key)
    profilers.find_tool("compute-sanitizer", run.setting.card.is_cpu)
    with claimed(run.setting, cards) as found:
        options = (store, [str(found.index)], timeout_s)
        clean = [profilers.sanitize(*each, *options) for each in profilers.sanitizer_runs(run)]
    if not clean or not all(clean):
        raise UserError(f"{sum(clean)} of {len(clean)} sanitizer runs found nothing.")


@app.command()
def aggregate(root: Path, table: str, key: str) -> None:
    from ridgepoint.tables import aggregate as tables

    store = Store(root)
    store.clear_stamps(table, "plots", "passed")
    kept = getattr(tables, f"write_{table}")(store.load(Run, key), store)
    store.write_stamp(table, key, *kept or ())


@app.command()
def plot(root: Path, key: str) -> None:
    from ridgepoint.report.render import render

    store = Store(root)
    render(store.load(Run, key), store)
    store.write_stamp("plots", key)
    drop_outdated(store)


@app.command()
def summarise(root: Path, key: str, target: str) -> None:
    """Prints the summary. If anything failed, it exits with 1 and leaves no stamp. The
    stamp keeps its remarks, for a run that has nothing to do."""
    from ridgepoint.report import summary, verdicts
    from ridgepoint.report.source import measurements_for
    from ridgepoint.tables.schema import read_table

    store = Store(root)
    run = store.load(Run, key)
    if target == "all" and (measurements := measurements_for(run, store)):
        summary.print_winners(measurements, {experiment.name for experiment in run.experiments})
    remarks = ""
    if target != "compile":
        checks, provenance = read_table(store.table("checks"))
        print(verdicts.check_counts(checks, provenance["card"]["name"]))
        remarks = summary.listed("flagged", verdicts.flagged(checks))
        remarks += summary.listed("not checked", verdicts.unchecked(checks, run))
    print(f"Tables: {root}/*.parquet and *.csv. SASS: {root}/builds/.")
    if target == "all":
        print(f"Plots: {root}/plots/, and all on one page in {root}/report.html.")
    print(remarks, end="")
    if lines := summary.failures(store, TARGET_TABLES[target]):
        summary.print_failures(lines)
        raise typer.Exit(1)
    write_text(store.stamp(f"passed-{target}", key), remarks)


@app.command()
def record(root: Path) -> None:
    from ridgepoint.report import record as publishing

    print(f"Recorded in {publishing.record(Store(root))}.")


def _may_go_better(row: dict[str, Any]) -> bool:
    by_chance = ("out of memory", "the worker process died: Killed", "needs the module")
    is_shared = "shared_card" in row.get("flags", "")
    return row["status"] == "timeout" or row["reason"].startswith(by_chance) or is_shared


@app.command()
def retry(root: Path, key: str) -> None:
    """Forgets the jobs in which the machine, and not a kernel, may have been at fault."""
    store = Store(root)
    run = store.load(Run, key)
    stages: dict[str, Iterable[str]] = {
        "checks": run.checks,
        "races": run.races,
        "roofs": [run.roofs.key] if run.roofs else [],
    }
    paths = (store.measured(stage, key) for stage, keys in stages.items() for key in keys)
    forgotten = 0
    for path in filter(Path.exists, paths):
        if any(map(_may_go_better, read_json(path)["rows"])):
            store.clear_stamps("checks", "timings", "plots", "passed")
            path.unlink()
            forgotten += 1
    print(f"Jobs that the next run measures again: {forgotten}.")


if __name__ == "__main__":
    with as_sentences():
        app()
