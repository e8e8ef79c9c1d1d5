"""`ridgepoint init`: sets up a working folder outside the checkout."""

from pathlib import Path
from typing import Annotated

import typer

from ridgepoint.cli.starter import write_workflow


def init(folder: Annotated[Path, typer.Argument()] = Path()) -> None:
    """Write a config and a Snakefile into a folder of your own."""
    print(f"Wrote {', '.join(map(str, write_workflow(folder)))}. Beside them, type: ridgepoint run")
