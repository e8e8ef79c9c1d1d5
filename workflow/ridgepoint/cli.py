"""The `ridgepoint` command. The pipeline itself is run with `snakemake`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ridgepoint.errors import UserError, as_sentences

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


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
    print(f"  snakemake --cores 1 --configfile {shlex.quote(str(folder / 'config.yaml'))}")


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


def main() -> None:
    with as_sentences():
        app(prog_name="ridgepoint")


if __name__ == "__main__":
    main()
