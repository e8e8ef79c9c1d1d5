"""A case: one shape of an operation, with its options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ridgepoint.errors import require

if TYPE_CHECKING:
    from numpy.typing import NDArray

Value = bool | int | float | str
Params = Mapping[str, Any]
Arrays = Mapping[str, "NDArray[Any]"]


@dataclass(frozen=True)
class Case:
    """The sizes of an operation's dimensions, and the values of its options."""

    shape: dict[str, int]
    options: dict[str, Value]

    def __str__(self) -> str:
        return "x".join(str(size) for size in self.shape.values())

    def require_multiple(self, multiple: int, *dimensions: str) -> None:
        for name in dimensions:
            require(
                self.shape[name] % multiple == 0, f"needs {name} to be a multiple of {multiple}"
            )
