"""Builds the graph that times a program in a mode, and samples many such graphs in rounds."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

from ridgepoint.device.base import Call, in_turn
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.statistics import Estimate, estimate
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.config import LEAST_L2_MULTIPLE, Mode
from ridgepoint.plan.floor import vector_floor
from ridgepoint.plan.jobs import Setting
from ridgepoint.plan.launch import Int64, Launch, Memset, Pointer, Program, ceil_div
from ridgepoint.plan.operation import Case

if TYPE_CHECKING:
    from ridgepoint.device.gpu import Gpu
    from ridgepoint.device.graph import TimedGraph

ROTATING_MODES = ("serial", "chained", "activated", "sustained")
MOST_COPIES = 1024
SAMPLE_US = 1000
FASTEST_BYTES_PER_US = 5e6  # Above any card that we know. On a faster one, samples get shorter.
FEWEST_SAMPLES = 3
MOST_ROUNDS = 400
CLEAR_LOSS = 1.2


def copies_needed(nbytes: int, l2_bytes: int, l2_multiple: int = LEAST_L2_MULTIPLE) -> int:
    return min(MOST_COPIES, ceil_div(l2_multiple * l2_bytes, nbytes))


def spare_copies(nbytes: int) -> int:
    """Beyond the lap, for an operation that works in place: one for each call of a sample."""
    return min(MOST_COPIES, math.ceil(1.05 * SAMPLE_US * FASTEST_BYTES_PER_US / nbytes))


def activation(bench: Bench) -> Program:
    """An elementwise kernel over the whole 16-byte pieces of the largest output."""
    outputs = (a.buffer for a in bench.operands.values() if a.buffer.is_result)
    output = max(outputs, key=lambda buffer: buffer.nbytes)
    result, pieces = replace(output, name="activated", role=Role.SCRATCH), output.nbytes // 16
    arguments = (Pointer(output.name), Pointer(result.name), Int64(pieces))
    launch = Launch(f"activate_{output.dtype}", (pieces // 256 + 1,), (256,), arguments)
    return Program((launch,), (result,))


@dataclass
class Entry:
    """A candidate in one mode. `copies` is how many sets of operands its graph uses."""

    row: Row
    mode: Mode
    graph: "TimedGraph"
    copies: int
    first_us: float
    calls: Sequence[Call] = ()
    untimed_calls: int = 0
    very_slow: bool = False
    dropped: bool = False
    shared_card: bool = False
    unsettled: bool = False
    joules: list[float] = field(default_factory=list)
    samples: dict[str, list[Row]] = field(default_factory=dict)

    def estimate(self, stage: str) -> Estimate:
        return estimate([sample["time_us"] for sample in self.samples[stage]])


def without_clear_losers(entries: Sequence[Entry], stage: str) -> list[Entry]:
    """Each series keeps its leader. A loser's best time counts, so one bad sample drops nobody."""
    leaders: dict[tuple[str, str], float] = {}
    for entry in entries:
        group, median = (entry.mode, entry.row["series"]), entry.estimate(stage).median
        leaders[group] = min(median, leaders.get(group, median))
    for entry in entries:
        best = min(entry.first_us, *(sample["time_us"] for sample in entry.samples[stage]))
        entry.dropped = best > CLEAR_LOSS * leaders[entry.mode, entry.row["series"]]
    return [entry for entry in entries if not entry.dropped]


class Timer:
    def __init__(self, gpu: "Gpu", setting: Setting, progress: Progress) -> None:
        self._gpu, self._progress = gpu, progress
        self._order = random.Random(setting.seed)
        # Reading leaves L2 full of clean lines. A memset would leave dirty ones, whose write-back
        # the next kernel would pay for.
        filler = Buffer("filler", (LEAST_L2_MULTIPLE * gpu.card.l2_bytes,), "u8", Role.CONSTANT)
        bench = Bench(gpu, setting.tools["operands"], (filler,))
        params = {"block_size": 512, "blocks_per_sm": 2, "cache_hint": "none"}
        reader = vector_floor(lambda _: (filler,)).program(Case({}, {}), params, gpu.card)
        self._scrub = bench.call(reader, setting.tools["scrub"])
        self._activation = setting.tools["activation"]
        self._flush = bench.call(Program((Memset(filler.name),)), None)

    def entry(
        self,
        row: Row,
        mode: Mode,
        bench: Bench,
        program: Program,
        build: str | None,
        spare: int = 0,
        with_lap: bool = True,
    ) -> Entry:
        """Grows the graph until its timed part lasts SAMPLE_US.

        With `spare` copies, no copy serves two calls, and the graph restores those that it uses.
        """
        rotates = mode in ROTATING_MODES
        copies = bench.copies if rotates else 1
        lap = (copies - spare) * with_lap if rotates else int(mode == "warm" and not spare)
        most = 1 if mode == "flushed" or (spare and not rotates) else spare or math.inf
        chained = mode in ("chained", "activated")

        bound: list[Call] = []

        @cache
        def call(copy: int, chained: bool) -> Call:
            bound.append(own := bench.call(program, build, copy, chained))
            if mode != "activated":
                return own
            return in_turn([own, bench.call(activation(bench), self._activation, copy)])

        def calls(first: int, count: int) -> list[Call]:
            # The first follows no call of its own, so it has nothing to overlap.
            return [call((first + i) % copies, chained and i > 0) for i in range(count)]

        count = 1
        with self._progress.blaming(row):
            bench.reset(program, build)
            call(0, False)()  # A library loads its kernels now, which it may not do in a capture.
            while True:
                used = lap + count if spare else copies
                restore = [bench.restore(used)] if spare else []
                if mode == "flushed":
                    untimed = [*restore, self._flush]
                elif mode == "warm" and spare:  # Restoring the operands is what warms them.
                    untimed = restore
                elif mode == "sustained":  # It only ever follows itself.
                    untimed = [*restore, *calls(0, lap)]
                else:
                    untimed = [*restore, self._scrub, *calls(0, lap)]
                graph = self._gpu.timed_graph(untimed, calls(lap, count), chained)
                call_us = max(graph.run(), 0.1)
                if count == most or call_us * count >= 1.05 * SAMPLE_US:
                    return Entry(row, mode, graph, used, call_us, bound, lap)
                graph.close()
                count = int(min(most, math.ceil(1.2 * SAMPLE_US / call_us)))

    def sample(
        self, entries: Sequence[Entry], stage: str, rounds: int, budget_s: float, drop: bool = False
    ) -> None:
        """Runs at least `rounds` shuffled rounds, and more until every median is precise.

        All stay in to the end, so that they all meet the same drift, unless losers may `drop`.
        When the budget is spent, FEWEST_SAMPLES are enough.
        """
        deadline = time.monotonic() + budget_s
        running = list(entries)
        for number in range(1, MOST_ROUNDS + 1):
            self._order.shuffle(running)
            for entry in running:
                with self._progress.blaming(entry.row):
                    time_us = entry.graph.run()
                sample = {"round": number, "time_us": time_us, **asdict(self._gpu.sensors.read())}
                entry.samples.setdefault(stage, []).append(sample)
            if self._gpu.sensors.card_is_shared():
                for entry in running:
                    entry.shared_card = True
            if drop:
                running = without_clear_losers(running, stage)
            if number < FEWEST_SAMPLES:
                continue
            running = [entry for entry in running if not entry.very_slow]
            if time.monotonic() > deadline:
                return
            if number >= rounds and all(entry.estimate(stage).precise for entry in running):
                return
