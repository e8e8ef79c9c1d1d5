"""What nvcc and g++ both need to compile a build's source, and how their errors are read."""

import os
import re
from pathlib import Path

from ridgepoint.errors import UserError
from ridgepoint.files import kernels_root, locate
from ridgepoint.store.jobs import Build

_NOT_THE_SOURCES_FAULT = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|died due to signal"
    r"|signal terminated program|terminated with signal|^Killed$|^Terminated$|out of memory"
    r"|Cannot allocate memory|error while writing|error writing",
    re.IGNORECASE | re.MULTILINE,
)
_QUOTES_THE_SOURCE = re.compile(r"^(?: .*|.*\d\)?: (?:error|warning)\b.*)", re.MULTILINE)


def source_text(build: Build) -> str:
    """The text to compile. It instantiates templates by taking their addresses on the host,
    which adds nothing else to the cubin."""
    addresses = (
        f'#line 1 "{name}"\nvoid* ridgepoint_instance_{index} = (void*)&{name};\n'
        for index, name in enumerate(build.templates)
    )
    defined = "".join(f"{line}\n" for line in build.instances)
    path = locate(build.source) if build.source.startswith("./") else build.source
    return f'#include "{path}"\n{"".join(addresses)}{defined}'


def source_options(build: Build) -> list[str]:
    values = {name: int(v) if isinstance(v, bool) else v for name, v in build.defines.items()}
    return ["-std=c++17", *(f"-D{name}={value}" for name, value in values.items())]


def search_path(build: Build) -> dict[str, str]:
    """The include path, as an environment variable, because nvcc would pass an -I through a
    shell."""
    folders = (kernels_root() / "include", kernels_root(), *map(locate, build.includes))
    return {"CPATH": os.pathsep.join(filter(None, (*map(str, folders), os.environ.get("CPATH"))))}


def first_error(output: str) -> str:
    """The compiler's first error. If the machine is at fault and not the source, it raises, so
    that the failure is not stored as a result."""
    if not output.strip():
        raise UserError("The compiler ended without a word. Was it killed, or is the disk full?")
    if found := _NOT_THE_SOURCES_FAULT.search(_QUOTES_THE_SOURCE.sub("", output)):
        raise UserError(f"The compiler was stopped: {found[0]}. The next run tries again.")
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    line = next((line for line in lines if re.search(r"\b(error|fatal)\b", line, re.I)), lines[0])
    return line.replace(f"{kernels_root()}/", "kernels/").replace(f"{Path.cwd()}/", "")
