"""Runs Matmul steps through cuBLASLt.

cuBLASLt is column-major, so row-major y = x wᵀ is asked of it as yᵀ = w xᵀ. That is also the one
layout in which Hopper multiplies FP8.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvmath import CudaDataType
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from ridgepoint.device.base import Call, Views
from ridgepoint.errors import Unsupported
from ridgepoint.plan.buffers import ITEM_BYTES
from ridgepoint.plan.launch import Columns, Matmul
from ridgepoint.plan.operation import Value

MOST_ALGORITHMS = 32
_TYPES = {
    "e4m3": CudaDataType.CUDA_R_8F_E4M3,
    "e5m2": CudaDataType.CUDA_R_8F_E5M2,
    "bf16": CudaDataType.CUDA_R_16BF,
    "fp16": CudaDataType.CUDA_R_16F,
    "fp32": CudaDataType.CUDA_R_32F,
}
_SCALE_MODES = {  # Of w and of x.
    "tensor": (lt.MatmulMatrixScale.SCALAR_32F,) * 2,
    "row": (lt.MatmulMatrixScale.OUTER_VEC_32F,) * 2,
    "block": (lt.MatmulMatrixScale.BLK128x128_32F, lt.MatmulMatrixScale.VEC128_32F),
}
_BEST_ALIGNMENT = 256


@dataclass(frozen=True)
class _Matrix:
    """Where an operand lies within its buffer. `offset` is in bytes."""

    buffer: str
    dtype: str
    rows: int
    columns: int
    pitch: int
    offset: int


def _matrix(operand: str | Columns, views: Views) -> _Matrix:
    if isinstance(operand, str):
        operand = Columns(operand, 0, views[operand].buffer.shape[1])
    buffer = views[operand.buffer].buffer
    rows, pitch = buffer.shape
    offset = operand.first * ITEM_BYTES[buffer.dtype]
    return _Matrix(operand.buffer, buffer.dtype, rows, operand.count, pitch, offset)


def _matrices(step: Matmul, views: Views) -> tuple[_Matrix, ...]:
    """In cuBLASLt's order. An absent addend needs a type all the same, and FP8 is none."""
    w, x, addend, y = (_matrix(o, views) for o in (step.w, step.x, step.addend or step.y, step.y))
    return w, x, replace(addend, dtype="bf16") if addend.dtype == "e4m3" else addend, y


@cache
def _layout(matrix: _Matrix) -> int:
    return int(
        lt.matrix_layout_create(_TYPES[matrix.dtype], matrix.columns, matrix.rows, matrix.pitch)
    )


@cache
def _descriptor_with(settings: tuple[tuple[Any, int], ...]) -> int:
    handle: int = lt.matmul_desc_create(cublas.ComputeType.COMPUTE_32F, CudaDataType.CUDA_R_32F)
    for name, value in settings:
        held = np.array([value], lt.get_matmul_desc_attribute_dtype(name))
        lt.matmul_desc_set_attribute(handle, name, held.ctypes.data, held.nbytes)
    return handle


def _descriptor(step: Matmul, views: Views) -> int:
    names = lt.MatmulDescAttribute
    transpose = cublas.Operation.T if step.layout == "nt" else cublas.Operation.N
    settings = {names.TRANSA: int(transpose), names.FAST_ACCUM: step.fast_accumulation}
    scales = {
        names.A_SCALE_POINTER: step.w_scale,
        names.B_SCALE_POINTER: step.x_scale,
        names.D_SCALE_POINTER: step.y_scale,
    }
    settings[names.A_SCALE_MODE], settings[names.B_SCALE_MODE] = _SCALE_MODES[step.scaling]
    settings |= {name: views[scale].address for name, scale in scales.items() if scale}
    return _descriptor_with(tuple(settings.items()))


def _preference(matrices: tuple[_Matrix, ...], workspace_bytes: int) -> int:
    names = lt.MatmulPreferenceAttribute
    settings = {names.MAX_WORKSPACE_BYTES: workspace_bytes}
    for letter, matrix in zip("ABCD", matrices, strict=True):
        settings[names[f"MIN_ALIGNMENT_{letter}_BYTES"]] = math.gcd(matrix.offset, _BEST_ALIGNMENT)
    handle: int = lt.matmul_preference_create()
    for name, value in settings.items():
        held = np.array([value], lt.get_matmul_preference_attribute_dtype(name))
        lt.matmul_preference_set_attribute(handle, name, held.ctypes.data, held.nbytes)
    return handle


def _setting(algorithm: int, name: Any) -> int:
    held = np.zeros(1, lt.get_matmul_algo_config_attribute_dtype(name))
    written = np.zeros(1, np.uint64)
    lt.matmul_algo_config_get_attribute(
        algorithm, name, held.ctypes.data, held.nbytes, written.ctypes.data
    )
    return int(held[0])


def _describe(algorithm: int) -> dict[str, Value]:
    def named(name: Any, choices: Any) -> Value:
        value = _setting(algorithm, name)
        return next((str(c.name).partition("_")[2] for c in choices if c == value), value)

    names = lt.MatmulAlgoConfigAttribute
    return {
        "algorithm": _setting(algorithm, names.ID),
        "tile": named(names.TILE_ID, lt.MatmulTile),
        "cluster": named(names.CLUSTER_SHAPE_ID, lt.ClusterShape),
        "split_k": _setting(algorithm, names.SPLITK_NUM),
    }


class CublasLt:
    def __init__(self) -> None:
        self._handle = lt.create()
        self._offers: dict[Hashable, NDArray[Any]] = {}

    def _offered(self, step: Matmul, views: Views) -> NDArray[Any]:
        matrices, workspace_bytes = _matrices(step, views), views[step.workspace].buffer.nbytes
        key = (replace(step, choice=0), matrices, workspace_bytes)
        if key not in self._offers:
            preference = _preference(matrices, workspace_bytes)
            results = np.zeros(MOST_ALGORITHMS, lt.matmul_heuristic_result_dtype)
            found = np.zeros(1, np.int32)
            try:
                lt.matmul_algo_get_heuristic(
                    *(self._handle, _descriptor(step, views), *map(_layout, matrices), preference),
                    *(MOST_ALGORITHMS, results.ctypes.data, found.ctypes.data),
                )
            except lt.cuBLASLtError as error:
                raise Unsupported(f"cuBLASLt has no algorithm for it: {error}") from None
            finally:
                lt.matmul_preference_destroy(preference)
            if found[0] == 0:
                raise Unsupported("cuBLASLt has no algorithm for it")
            self._offers[key] = results[: found[0]]
        return self._offers[key]

    def algorithms(self, step: Matmul, views: Views) -> list[dict[str, Value]]:
        """All that the heuristic offers, its own favourite first."""
        results = self._offered(step, views)
        return [_describe(results[i:].ctypes.data) for i in range(len(results))]

    def bind(self, step: Matmul, views: Views, stream: int) -> Call:
        w, x, addend, y = (
            (views[matrix.buffer].address + matrix.offset, _layout(matrix))
            for matrix in _matrices(step, views)
        )
        if views[step.y].buffer.dtype == "e4m3":
            addend = (0, addend[1])
        descriptor, workspace = _descriptor(step, views), views[step.workspace]
        factors = np.array([step.alpha, step.addend is not None], np.float32)
        algorithm = self._offered(step, views)[step.choice :].ctypes.data

        def call() -> None:
            alpha = factors.ctypes.data
            lt.matmul(
                *(self._handle, descriptor, alpha, *w, *x, alpha + 4, *addend, *y, algorithm),
                *(workspace.address, workspace.buffer.nbytes, stream),
            )

        return call
