"""Compiles what a call needs into the user's cache, where later processes find it."""

import os
import subprocess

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


def compile_if_missing(build: Build, store: Store) -> str:
    """Returns the name of the build to load. A name leaves out the headers, and another process,
    whose headers differ, may have taken it since the build was described."""
    while not store.build((build := Revisions(store).current(build)).name).exists():
        with FileLock(store.build(build.name, "lock")):
            if not store.build(build.name).exists():
                store.describe_job(build.name, build)
                run_job(store, "compile", build.name)
                break
    if (result := read_json(store.build(build.name)))["status"] != "ok":
        raise RuntimeError(f"{build.source} could not be compiled: {result['reason']}")
    return build.name
