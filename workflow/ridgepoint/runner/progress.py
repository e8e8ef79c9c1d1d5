"""Shows a run's progress in place of Snakemake's ten lines a job: as a bar with the time left on a
terminal, and as one line a job elsewhere. Snakemake's own log file keeps everything."""

import atexit
import math
import sys
from collections.abc import Mapping
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

from ridgepoint.store.jobs import Run

WIDEST = 100
SPEAKING_RULES = (
    "summarise",
    "sanitize",
    "profile",
    "record",
    "retry",
)  # They print, and are last.


def expected_seconds(run: Run, cores: int, cards: int) -> dict[str, float]:
    """Roughly what a job of each rule adds to a run. The estimate of the time left scales these by
    how the finished jobs went."""
    budget_s = fmean([race.budget_s for race in run.races.values()] or [0])
    return {
        "compile_kernel": 4 / cores,
        "compile_executor": 8 / cores,
        "check_candidates": 3 / min(cores, cards or cores),
        "time_race": (2 + budget_s) / min(cores, cards or cores),
        "measure_roofs": 8,
        "plot": 6,
    }


class RunProgress:
    """Hears of the jobs, and says which of Snakemake's own messages are still to be shown."""

    def __init__(self, seconds: Mapping[str, float]) -> None:
        self._seconds, self._running = seconds, dict[int, str]()
        self._started, self._total, self._has_spoken = 0, 0, False
        console = Console(file=sys.stderr)
        console.width = min(console.width, WIDEST)
        self._bar = Progress(
            BarColumn(24),
            TextColumn("{task.fields[count]}"),
            TimeRemainingColumn(compact=True),
            TextColumn("left"),
            TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=console,
            expand=True,
            transient=True,
            speed_estimate_period=math.inf,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", count="")
        atexit.register(self._hide)

    def _hide(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def planned(self, counts: Mapping[str, int]) -> None:
        """`counts` has the number of jobs of each rule."""
        self._total = sum(counts.values())
        work = sum(count * self._seconds.get(rule, 0.3) for rule, count in counts.items())
        self._bar.update(self._task, total=work)
        self._bar.advance(self._task, 0)  # The first sample of its speed.

    def started(self, job: int, rule: str, message: str) -> None:
        self._running[job] = rule
        self._started += 1
        count = f"{self._started}/{self._total}"
        if message == "Done":
            return
        self._has_spoken = rule in SPEAKING_RULES
        if not self._bar.console.is_interactive:
            print(f"[{count}] {message}", file=sys.stderr, flush=True)
        elif self._has_spoken:
            self._hide()
        else:
            self._bar.update(self._task, description=message, count=count)
            self._bar.start()

    def finished(self, job: int) -> None:
        self._bar.advance(self._task, self._seconds.get(self._running.pop(job, ""), 0.3))

    def shows_trouble(self) -> bool:
        """Makes room for a warning or an error. A rule that prints has said why it failed."""
        self._hide()
        return not self._has_spoken
