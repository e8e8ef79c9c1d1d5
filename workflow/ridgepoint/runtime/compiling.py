"""Compiles what a call needs into the user's cache, where later processes find it."""

import os
import subprocess
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat

from filelock import FileLock

from ridgepoint.files import module_command, python_path, read_json
from ridgepoint.plan.builds import Builds
from ridgepoint.runtime.choice import Chosen
from ridgepoint.spec.case import Case
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.sequence import compiled_parts
from ridgepoint.store.jobs import Build
from ridgepoint.store.layout import Store
from ridgepoint.store.revisions import Revisions


def run_job(store: Store, verb: str, name: str) -> None:
    """Runs a compile job in a child process, since compiling changes the environment and prints."""
    command = module_command("build.job", verb, store.root, name)
    environment = os.environ | {"PYTHONPATH": python_path()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{name} could not be compiled: {done.stderr.strip()}")


@contextmanager
def _locked(store: Store, name: str) -> Iterator[None]:
    """A cache that is read-only serves until something has to be compiled."""
    try:
        with FileLock(store.build(name, "lock")):
            yield
    except OSError as error:
        raise RuntimeError(
            f"{name} cannot be compiled into {store.root}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None


def compile_executor_if_missing(name: str, store: Store) -> None:
    if not store.build(name, "so").exists():
        with _locked(store, name):
            run_job(store, "compile-executor", name)


def compile_if_missing(build: Build, store: Store) -> str:
    """Returns the name of the build to load. A name leaves out the headers, and another process,
    whose headers differ, may have taken it since the build was described."""
    while not store.build((build := Revisions(store).current(build)).name).exists():
        with _locked(store, build.name):
            if not store.build(build.name).exists():
                store.describe_job(build.name, build)
                run_job(store, "compile", build.name)
                break
    if (result := read_json(store.build(build.name)))["status"] != "ok":
        raise RuntimeError(f"{build.source} could not be compiled: {result['reason']}")
    return build.name


class Compiler:
    """Describes and compiles the builds of one context. Only the first request for a build looks at
    the disk."""

    def __init__(self, builds: Builds, store: Store) -> None:
        self.builds, self._store = builds, store
        self._described: dict[Hashable, Build] = {}
        self._compiled: dict[str, str] = {}

    def builds_of(self, operation: Operation, case: Case, chosen: Chosen) -> dict[str, Build]:
        """The build of each part, by the part's name. A card gets all tiles, so that a new M never
        compiles."""
        params, is_cpu = chosen.params, self.builds.card.is_cpu
        if is_cpu:
            params = {**params, **chosen.program.decision.params}
        found, parts = {}, compiled_parts(operation, chosen.variant, case, params)
        for name, (part_operation, variant, part_case, part_params) in parts.items():
            sizes = (part_case.shape[each] for each in variant.compiled_dimensions(part_case.shape))
            key = (
                part_operation.file,
                variant.name,
                *part_case.options.items(),
                *part_params.items(),
                *sizes,
            )
            if key not in self._described:
                tiles = variant.instances(part_params) if is_cpu else None
                self._described[key] = self.builds.for_variant(*parts[name], tiles)
            found[name] = self._described[key]
        return found

    def for_source(self, source: str) -> str:
        return self.compiled({"": self.builds.for_source(source)})[""]

    def compiled(self, builds: Mapping[str, Build]) -> dict[str, str]:
        """The names to load them by. Those that are missing are compiled side by side."""
        if new := {b.name: b for b in builds.values() if b.name not in self._compiled}:
            with ThreadPoolExecutor(len(new)) as pool:
                names = pool.map(compile_if_missing, new.values(), repeat(self._store))
                self._compiled |= zip(new, names, strict=True)
        return {part: self._compiled[build.name] for part, build in builds.items()}
