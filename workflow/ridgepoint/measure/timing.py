"""Builds the graph that times a program in a mode, and samples many such graphs in rounds."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

from ridgepoint.catalog.floors import vector_floor
from ridgepoint.config.models import LEAST_L2_MULTIPLE, Mode
from ridgepoint.device.base import Call, in_turn
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.statistics import Estimate, estimate
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.spec.arguments import Int64, Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import Launch, Memset, Program, ceil_div
from ridgepoint.store.jobs import Setting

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
    """The further copies that an in-place operation needs: one for each timed call of a sample."""
    return min(MOST_COPIES, math.ceil(1.05 * SAMPLE_US * FASTEST_BYTES_PER_US / nbytes))


def activation(bench: Bench) -> Program:
    """An elementwise kernel over the largest output, without any bytes past its last 16-byte
    vector."""
    outputs = (a.buffer for a in bench.operands.values() if a.buffer.is_result)
    output = max(outputs, key=lambda buffer: buffer.nbytes)
    result, pieces = replace(output, name="activated", role=Role.SCRATCH), output.nbytes // 16
    arguments = (Pointer(output.name), Pointer(result.name), Int64(pieces))
    launch = Launch(f"activate_{output.dtype}", (pieces // 256 + 1,), (256,), arguments)
    return Program((launch,), (result,))


@dataclass
class Timing:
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


def without_clear_losers(timings: Sequence[Timing], stage: str) -> list[Timing]:
    """Drops the timings that are clearly behind the leader of their series. A timing's best
    sample counts, so that one bad sample does not drop it."""
    leaders: dict[tuple[str, str], float] = {}
    for timing in timings:
        group, median = (timing.mode, timing.row["series"]), timing.estimate(stage).median
        leaders[group] = min(median, leaders.get(group, median))
    for timing in timings:
        best = min(timing.first_us, *(sample["time_us"] for sample in timing.samples[stage]))
        timing.dropped = best > CLEAR_LOSS * leaders[timing.mode, timing.row["series"]]
    return [timing for timing in timings if not timing.dropped]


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

    def timing(
        self,
        row: Row,
        mode: Mode,
        bench: Bench,
        program: Program,
        build: str | None,
        spare: int = 0,
        with_lap: bool = True,
    ) -> Timing:
        """Builds a program's graph for a mode, and adds calls until its timed part lasts SAMPLE_US.

        With `spare` copies, no copy serves two calls, and the graph restores those that it uses.
        `with_lap` puts an untimed pass over all copies first.
        """
        rotates = mode in ROTATING_MODES
        copies = bench.copies if rotates else 1
        lap = (copies - spare) * with_lap if rotates else int(mode == "warm" and not spare)
        most = 1 if mode == "flushed" or (spare and not rotates) else spare or math.inf
        chained = mode in ("chained", "activated")

        bound: list[Call] = []

        @cache
        def call(copy: int, chained: bool) -> Call:
            bound.append(bare := bench.call(program, build, copy, chained))
            if mode != "activated":
                return bare
            return in_turn([bare, bench.call(activation(bench), self._activation, copy)])

        def calls(first: int, count: int) -> list[Call]:
            # The first call follows none of this program, so it has nothing to overlap.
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
                elif mode == "sustained":  # No other candidate runs between its samples.
                    untimed = [*restore, *calls(0, lap)]
                else:
                    untimed = [*restore, self._scrub, *calls(0, lap)]
                graph = self._gpu.timed_graph(untimed, calls(lap, count), chained)
                call_us = max(graph.run(), 0.1)
                if count == most or call_us * count >= 1.05 * SAMPLE_US:
                    return Timing(row, mode, graph, used, call_us, bound, lap)
                graph.close()
                count = int(min(most, math.ceil(1.2 * SAMPLE_US / call_us)))

    def sample(
        self,
        timings: Sequence[Timing],
        stage: str,
        rounds: int,
        budget_s: float,
        drop: bool = False,
    ) -> None:
        """Runs at least `rounds` shuffled rounds, and more until every median is precise.

        Unless losers may `drop`, all timings stay to the end, so that drift affects them alike.
        Once the budget is spent, FEWEST_SAMPLES are enough.
        """
        deadline = time.monotonic() + budget_s
        running = list(timings)
        for number in range(1, MOST_ROUNDS + 1):
            self._order.shuffle(running)
            for timing in running:
                with self._progress.blaming(timing.row):
                    time_us = timing.graph.run()
                sample = {"round": number, "time_us": time_us, **asdict(self._gpu.sensors.read())}
                timing.samples.setdefault(stage, []).append(sample)
            if self._gpu.sensors.card_is_shared():
                for timing in running:
                    timing.shared_card = True
            if drop:
                running = without_clear_losers(running, stage)
            if number < FEWEST_SAMPLES:
                continue
            running = [timing for timing in running if not timing.very_slow]
            if time.monotonic() > deadline:
                return
            if number >= rounds and all(timing.estimate(stage).precise for timing in running):
                return
