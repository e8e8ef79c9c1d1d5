"""The rearranged copies of Packed weights. A copy lies in the memory of the caller's library, and
belongs to a Packed, so it goes when that does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ridgepoint.device.base import View, Views
from ridgepoint.device.context import Context
from ridgepoint.runtime.arrays import Packed
from ridgepoint.runtime.memory import allocate, offsets
from ridgepoint.spec.arguments import buffers_named
from ridgepoint.spec.buffers import Role
from ridgepoint.spec.launch import HostCall, Launch, Program


def require_no_capture(context: Context, stream: int, what: str) -> None:
    if context.capture_of(stream) is not None:
        raise RuntimeError(f"The stream is being captured. Before that, `prepare` {what}.")


class Packing:
    """Launches of a program's `prepare`, with the buffers that they fill, and the places among a
    call's arguments of the weights that they read."""

    def __init__(
        self,
        steps: Sequence[Launch | HostCall],
        program: Program,
        build: str | None,
        names: list[str],
    ) -> None:
        named = buffers_named(tuple(step.arguments for step in steps))
        self.made = [b for b in program.buffers if b.name in named and b.role is Role.CONSTANT]
        self._steps, self._build = steps, build
        self._sources = [place for place, name in enumerate(names) if name in named]
        *self._offsets, self._nbytes = offsets(self.made)
        self._own = Packed(None)  # For launches that read no weights.
        # Our kernels pack alike in every build. A user's may not.
        alike = (
            steps
            if build
            else [replace(s, build="", name="") for s in steps if isinstance(s, Launch)]
        )
        self._layout = repr((build, alike, self.made))

    def _place(self, given: Sequence[Any], addresses: Sequence[int]) -> tuple[Packed, Any]:
        """The newest Packed owns the copy, since it is the likeliest to go first."""
        sources: list[Packed] = [Packed.within(given[place]) for place in self._sources]
        key = (
            self._layout,
            *[(s.serial, addresses[i]) for s, i in zip(sources, self._sources, strict=True)],
        )
        return max(sources, key=lambda each: each.serial, default=self._own), key

    def addresses(
        self,
        context: Context,
        given: Sequence[Any],
        addresses: Sequence[int],
        views: Any,
        stream: int,
    ) -> list[int]:
        """The addresses of the packed copies, which are made if need be. `views` returns the call's
        operands."""
        owner, key = self._place(given, addresses)
        if key not in owner.copies:
            require_no_capture(context, stream, "a call with these Packed weights")
            region = allocate(given[0], self._nbytes, context.stream)
            places = zip(self.made, self._offsets, strict=True)
            made: Views = {b.name: View(b, region.address + at).writable for b, at in places}
            with context.preparing(), context.using(stream):
                context.bind_all(self._steps, self._build, {**views(), **made}, False)()
                context.synchronize()  # Any stream may read them, even before its dependency wait.
            owner.copies[key] = region
        return [owner.copies[key].address + at for at in self._offsets]


def packings(program: Program, build: str | None, names: list[str]) -> list[Packing]:
    """Each of our launches packs one weight. A user's, which have a `build`, go together."""
    groups = [program.prepare] if build and program.prepare else [(s,) for s in program.prepare]
    return [Packing(steps, program, build, names) for steps in groups]
