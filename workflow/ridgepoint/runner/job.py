"""The rules' commands: `python -m ridgepoint.runner.job VERB results/<device> NAME`.

Each verb imports its stage when it is called, so that a check does not wait for pandas.
"""

import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from ridgepoint.build import job as building
from ridgepoint.build.sass import write_sass
from ridgepoint.errors import UserError, as_sentences
from ridgepoint.files import read_json, write_text
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.resume import drop_outdated
from ridgepoint.runner.station import Station
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Seconds = Annotated[float, typer.Option()]
Cards = Annotated[str, typer.Option()]


@app.command()
def measure(
    context: typer.Context, root: Path, stage: str, key: str, timeout_s: Seconds, cards: Cards
) -> None:
    """The job server lends a station that outlives the job."""
    with nullcontext(context.obj) if context.obj else closing(Station("fork")) as station:
        station.measure(Store(root), stage, key, timeout_s, cards)


app.command("compile")(building.compile_build)
app.command()(building.compile_executor)


@app.command()
def disassemble(root: Path, key: str, cores: int) -> None:
    store = Store(root)
    write_sass(store.load(Run, key).builds, store, cores)


@app.command()
def try_out(root: Path, key: str, libraries: list[str], timeout_s: Seconds, cards: Cards) -> None:
    """One round of a guided search. `libraries` are what its workers will import."""
    from ridgepoint.runner.batch import run_in_turn
    from ridgepoint.runner.preloading import for_compiling, for_measuring, prepare

    prepare(*for_measuring(libraries), *for_compiling())
    store = Store(root)
    run_in_turn(store.load(Run, key), store, timeout_s, cards)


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
    store.write_stamp("plots", key, *render(store.load(Run, key), store))
    drop_outdated(store)


@app.command()
def summarise(root: Path, key: str, target: str) -> None:
    """Prints the summary. If anything failed, it exits with 1 and leaves no stamp. The
    stamp keeps its remarks, for a run that has nothing to do."""
    from ridgepoint.report.summary import print_summary

    store = Store(root)
    remarks, has_passed = print_summary(store.load(Run, key), store, target)
    if not has_passed:
        raise typer.Exit(1)
    write_text(store.stamp(f"passed-{target}", key), remarks)


@app.command()
def profile(root: Path, key: str, timeout_s: Seconds, cards: Cards) -> None:
    from ridgepoint.runner.profiling import profile_leaders

    store = Store(root)
    profile_leaders(store.load(Run, key), store, timeout_s, cards)
    plot(root, key)


@app.command()
def record(root: Path, key: str) -> None:
    from ridgepoint.report import record as publishing

    publishing.require_whole(Store(root).load(Run, key).config)  # Nothing has run for it.
    print(f"Recorded in {publishing.record(Store(root))}.")


def _may_go_better(row: dict[str, Any]) -> bool:
    by_signals = (f"the worker process died: {how}" for how in ("Killed", "Terminated", "Hangup"))
    by_chance = ("out of memory", "needs the module", *by_signals)
    is_shared = "shared_card" in row.get("flags", "")
    return (
        row["status"] == "timeout" or any(each in row["reason"] for each in by_chance) or is_shared
    )


@app.command()
def retry(root: Path, key: str) -> None:
    """Forgets the jobs in which the machine, and not a kernel, may have been at fault."""
    store = Store(root)
    run = store.load(Run, key)
    stages = run.keys_by_stage
    paths = (store.measured(stage, key) for stage, keys in stages.items() for key in keys)
    forgotten = 0
    for path in filter(Path.exists, paths):
        if any(map(_may_go_better, read_json(path)["rows"])):
            store.clear_stamps("checks", "timings", "plots", "profiles", "passed")
            path.unlink()
            forgotten += 1
    print(f"Jobs that the next run measures again: {forgotten}.")


def main(arguments: Sequence[str], station: Station | None = None) -> NoReturn:
    """Raises SystemExit, as any command does."""
    with as_sentences():
        app(list(arguments), obj=station)
    raise SystemExit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
