"""Compile, check, time and plot GPU kernel variants."""

from typing import TYPE_CHECKING

from ridgepoint.files import project_root

if TYPE_CHECKING:
    from ridgepoint.runner.from_python import Config, Result

__all__ = ["run", "snakefile"]


def run(config: "Config" = None, *, strict: bool = False) -> "Result":
    """Runs the pipeline in the current folder. `config` is a file or a dict of its keys."""
    from ridgepoint.runner import from_python  # Here, since every job imports this package.

    return from_python.run(config, strict)


def snakefile() -> str:
    """The path of the Snakefile, for another workflow's `include` or `module`."""
    return str(project_root() / "Snakefile")
