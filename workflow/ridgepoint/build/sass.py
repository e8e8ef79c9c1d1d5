"""Writes the builds' SASS for users to read.

It is no part of a compile, since nvdisasm takes half a second or more for each build. Otherwise the
pipeline's checks and a model's first call would wait for a file that neither reads.
"""

import os
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ridgepoint.build import toolchain
from ridgepoint.files import write_text
from ridgepoint.store.jobs import Build
from ridgepoint.store.layout import Store


def disassemble(cubin: Path) -> str:
    return subprocess.check_output([toolchain.nvdisasm(), "--print-code", cubin], text=True)


def _write_if_missing(store: Store, build: Build) -> None:
    cubin, sass = store.build(build.name, "cubin"), store.build(build.name, "sass")
    if cubin.exists() and not sass.exists():
        write_text(sass, disassemble(cubin))


def write_sass(builds: Iterable[Build], store: Store, cores: int) -> None:
    with ThreadPoolExecutor(min(cores, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(partial(_write_if_missing, store), builds))
