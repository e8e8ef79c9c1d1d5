"""The `ridgepoint` command. Each verb imports what it needs, so that the others start fast."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from ridgepoint import snakefile
from ridgepoint.errors import UserError, as_sentences

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


@app.command()
def init(folder: Annotated[Path, typer.Argument()] = Path()) -> None:
    """Write a config and a Snakefile into a folder of your own."""
    from ridgepoint.starter import write_workflow

    print(f"Wrote {', '.join(map(str, write_workflow(folder)))}. Beside them, type: ridgepoint run")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(
    context: typer.Context,
    configfile: Annotated[list[Path] | None, typer.Option(help="As for snakemake.")] = None,
) -> None:
    """Run the pipeline: `snakemake --cores 1`, and any further arguments."""
    from ridgepoint.plan.layers import read_layer

    for file in configfile or ():
        read_layer(file)  # Snakemake would name no line for a syntax error.
    command = [sys.executable, "-m", "snakemake"]
    if configfile:
        command += ["--configfile", *map(str, configfile)]
    command += ["--snakefile", "Snakefile" if Path("Snakefile").exists() else snakefile()]
    os.execv(sys.executable, [*command, "--cores", "1", *context.args])


@app.command()
def doctor() -> None:
    """Say what was found, and what is missing."""
    from ridgepoint.doctor import findings

    for finding in (found := list(findings())):
        print(f"{finding.state:8}{finding.name:19}{finding.text}")
    raise typer.Exit(any(finding.state == "MISSING" for finding in found))


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="A new folder. Its name names what is in it.")],
    operation: Annotated[
        str | None, typer.Option(help="Start a kernel for this operation, not a new operation.")
    ] = None,
) -> None:
    """Write a working starter, with a config that runs it."""
    from ridgepoint.starter import write_starter

    files = write_starter(folder, operation)
    print(f"Wrote {', '.join(map(str, files))}. Run it with:")
    print(f"  ridgepoint run --configfile {shlex.quote(str(folder / 'config.yaml'))}")


@app.command()
def rerun(
    row: Annotated[str, typer.Argument(help="From the list of failures, or the column row_id.")],
    configfile: Annotated[list[Path] | None, typer.Option(help="As for snakemake.")] = None,
    config: Annotated[list[str] | None, typer.Option(help="KEY=VALUE, as for snakemake.")] = None,
    ncu: Annotated[bool, typer.Option("--ncu", help="Profile one call with ncu.")] = False,
    sanitize: Annotated[bool, typer.Option("--sanitize", help="Use compute-sanitizer.")] = False,
) -> None:
    """Compile, check and time one row again. The tables stay as they are."""
    from ridgepoint import rerun as one_row
    from ridgepoint.study import open_study

    pairs = [pair.partition("=") for pair in config or ()]
    if bare := [key for key, sign, _ in pairs if not sign]:
        raise UserError(f"--config takes KEY=VALUE, not {bare[0]!r}.")
    study = open_study(configfile or (), {key: value for key, _, value in pairs})
    if not one_row.rerun(study, row, ncu, sanitize):
        raise typer.Exit(1)


@app.command()
def runs() -> None:
    """List the runs that results/ keeps, the newest first."""
    from ridgepoint.tables.history import kept_runs

    for kept in kept_runs():
        finished = kept.finished[:16].replace("T", " ")
        print(f"{kept.name}  {finished} UTC  {kept.store.root.name}  {kept.label}")


@app.command()
def compare(
    before: Annotated[str, typer.Argument(help="A folder, name, label, previous or recorded.")],
    after: Annotated[str | None, typer.Argument(help="Likewise, or latest.")] = None,
    threshold: Annotated[float, typer.Option(min=0, help="Of a regression, in per cent.")] = 2,
    force: Annotated[bool, typer.Option("--force", help="Accept other cards or methods.")] = False,
    plot: Annotated[Path, typer.Option(help="Written as PNG and SVG.")] = Path("results/compare"),
) -> None:
    """Say what got faster or slower. One run alone is held against the recorded one.

    The exit status is 1 after a regression, and 2 where the runs cannot be compared.
    """
    from ridgepoint.comparing import has_regressed

    names = (before, after) if after else ("recorded", before)
    with as_sentences(status=2):
        regressed = has_regressed(*names, threshold / 100, force, plot)
    raise typer.Exit(regressed)


@app.command()
def clear(
    keep: Annotated[int, typer.Option(min=0, help="Runs to keep for each device.")] = 1,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete old runs, with the measurements and builds that only they used."""
    from ridgepoint.clearing import old_files, size_of
    from ridgepoint.resume import remove, without_live_runs

    with without_live_runs():
        paths = list(old_files(keep))
        count = sum(path.is_file() and path.parent.name == "runs" for path in paths)
        print(f"Old runs: {count}. Their files take {sum(map(size_of, paths)) / 1e6:,.1f} MB.")
        if paths and (yes or typer.confirm("Delete them?", abort=True)):
            for path in paths:
                remove(path)


def main() -> None:
    with as_sentences():
        app(prog_name="ridgepoint")


if __name__ == "__main__":
    main()
