"""Reads operands' values from `.npy`, `.npz` and safetensors files."""

import sys
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ridgepoint.files import shown_path
from ridgepoint.spec.case import Arrays
from ridgepoint.spec.mistakes import unknown

if TYPE_CHECKING:
    from numpy.typing import NDArray

READ_EVENT = "ridgepoint.read"  # An audit event, by which a job notes that it depends on a file.
SUFFIXES = (".npy", ".npz", ".safetensors")
_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def _safetensors(path: Path) -> Arrays:
    import ml_dtypes  # noqa: F401  It gives NumPy the narrow types.
    import numpy as np
    import safetensors

    return {
        name: np.frombuffer(found["data"], _SAFETENSORS_TYPES[found["dtype"]]).reshape(
            found["shape"]
        )
        for name, found in safetensors.deserialize(path.read_bytes())
        if found["dtype"] in _SAFETENSORS_TYPES
    }


@lru_cache(maxsize=8)
def _contents(path: Path, _modified: int) -> Arrays:
    import numpy as np

    try:
        if path.suffix.lower() == ".safetensors":
            return _safetensors(path)
        found = np.load(path, allow_pickle=False)
        return {path.stem: found} if isinstance(found, np.ndarray) else dict(found)
    except Exception as error:
        raise ValueError(f"{shown_path(path)} cannot be read: {error}") from None


def read_arrays(name: str, folder: Path) -> Arrays:
    """All arrays of a file. That of a `.npy` file is named after the file."""
    path = folder / Path(name).expanduser()
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{name} should end in one of {', '.join(SUFFIXES)}")
    sys.audit(READ_EVENT, path)
    if not path.is_file():
        raise ValueError(f"there is no file {shown_path(path)}")
    return _contents(path, path.stat().st_mtime_ns)


def read_array(place: str, operand: str, folder: Path) -> "NDArray[Any]":
    """`place` is FILE or FILE:NAME. Of several arrays, FILE gives the one named as the operand."""
    file, _, key = (place, "", "") if place.lower().endswith(SUFFIXES) else place.rpartition(":")
    arrays = read_arrays(file or place, folder)
    key = key or (next(iter(arrays)) if len(arrays) == 1 else operand)
    if key not in arrays:
        raise ValueError(f"{file}: {unknown('array', key, list(arrays))}"[:400])
    return arrays[key]
