"""What a kernel may assume where it stands."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Site:
    """It follows from a part's neighbours in a sequence, or from a call's keywords, and is never
    swept. The default is a race's: the same kernel runs before and after, and no weights change."""

    chained: bool = True
    """It may start while the previous kernel is still running."""
    changing: tuple[str, ...] = ()
    """The constants that a kernel which is still running may be writing. Under programmatic
    dependent launch, only the others may be read before the wait for the previous kernel."""
    guards_next: bool = False
    """The next kernel reads such constants at once, so it may be released only after that wait."""
    starts_early: bool = False
    """The kernel before triggers this one's dependent launch long before it writes this one's
    input."""
    prefetch: Any = None
    """The `prefetch` of the next kernel's program."""
    packed: tuple[str, ...] = ()
    """The constants of which a call keeps a rearranged copy, if its kernel wants one."""
    atomic: bool = False
    """The caller accepts last bits that differ from call to call."""
    fast_accumulation: bool = False
    """The caller accepts FP8's looser bound."""

    def may_change(self, *constants: str) -> bool:
        return any(name in self.changing for name in constants)
