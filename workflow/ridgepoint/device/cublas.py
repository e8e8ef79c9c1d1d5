"""Runs GemmEx steps through cuBLAS. It is column-major, so y = x w is computed as yᵀ = wᵀ xᵀ."""

import weakref

import numpy as np
from nvmath.bindings import cublas

from ridgepoint.device.base import Call, Views
from ridgepoint.device.matrices import TYPES, matrix, operation
from ridgepoint.spec.launch import GemmEx


class Cublas:
    def __init__(self) -> None:
        self._handles: dict[bool, int] = {}

    def _handle(self, algorithm: int) -> int:
        """Autotuning has its own handle, since the handle keeps what it finds, and that must not
        speed up the default algorithm."""
        autotunes = algorithm == cublas.GemmAlgo.AUTOTUNE
        if autotunes not in self._handles:
            self._handles[autotunes] = handle = cublas.create()
            weakref.finalize(self, cublas.destroy, handle).atexit = False
        return self._handles[autotunes]

    def bind(self, step: GemmEx, views: Views, stream: int) -> Call:
        w, x, y = (matrix(name, views, step.batch) for name in (step.w, step.x, step.y))
        depth = x.rows if step.layout[0] == "t" else x.columns
        handle, workspace = self._handle(step.algorithm), views[step.workspace]
        factors = np.array([1, 0], np.float32)
        batched = step.batch > 1
        a, b, c = (
            (
                views[m.buffer].address,
                TYPES[m.dtype],
                m.pitch,
                *([m.batch_stride] if batched else []),
            )
            for m in (w, x, y)
        )
        arguments = (
            handle,
            operation(step.layout[1]),
            operation(step.layout[0]),
            y.columns,
            y.rows,
            depth,
            factors.ctypes.data,
            *a,
            *b,
            factors.ctypes.data + 4,
            *c,
            *([step.batch] if batched else []),
            cublas.ComputeType.COMPUTE_32F,
            step.algorithm,
        )
        multiply = cublas.gemm_strided_batched_ex if batched else cublas.gemm_ex
        room = (workspace.address, workspace.buffer.nbytes)

        def call(_keep_alive: object = factors) -> None:
            cublas.set_stream(handle, stream)  # This resets the workspace.
            cublas.set_workspace(handle, *room)
            multiply(*arguments)

        return call
