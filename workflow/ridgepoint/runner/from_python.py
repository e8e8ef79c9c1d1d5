"""The pipeline as a function that returns its tables."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ridgepoint.files import module_command, python_path
from ridgepoint.report.answer import Answer, Verdict
from ridgepoint.store.layout import Store
from ridgepoint.tables.schema import read_table

Config = str | os.PathLike[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Result:
    """The first four are as in the answer of `--json`. Without a GPU, `timings` has no rows."""

    verdict: Verdict
    failed: list[str]
    flagged: list[str]
    unchecked: list[str]
    checks: pd.DataFrame
    timings: pd.DataFrame


def _result_of(arguments: Sequence[str]) -> Result:
    """In another process, since this one would keep an operation that was edited as it was."""
    command = module_command("cli", *arguments, "--json")
    environment = os.environ | {"PYTHONPATH": python_path()}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if not done.stdout:
        raise RuntimeError(f"The run ended with the status {done.returncode}, and no answer.")
    answer = Answer.model_validate_json(done.stdout)
    if answer.error or not answer.results:
        raise RuntimeError(answer.error)
    store = Store(Path(answer.results))
    checks, timings = (read_table(store.table(name))[0] for name in ("checks", "timings"))
    return Result(answer.verdict, answer.failed, answer.flagged, answer.unchecked, checks, timings)


def bench(candidates: Sequence[Any], shapes: Any, flags: Mapping[str, Any]) -> Result:
    words = ["bench"]
    for shape in shapes if isinstance(shapes, list | tuple) else [shapes]:
        pairs = isinstance(shape, Mapping) and ",".join(f"{k}={v}" for k, v in shape.items())
        words.append(f"--shape={pairs or shape}")
    for name, value in flags.items():
        words += [f"--{name}" if value is True else f"--{name}={value}"] * bool(value)
    return _result_of([*words, *map(os.fspath, candidates)])


def run(config: Config, strict: bool) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(config, Mapping):
            text = json.dumps(dict(config), default=os.fspath, ensure_ascii=False, indent=1)
            (config := Path(folder, "config.yaml")).write_text(text, encoding="utf-8")
        given = [] if config is None else [f"--configfile={os.fspath(config)}"]
        return _result_of(["run", *given, *["--strict"] * strict])
