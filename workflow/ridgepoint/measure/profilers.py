"""Runs single candidates under compute-sanitizer or ncu."""

import os
import re
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from ridgepoint.build import toolchain
from ridgepoint.errors import UserError
from ridgepoint.files import module_command, python_path
from ridgepoint.measure.single_call import NOTHING_RAN
from ridgepoint.plan.space import canonical
from ridgepoint.store.jobs import Check, Run
from ridgepoint.store.layout import Store

SLOWDOWN = 20  # These tools may take this many times timeout_s.
SANITIZERS = ("memcheck", "racecheck", "synccheck")
_FINDING = re.compile(r"^=+ (?!COMPUTE-SANITIZER)(\S.*)(?:\n=+ +(?:and|at) (.*))?", re.MULTILINE)


def find_tool(name: str, is_cpu: bool) -> Path:
    if is_cpu:
        raise UserError(f"{name} needs a GPU. The CPU executor checks every access by itself.")
    return toolchain.optional_tool(name)


def watched(
    tool: Sequence[str | Path],
    check: Check,
    store: Store,
    options: Sequence[str],
    timeout_s: float,
    log: IO[str] | None = None,
) -> int | None:
    """Runs the check's candidate under a tool. Returns the exit status, or None after the time
    limit."""
    store.describe_job(check.key, check)
    call = module_command("measure.single_call", store.root, check.key, *options)
    with subprocess.Popen(
        [*tool, *call],
        env=os.environ | {"PYTHONPATH": python_path()},
        stdout=log,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # So that the watched process can be ended with its watcher.
    ) as process:
        try:
            return process.wait(SLOWDOWN * timeout_s)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ncu(is_cpu: bool) -> list[str | Path]:
    """ncu, for the one call that is marked, and without changing the card's clocks."""
    return [find_tool("ncu", is_cpu), "--clock-control", "none", "--profile-from-start", "off"]


def profile(check: Check, store: Store, options: Sequence[str], timeout_s: float, to: Path) -> bool:
    """Prints ncu's full report, and keeps it."""
    command = [*ncu(check.setting.card.is_cpu), "--set", "full", "--page", "details"]
    to.parent.mkdir(parents=True, exist_ok=True)
    command += ["--force-overwrite", "--export", to]
    return watched(command, check, store, options, timeout_s) == 0


def sanitize(
    name: str, tool: str, check: Check, store: Store, options: Sequence[str], timeout_s: float
) -> bool:
    """Prints one line, and says whether the tool found nothing."""
    command = (
        find_tool("compute-sanitizer", check.setting.card.is_cpu),
        "--tool",
        tool,
        "--error-exitcode",
        "1",
        "--target-processes",
        "application-only",
        "--report-api-errors",
        "no",  # Listing a kernel's parameters always ends in an error.
    )
    path = store.log(f"{tool}-{check.key}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as log:
        status = watched(command, check, store, options, timeout_s, log)
    said = path.read_text(errors="replace")
    if status is None:
        outcome = f"did not finish in {SLOWDOWN * timeout_s:g} s"
    elif status in (0, NOTHING_RAN):
        outcome = "clean" if status == 0 else "skipped at every shape"
    elif (found := _FINDING.search(said)) and "SUMMARY: 0" not in found[1]:
        outcome = ", ".join(filter(None, found.groups()))
    else:
        outcome = "failed"
    print(f"{name}: {tool}: {outcome}" + ("" if status == 0 else f". See {path}"), flush=True)
    return status in (0, NOTHING_RAN)


def sanitizer_runs(run: Run) -> Iterator[tuple[str, str, Check]]:
    """The runs for each candidate of the kind `own`. Only memcheck is fast enough for the
    configured shapes."""
    for experiment in run.experiments:
        edge = experiment.edge_check
        in_any = {c.key: c for check in (edge, *experiment.checks) for c in check.candidates}
        for candidate in in_any.values():
            if candidate.kind != "own" or candidate.skipped:
                continue
            name = f"{experiment.name}/{candidate.variant} {canonical(candidate.params)}"
            configured = [c.cases[0] for c in experiment.checks if candidate.key in c.by_key]
            at_edges = edge.cases if edge.candidates else ()
            for tool in SANITIZERS if at_edges else ("memcheck",):
                cases = (*at_edges, *configured) if tool == "memcheck" else at_edges
                yield name, tool, replace(edge, cases=cases, candidates=(candidate,))
