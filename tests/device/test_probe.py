"""What is said of the driver and the card, with stand-ins for both."""

import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from ridgepoint.device.probe import find_devices
from ridgepoint.device.sensors import Sensors
from ridgepoint.errors import UserError

DRIVER = """
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int* count) { return *count = COUNT, 0; }
int cuDriverGetVersion(int* version) { return *version = 12040, 0; }
"""


@pytest.mark.parametrize(
    ("count", "device", "sentence"),
    [(1, "auto", "The driver is too old for CUDA 13"), (0, "0", "`device: 0` asks for a GPU")],
)
def test_a_card_that_cannot_be_used_is_one_line(tmp_path, monkeypatch, count, device, sentence):
    command = ["gcc", "-shared", f"-DCOUNT={count}", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setattr("ridgepoint.device.probe._load_driver", lambda: True)
    with pytest.raises(UserError, match=rf"^{sentence}[^\n]*$"):
        find_devices(device)


@pytest.mark.parametrize(("pids", "is_shared"), [([], False), ([7, 7], False), ([7, 8], True)])
def test_another_process_on_the_card_is_noticed(monkeypatch, pids, is_shared):
    processes = [SimpleNamespace(pid=pid) for pid in pids]
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", lambda bus_id: bus_id)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda card: processes)
    assert Sensors("card").card_is_shared() == is_shared
