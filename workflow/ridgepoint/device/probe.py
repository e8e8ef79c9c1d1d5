"""Asks the driver which GPUs there are. Planning asks in a child process, so that it opens none."""

import ctypes
import importlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial

from ridgepoint.errors import UserError
from ridgepoint.files import PACKAGE
from ridgepoint.spec.card import CPU, Card

OLDEST_DRIVER_CUDA = 13000


@dataclass(frozen=True)
class FoundDevice:
    """A device of this machine. `uuid` tells cards of one model apart, so no key includes it."""

    card: Card
    index: int = 0
    uuid: str = ""
    cublas: str = ""
    busy: bool = False


def _driver_version() -> str:
    import pynvml

    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return "unknown"


def cublas_version() -> str:
    """The version of the cuBLASLt that this process has loaded, or would load."""
    from cuda import pathfinder

    try:
        loaded = pathfinder.load_nvidia_dynamic_lib("cublasLt")
    except pathfinder.DynamicLibNotFoundError:
        raise UserError("cuBLASLt was not found. Install nvidia-cublas 13.") from None
    number = ctypes.CDLL(loaded.abs_path).cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _ask_driver(index: int) -> FoundDevice:
    from ridgepoint.device.driver import checked, cuda
    from ridgepoint.device.sensors import Sensors

    device = checked(cuda.cuDeviceGet(index))

    def attribute(name: str) -> int:
        which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cuda.cuDeviceGetAttribute(which, device)))

    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    card = Card(
        checked(cuda.cuDeviceGetName(256, device)).split(b"\0")[0].decode().strip(),
        f"sm_{major}{minor}" + ("a" if major == 9 else ""),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("L2_CACHE_SIZE"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        _driver_version(),
    )
    uuid = bytes(checked(cuda.cuDeviceGetUuid(device)).bytes).hex()
    bus_id = checked(cuda.cuDeviceGetPCIBusId(32, device)).split(b"\0")[0].decode().strip()
    return FoundDevice(card, index, uuid, cublas_version(), Sensors(bus_id).users() > 0)


def _load_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _without_gpu(device: str) -> list[FoundDevice]:
    if device.isdecimal():
        raise UserError(f"`device: {device}` asks for a GPU, and none was found. Use auto or cpu.")
    return [FoundDevice(CPU)]


def find_here(device: str) -> list[FoundDevice]:
    """The GPU with that index, or for `auto` all of them."""
    count, version = ctypes.c_int(0), ctypes.c_int(0)
    driver = _load_driver()
    if driver and driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    if not driver or count.value == 0:
        return _without_gpu(device)
    indices = range(count.value) if device == "auto" else [int(device)]
    if indices[0] >= count.value:
        raise UserError(f"`device: {device}` names no GPU: this machine has {count.value}, from 0.")
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value < OLDEST_DRIVER_CUDA:
        raise UserError(
            "The driver is too old for CUDA 13: update it to 580, or set `device: cpu`."
        )
    found = list(map(_ask_driver, indices))
    if not (usable := [each for each in found if each.card.capability >= 80]):
        card = found[0].card
        raise UserError(f"{card.name} is {card.arch}, and the kernels need sm_80 or later.")
    return usable


def find_devices(device: str) -> list[FoundDevice]:
    if device == "cpu" or not _load_driver():
        return _without_gpu(device)
    command = [sys.executable, "-m", __name__, device]
    child = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)
    if child.returncode:
        raise UserError(child.stderr.strip())
    return [
        FoundDevice(**each | {"card": Card(**each["card"])}) for each in json.loads(child.stdout)
    ]


if __name__ == "__main__":
    beside = ThreadPoolExecutor(2)
    for slow in (cublas_version, partial(importlib.import_module, "ridgepoint.device.driver")):
        beside.submit(slow)  # They load while the driver starts.
    try:
        print(json.dumps(list(map(asdict, find_here(sys.argv[1])))))
    except UserError as error:
        sys.exit(str(error))
