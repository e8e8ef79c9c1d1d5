"""Runs the jobs of one run in forks of a process that has imported their libraries already.

Snakemake still decides what runs when: each rule's command is a client, which waits for its job
and exits with the job's status. There are three servers, so that a worker's modules never depend
on what else has run, and no compile waits for seaborn's import. `compilers` forks a helper
process for each compile, and `outputs` one for each table and for the plots. `stations` runs the
checks and races. It keeps its helpers, so that a CUDA context can serve one job after another.
"""

import marshal
import os
import signal
import socket
import sys
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NoReturn

from ridgepoint.measure.processes import (
    OUTPUTS,
    die_with_parent,
    end_now,
    flush_outputs,
)
from ridgepoint.runner import job
from ridgepoint.runner.client import LONGEST_REQUEST, SERVERS, is_ours
from ridgepoint.runner.forks import FORK
from ridgepoint.runner.preloading import (
    Preparation,
    for_compiling,
    for_measuring,
    for_plots,
    for_tables,
    prepare,
)
from ridgepoint.runner.station import Station

IDLE_S = 2  # After this long without a job, a station gives up its card.


def _status_of(arguments: list[str], station: Station | None) -> int:
    try:
        job.main(arguments, station)
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception:
        with suppress(OSError):
            traceback.print_exc()
        return 1


def _help(channel: socket.socket, station: Station | None) -> None:
    """Runs the server's requests: one, or with a station any number."""
    die_with_parent()
    while True:
        if station and not wait([channel], IDLE_S):
            station.close()
        request, outputs, *_ = socket.recv_fds(channel, LONGEST_REQUEST, len(OUTPUTS))
        for theirs, ours in zip(outputs, OUTPUTS, strict=True):
            os.dup2(theirs, ours)
            os.close(theirs)
        status = _status_of(marshal.loads(request), station)
        flush_outputs()
        channel.send(bytes([status]))
        if not station:
            end_now(0)


@dataclass(frozen=True)
class _Helper:
    process: BaseProcess
    channel: socket.socket

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.channel.close()


@dataclass
class _Server:
    """It works through `preparations` while no request waits. One that `has_stations` finishes
    them before its first fork."""

    listener: socket.socket
    preparations: list[Preparation]
    has_stations: bool
    idle: list[_Helper] = field(default_factory=list)
    busy: dict[socket.socket, _Helper] = field(default_factory=dict)  # By client.

    def _new_helper(self, client: socket.socket, outputs: list[int]) -> _Helper:
        while self.has_stations and self.preparations:
            prepare(self.preparations.pop(0))
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

        def start() -> None:
            for inherited in (self.listener, client, *self.busy):  # A client waits for its close.
                inherited.close()
            for output in outputs:
                os.close(output)
            _help(theirs, Station("fork") if self.has_stations else None)

        (process := FORK.Process(target=start)).start()
        theirs.close()
        return _Helper(process, ours)

    def _accept(self) -> None:
        client, request, outputs = self.listener.accept()[0], b"", list[int]()
        if is_ours(client):
            request, outputs, *_ = socket.recv_fds(client, LONGEST_REQUEST, len(OUTPUTS))
        if not request:
            client.close()
            return
        self.idle = [helper for helper in self.idle if helper.process.is_alive()]
        helper = self.idle.pop() if self.idle else self._new_helper(client, outputs)
        self.busy[client] = helper
        socket.send_fds(helper.channel, [request], outputs)
        for output in outputs:
            os.close(output)

    def _finish(self, client: socket.socket, has_answered: bool) -> None:
        """Passes the status on. A job whose client has gone is ended."""
        helper, status = self.busy.pop(client), b""
        with suppress(ConnectionError), client:
            if has_answered and (status := helper.channel.recv(1)):
                client.send(status)
        if status and self.has_stations:
            self.idle.append(helper)
        else:
            helper.end()

    def serve(self) -> NoReturn:
        die_with_parent()
        while True:
            helpers = self.busy.values()
            watched = [self.listener, *self.busy, *(helper.channel for helper in helpers)]
            watched += [helper.process.sentinel for helper in helpers]  # type: ignore[misc]
            if not (ready := wait(watched, 0 if self.preparations else None)):
                prepare(self.preparations.pop(0))
            for client, helper in list(self.busy.items()):
                if helper.channel in ready or helper.process.sentinel in ready or client in ready:
                    self._finish(client, helper.channel in ready)
            if self.listener in ready:
                self._accept()


def main(parent: str, descriptors: str, *libraries: str) -> None:
    """Takes Snakemake's process id, the file descriptors of a listening socket for each of
    `SERVERS` with commas between them, and what the workers will import."""
    die_with_parent()
    if os.getppid() != int(parent):  # Snakemake died while this process was starting.
        return
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C ends the clients, and so the jobs.
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)  # BLAS's idle threads.
    sockets = (socket.socket(fileno=int(each)) for each in descriptors.split(","))
    listeners = dict(zip(SERVERS, sockets, strict=True))
    preparations = {
        "compilers": for_compiling(),
        "outputs": [*for_tables(), *for_plots()],
        "stations": for_measuring(libraries),
    }

    def serve(name: str) -> NoReturn:
        listener = listeners.pop(name)
        for other in listeners.values():
            other.close()
        _Server(listener, preparations[name], has_stations=name == "stations").serve()

    for name in SERVERS[:-1]:
        if os.fork() == 0:
            serve(name)
    serve(SERVERS[-1])


if __name__ == "__main__":
    main(*sys.argv[1:])
