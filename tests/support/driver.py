"""Runs a function of a test module in a process whose libcuda is driver.cpp."""

import ctypes
import math
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import ANY, patch
from weakref import WeakSet

import numpy as np

from ridgepoint.build import toolchain
from ridgepoint.build.pycuda_setup import driver_functions
from ridgepoint.device.base import numpy_type
from ridgepoint.files import project_root, python_path

RUN = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]](*sys.argv[3:])"


def build_driver(folder):
    headers, source = toolchain.cuda_headers(), Path(__file__).with_suffix(".cpp")
    rest = (
        f"__attribute__((weak)) int {name}() {{ return 0; }}\n"
        for name in driver_functions(headers)
    )
    (folder / "rest.c").write_text("".join(rest))
    command = ["g++", "-shared", "-fPIC", f"-I{headers}", "-Wl,-soname,libcuda.so.1", source]
    subprocess.run([*command, "-xc", folder / "rest.c", "-o", folder / "libcuda.so.1"], check=True)
    return folder


def run_with_driver(folder, function, *arguments):
    path = os.pathsep.join((python_path(), str(project_root() / "tests"), str(project_root())))
    variables = {"LD_LIBRARY_PATH": str(folder), "XDG_CACHE_HOME": str(folder), "PYTHONPATH": path}
    command = [sys.executable, "-c", RUN, function.__code__.co_filename, function.__name__]
    done = subprocess.run(
        [*command, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0 and not re.search("PyCUDA (ERROR|WARN)", done.stderr), done.stderr
    return done.stdout


def seen(name):
    """One of the driver's variables."""
    return ctypes.c_int64.in_dll(ctypes.CDLL("libcuda.so.1"), name)


def skip_the_check_of_argument_sizes():
    """That driver does not read cubins."""
    from ridgepoint.device.gpu import Gpu

    function = Gpu._function
    Gpu._function = lambda *arguments: (*function(*arguments)[:3], ANY)


def pose_as_cupy():
    """Its arrays have addresses, and no memory."""
    cupy, addresses = ModuleType("cupy"), iter(range(1 << 44, 1 << 45, 1 << 32))

    class ndarray:
        __module__ = "cupy"

        def __init__(self, shape, dtype, device=0):
            self.shape, self.dtype = shape, np.dtype(numpy_type(dtype))
            self.strides = tuple(
                math.prod(shape[i + 1 :]) * self.dtype.itemsize for i in range(len(shape))
            )
            self.data = SimpleNamespace(ptr=next(addresses), device_id=device)
            self.device, self.stream = nullcontext(), cupy.stream.ptr
            cupy.alive.add(self)

    cupy.ndarray, cupy.stream, cupy.alive = ndarray, SimpleNamespace(ptr=0), WeakSet()
    cupy.empty = lambda shape, dtype: ndarray(shape, {"uint8": "u8", "float32": "fp32"}[dtype])
    cupy.cuda = SimpleNamespace(
        get_current_stream=lambda index: cupy.stream,
        ExternalStream=lambda handle: patch.object(cupy.stream, "ptr", handle),
    )
    sys.modules["cupy"] = cupy
    return cupy
