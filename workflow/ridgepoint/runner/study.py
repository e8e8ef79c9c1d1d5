"""What the Snakefile needs: the planned run, the paths of its results, and how to start a job."""

import os
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from ridgepoint.build import pycuda_setup, toolchain
from ridgepoint.config.layers import Layer, explain, read_layers
from ridgepoint.config.models import Config, validate
from ridgepoint.device.probe import FoundDevice
from ridgepoint.errors import UserError, from_the_system
from ridgepoint.files import module_command, project_root, python_path
from ridgepoint.measure import open_log
from ridgepoint.plan.planner import plan_run
from ridgepoint.runner.cards import as_argument, cards_for
from ridgepoint.runner.preloading import libraries_of
from ridgepoint.runner.resume import clear_after_dead_runs, forget_damaged_outputs
from ridgepoint.runner.serving import client_command, new_address
from ridgepoint.spec.mistakes import ConfigMistake
from ridgepoint.store.jobs import Check, Run
from ridgepoint.store.layout import Store, store_for


def _say(note: str) -> None:
    print(note, file=sys.stderr)


@dataclass(frozen=True)
class Command:
    """A shell command as a rule's parameter. If it were a string, Snakemake would rerun the job
    whenever it changed."""

    line: str

    def __str__(self) -> str:
        return self.line


@dataclass(frozen=True)
class Study:
    """A planned run. A cluster job has no `cards` and no `server`, which is the job server's
    address: it must find its GPU, and run its command, itself."""

    run: Run
    store: Store
    cards: Sequence[FoundDevice] = ()
    server: str = ""

    def describe(self) -> None:
        """Makes this the store's current run."""
        self.store.describe(self.run)
        forget_damaged_outputs(self.store, self.run, _say)

    def command(self, verb: str, *arguments: str) -> Command:
        words = (
            client_command(self.server, verb) if self.server else module_command("runner.job", verb)
        )
        words += [str(self.store.root), *arguments]
        return Command(f"PYTHONPATH={shlex.quote(python_path())} {shlex.join(words)}")

    def on_a_card(self, verb: str, *arguments: str) -> Command:
        """The command of a job that needs a GPU. Its options are in no key, so changing them
        reruns nothing."""
        options = (f"--timeout-s={self.timeout_s}", f"--cards={self.cards_argument}")
        return self.command(verb, *options, *arguments)

    @property
    def timeout_s(self) -> float:
        return float(self.run.config["timeout_s"])

    @property
    def cards_argument(self) -> str:
        return as_argument(self.cards, self.run.config["device"])

    def outputs(self, stage: str) -> list[Path]:
        return [*self.store.outputs(stage), self.stamp(stage)]

    def stamp(self, stage: str) -> Path:
        return self.store.stamp(stage, self.run.key)

    def binaries(self, builds: Iterable[str]) -> list[Path]:
        executor = self.run.setting.executor
        return [
            *map(self.store.build, builds),
            *([self.store.build(executor, "so")] if executor else []),
        ]

    def measured(self, stage: str, keys: Iterable[str]) -> list[Path]:
        return [self.store.measured(stage, key) for key in keys]

    @cached_property
    def priorities(self) -> dict[str, int]:
        """Snakemake's priority for each build by its name, and for each job by its key. The roofs
        come first, and then one operation after another, so that the card's worker can stay. The
        one with the fewest kernels to compile leads, so that the card soon has work."""
        names, found = defaultdict[str, set[str]](set), dict[str, int]()
        for jobs in self.run.experiments:
            checks, group = (jobs.edge_check, *jobs.checks), names[jobs.edge_check.operation]
            group.update(job.key for job in (*checks, *jobs.races))
            group.update(name for check in checks for name in check.builds)
        kernels = {build.name: 1 + len(build.instances) for build in self.run.builds}
        ranked = sorted(names.values(), key=lambda group: -sum(kernels.get(n, 0) for n in group))
        for rank, group in enumerate(ranked, 1):
            found |= dict.fromkeys(group, rank)
        if roofs := self.run.roofs:
            first = (roofs.key, *roofs.builds.values(), *self.run.setting.tools.values())
            found |= dict.fromkeys(first, len(ranked) + 1)
        return found

    def title(self, check: Check) -> str:
        return f"{check.operation_name} at {'its edge shapes' if check.edge else check.cases[0]}"

    def remarks(self) -> str:
        """What the summary said of these same results, since it will not run again."""
        stamps = filter(Path.exists, (self.stamp("passed-all"), self.stamp("passed-check")))
        return next((stamp.read_text(encoding="utf-8", errors="replace") for stamp in stamps), "")

    def outlook(self) -> str:
        """How much of the run is still to do."""
        stages = {
            "builds": [self.store.build(build.name) for build in self.run.builds],
            "checks": self.measured("checks", self.run.checks),
            "races": self.measured("races", self.run.races),
        }
        counts = (
            f"{sum(not path.exists() for path in paths):,} of {len(paths):,} {stage}"
            for stage, paths in stages.items()
        )
        checks = [check for experiment in self.run.experiments for check in experiment.checks]
        candidates = sum(len(check.candidates) for check in checks)
        without = (
            f"\nRaces that a GPU would run: {len(checks):,}."
            if self.run.setting.card.is_cpu
            else ""
        )
        return f"To do: {', '.join(counts)}. Candidates over all shapes: {candidates:,}.{without}"


def _layers(files: Iterable[Path], overrides: Mapping[str, Any], is_module: bool) -> list[Layer]:
    """The default config, the given files and the overrides. For a module the default is the
    project's, since config.yaml belongs to the other workflow."""
    default = Path("config.yaml")
    if is_module or not default.exists():
        default = project_root() / default
    layers = read_layers([default, *map(Path, files)], "only" in overrides)
    if empty := [layer.origin for layer in layers[1:] if not layer.content]:
        raise UserError(f"{empty[0]}: is empty, so the run would be that of {default}")
    return [*layers, Layer("the module's config" if is_module else "--config", overrides)]


def _try_out(config: Config, cards: Sequence[FoundDevice], store: Store, run: Run) -> None:
    """In another process, since a worker must import the operation itself to note what it reads."""
    if not run.setting.card.multiprocessors:
        raise UserError("A guided search needs the GPU on this machine. Run it on a node with one.")
    (check,) = run.experiments[0].checks
    tried = f"{len(check.candidates)} points of {check.candidates[0].variant}"
    print(f"Searching at {check.cases[0]}: trying {tried}", file=sys.stderr)
    pycuda_setup.set_up()
    store.describe(run)
    options = (f"--timeout-s={config.timeout_s}", f"--cards={as_argument(cards, config.device)}")
    command = module_command("runner.job", "try-out", *options, store.root, run.key)
    environment = os.environ | {"PYTHONPATH": python_path()} | open_log.preloading()
    if subprocess.run([*command, *libraries_of(run)], env=environment).returncode:
        raise UserError("A round of the search did not end. The next run goes on from there.")


@contextmanager
def reading(
    config_files: Iterable[Path], overrides: Mapping[str, Any], is_module: bool = False
) -> Iterator[Config]:
    """Gives the config, and names the file and line of a mistake that the block finds in it. It
    reads the files itself, since Snakemake's reader is YAML 1.1 and keeps no line numbers."""
    layers = _layers(config_files, overrides, is_module)
    try:
        yield validate(layers)
    except ConfigMistake as mistake:
        raise explain(mistake, layers) from None
    except OSError as error:
        raise from_the_system(error) from None


def planned(config: Config, cards: Sequence[FoundDevice], searches: bool = False) -> Study:
    """With `searches`, it first brings each guided search to its end."""
    found, versions = cards[0], toolchain.versions()
    if found.cublas:
        versions["cublas"] = found.cublas
    store = store_for(found.card)
    say = cache(_say)  # Each note is said once.
    try_out = partial(_try_out, config, cards, store) if searches else None
    return Study(plan_run(config, found.card, versions, store, say, try_out), store, cards)


def open_study(
    config_files: Iterable[Path],
    overrides: Mapping[str, Any],
    is_module: bool = False,
    searches: bool = False,
    meanwhile: Callable[[], object] = lambda: None,
) -> Study:
    """Plans a run for Snakemake, and marks it as alive. `meanwhile` is called while another process
    looks for the GPUs."""
    with reading(config_files, overrides, is_module) as config:
        with ThreadPoolExecutor(1) as beside:
            cards = beside.submit(cards_for, config)
            meanwhile()
        study = planned(config, cards.result(), searches)
        clear_after_dead_runs(study.store)
        study.describe()
    return replace(study, server=new_address())
