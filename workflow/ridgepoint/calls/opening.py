"""Opens a context in the caller's own process."""

import os
from pathlib import Path
from typing import Literal

import platformdirs

from ridgepoint.build import pycuda_setup, toolchain
from ridgepoint.device.context import Context
from ridgepoint.device.probe import FoundDevice, find_here
from ridgepoint.plan.builds import Builds
from ridgepoint.runtime.caller import Caller, as_built_in_errors
from ridgepoint.runtime.choice import table_for
from ridgepoint.runtime.compiling import Compiler, compile_executor_if_missing
from ridgepoint.spec.card import CPU
from ridgepoint.store.layout import Store
from ridgepoint.store.revisions import Revisions


def _open(found: FoundDevice, builds: Builds, store: Store, seed: int) -> Context:
    if found.card.is_cpu:
        from ridgepoint.device.cpu import Cpu

        compile_executor_if_missing(builds.executor, store)
        return Cpu(found.card, store, builds.executor, seed)
    pycuda_setup.set_up()
    from ridgepoint.device.gpu import Gpu

    return Gpu(found.card, store, found.index, seed, guest=True)


def open_context(
    device: int | Literal["cpu"] = 0,
    *,
    seed: int = 0,
    table: str | os.PathLike[str] | None = None,
) -> Context:
    """`table` is a run's dispatch.json. "cpu" runs the kernels' source on the CPU executor."""
    if device != "cpu" and not (isinstance(device, int) and device >= 0):
        raise ValueError(f"device: found {device!r}, which should be a GPU's index or 'cpu'")
    if not (isinstance(seed, int) and 0 <= seed < 2**63):
        raise ValueError(f"seed: found {seed!r}, which should be a whole number from 0 to 2⁶³ - 1")
    with as_built_in_errors():
        found = FoundDevice(CPU) if device == "cpu" else find_here(str(device))[0]
        store = Store(platformdirs.user_cache_path("ridgepoint") / found.card.slug)
        builds = Builds(found.card, toolchain.versions(), Revisions(store))
        chosen = table_for(found.card, found.cublas, None if table is None else Path(table))
        context = _open(found, builds, store, seed)
        context.calls = Caller(context, Compiler(builds, store), chosen)
    return context
