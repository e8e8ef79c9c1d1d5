"""Asks the driver which card a run is for. It asks in a child, so that planning holds no GPU."""

import ctypes
import json
import subprocess
import sys
from dataclasses import asdict, dataclass

from ridgepoint.errors import UserError
from ridgepoint.files import PACKAGE
from ridgepoint.plan.card import CPU, Card

OLDEST_DRIVER_CUDA = 13000


@dataclass(frozen=True)
class Found:
    """`uuid` tells cards of one model apart, and so is no part of any key."""

    card: Card
    index: int = 0
    uuid: str = ""
    cublas: str = ""


def _driver_version() -> str:
    import pynvml

    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return "unknown"


def _cublas_version() -> str:
    from cuda import pathfinder

    try:
        loaded = pathfinder.load_nvidia_dynamic_lib("cublasLt")
    except pathfinder.DynamicLibNotFoundError:
        raise UserError("cuBLASLt was not found. `make setup` installs it.") from None
    number = ctypes.CDLL(loaded.abs_path).cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _ask_driver(index: int) -> Found:
    from ridgepoint.device.driver import checked, cuda

    device = checked(cuda.cuDeviceGet(index))

    def attribute(name: str) -> int:
        which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cuda.cuDeviceGetAttribute(which, device)))

    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    card = Card(
        checked(cuda.cuDeviceGetName(256, device)).split(b"\0")[0].decode().strip(),
        f"sm_{major}{minor}" + "a" * (major == 9),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("L2_CACHE_SIZE"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        _driver_version(),
    )
    if major < 8:
        raise UserError(f"{card.name} is {card.arch}, and the kernels need sm_80 or later.")
    uuid = bytes(checked(cuda.cuDeviceGetUuid(device)).bytes).hex()
    return Found(card, index, uuid, _cublas_version())


def _find(device: str) -> Found:
    count, version = ctypes.c_int(0), ctypes.c_int(0)
    driver = _load_driver()
    if driver and driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    if not driver or count.value == 0:
        return Found(CPU)
    index = 0 if device == "auto" else int(device)
    if index >= count.value:
        raise UserError(f"`device: {index}` names no GPU: this machine has {count.value}, from 0.")
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value < OLDEST_DRIVER_CUDA:
        raise UserError(
            "The driver is too old for CUDA 13: update it to 580, or set `device: cpu`."
        )
    return _ask_driver(index)


def _load_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def find_device(device: str) -> Found:
    found = Found(CPU)
    if device != "cpu" and _load_driver():
        command = [sys.executable, "-m", __name__, device]
        child = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)
        if child.returncode:
            raise UserError(child.stderr.strip())
        answer = json.loads(child.stdout)
        found = Found(**answer | {"card": Card(**answer["card"])})
    if found.card.is_cpu and device.isdecimal():
        raise UserError(f"`device: {device}` asks for a GPU, and none was found. Use auto or cpu.")
    return found


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(_find(sys.argv[1]))))
    except UserError as error:
        sys.exit(str(error))
