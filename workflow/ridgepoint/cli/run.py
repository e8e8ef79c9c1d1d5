"""`ridgepoint run`: starts Snakemake."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ridgepoint import snakefile
from ridgepoint.config.layers import read_layer, require_within_limits


def run(
    context: typer.Context,
    configfile: Annotated[
        list[Path] | None, typer.Option("--configfile", "--configfiles", help="As for snakemake.")
    ] = None,
) -> None:
    """Run the pipeline: `snakemake --cores 1`, and any further arguments."""
    # Snakemake takes seconds to start, and would name no line for a syntax error.
    files = [*filter(Path.exists, [Path("config.yaml")]), *(configfile or ())]
    require_within_limits(files, any(word.startswith("only=") for word in context.args))
    for file in configfile or ():
        read_layer(file)
    command = [sys.executable, "-m", "snakemake"]
    if configfile:
        command += ["--configfile", *map(str, configfile)]
    command += ["--snakefile", "Snakefile" if Path("Snakefile").exists() else snakefile()]
    given = list(context.args)
    if "--" in sys.argv:  # Typer drops it, and `--config` would then take the targets for its own.
        given.insert(len(given) - len(sys.argv[sys.argv.index("--") + 1 :]), "--")
    os.execv(sys.executable, [*command, "--cores", "1", *given])
