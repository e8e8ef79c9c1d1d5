"""Runs Matmul steps through cuBLASLt.

cuBLASLt is column-major, so row-major y = x wᵀ is asked of it as yᵀ = w xᵀ. That is also the one
layout in which Hopper multiplies FP8.
"""

import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from ridgepoint.device import algorithms
from ridgepoint.device.base import Call, Views
from ridgepoint.device.matrices import TYPES, Matrix, matrix, operation
from ridgepoint.errors import Unsupported, require
from ridgepoint.spec.launch import Matmul

MOST_ALGORITHMS, MOST_IDS = 32, 256
_SCALE_MODES = {  # The scale modes of w and of x.
    "tensor": (lt.MatmulMatrixScale.SCALAR_32F,) * 2,
    "row": (lt.MatmulMatrixScale.OUTER_VEC_32F,) * 2,
    "block": (lt.MatmulMatrixScale.BLK128x128_32F, lt.MatmulMatrixScale.VEC128_32F),
}
_BEST_ALIGNMENT = 256
_IN_FP32 = (cublas.ComputeType.COMPUTE_32F, TYPES["fp32"])


def _set(
    handle: int, settings: Mapping[Any, int], setter: Callable[..., None], dtype: Callable[..., Any]
) -> None:
    for name, value in settings.items():
        held = np.array([value], dtype(name))
        setter(handle, name, held.ctypes.data, held.nbytes)


def _matrices(step: Matmul, views: Views) -> tuple[Matrix, ...]:
    """w, x, the addend and y, which is cuBLASLt's order. An absent addend still needs a type,
    and that cannot be FP8."""
    operands = (step.w, step.x, step.addend or step.y, step.y)
    w, x, addend, y = (matrix(operand, views, step.batch) for operand in operands)
    return w, x, replace(addend, dtype="bf16") if addend.dtype == "e4m3" else addend, y


@cache
def _layout(of: Matrix) -> int:
    handle = int(lt.matrix_layout_create(TYPES[of.dtype], of.columns, of.rows, of.pitch))
    if of.batch > 1:
        names = lt.MatrixLayoutAttribute
        settings = {names.BATCH_COUNT: of.batch, names.STRIDED_BATCH_OFFSET: of.batch_stride}
        _set(handle, settings, lt.matrix_layout_set_attribute, lt.get_matrix_layout_attribute_dtype)
    return handle


class _Descriptor:
    """A matmul descriptor. It holds the scales' addresses, so there is no limit to how many are
    needed, and each is destroyed once it is unused."""

    def __init__(self, settings: tuple[tuple[Any, int], ...]) -> None:
        self.handle: int = lt.matmul_desc_create(*_IN_FP32)
        weakref.finalize(self, lt.matmul_desc_destroy, self.handle).atexit = False
        setter, dtype = lt.matmul_desc_set_attribute, lt.get_matmul_desc_attribute_dtype
        _set(self.handle, dict(settings), setter, dtype)


_descriptor_with = lru_cache(4096)(_Descriptor)


def _descriptor(step: Matmul, views: Views) -> _Descriptor:
    names = lt.MatmulDescAttribute
    settings = {names.TRANSA: operation(step.layout[1]), names.TRANSB: operation(step.layout[0])}
    settings[names.FAST_ACCUM] = step.fast_accumulation
    scales = {
        names.A_SCALE_POINTER: step.w_scale,
        names.B_SCALE_POINTER: step.x_scale,
        names.D_SCALE_POINTER: step.y_scale,
    }
    settings[names.A_SCALE_MODE], settings[names.B_SCALE_MODE] = _SCALE_MODES[step.scaling]
    settings |= {name: views[scale].address for name, scale in scales.items() if scale}
    if step.gelu:
        settings[names.EPILOGUE] = lt.Epilogue.GELU
    if step.bias:
        settings[names.EPILOGUE] = lt.Epilogue.GELU_BIAS if step.gelu else lt.Epilogue.BIAS
        settings[names.BIAS_POINTER] = views[step.bias].address
        settings[names.BIAS_DATA_TYPE] = TYPES[views[step.bias].buffer.dtype]
    return _descriptor_with(tuple(settings.items()))


def _preference(alignments: tuple[int, ...], workspace_bytes: int) -> int:
    names = lt.MatmulPreferenceAttribute
    settings = {names.MAX_WORKSPACE_BYTES: workspace_bytes}
    for letter, alignment in zip("ABCD", alignments, strict=True):
        settings[names[f"MIN_ALIGNMENT_{letter}_BYTES"]] = alignment
    handle: int = lt.matmul_preference_create()
    setter, dtype = lt.matmul_preference_set_attribute, lt.get_matmul_preference_attribute_dtype
    _set(handle, settings, setter, dtype)
    return handle


class CublasLt:
    describe = staticmethod(algorithms.describe)
    Refusal = lt.cuBLASLtError

    def __init__(self) -> None:
        self._handle = lt.create()
        weakref.finalize(self, lt.destroy, self._handle).atexit = False
        self._offers: dict[Hashable, list[str]] = {}

    def _problem(self, step: Matmul, views: Views) -> tuple[int, ...]:
        return self._handle, _descriptor(step, views).handle, *map(_layout, _matrices(step, views))

    def offered(self, step: Matmul, views: Views) -> list[str]:
        """The algorithms on the heuristic's list, its first choice first."""
        matrices, workspace_bytes = _matrices(step, views), views[step.workspace].buffer.nbytes
        for name in filter(None, (step.x_scale, step.w_scale, step.y_scale, step.bias)):
            require(views[name].address % 16 == 0, f"needs {name} to be aligned to 16 bytes")
        starts = (views[each.buffer].address + each.offset for each in matrices)
        alignments = tuple(math.gcd(start, _BEST_ALIGNMENT) for start in starts)
        key = (replace(step, choice=0), matrices, alignments, workspace_bytes)
        if key not in self._offers:
            preference = _preference(alignments, workspace_bytes)
            results = np.zeros(MOST_ALGORITHMS, lt.matmul_heuristic_result_dtype)
            found = np.zeros(1, np.int32)
            try:
                lt.matmul_algo_get_heuristic(
                    *self._problem(step, views),
                    preference,
                    MOST_ALGORITHMS,
                    results.ctypes.data,
                    found.ctypes.data,
                )
            except lt.cuBLASLtError as error:
                raise Unsupported(f"cuBLASLt has no algorithm for it: {error}") from None
            finally:
                lt.matmul_preference_destroy(preference)
            if found[0] == 0:
                raise Unsupported("cuBLASLt has no algorithm for it")
            self._offers[key] = [each.tobytes().hex() for each in results["algo"][: found[0]]]
        return self._offers[key]

    def _blank(self, step: Matmul, views: Views) -> Iterator[str]:
        """One algorithm with default settings for each algorithm id that takes these types."""
        types = (*_IN_FP32, *(TYPES[each.dtype] for each in _matrices(step, views)))
        for number in lt.matmul_algo_get_ids(self._handle, *types, MOST_IDS):
            data = np.zeros(algorithms.BYTES // 8, np.uint64)
            try:
                lt.matmul_algo_init(self._handle, *types, int(number), data.ctypes.data)
            except lt.cuBLASLtError:
                continue
            yield data.tobytes().hex()

    def beyond_the_list(self, step: Matmul, views: Views) -> Iterator[str | None]:
        """Algorithms that are not on the heuristic's list. It yields None for each that cuBLASLt
        refuses, so that a search can check its deadline."""
        offered, problem = self.offered(step, views), self._problem(step, views)
        seen, result = set(offered), np.zeros(1, lt.matmul_heuristic_result_dtype)
        for algorithm in algorithms.variations(offered, list(self._blank(step, views))):
            if algorithm in seen:
                continue
            seen.add(algorithm)
            data = algorithms.loaded(algorithm)
            try:
                lt.matmul_algo_check(*problem, data.ctypes.data, result.ctypes.data)
                fits = result["workspace_size"][0] <= views[step.workspace].buffer.nbytes
            except lt.cuBLASLtError:
                fits = False
            yield algorithm if fits else None

    def bind(self, step: Matmul, views: Views, stream: int) -> Call:
        w, x, addend, y = (
            (views[each.buffer].address + each.offset, _layout(each))
            for each in _matrices(step, views)
        )
        if views[step.y].buffer.dtype == "e4m3" and not step.addend:
            addend = (0, addend[1])
        descriptor, workspace = _descriptor(step, views), views[step.workspace]
        factors = np.array([step.alpha, step.addend is not None], np.float32)
        algorithm = algorithms.loaded(step.algorithm or self.offered(step, views)[step.choice])
        alpha = factors.ctypes.data
        arguments = (
            self._handle,
            descriptor.handle,
            alpha,
            *w,
            *x,
            alpha + 4,
            *addend,
            *y,
            algorithm.ctypes.data,
            workspace.address,
            workspace.buffer.nbytes,
            stream,
        )

        def call(_keep_alive: object = (descriptor, factors, algorithm)) -> None:
            lt.matmul(*arguments)

        return call
