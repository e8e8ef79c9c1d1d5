"""Reads the card's clocks, power, energy, throttle reasons and users. It never sets anything."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

# NVML's bits. Being idle, or at clocks that somebody chose, is not throttling.
_THROTTLES = {
    0x04: "power_cap",
    0x08: "hardware_slowdown",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
}


@dataclass(frozen=True)
class Reading:
    """A value is None if the card or the driver does not report it."""

    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    power_w: float | None
    throttle_reasons: str


class Sensors:
    def __init__(self, bus_id: str) -> None:
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
        except pynvml.NVMLError:
            self._handle = None

    def _ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self._handle is None else question(self._handle, *arguments)
        except pynvml.NVMLError:
            return None

    def users(self) -> int:
        """The number of processes on the card. Their ids are of no use, since in a container the
        driver's ids are not ours."""
        return len({p.pid for p in self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or ()})

    def card_is_shared(self) -> bool:
        return self.users() > 1

    def joules(self) -> float | None:
        """The energy that the whole board has used since the driver was loaded."""
        millijoules = self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        return None if millijoules is None else millijoules / 1000

    def read(self, with_power: bool = True) -> Reading:
        milliwatts = self._ask(pynvml.nvmlDeviceGetPowerUsage) if with_power else None
        bits = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
        return Reading(
            self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            None if milliwatts is None else milliwatts / 1000,
            ",".join(name for bit, name in _THROTTLES.items() if bits & bit),
        )
