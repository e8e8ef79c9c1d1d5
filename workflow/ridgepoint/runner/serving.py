"""Snakemake's side of the job server: its addresses, its start and its end."""

import atexit
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import psutil

from ridgepoint.catalog.loading import operation_of
from ridgepoint.files import module_command, python_path
from ridgepoint.measure import open_log
from ridgepoint.runner import client
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store

ON_TORCH = ("torch", "liger-kernel", "sgl-deep-gemm")  # Packages that import PyTorch.


def new_address() -> str:
    return f"ridgepoint-{secrets.token_hex(8)}"


def client_command(address: str, verb: str) -> list[str]:
    listener = f"{address}-{'stations' if verb == 'measure' else 'outputs'}"
    return [sys.executable, "-I", "-S", client.__file__, listener, verb]


def libraries_of(run: Run) -> Iterator[str]:
    """The slow imports of this run's workers."""
    if run.setting.card.is_cpu:
        yield "ridgepoint.device.cpu"
    else:
        yield from (f"ridgepoint.device.{name}" for name in ("gpu", "cublas", "cublaslt"))
    for experiment in run.experiments:
        # A problem in PyTorch is traced on the meta device, which imports dynamo. That imports
        # Triton, which on the CPU must first be told to interpret.
        if operation_of(experiment.edge_check).torch_reference and not run.setting.card.is_cpu:
            yield "torch._dynamo"
        running = {
            c.variant for check in experiment.checks for c in check.candidates if not c.skipped
        }
        variants = (v for v in operation_of(experiment.edge_check).variants if v.name in running)
        if any(variant.package and variant.package.name in ON_TORCH for variant in variants):
            yield "torch"


def _stop(server: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.Error):
        descendants = psutil.Process(server.pid).children(recursive=True)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
    server.kill()
    server.wait()


def start_server(address: str, run: Run, store: Store) -> None:
    """The server ends with this process, however that ends. Its sockets listen at once, so no
    client comes too early."""
    variables = {"PYTHONPATH": python_path()}
    if any(check.runs_users_python for check in run.checks.values()):
        variables |= open_log.preloading(store)
    with ExitStack() as stack:
        listeners = []
        for name in ("outputs", "stations"):
            listener = stack.enter_context(client.new_socket())
            listener.bind(f"\0{address}-{name}")
            listener.listen(1024)
            listeners.append(listener.fileno())
        server = subprocess.Popen(
            module_command(
                "runner.server",
                *map(str, (os.getpid(), *listeners)),
                *dict.fromkeys(libraries_of(run)),
            ),
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            pass_fds=listeners,
        )
    atexit.register(_stop, server)
