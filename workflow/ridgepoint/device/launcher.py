"""Calls a host launcher in a build's shared library, through kernels/harness/launcher.h."""

import ctypes

from ridgepoint.device.base import DeviceFault
from ridgepoint.errors import Unsupported
from ridgepoint.spec.launch import HostCall

_FAILED, _REFUSED = 1, 2


class Outcome(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("text", ctypes.c_char * 252))

    def require_done(self, step: HostCall) -> None:
        text = self.text.decode(errors="replace")
        if self.kind == _FAILED:
            raise DeviceFault(f"{step.name}: {text}")
        if self.kind == _REFUSED:
            raise Unsupported(f"{step.name} refuses it: {text}")


def entry_name(step: HostCall) -> str:
    return f"ridgepoint_launcher_{step.number}"
