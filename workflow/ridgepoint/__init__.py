"""Compile, check, time and plot GPU kernel variants."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ridgepoint.files import project_root

if TYPE_CHECKING:
    from ridgepoint.runner.from_python import Config, Result

__all__ = ["bench", "run", "snakefile"]


def run(config: "Config" = None, *, strict: bool = False) -> "Result":
    """Runs the pipeline in the current folder. `config` is a file or a dict of its keys."""
    from ridgepoint.runner import from_python  # Here, since every job imports this package.

    return from_python.run(config, strict)


def bench(
    *candidates: str,
    against: str,
    shape: "str | Mapping[str, object] | Sequence[str | Mapping[str, object]]" = (),
    arguments: str = "",
    grid: str = "",
    block: str = "",
    plots: bool = False,
    strict: bool = False,
) -> "Result":
    """Does what `ridgepoint bench` does, in the current folder."""
    from ridgepoint.runner import from_python

    flags = {"against": against, "arguments": arguments, "grid": grid, "block": block}
    return from_python.bench(candidates, shape, flags | {"plots": plots, "strict": strict})


def snakefile() -> str:
    """The path of the Snakefile, for another workflow's `include` or `module`."""
    return str(project_root() / "Snakefile")
