"""Moves NumPy arrays into and out of the libraries that `ridgepoint.calls` takes."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from ridgepoint.calls import Typed
from ridgepoint.device.base import numpy_type
from ridgepoint.spec.buffers import TYPE_NAMES

OUR_NAMES = {theirs: ours for ours, theirs in TYPE_NAMES.items()}


def sliced(array, index):
    return Typed(array.array[index], array.dtype) if isinstance(array, Typed) else array[index]


Library = partial(SimpleNamespace, sliced=sliced)


def of_numpy():
    return Library(device="cpu", put=np.array, get=lambda array: array.astype(float))


def of_torch(device):
    torch = pytest.importorskip("torch")

    def put(array):
        bits = torch.from_numpy(array.view(f"i{array.itemsize}").copy())
        return bits.view(getattr(torch, array.dtype.name)).to(device)

    return Library(device=device, put=put, get=lambda t: t.cpu().double().numpy())


def of_cupy():
    cupy = pytest.importorskip("cupy")

    def put(array):
        if (dtype := OUR_NAMES[array.dtype.name]) in ("e4m3", "e5m2", "bf16"):
            return Typed(cupy.asarray(array.view(f"u{array.itemsize}")), dtype)
        return cupy.asarray(array)

    def get(array):
        if isinstance(array, Typed):
            return array.array.get().view(numpy_type(array.dtype)).astype(float)
        return array.get().astype(float)

    return Library(device=0, put=put, get=get)


LIBRARIES = {
    "numpy_cpu": of_numpy,
    "torch_cpu": partial(of_torch, "cpu"),
    "torch": partial(of_torch, 0),
    "cupy": of_cupy,
}


def integers(shape, dtype, seed=0):
    """So small that short sums of their products are exact in any type."""
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(numpy_type(dtype))
