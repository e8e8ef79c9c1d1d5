"""`ridgepoint run`: starts Snakemake."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ridgepoint.cli.answering import Json, Strict, answering
from ridgepoint.runner.starting import snakemake_command


def run(
    context: typer.Context,
    configfile: Annotated[
        list[Path] | None, typer.Option("--configfile", "--configfiles", help="As for snakemake.")
    ] = None,
    as_json: Json = False,
    strict: Strict = False,
) -> None:
    """Run the pipeline: `snakemake --cores 1`, and any further arguments."""
    given = list(context.args)
    if "--" in sys.argv:  # Typer drops it, and `--config` would then take the targets for its own.
        given.insert(len(given) - len(sys.argv[sys.argv.index("--") + 1 :]), "--")
    if as_json or strict:
        # Imported here, so that a run without these options starts sooner.
        from ridgepoint.runner.answers import answer_of

        answering(lambda: answer_of(snakemake_command(configfile or (), given), strict), as_json)
    os.execv(sys.executable, snakemake_command(configfile or (), given))
