"""Snakemake's side of the job server: its addresses, its start and its end."""

import atexit
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil

from ridgepoint.files import module_command, python_path
from ridgepoint.measure import open_log
from ridgepoint.runner import client
from ridgepoint.runner.preloading import libraries_of
from ridgepoint.store.jobs import Run

_SERVER_OF_VERB = {
    "compile": "compilers",
    "compile-executor": "compilers",
    "disassemble": "compilers",
    "measure": "stations",
}


def new_address() -> str:
    return f"ridgepoint-{secrets.token_hex(8)}"


def client_command(address: str, verb: str) -> list[str]:
    listener = f"{address}-{_SERVER_OF_VERB.get(verb, 'outputs')}"
    return [sys.executable, "-I", "-S", client.__file__, listener, verb]


def _stop(server: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.Error):
        descendants = psutil.Process(server.pid).children(recursive=True)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
    server.kill()
    server.wait()


def start_server(address: str, run: Run) -> None:
    """The server ends with this process, however that ends. Its sockets listen at once, so no
    client comes too early."""
    variables = {"PYTHONPATH": python_path()}
    if any(check.runs_users_python for check in run.checks.values()):
        variables |= open_log.preloading()
    with ExitStack() as stack:
        listeners = []
        for name in client.SERVERS:
            listener = stack.enter_context(client.new_socket())
            listener.bind(f"\0{address}-{name}")
            listener.listen(1024)
            listeners.append(listener.fileno())
        server = subprocess.Popen(
            module_command(
                "runner.server",
                str(os.getpid()),
                ",".join(map(str, listeners)),
                *dict.fromkeys(libraries_of(run)),
            ),
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            pass_fds=listeners,
        )
    atexit.register(_stop, server)
