"""Compiles what a call needs into the user's cache, where later processes find it."""

import os
import subprocess

from ridgepoint.files import module_command, python_path, read_json
from ridgepoint.store.jobs import Build
from ridgepoint.store.layout import Store


def run_job(store: Store, verb: str, name: str) -> None:
    """Runs a compile job in a child process, since compiling changes the environment and prints."""
    command = module_command("build.job", verb, store.root, name)
    environment = os.environ | {"PYTHONPATH": python_path()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{name} could not be compiled: {done.stderr.strip()}")


def compile_if_missing(build: Build, store: Store) -> None:
    if not store.build(build.name).exists():
        store.describe_job(build.name, build)
        run_job(store, "compile", build.name)
    if (result := read_json(store.build(build.name)))["status"] != "ok":
        raise RuntimeError(f"{build.source} could not be compiled: {result['reason']}")
