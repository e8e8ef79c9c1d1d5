"""Compile, check, time and plot GPU kernel variants."""

from ridgepoint.files import project_root

__all__ = ["snakefile"]


def snakefile() -> str:
    """The path of the Snakefile, for another workflow's `include` or `module`."""
    return str(project_root() / "Snakefile")
