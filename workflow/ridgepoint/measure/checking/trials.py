"""The judges of one case: one for each trial that its operation declares, or that is made."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from itertools import islice

import numpy as np

from ridgepoint.device.base import OutOfMemory
from ridgepoint.device.context import Context
from ridgepoint.errors import Unsupported, UserError
from ridgepoint.measure.bench import Bench, footprint
from ridgepoint.measure.checking.host_reference import HostReference
from ridgepoint.measure.checking.judge import Judge
from ridgepoint.measure.checking.kept_arrays import KeptArrays
from ridgepoint.measure.checking.made_trials import MadeTrial, Rule, TrialMaker
from ridgepoint.spec.buffers import Buffer, Trial
from ridgepoint.spec.case import Case
from ridgepoint.spec.operation import Operation
from ridgepoint.store.jobs import Check

# A larger case gets only the trials with ordinary values, since NumPy would take minutes.
MOST_BYTES, MOST_FLOPS = 64 << 20, 1 << 35
MOST_SPIKE_TRIALS = 64


class Trials:
    """`timed` is the first trial. `renewed` puts other values at its addresses, and so do the
    `ordinary` and spiked trials. The other `declared` ones and the `stressing` ones have addresses
    of their own. Every bench lives until `stack` ends."""

    def __init__(
        self,
        job: Check,
        operation: Operation,
        case: Case,
        device: Context,
        kept: KeptArrays,
        stack: ExitStack,
    ) -> None:
        self._job, self._operation, self._case, self._kept = job, operation, case, kept
        self._device, self._stack, self._operands = device, stack, operation.buffers(case)
        seed, (first, *others) = job.setting.seed, operation.trials(case)
        is_small = footprint(self._operands) <= MOST_BYTES
        self._is_light = is_small and operation.work(case, seed).flops <= MOST_FLOPS
        self._shared = self._bench(self._operands)
        self.timed = self._judge(self._shared, first)
        for_all = next((trial for trial in others if trial.for_peers), None)
        self.declared = [
            self._judge(self._shared if trial is for_all else self._bench(self._operands), trial)
            for trial in others
        ]
        self.renewed = next((j for j in self.declared if j.trial is for_all), None) or self._judge(
            self._shared, first, seed=(seed, "renewed"), repeats=True
        )
        self.ordinary: list[Judge] = []
        self.stressing: list[Judge] = []
        self._maker: TrialMaker | None = None
        if operation.is_users and (self._is_light or not self.timed.computes_on_device):
            self._make_trials()

    def _bench(self, operands: Sequence[Buffer]) -> Bench:
        try:
            bench = Bench(self._device, self._job.setting.tools["operands"], operands)
        except OutOfMemory:
            benches = max(1, len(self._operation.trials(self._case)) - 1)
            raise OutOfMemory(benches * footprint(self._operands), "checking this shape") from None
        return self._stack.enter_context(closing(bench))

    def _judge(
        self,
        bench: Bench,
        trial: Trial,
        made: MadeTrial | None = None,
        seed: object = None,
        repeats: bool = False,
    ) -> Judge:
        build = None if made else self._job.reference_build
        seed = seed or self._job.setting.seed
        problem = (self._operation, self._case, build, seed, trial, made, self._kept)
        return Judge(bench, *problem, repeats or bool(made), room=self._bench(()))

    def _made(self, made: MadeTrial, must_stay_finite: bool = False) -> list[Judge]:
        """Its judge, unless the reference refuses such values."""
        bench = self._bench(self._operands) if made.rule is Rule.STRESS else self._shared
        judge = self._judge(bench, Trial(made.name), made)
        with suppress(UserError, Unsupported):
            reference = judge.reference()
            assert isinstance(reference, HostReference)
            if not must_stay_finite or self._stays_finite(reference):
                return [judge]
        return []

    def _stays_finite(self, reference: HostReference) -> bool:
        if not any(undefined.any() for undefined in reference.undefined.values()):
            return reference.fits_its_integers
        usual = self.timed.reference()
        return isinstance(usual, HostReference) and all(
            undefined.sum() <= np.isinf(usual.value(name)).sum()
            for name, undefined in reference.undefined.items()
        )

    def _within_the_domain(
        self, make: Callable[[Sequence[Buffer]], MadeTrial], buffers: Sequence[Buffer]
    ) -> list[Judge]:
        """The trial that changes as many of these operands as leave the reference finite."""
        if not buffers or (found := self._made(make(buffers), must_stay_finite=True)):
            return found if buffers else []
        taken: list[Buffer] = []
        for buffer in buffers if len(buffers) > 1 and self._is_light else ():
            if more := self._made(make([*taken, buffer]), must_stay_finite=True):
                taken, found = [*taken, buffer], more
        return found

    def _make_trials(self) -> None:
        def maker_from(judge: Judge) -> TrialMaker:
            return TrialMaker(self._operation, judge.inputs(), self._operands)

        as_declared = maker_from(self.timed)
        to_centre = as_declared.to_centre(small=False)
        signed = self._within_the_domain(partial(as_declared.both_signs, Rule.ORDINARY), to_centre)
        self._maker = maker = maker_from(*signed) if signed else as_declared
        self.ordinary = [*signed, *self._within_the_domain(maker.varied, maker.to_vary())]
        if not self._is_light:
            return
        for made in (*maker.outliers(), *maker.spikes(are_all_wanted=False)):
            judges = self.stressing if made.rule is Rule.STRESS else self.ordinary
            judges += self._made(made, must_stay_finite=True)
        self.stressing += [judge for made in as_declared.stress() for judge in self._made(made)]
        scales = maker.to_centre(small=True)
        self.stressing += self._within_the_domain(partial(maker.both_signs, Rule.STRESS), scales)

    @cached_property
    def _further_spikes(self) -> list[Judge]:
        if not (self._maker and self._is_light):
            return []
        most = min(MOST_SPIKE_TRIALS, MOST_BYTES // footprint(self._operands))
        trials = islice(self._maker.spikes(are_all_wanted=True), most)
        return [judge for made in trials for judge in self._made(made, must_stay_finite=True)]

    def made(self, is_suspect: Callable[[], bool]) -> Iterator[Judge]:
        """A candidate that has proved less precise may have dropped a term, and so meets spikes at
        every place."""
        yield from self.ordinary
        if is_suspect():
            yield from self._further_spikes
        yield from self.stressing

    @cached_property
    def elsewhere(self) -> list[Judge]:
        """The timed trial at other addresses, if no other trial has any."""
        if not self._is_light or any(j.bench is not self._shared for j in self.declared):
            return []
        return [self._judge(self._bench(self._operands), self.timed.trial)]
