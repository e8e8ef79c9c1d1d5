"""Describes row-major operands to cuBLAS and cuBLASLt."""

from dataclasses import dataclass

from nvmath import CudaDataType
from nvmath.bindings import cublas

from ridgepoint.device.base import Views
from ridgepoint.spec.buffers import ITEM_BYTES
from ridgepoint.spec.launch import Columns

TYPES = {
    "e4m3": CudaDataType.CUDA_R_8F_E4M3,
    "e5m2": CudaDataType.CUDA_R_8F_E5M2,
    "bf16": CudaDataType.CUDA_R_16BF,
    "fp16": CudaDataType.CUDA_R_16F,
    "fp32": CudaDataType.CUDA_R_32F,
}


@dataclass(frozen=True)
class Matrix:
    """Where an operand lies within its buffer. `offset` is in bytes."""

    buffer: str
    dtype: str
    rows: int
    columns: int
    pitch: int
    offset: int
    batch: int

    @property
    def batch_stride(self) -> int:
        return self.rows * self.pitch


def matrix(operand: str | Columns, views: Views, batch: int) -> Matrix:
    if isinstance(operand, str):
        operand = Columns(operand, 0, views[operand].buffer.shape[1])
    buffer = views[operand.buffer].buffer
    rows, pitch = buffer.shape[0], buffer.row_pitch
    offset = operand.first * ITEM_BYTES[buffer.dtype]
    return Matrix(operand.buffer, buffer.dtype, rows // batch, operand.count, pitch, offset, batch)


def operation(letter: str) -> int:
    return int(cublas.Operation.T if letter == "t" else cublas.Operation.N)
