"""Steps that are bound once, and can then be pointed at other addresses, streams and rows."""

from collections.abc import Sequence
from typing import Any

from ridgepoint.device.base import View, Views
from ridgepoint.device.context import Context
from ridgepoint.spec.launch import Launch, Step
from ridgepoint.spec.rows import buffer_at, launch_at


class MovableCall:
    """Binds the steps again whenever they move. `movable` gives a faster way where there is one."""

    def __init__(
        self,
        context: Context,
        steps: Sequence[Step],
        build: str | None,
        views: Views,
        chained: bool,
    ) -> None:
        self._context, self._steps, self._build, self._chained = context, steps, build, chained
        self._buffers = [view.buffer for view in views.values()]
        self._place: Any = None

    def move(self, addresses: Sequence[int], stream: int | None, rows: int = 0) -> None:
        """`addresses` are in the order of the views. `rows` is M, where the steps serve a range."""
        if (addresses, stream, rows) != self._place:
            buffers = [buffer_at(buffer, rows) for buffer in self._buffers]
            views = {b.name: View(b, at) for b, at in zip(buffers, addresses, strict=True)}
            steps = [launch_at(s, rows) if isinstance(s, Launch) else s for s in self._steps]
            with self._context.preparing(), self._context.using(stream):
                self._call = self._context.bind_all(steps, self._build, views, self._chained)
            self._place = (addresses, stream, rows)

    def __call__(self) -> None:
        self._call()


def movable(
    context: Context, steps: Sequence[Step], build: str | None, views: Views, chained: bool
) -> Any:
    """A MovableCall. Launches on a card are patched in place, which takes microseconds."""
    if context.card.is_cpu or not all(isinstance(step, Launch) for step in steps):
        return MovableCall(context, steps, build, views, chained)
    from ridgepoint.device.gpu_launch import MovableLaunches

    return MovableLaunches(context.bind_each(steps, build, views, chained), views)
