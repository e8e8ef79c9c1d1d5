"""A CUDA graph that times itself, the capture of a default stream, and word of the end of a
caller's graph."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from ridgepoint.device.base import Call
from ridgepoint.device.driver import checked, cuda

THREADS_STREAM = int(cuda.CU_STREAM_PER_THREAD)
_LIBC = ctypes.CDLL(None)
_SEMAPHORES: dict[int, Any] = {}  # The driver may post to one until the process ends.


def on_threads_stream(call: Call, stream: int, event: Any) -> None:
    """Puts the work that `call` gives the thread's default stream into `stream`'s order, and into
    its capture."""

    def hand_over(source: int, target: int) -> None:
        checked(cuda.cuEventRecord(event, source))
        checked(cuda.cuStreamWaitEvent(target, event, 0))

    hand_over(stream, THREADS_STREAM)
    call()
    hand_over(THREADS_STREAM, stream)
    status, _, _, last, *_ = checked(cuda.cuStreamGetCaptureInfo(THREADS_STREAM))
    if status == cuda.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE and last:
        # Only these edges, so that the graph is the same line as on one stream.
        only = cuda.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        full = [cuda.CUgraphEdgeData() for _ in last]
        checked(cuda.cuStreamUpdateCaptureDependencies(stream, last, full, len(last), int(only)))


def destruction_of(graph: Any) -> Callable[[], bool]:
    """A function that returns True once, after the graph and its instances have been destroyed and
    their launches have ended. The driver says so on a thread of its own, which must not wait for
    Python's lock, so its callback is libc's sem_post."""
    semaphore = (ctypes.c_int64 * 4)()
    _LIBC.sem_init(semaphore, 0, 0)
    _SEMAPHORES[address := ctypes.addressof(semaphore)] = semaphore
    post = cuda.CUhostFn(ctypes.cast(_LIBC.sem_post, ctypes.c_void_p).value)
    no_wait = int(cuda.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    move = int(cuda.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
    token = checked(cuda.cuUserObjectCreate(address, post, 1, no_wait))
    checked(cuda.cuGraphRetainUserObject(graph, token, 1, move))
    return lambda: _LIBC.sem_trywait(semaphore) == 0 and _SEMAPHORES.pop(address) is semaphore


def _edges(graph: Any) -> list[tuple[Any, Any, Any]]:
    count = checked(cuda.cuGraphGetEdges(graph, 0))[-1]
    sources, targets, data, _ = checked(cuda.cuGraphGetEdges(graph, count))
    return list(zip(sources, targets, data, strict=True))


def _overlapping_edges(graph: Any, last_nodes: set[int]) -> list[tuple[Any, Any, Any]]:
    """The edges that let a call start before the one ahead of it has ended."""
    return [edge for edge in _edges(graph) if int(edge[0]) in last_nodes and edge[2].type]


class TimedGraph:
    """Runs `untimed`, and then `timed` between two events.

    The events are nodes of the graph, so the host cannot delay anything between them. Without
    `overlap`, each call waits until the one before it has ended, even if a library asked for
    programmatic dependent launch. `overlaps` says whether any call may still start early.
    """

    def __init__(
        self, stream: Any, untimed: Sequence[Call], timed: Sequence[Call], overlap: bool
    ) -> None:
        self._stream = stream
        self.calls = len(timed)
        self._events = [checked(cuda.cuEventCreate(0)) for _ in range(2)]
        graph, last_nodes = self._capture((untimed, timed))
        if not overlap:
            for source, target, data in _overlapping_edges(graph, last_nodes):
                checked(cuda.cuGraphRemoveDependencies(graph, [source], [target], [data], 1))
                full = cuda.CUgraphEdgeData()
                checked(cuda.cuGraphAddDependencies(graph, [source], [target], [full], 1))
        self.overlaps = bool(_overlapping_edges(graph, last_nodes))
        self._executable = checked(cuda.cuGraphInstantiate(graph, 0))
        checked(cuda.cuGraphDestroy(graph))
        checked(cuda.cuGraphUpload(self._executable, stream))

    def _capture(self, parts: Sequence[Sequence[Call]]) -> tuple[Any, set[int]]:
        """The graph, and the nodes that end a call."""
        stream, last_nodes = self._stream, set[int]()
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        as_node = cuda.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
        checked(cuda.cuStreamBeginCapture(stream, mode))
        try:
            for calls, event in zip(parts, self._events, strict=True):
                for call in calls:
                    call()
                    last_nodes.update(map(int, checked(cuda.cuStreamGetCaptureInfo(stream))[3]))
                checked(cuda.cuEventRecordWithFlags(event, stream, int(as_node)))
        finally:
            ended = cuda.cuStreamEndCapture(stream)
        return checked(ended), last_nodes

    def enqueue(self) -> None:
        checked(cuda.cuGraphLaunch(self._executable, self._stream))

    def run(self) -> float:
        """Microseconds for one timed call."""
        # Lines that a kernel marked evict-last would outlast the sweep of L2.
        checked(cuda.cuCtxResetPersistingL2Cache())
        self.enqueue()
        checked(cuda.cuStreamSynchronize(self._stream))
        milliseconds: float = checked(cuda.cuEventElapsedTime(*self._events))
        return 1000 * milliseconds / self.calls

    def close(self) -> None:
        """Closing it again does nothing."""
        if self._events:
            checked(cuda.cuGraphExecDestroy(self._executable))
        while self._events:
            checked(cuda.cuEventDestroy(self._events.pop()))
