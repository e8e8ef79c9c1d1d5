"""Steps that are bound once, and can then be pointed at other addresses."""

from collections.abc import Mapping, Sequence
from typing import Any

from ridgepoint.device.base import View, Views
from ridgepoint.device.context import Context
from ridgepoint.spec.launch import Step


class MovableCall:
    """A step whose bound call has a method `move` is patched in place, which takes microseconds. If
    any other is among them, all are bound again."""

    def __init__(
        self,
        context: Context,
        steps: Sequence[Step],
        build: str | None,
        views: Views,
        chained: bool,
    ) -> None:
        self._context, self._steps, self._build, self._chained = context, steps, build, chained
        self._stream, self._views = context.stream, views
        self._bind()

    def _bind(self) -> None:
        bound = self._context.bind_each(self._steps, self._build, self._views, self._chained)
        self._calls: list[Any] = bound
        self._can_move = all(hasattr(call, "move") for call in bound)

    def move(self, addresses: Mapping[str, int]) -> None:
        if self._can_move:
            for call in self._calls:
                call.move(addresses)
            return
        moved = {name: View(self._views[name].buffer, at) for name, at in addresses.items()}
        self._views = {**self._views, **moved}
        with self._context.preparing(), self._context.using(self._stream):
            self._bind()

    def __call__(self) -> None:
        for call in self._calls:
            call()
