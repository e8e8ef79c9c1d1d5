"""The buffers of quantising_store.cuh."""

from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import ceil_div

from .structs import Groups

GROUP = 128  # Fp8Group::kSize


def quantising(m: int, columns: int, scales: str) -> tuple[Groups, tuple[Buffer, ...]]:
    """The kernel's argument, and the workspace that it names."""
    groups = ceil_div(columns, GROUP)
    wide = Buffer("unquantised", (m, groups * GROUP), "fp32", Role.SCRATCH)
    counters = Buffer("group_counters", (ceil_div(m, 4), groups), "u32", Role.STATE)
    found = Groups(scales=Pointer(scales), wide=Pointer(wide.name), counters=Pointer(counters.name))
    return found, (wide, counters)
