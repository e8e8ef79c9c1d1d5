"""Asks nvcc's preprocessor which files a build reads, and where it looked for them."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ridgepoint.build import toolchain
from ridgepoint.build.headers import is_in_a_wheel
from ridgepoint.build.source import compiler_environment, gencode, source_options, source_text
from ridgepoint.errors import UserError
from ridgepoint.files import locate
from ridgepoint.store.jobs import Build
from ridgepoint.store.reads import Reads, reads_of

# The C and C++ libraries' headers may differ between a cluster's nodes, so they are not tracked.
_SYSTEM = re.compile(r"/usr/(include|lib)/")
_IN_A_MAKE_RULE = re.compile(r"(?:\\[ #]|[^\s\\]|\\(?!\n))+")
_FOLDER = re.compile(r'^(?: |ignoring nonexistent directory ")(/[^"\n]*)"?$', re.MULTILINE)
# The preprocessor does not report a file that it only asked about.
_ASKED_ABOUT = re.compile(rb'__has_include\s*\(\s*[<"]([^>"]+)')
_PREPROCESSOR_OPTIONS = ("-D", "-U", "-I", "-isystem", "-iquote", "-include")
_NVCCS_OWN = re.compile(r"__CUDA.*|__NVCC.*|CUDA_DOUBLE_MATH_FUNCTIONS|cuda_runtime\.h")


@dataclass(frozen=True)
class Dependencies:
    """`sources` are the files that are not NVIDIA's. `options` are the preprocessor's options
    that come from the build's flags and environment. `is_complete` is false if the preprocessor
    gave no answer."""

    reads: Reads
    sources: list[Path]
    options: list[str]
    is_complete: bool


def _in_the_toolkit(path: Path) -> bool:
    return is_in_a_wheel(path) or path.resolve().is_relative_to(toolchain.cuda_headers())


def _preprocess(build: Build) -> subprocess.CompletedProcess[str]:
    """Makes the host preprocessor print a make rule, missing headers included, and its search path.
    It runs in an empty folder, as the compile does."""
    command = [
        str(toolchain.nvcc()[0]),
        "-E",
        gencode(build),
        *source_options(build),
        *build.flags.split(),
        "-Xcompiler=-M,-MG,-v",
        "kernel.cu",
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source_text(build), encoding="utf-8")
        return subprocess.run(
            command,
            cwd=folder,
            env=compiler_environment(build) | {"LC_ALL": "C"},
            capture_output=True,
            text=True,
            errors="surrogateescape",
        )


def _options(said: str) -> Iterator[str]:
    found = re.search(r"^COLLECT_GCC_OPTIONS=(.*)", said, re.MULTILINE)
    for option, value in pairwise(shlex.split(found[1]) if found else ()):
        is_ours = _NVCCS_OWN.fullmatch(value) or _in_the_toolkit(Path(value))
        if option in _PREPROCESSOR_OPTIONS and not is_ours:
            yield from (option, value)


def dependencies(build: Build) -> Dependencies:
    """Beside the files that were read, `reads` holds every place where a new file would be read:
    because a header is missing, or because it would hide one that was found further on."""
    done = _preprocess(build)
    if done.returncode < 0:
        raise UserError("The compiler was stopped. The next run tries again.")
    words = _IN_A_MAKE_RULE.findall(done.stdout.partition("kernel.cu")[2])
    named = [Path(re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)) for word in words]
    found = [path for path in (locate(build.source), *named) if path.is_absolute()]
    files = [path for path in dict.fromkeys(found) if not _SYSTEM.match(str(path))]
    sources = [path for path in files if path.is_file() and not _in_the_toolkit(path)]

    searched = [Path(f) for f in _FOLDER.findall(done.stderr) if " -E " not in f]
    folders = list(dict.fromkeys((*searched, *(path.parent for path in sources))))
    wanted = [path for path in named if not path.is_absolute()]
    for path in sources:
        wanted += [Path(os.fsdecode(name)) for name in _ASKED_ABOUT.findall(path.read_bytes())]
    places = [folder / name for name in wanted for folder in folders]
    hidden = {p.relative_to(f) for p in sources for f in searched if p.is_relative_to(f)}
    places += [f / name for name in hidden for f in folders if not _SYSTEM.match(f"{f}/")]

    reads: Reads = {}
    for path in (*files, *(place for place in places if not place.exists())):
        reads |= reads_of(path)
    return Dependencies(reads, sources, list(_options(done.stderr)), bool(words))
