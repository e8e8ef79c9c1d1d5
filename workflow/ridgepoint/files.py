"""Where the project's files are, and how results are written without ever being seen half done."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parent
RESULTS = Path("results")
IS_INSTALLED = (PACKAGE / "project" / "Snakefile").exists()


def project_root() -> Path:
    """The folder that holds the Snakefile and `kernels/`. A wheel has it inside the package."""
    return PACKAGE / "project" if IS_INSTALLED else PACKAGE.parents[1]


def python_path() -> str:
    """The PYTHONPATH with which a child process imports this copy of the package."""
    return os.pathsep.join(filter(None, (str(PACKAGE.parent), os.environ.get("PYTHONPATH"))))


@cache
def _holds_packages(folder: str) -> bool:
    return Path(folder).absolute() != Path.cwd() and any(Path(folder).glob("*.dist-info"))


def package_folders() -> list[Path]:
    """The folders on Python's path that hold installed packages."""
    return [Path(folder).absolute() for folder in sys.path if _holds_packages(folder)]


def module_command(module: str, *arguments: str | Path) -> list[str]:
    """The command that runs a module of this package. Its PYTHONPATH must be `python_path()`."""
    return [sys.executable, "-m", f"ridgepoint.{module}", *map(str, arguments)]


def kernels_root() -> Path:
    return project_root() / "kernels"


def locate(name: str) -> Path:
    """The path of a file as jobs name it: ours relative to `kernels/`, and a user's relative to
    the working folder, as `./name`."""
    return Path(os.path.normpath((Path.cwd() if name.startswith("./") else kernels_root()) / name))


def users_file(path: str, folder: str = ".") -> str:
    """The name by which jobs know a path that a user gave. The path is relative to `folder`,
    which is such a name too."""
    full = (Path.cwd() if folder == "." else locate(folder)) / Path(path).expanduser()
    return f"./{os.path.relpath(full)}"


def operation_file(name: str) -> str:
    """The file of the operation that jobs know by this name, which is that file or its folder."""
    if function_named(name):
        return name.rpartition(":")[0]
    return name if name.endswith(".py") else f"{name}/operation.py"


def function_named(name: str) -> str:
    """NAME of FILE.py:NAME, or an empty string."""
    path, _, function = name.rpartition(":")
    return function if path.endswith(".py") and function.isidentifier() else ""


def operation_name(name: str) -> str:
    return function_named(name) or locate(name).name.removesuffix(".py")


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name that becomes `path` on success, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content))


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
