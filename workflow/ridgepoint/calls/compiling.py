"""Compiles what a call needs into the user's cache, where later processes find it."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from ridgepoint.files import module_command, python_path, read_json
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
