"""With this folder on PYTHONPATH, each index in CUDA_VISIBLE_DEVICES is a stand-in for a card."""

import fcntl
import os
from dataclasses import replace
from types import SimpleNamespace

from ridgepoint.device import probe
from ridgepoint.measure import task
from ridgepoint.plan.builds import Builds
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
    # As in exclusive mode, a second context on this card fails, unless the test allows it.
    kind = fcntl.LOCK_SH if os.environ.get("STAND_IN_TAKES_SEVERAL") else fcntl.LOCK_EX
    fcntl.flock(alone, kind | fcntl.LOCK_NB)
    timing.SAMPLE_US, rotation.MOST_COPIES, roofs.BUDGET_S = 50, 2, 0
    roofs.ROOFS = {"launch": roofs.ROOFS["launch"]}
    lab = SimpleNamespace(card=CPU, store=store, setting=setting, cpu=lambda seed: None)
    return StandIn(lab)


executor_of = Builds.executor.func
Builds.executor = property(lambda builds: executor_of(Builds(CPU, builds.versions)))
probe.find_devices, probe.cublas_version = find_devices, lambda: "13.1.0"
task.open_device = open_device
