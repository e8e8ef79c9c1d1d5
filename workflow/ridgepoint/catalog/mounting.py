"""Gives a folder a package name, so that its modules can import each other relatively."""

import sys
from pathlib import Path
from types import ModuleType


def mount(package: str, folder: Path) -> None:
    """Makes a folder importable as a package of this name."""
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(folder)]
