"""Starts Snakemake on the pipeline, and finds out afterwards which run it planned."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING

from ridgepoint.config.layers import read_layer, require_within_limits
from ridgepoint.errors import UserError
from ridgepoint.files import project_root, read_json, write_json
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.report.answer import Answer

_NOTE = "RIDGEPOINT_NOTE"  # Names the file in which the Snakefile says what it planned.


def snakemake_command(configfiles: Sequence[Path], arguments: Sequence[str]) -> list[str]:
    # Snakemake takes seconds to start, and would name no line for a syntax error.
    files = [*filter(Path.exists, [Path("config.yaml")]), *configfiles]
    require_within_limits(files, any(word.startswith("only=") for word in arguments))
    for file in configfiles:
        read_layer(file)
    command = [sys.executable, "-m", "snakemake"]
    if configfiles:
        command += ["--configfile", *map(str, configfiles)]
    snakefile = "Snakefile" if Path("Snakefile").exists() else str(project_root() / "Snakefile")
    return [*command, "--snakefile", snakefile, "--cores", "1", *arguments]


def leave_note(**said: str) -> None:
    if path := os.environ.get(_NOTE):
        write_json(Path(path), said | {"folder": str(Path.cwd())})


def answer_of(command: Sequence[str], strict: bool) -> "Answer":
    """Runs the command, which prints where `print` does."""
    from ridgepoint.report.answer import answer_for

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "note.json")
        sys.stdout.flush()
        done = subprocess.run(command, env=os.environ | {_NOTE: str(file)}, stdout=sys.stdout)
        note = read_json(file) if file.exists() else {}
    if "run" not in note:
        raise UserError(note.get("error", "Snakemake planned no run. Its messages say why."))
    with chdir(note["folder"]):
        store = Store(Path(note["store"]))
        return answer_for(store.load(Run, note["run"]), store, done.returncode == 0, strict)
