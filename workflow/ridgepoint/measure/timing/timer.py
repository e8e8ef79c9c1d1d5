"""Builds the graph that times a program in a mode, and samples many such graphs in rounds."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from ridgepoint.catalog.floors import vector_floor
from ridgepoint.config.models import LEAST_L2_MULTIPLE, Mode
from ridgepoint.device.base import Call, in_turn
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.timing.rotation import Rotation
from ridgepoint.measure.timing.statistics import Estimate, estimate
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.spec.arguments import Int64, Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import Launch, Memset, Program
from ridgepoint.store.jobs import Setting

if TYPE_CHECKING:
    from ridgepoint.device.gpu import Gpu
    from ridgepoint.device.graph import TimedGraph

ROTATING_MODES = ("serial", "chained", "activated", "sustained")
ACTIVATED_TYPES = ("e4m3", "bf16", "fp16", "fp32")
SAMPLE_US = 1000
FEWEST_SAMPLES = 3
MOST_ROUNDS = 400
CLEAR_LOSS = 1.2


def bench_for(rotation: Rotation, gpu: "Gpu", tools: str, operands: Sequence[Buffer]) -> Bench:
    return Bench(
        gpu, tools, operands, rotation.copies, single=rotation.single, spares=rotation.spares
    )


def activation(bench: Bench) -> Program:
    """An elementwise kernel over the largest output, without any bytes past its last 16-byte
    vector."""
    outputs = (
        a.buffer for a in bench.operands.values() if a.buffer.role in (Role.OUTPUT, Role.IN_OUT)
    )
    caches = (a.buffer for a in bench.operands.values() if a.buffer.is_result)
    output = max(list(outputs) or caches, key=lambda buffer: buffer.nbytes)
    result, pieces = replace(output, name="activated", role=Role.SCRATCH), output.nbytes // 16
    arguments = (Pointer(output.name), Pointer(result.name), Int64(pieces))
    dtype = (
        output.dtype if output.dtype in ACTIVATED_TYPES else "fp32"
    )  # The bytes are what counts.
    launch = Launch(f"activate_{dtype}", (pieces // 256 + 1,), (256,), arguments)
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
    checkable: Sequence[int] = (0,)
    very_slow: bool = False
    dropped: bool = False
    shared_card: bool = False
    unsettled: bool = False
    levelled: Estimate | None = None  # Its time at the clock of the final rounds.
    joules: list[float] = field(default_factory=list)
    samples: dict[str, list[Row]] = field(default_factory=dict)
    made_again: Callable[[Rotation], "Timing"] = field(init=False, compare=False, repr=False)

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
    L2_MULTIPLE = 2 * LEAST_L2_MULTIPLE  # The memory that it takes.

    def __init__(self, gpu: "Gpu", setting: Setting, progress: Progress) -> None:
        self._gpu, self._progress = gpu, progress
        self._order = random.Random(setting.seed)
        size = (LEAST_L2_MULTIPLE * gpu.card.l2_bytes,)
        self._filler = Buffer("filler", size, "u8", Role.CONSTANT)
        self._written = Buffer("written", size, "u8", Role.OUTPUT)
        self._bench = Bench(gpu, setting.tools["operands"], (self._filler, self._written))
        self._scrub_build = setting.tools["scrub"]
        self._activation = setting.tools["activation"]
        self._flush = self._bench.call(Program((Memset(self._written.name),)), None)

    def sweep(self, dirty: bool = False) -> list[Call]:
        """Replaces all that L2 holds with clean lines, and then, if asked, with `dirty` ones."""
        buffers = (self._filler, self._written) if dirty else (self._filler,)
        floors = (vector_floor(lambda _, b=b: (b,)) for b in buffers)  # type: ignore[misc]
        plain, card = {"cache_hint": "none"}, self._gpu.card
        programs = (floor.program(Case({}, {}), floor.defaults | plain, card) for floor in floors)
        return [self._bench.call(program, self._scrub_build) for program in programs]

    def timing(
        self,
        row: Row,
        mode: Mode,
        bench: Bench,
        program: Program,
        build: str | None,
        rotation: Rotation | None = None,
    ) -> Timing:
        """Builds a program's graph for a mode, and adds calls until its timed part lasts SAMPLE_US.

        Without a `rotation`, the calls go round all copies, and the first round is not timed.
        """
        # A cache is written with the same values in each call, so it needs no restoring.
        in_place = any(each.buffer.role is Role.IN_OUT for each in bench.operands.values())
        if mode not in ROTATING_MODES:
            is_one_call = mode == "flushed" or in_place
            rotation = Rotation(0, 1, 1) if is_one_call else Rotation(1, math.inf, 1)
        rotation = rotation or Rotation(bench.copies, math.inf, bench.copies)
        lap, most, copies = rotation.lap, rotation.timed, rotation.copies
        sweep = self.sweep(rotation.starts_dirty)
        chained = mode in ("chained", "activated")

        bound: list[Call] = []
        calls_of = cache(partial(bench.calls, program, build))
        shares_outputs = any(bench.operands[name].buffer.is_result for name in rotation.single)

        @cache
        def call(copy: int, chained: bool, spare: int | None = None) -> Call:
            bound.append(bare := calls_of(chained)(copy, spare))
            if shares_outputs and hasattr(bare, "share_results_with"):
                bare.share_results_with(bound[0])
            if mode != "activated":
                return bare
            return in_turn([bare, bench.call(activation(bench), self._activation, copy)])

        def calls(first: int, count: int) -> list[Call]:
            # The first call follows none of this program, so it has nothing to overlap.
            return [call((first + i) % copies, chained and i > 0) for i in range(count)]

        def graph_of(count: int, settling: int) -> "TimedGraph":
            restore = [bench.restore(min(lap + count, copies))] if in_place else []
            if mode == "flushed":
                untimed = [*restore, self._flush]
            elif mode == "warm" and in_place:  # Restoring the operands is what warms them.
                untimed = restore
            elif mode == "sustained":  # No other candidate runs between its samples.
                untimed = [*restore, *calls(0, lap)]
            else:
                settle = (call(i % lap, chained and i > 0, i) for i in range(settling))
                untimed = [*restore, *sweep, *settle, *calls(0, lap)]
            if rotation.warms_in_place:
                untimed += restore
            return self._gpu.timed_graph(untimed, calls(lap, count), chained)

        count = 1
        with self._progress.blaming(row):
            bench.reset(program, build)
            call(0, False)()  # A library loads its kernels now, which it may not do in a capture.
            while True:
                # These trial graphs only find how many calls fill SAMPLE_US. They leave out the
                # untimed calls that settle L2, since up to a thousand take long to capture.
                graph = graph_of(count, 0)
                call_us = max(graph.run(), 0.1)
                if count == most or call_us * count >= 1.05 * SAMPLE_US:
                    break
                graph.close()
                count = int(min(most, math.ceil(1.2 * SAMPLE_US / call_us)))
            if rotation.settling and mode != "sustained":
                graph.close()
                graph = graph_of(count, rotation.settling)
                call_us = max(graph.run(), 0.1)
        used, checkable = min(lap + count, copies), rotation.checkable(lap + count)
        made = Timing(row, mode, graph, used, call_us, bound, lap, checkable)
        made.made_again = partial(self.timing, row, mode, bench, program, build)
        return made

    def sample(
        self,
        timings: Sequence[Timing],
        stage: str,
        rounds: int,
        budget_s: float,
        drop: bool = False,
        rest_s: float = 0,
    ) -> None:
        """Runs at least `rounds` shuffled rounds, and more until every median is precise.

        Unless losers may `drop`, all timings stay to the end, so that drift affects them alike.
        Once the budget is spent, FEWEST_SAMPLES are enough. The card idles for `rest_s` before each
        sample.
        """
        deadline = time.monotonic() + budget_s
        running = list(timings)
        for number in range(1, MOST_ROUNDS + 1):
            self._order.shuffle(running)
            for timing in running:
                time.sleep(rest_s)
                with self._progress.blaming(timing.row):
                    time_us = timing.graph.run()
                # NVML's power is a mean over a second, in which many candidates have run.
                reading = self._gpu.sensors.read(with_power=False)
                sample = {"round": number, "time_us": time_us, **asdict(reading)}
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
