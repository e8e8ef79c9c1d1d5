"""`ridgepoint new`: writes a starter kernel or operation."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ridgepoint.cli.starter import write_starter


def new(
    folder: Annotated[Path, typer.Argument(help="A new folder. Its name names what is in it.")],
    operation: Annotated[
        str | None, typer.Option(help="Start a kernel for this operation, not a new operation.")
    ] = None,
) -> None:
    """Write a working starter, with a config that runs it."""
    files = write_starter(folder, operation)
    print(f"Wrote {', '.join(map(str, files))}. Run it with:")
    print(f"  ridgepoint run --configfile {shlex.quote(str(folder / 'config.yaml'))}")
