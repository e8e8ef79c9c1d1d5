"""Starts the pipeline in another process, and finds out afterwards which run it planned."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ridgepoint.config.layers import read_layer, require_within_limits
from ridgepoint.errors import UserError
from ridgepoint.files import project_root, read_json, write_json

_NOTE = "RIDGEPOINT_NOTE"  # Names the file in which that process says what it planned.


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


def planned_by(
    command: Sequence[str], variables: Mapping[str, str], meanwhile: Callable[[], None]
) -> tuple[dict[str, str], bool]:
    """Runs the command, which prints where `print` does. Returns its note, and whether it ended
    well."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "note.json")
        sys.stdout.flush()
        environment = {**os.environ, **variables, _NOTE: str(file)}
        with subprocess.Popen(command, env=environment, stdout=sys.stdout) as process:
            meanwhile()
        note = read_json(file) if file.exists() else {}
    if "run" not in note:
        raise UserError(note.get("error", "No run was planned. The messages above say why."))
    return note, process.returncode == 0
