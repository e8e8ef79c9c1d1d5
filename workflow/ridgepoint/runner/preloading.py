"""The slow imports of a run's jobs. A process that forks the jobs does them once, beforehand."""

import importlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

from ridgepoint.build import pycuda_setup, toolchain
from ridgepoint.catalog.loading import operation_of
from ridgepoint.catalog.triton_interpreter import names_triton
from ridgepoint.files import locate, users_file
from ridgepoint.measure.processes import importing_for_good
from ridgepoint.spec.card import Card
from ridgepoint.spec.variant import LIBRARY_KINDS
from ridgepoint.store.jobs import Build, Check, Race, Roofs, Run
from ridgepoint.store.layout import adapter_for
from ridgepoint.store.reads import distributions

ON_TORCH = ("torch", "liger-kernel", "sgl-deep-gemm")  # Packages that import PyTorch.

Preparation = Callable[[], object]


def importing(*modules: str) -> list[Preparation]:
    return [partial(importlib.import_module, name) for name in modules]


def for_compiling() -> list[Preparation]:
    answers = (toolchain.cuda_headers, partial(adapter_for, Build), pycuda_setup.is_set_up)
    return [*answers, *importing("pycuda.compiler")]


def for_tables() -> list[Preparation]:
    modules = importing("pandas", "ridgepoint.tables.aggregate", "ridgepoint.report.summary")
    return [*modules, partial(adapter_for, Run)]


def for_plots() -> list[Preparation]:
    backends = (f"matplotlib.backends.backend_{name}" for name in ("agg", "svg"))
    return importing("ridgepoint.report.render", *backends)


def _hash_triton() -> None:
    """At a process's first launch, Triton hashes its own installation to look up compiled kernels,
    which takes half a second. Done here once, every forked worker inherits the result."""
    importlib.import_module("triton.runtime.cache").triton_key()


def for_libraries(names: Collection[str]) -> list[Preparation]:
    return [*importing(*names), *[_hash_triton] * ("triton" in names)]


def for_measuring(libraries: Collection[str]) -> list[Preparation]:
    """What the workers of checks and races need. Nothing here may initialise CUDA, since a process
    that has done so cannot use the GPU in its forks."""
    stages = (
        f"ridgepoint.measure.{stage}" for stage in ("checking.check", "timing.race", "timing.roofs")
    )
    adapters = (partial(adapter_for, kind) for kind in (Build, Check, Race, Roofs))
    return [*importing(*stages), *for_libraries(libraries), *adapters, distributions]


def device_module(card: Card) -> str:
    return "ridgepoint.device.cpu" if card.is_cpu else "ridgepoint.device.gpu"


def torch_problem_modules(card: Card) -> list[str]:
    """A problem in PyTorch is traced on the meta device, which imports dynamo. That imports Triton,
    which on the CPU must first be told to interpret. So there it is left to the worker."""
    return ["torch"] if card.is_cpu else ["torch._dynamo"]


def _has_a_triton_candidate(check: Check) -> bool:
    files = (users_file(keys["function"].rpartition(":")[0]) for keys in check.callables.values())
    return any(names_triton(locate(file)) for file in files)


def libraries_of(run: Run) -> Iterator[str]:
    """The slow imports of this run's workers."""
    yield device_module(run.setting.card)
    for experiment in run.experiments:
        if (operation := operation_of(experiment.edge_check)).torch_reference:
            yield from torch_problem_modules(run.setting.card)
        if not run.setting.card.is_cpu and _has_a_triton_candidate(experiment.edge_check):
            yield "triton"
        running = [c for check in experiment.checks for c in check.candidates if not c.skipped]
        if any(each.kind in LIBRARY_KINDS and not each.in_python for each in running):
            yield from ("ridgepoint.device.cublas", "ridgepoint.device.cublaslt")
        names = {candidate.variant for candidate in running}
        variants = (variant for variant in operation.variants if variant.name in names)
        if any(variant.package and variant.package.name in ON_TORCH for variant in variants):
            yield "torch"


def prepare(*preparations: Preparation) -> None:
    """Runs these imports and set-up steps now. Errors are ignored: the first job that needs the
    same step fails too, and reports why."""
    for preparation in preparations:
        with suppress(Exception), importing_for_good():
            preparation()
