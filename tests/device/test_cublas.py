"""What cuBLAS is told of a product. NumPy multiplies by BLAS's column-major rules in its place."""

import ctypes
import itertools
from unittest.mock import patch

import numpy as np

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.base import View
from ridgepoint.spec.launch import with_matmuls
from support.driver import run_with_driver

GEMM = load_operation("gemm")


def stack(address, rows, columns, pitch, batch, stride):
    count = (batch - 1) * stride + (columns - 1) * pitch + rows
    flat = np.frombuffer((ctypes.c_uint16 * count).from_address(address), np.float16)
    return np.lib.stride_tricks.as_strided(flat, (batch, rows, columns), (2 * stride, 2, 2 * pitch))


def batched_ex(_, turns_a, turns_b, m, n, k, alpha, *rest):
    (a, _, *of_a), (b, _, *of_b), (c, _, *of_c), batch = rest[:4], rest[4:8], rest[9:13], rest[13]
    a = stack(a, *(m, k)[:: 1 - 2 * turns_a], of_a[0], batch, of_a[1])
    b = stack(b, *(k, n)[:: 1 - 2 * turns_b], of_b[0], batch, of_b[1])
    assert [ctypes.c_float.from_address(at).value for at in (alpha, rest[8])] == [1, 0]
    stack(c, m, n, of_c[0], batch, of_c[1])[:] = (a.mT if turns_a else a) @ (b.mT if turns_b else b)


def plain_ex(*given):
    batched_ex(*given[:10], 0, *given[10:13], 0, *given[13:17], 0, 1, *given[17:])


def matmul(_, descriptor, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, *rest):
    from nvmath.bindings import cublasLt as lt

    def read(what, handle, name):
        name = getattr(lt, f"{what.title().replace('_', '')}Attribute")[name]
        held, size = np.zeros(1, getattr(lt, f"get_{what}_attribute_dtype")(name)), np.zeros(1)
        getter = getattr(lt, f"{what}_get_attribute")
        getter(handle, name, held.ctypes.data, held.nbytes, size.ctypes.data)
        return int(held[0])

    names = ("ROWS", "COLS", "LD", "BATCH_COUNT", "STRIDED_BATCH_OFFSET")
    a, b, d = (
        stack(address, *(read("matrix_layout", layout, name) for name in names))
        for address, layout in ((a, of_a), (b, of_b), (d, of_d))
    )
    turns_a, turns_b = (read("matmul_desc", descriptor, name) for name in ("TRANSA", "TRANSB"))
    d[:] = (a.mT if turns_a else a) @ (b.mT if turns_b else b)


def every_layout_and_batch():
    from dataclasses import replace

    from nvmath.bindings import cublas
    from nvmath.bindings import cublasLt as lt

    from ridgepoint.device.cublas import Cublas
    from ridgepoint.device.cublaslt import CublasLt

    lt.matmul, cublas.gemm_ex, cublas.gemm_strided_batched_ex = matmul, plain_ex, batched_ex
    lt.create = lt.destroy = cublas.create = cublas.destroy = lambda *_: 0
    cublas.set_stream = cublas.set_workspace = lambda *_: 0
    peers, random = {v.name: v for v in GEMM.variants}, np.random.default_rng(0)
    libraries = {"cublas": Cublas(), "cublaslt": CublasLt()}
    for name, layout, batch in itertools.product(libraries, ("nt", "nn", "tn", "tt"), (1, 2)):
        case = GEMM.case(3, 5, 7, batch, layout=layout)
        program = peers[name].program(case, {}, None)
        if name == "cublaslt":
            program = with_matmuls(program, [replace(program.steps[0], algorithm="00" * 64)])
        operands = GEMM.operands(case)
        arrays = {o.name: random.integers(-3, 4, o.shape).astype(np.float16) for o in operands}
        views = {o.name: View(o, arrays[o.name].ctypes.data) for o in operands}
        views["workspace"] = View(program.buffers[0], 0)
        libraries[name].bind(program.steps[0], views, 0)()
        expected, _ = GEMM.reference(case, arrays, range(3 * batch))["y"]
        assert (arrays["y"] == expected).all(), (name, layout, batch)


def a_search_starts_near_the_heuristics_list():
    from ridgepoint.device import algorithms

    def capability(algorithm, name):
        return {"TILE_IDS": [15, 20], "STAGES_IDS": [1, 2], "SPLITK_SUPPORT": [1]}[name.name]

    offered = algorithms._changed("00" * 64, {algorithms._SETTING.TILE_ID: 15})
    with patch.object(algorithms, "_capability", capability):
        found = list(map(algorithms.describe, algorithms.variations([offered], ["07" + "00" * 63])))
    start, near = algorithms.describe(offered), 2 + 2 + len(algorithms.SPLITS)
    assert all(len(each.items() - start.items()) <= 1 for each in found[:near])
    assert len({str(each) for each in found[near:]}) == 2 * 2 * 2 * len(algorithms.SPLITS)


def test_every_layout_and_batch(driver):
    run_with_driver(driver, every_layout_and_batch)


def test_a_search_starts_near_the_heuristics_list(driver):
    run_with_driver(driver, a_search_starts_near_the_heuristics_list)
