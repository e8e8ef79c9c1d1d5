"""What nvcc and g++ both need to compile a build's source, and how their errors are read."""

import os
import re
from importlib import metadata
from pathlib import Path

from ridgepoint.build.headers import advice, wheel_folders
from ridgepoint.errors import UserError
from ridgepoint.files import kernels_root, locate
from ridgepoint.store.jobs import COMPILER_VARIABLES, Build

_NOT_THE_SOURCES_FAULT = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|died due to signal"
    r"|signal terminated program|terminated with signal|^Killed$|^Terminated$|out of memory"
    r"|Cannot allocate memory|error while writing|error writing",
    re.IGNORECASE | re.MULTILINE,
)
_QUOTES_THE_SOURCE = re.compile(r"^(?: .*|.*\d\)?: (?:error|warning)\b.*)", re.MULTILINE)


def source_text(build: Build) -> str:
    """The text to compile. It instantiates templates by taking their addresses on the host,
    which adds nothing else to the cubin. A `#line` makes an error name what was declared."""
    path = locate(build.source) if build.source.startswith("./") else build.source
    lines = [f'#include "{path}"']
    for index, name in enumerate(build.templates):
        lines += [f'#line 1 "{name}"', f"void* ridgepoint_instance_{index} = (void*)&{name};"]
    if build.launchers:
        lines.append(f'#include "{kernels_root()}/harness/launcher.h"')
    for index, name in enumerate(build.launchers):
        lines += [f'#line 1 "launcher {name}"', f"RIDGEPOINT_LAUNCHER({index}, {name})"]
    for name in build.symbols:
        lines += ['#line 1 "constant_memory"', f'static_assert(sizeof {name}, "");']
    return "\n".join((*lines, *build.instances, ""))


def gencode(build: Build) -> str:
    return f"-gencode=arch={build.arch.replace('sm_', 'compute_')},code={build.arch}"


def source_options(build: Build) -> list[str]:
    values = {name: int(v) if isinstance(v, bool) else v for name, v in build.defines.items()}
    return ["-std=c++17", *(f"-D{name}={value}" for name, value in values.items())]


def compiler_environment(build: Build, emulations: Path | None = None) -> dict[str, str]:
    """The compiler's environment. It holds the include path, because nvcc would pass an -I through
    a shell. A user's source finds the user's headers before ours, and ours finds ours first.
    `emulations` hides some of our headers."""
    inherited = {name: v for name, v in os.environ.items() if name not in COMPILER_VARIABLES}
    environment = inherited | build.environment

    def folders(variable: str) -> list[Path]:
        listed = environment.get(variable, "").split(os.pathsep)
        return [Path(folder).absolute() for folder in listed if folder]

    theirs = [locate(name) for name in build.includes if name.startswith("./")]
    ours = [locate(name) for name in build.includes if not name.startswith("./")]
    ours = [*filter(None, [emulations]), kernels_root() / "include", kernels_root(), *ours]
    if package := build.headers:
        theirs.append(Path(str(metadata.distribution(package.package).locate_file(package.folder))))
    # CPATH is searched after -I, and CPLUS_INCLUDE_PATH after -isystem.
    first, last = [*theirs, *folders("CPATH")], folders("CPLUS_INCLUDE_PATH")
    if build.source.startswith("./"):
        last += [*ours, *wheel_folders()]
    else:
        first = ours + first
    paths = {"CPATH": first, "CPLUS_INCLUDE_PATH": last}
    return environment | {name: os.pathsep.join(map(str, path)) for name, path in paths.items()}


def first_error(output: str) -> str:
    """The compiler's first error. If the machine is at fault and not the source, it raises, so
    that the failure is not stored as a result."""
    if not output.strip():
        raise UserError("The compiler ended without a word. Was it killed, or is the disk full?")
    if found := _NOT_THE_SOURCES_FAULT.search(_QUOTES_THE_SOURCE.sub("", output)):
        raise UserError(f"The compiler was stopped: {found[0]}. The next run tries again.")
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    line = next((line for line in lines if re.search(r"\b(error|fatal)\b", line, re.I)), lines[0])
    return line.replace(f"{kernels_root()}/", "kernels/").replace(f"{Path.cwd()}/", "") + advice(
        line
    )
