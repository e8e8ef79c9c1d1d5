"""Runs Matmul steps through cuBLASLt.

cuBLASLt is column-major, so row-major y = x wᵀ is asked of it as yᵀ = w xᵀ. That is also the one
layout in which Hopper multiplies FP8.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvmath import CudaDataType
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from ridgepoint.device.base import Call, Views
from ridgepoint.errors import Unsupported
from ridgepoint.plan.buffers import Buffer
from ridgepoint.plan.launch import Matmul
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
_ALPHA, _BETA = np.ones(1, np.float32), np.zeros(1, np.float32)


@dataclass(frozen=True)
class _Problem:
    layouts: tuple[int, ...]  # Of w, x, the addend and y.
    results: NDArray[Any]


def _layout(buffer: Buffer) -> int:
    rows, columns = buffer.shape
    handle: int = lt.matrix_layout_create(_TYPES[buffer.dtype], columns, rows, columns)
    return handle


def _descriptor(step: Matmul, views: Views) -> int:
    handle: int = lt.matmul_desc_create(cublas.ComputeType.COMPUTE_32F, CudaDataType.CUDA_R_32F)
    names = lt.MatmulDescAttribute
    settings = {names.TRANSA: int(cublas.Operation.T), names.FAST_ACCUM: step.fast_accumulation}
    scales = {
        names.A_SCALE_POINTER: step.w_scale,
        names.B_SCALE_POINTER: step.x_scale,
        names.D_SCALE_POINTER: step.y_scale,
    }
    settings[names.A_SCALE_MODE], settings[names.B_SCALE_MODE] = _SCALE_MODES[step.scaling]
    settings |= {name: views[scale].address for name, scale in scales.items() if scale}
    for name, value in settings.items():
        held = np.array([value], lt.get_matmul_desc_attribute_dtype(name))
        lt.matmul_desc_set_attribute(handle, name, held.ctypes.data, held.nbytes)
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
    def __init__(self, stream: int) -> None:
        self._stream = stream
        self._handle = lt.create()
        self._problems: dict[tuple[Matmul, tuple[Buffer, ...]], _Problem] = {}

    def _problem(self, step: Matmul, views: Views) -> _Problem:
        buffers = tuple(views[name].buffer for name in (step.w, step.x, step.y, step.workspace))
        key = (replace(step, choice=0), buffers)
        if key not in self._problems:
            w, x, y = buffers[:3]
            # Nothing is added to y, but the addend needs a type all the same, and FP8 is none.
            addend = replace(y, dtype="bf16") if y.dtype == "e4m3" else y
            layouts = tuple(map(_layout, (w, x, addend, y)))
            preference = lt.matmul_preference_create()
            limit = np.array([buffers[3].nbytes], np.uint64)
            name = lt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES
            lt.matmul_preference_set_attribute(preference, name, limit.ctypes.data, limit.nbytes)
            results = np.zeros(MOST_ALGORITHMS, lt.matmul_heuristic_result_dtype)
            found = np.zeros(1, np.int32)
            try:
                lt.matmul_algo_get_heuristic(
                    *(self._handle, _descriptor(step, views), *layouts, preference),
                    *(MOST_ALGORITHMS, results.ctypes.data, found.ctypes.data),
                )
            except lt.cuBLASLtError as error:
                raise Unsupported(f"cuBLASLt has no algorithm for it: {error}") from None
            finally:
                lt.matmul_preference_destroy(preference)
            if found[0] == 0:
                raise Unsupported("cuBLASLt has no algorithm for it")
            self._problems[key] = _Problem(layouts, results[: found[0]])
        return self._problems[key]

    def algorithms(self, step: Matmul, views: Views) -> list[dict[str, Value]]:
        """All that the heuristic offers, its own favourite first."""
        results = self._problem(step, views).results
        return [_describe(results[i:].ctypes.data) for i in range(len(results))]

    def bind(self, step: Matmul, views: Views) -> Call:
        problem, descriptor = self._problem(step, views), _descriptor(step, views)
        w_layout, x_layout, addend_layout, y_layout = problem.layouts
        w, x, y, workspace = (views[name] for name in (step.w, step.x, step.y, step.workspace))
        addend = 0 if y.buffer.dtype == "e4m3" else y.address
        algorithm = problem.results[step.choice :].ctypes.data

        def call() -> None:
            lt.matmul(
                *(self._handle, descriptor, _ALPHA.ctypes.data),
                *(w.address, w_layout, x.address, x_layout, _BETA.ctypes.data),
                *(addend, addend_layout, y.address, y_layout, algorithm),
                *(workspace.address, workspace.buffer.nbytes, self._stream),
            )

        return call
