"""`ridgepoint init`: sets up a working folder outside the checkout."""

from pathlib import Path
from typing import Annotated

import typer

from ridgepoint.cli.starter import write_workflow


def init(
    folder: Annotated[Path, typer.Argument()] = Path(),
    ours: Annotated[
        bool, typer.Option("--ours", help="Race all the shipped kernels instead.")
    ] = False,
) -> None:
    """Write a config, a Snakefile and one small kernel into a folder of your own."""
    written = ", ".join(map(str, write_workflow(folder, ours)))
    print(f"Wrote {written}. Beside them, type: ridgepoint run")
