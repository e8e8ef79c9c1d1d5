"""Gives a folder a package name, so that its modules can import each other relatively."""

import sys
from pathlib import Path
from types import ModuleType


def mount(package: str, folder: Path) -> None:
    """Makes a folder importable as a package of this name."""
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(folder)]


class Neighbours:
    """Lets a function import the modules beside its file by their plain names. Two folders may each
    have a `helper.py`, so only one folder's modules are in place at a time."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._set_aside: dict[Path, dict[str, ModuleType]] = {}

    def switch_to(self, folder: Path) -> None:
        if folder == (old := self._folder):
            return
        if old:
            tops = {name: sys.modules.get(name.partition(".")[0]) for name in list(sys.modules)}
            names = [name for name, top in tops.items() if _lies_in(old, top)]
            self._set_aside[old] = {name: sys.modules.pop(name) for name in names}
            if str(old) in sys.path and old != Path.cwd():
                sys.path.remove(str(old))
        self._folder = folder
        # It comes last, so that a user's `triton.py` does not hide Triton.
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        sys.modules.update(self._set_aside.pop(folder, {}))


NEIGHBOURS = Neighbours()


def _lies_in(folder: Path, module: ModuleType | None) -> bool:
    """Whether a top-level module or package was imported from this folder."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    places = spec and (list(spec.submodule_search_locations or ()) or [spec.origin])
    return any(place and Path(place).parent == folder for place in places or ())
