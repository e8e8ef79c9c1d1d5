"""The host's side of calls on a card, against a stand-in for the driver."""

import gc
import threading

import pytest

from ridgepoint import calls
from ridgepoint.device.probe import find_devices
from support.driver import pose_as_cupy, run_with_driver, seen, skip_the_check_of_argument_sizes


def operands(cupy, m, n, k, device=0):
    shapes = {"e4m3": [(m, k), (n, k)], "fp32": [(1,), (1,)], "bf16": [(m, n)]}
    return [cupy.ndarray(shape, dtype, device) for dtype in shapes for shape in shapes[dtype]]


def streams_captures_and_packed_weights():
    from cuda.bindings import driver

    skip_the_check_of_argument_sizes()
    cupy, context = pose_as_cupy(), calls.open_context(2)
    assert [found.index for found in find_devices("auto")] == [0, 1, 2]
    assert int(driver.cuCtxGetCurrent()[1]) == 0, "the caller's current card must not change"
    x, w, *rest = operands(cupy, 16, 14336, 4096, device=2)
    assert calls.prepare(calls.gemm_fp8, context, x, w, *rest).source == "recorded"
    assert seen("launches").value == 0

    cupy.stream.ptr = 7
    calls.gemm_fp8(context, x, w, *rest)
    assert (seen("last_stream").value, seen("last_context").value) == (7, 12)
    with context.using(stream := context.new_stream()):
        thread = threading.Thread(target=calls.gemm_fp8, args=(context, x, w, *rest))
        thread.start(), thread.join()
    assert (seen("last_stream").value, seen("last_context").value) == (stream, 12)
    serial = seen("last_attributes").value
    calls.gemm_fp8(context, x, w, *rest, chained=True)
    assert seen("last_attributes").value == serial + 1
    assert (seen("launches").value, seen("waits").value) == (3, 0)

    before, packed = seen("allocations").value, calls.Packed(w)
    assert calls.prepare(calls.gemm_fp8, context, x, packed, *rest).params["weights"] == "packed"
    assert seen("allocations").value == before + 1
    split = operands(cupy, 8, 256, 65536, device=2)
    assert calls.prepare(calls.gemm_fp8, context, *split).workspace_bytes > 0

    cupy.stream.ptr = seen("captured_stream").value = 8
    before, waits = seen("allocations").value, seen("waits").value
    calls.gemm_fp8(context, x, packed, *rest)
    calls.gemm_fp8(context, *split)  # This stream gets its workspace now.
    assert seen("allocations").value == before + 2 and seen("waits").value == waits
    for unprepared in (operands(cupy, 3, 16, 16, device=2), (x, calls.Packed(w), *rest)):
        with pytest.raises(RuntimeError, match="Before that, `prepare`"):
            calls.gemm_fp8(context, *unprepared)
    seen("captured_stream").value = -1
    del packed
    gc.collect()
    assert seen("allocations").value == before + 1
    with pytest.raises(ValueError, match=r"^x: is on the device 'GPU 0'"):
        calls.gemm_fp8(context, *operands(cupy, 16, 16, 16))
    assert int(driver.cuCtxGetCurrent()[1]) == 0


def a_shape_that_cublaslt_refuses():
    from nvmath.bindings import cublasLt as lt

    skip_the_check_of_argument_sizes()
    lt.create = lt.destroy = lt.matmul_algo_get_heuristic = lambda *_: 0  # It finds none.
    given = operands(pose_as_cupy(), 3, 37, 64)
    assert calls.prepare(calls.gemm_fp8, calls.open_context(), *given).variant == "mma_sync"


def test_a_shape_that_cublaslt_refuses_goes_to_the_next_variant(driver):
    run_with_driver(driver, a_shape_that_cublaslt_refuses)


def test_streams_captures_and_packed_weights(driver):
    run_with_driver(driver, streams_captures_and_packed_weights)
