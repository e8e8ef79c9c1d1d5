"""With this folder on PYTHONPATH, each index in CUDA_VISIBLE_DEVICES is a stand-in for a card."""

import fcntl
import os
from dataclasses import replace
from types import SimpleNamespace

from ridgepoint.device import probe
from ridgepoint.measure import task
from ridgepoint.spec.card import CPU

CARD = replace(CPU, name="Stand-in GPU", driver="580.1")


def find_devices(device):
    indices = filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
    found = [
        probe.FoundDevice(CARD, int(i), f"stand-in-{os.getuid()}-{i}", "13.1.0") for i in indices
    ]
    return found or [probe.FoundDevice(CPU)]


def open_device(setting, store, index):
    from ridgepoint.measure.timing import roofs, rotation
    from ridgepoint.measure.timing import timer as timing
    from support.stand_in import StandIn

    assert index in [found.index for found in find_devices("auto") if found.uuid]
    alone = os.open(f"in-use-{index}", os.O_CREAT)
    fcntl.flock(alone, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A second job on this card fails.
    timing.SAMPLE_US, rotation.MOST_COPIES, roofs.BUDGET_S = 50, 2, 0
    roofs.ROOFS = {"launch": roofs.ROOFS["launch"]}
    lab = SimpleNamespace(card=CPU, store=store, setting=setting, cpu=lambda seed: None)
    return StandIn(lab)


def plan_for_the_executor():
    from ridgepoint.build import toolchain
    from ridgepoint.plan.builds import Builds

    name = Builds(CPU, toolchain.versions()).executor
    Builds.executor = name
    return "13.1.0"


def planning_finds_devices(device):
    plan_for_the_executor()
    return find_devices(device)


probe.find_devices, probe.cublas_version = planning_finds_devices, plan_for_the_executor
task.open_device = open_device
