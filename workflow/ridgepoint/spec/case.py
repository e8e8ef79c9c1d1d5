"""A case: one shape of an operation, with its options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ridgepoint.errors import require
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.site import Site

if TYPE_CHECKING:
    from numpy.typing import NDArray

Value = bool | int | float | str
Params = Mapping[str, Any]
Arrays = Mapping[str, "NDArray[Any]"]


@dataclass(frozen=True)
class Case:
    """The sizes of an operation's dimensions, and the values of its options.

    `pitches` has the elements from one row to the next, for each of a caller's arrays that is not
    contiguous. The pipeline's operands all are. `site` says where the call stands.
    """

    shape: dict[str, int]
    options: dict[str, Value]
    pitches: dict[str, int] = field(default_factory=dict)
    site: Site = field(default_factory=Site)

    def __str__(self) -> str:
        return "x".join(str(size) for size in self.shape.values())

    def pitch(self, operand: str, columns: int) -> int:
        return self.pitches.get(operand, columns)

    def with_pitches(self, operands: Iterable[Buffer]) -> tuple[Buffer, ...]:
        known = self.pitches
        return tuple(replace(o, pitch=known[o.name]) if o.name in known else o for o in operands)

    def require_pitches(self, multiple: int, *operands: str) -> None:
        for name in operands:
            is_met = self.pitches.get(name, 0) % multiple == 0
            require(is_met, f"needs the row stride of {name} to be a multiple of {multiple}")

    def require_multiple(self, multiple: int, *dimensions: str) -> None:
        for name in dimensions:
            require(
                self.shape[name] % multiple == 0, f"needs {name} to be a multiple of {multiple}"
            )
