"""A CUDA graph that times itself."""

from collections.abc import Sequence
from typing import Any

from ridgepoint.device.base import Call
from ridgepoint.device.driver import checked, cuda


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
