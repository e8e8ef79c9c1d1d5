"""The host's side of calls on a card, against a stand-in for the driver."""

import ctypes
import gc
import threading

import pytest

from ridgepoint import calls
from ridgepoint.device.probe import find_devices
from support.driver import pose_as_cupy, run_with_driver, seen, skip_the_check_of_argument_sizes

pytestmark = pytest.mark.slow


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
    cupy = pose_as_cupy()
    given = (cupy.ndarray(shape, "fp32") for shape in ((3, 8), (5, 8), (2, 8), (5, 2), (3, 5)))
    assert calls.prepare(calls.lora, calls.open_context(), *given).variant == "fused_fma"


def arguments_of_the_last_launch():
    """The GEMM's four, up to the end of its last tensor map."""
    first, *_, maps = (ctypes.c_int64 * 4).from_address(seen("last_arguments").value)
    return ctypes.string_at(first, maps + 4 * 128 - first)


def new_addresses_threads_and_a_dropped_context():
    from cuda.bindings import driver

    skip_the_check_of_argument_sizes()
    cupy, context = pose_as_cupy(), calls.open_context()
    first, second = (operands(cupy, 8, 256, 65536) for _ in range(2))
    launched = []
    for given in (first, second, first):
        calls.gemm_fp8(context, *given)
        launched.append(arguments_of_the_last_launch())
    context.calls.bound.clear()
    calls.gemm_fp8(context, *second)
    assert launched[0] == launched[2] != launched[1] == arguments_of_the_last_launch()
    second[0].data.ptr += 8
    with pytest.raises(ValueError, match=r"^x: its address is not aligned"):
        calls.gemm_fp8(context, *second)

    def on_its_own_stream():
        calls.gemm_fp8(context, *first)
        launched.append(arguments_of_the_last_launch())

    cupy.stream.ptr, before = 2, seen("allocations").value
    for _ in range(2):
        (thread := threading.Thread(target=on_its_own_stream)).start()
        thread.join()
    assert launched[-1] != launched[-2] and seen("allocations").value == before + 4

    wide, cupy.stream.ptr = cupy.ndarray((8, 64), "fp32"), 0
    with context.using(9):
        values, scale = calls.quantise_activations(context, wide)
    assert values.array.stream == scale.stream == seen("last_stream").value == 9

    driver.cuCtxPushCurrent(driver.CUcontext(77))
    context = None
    gc.collect()
    assert (seen("allocations").value, seen("modules").value) == (0, 0)
    assert int(driver.cuCtxPopCurrent()[1]) == 77 and int(driver.cuCtxGetCurrent()[1]) == 0


def test_new_addresses_threads_and_a_dropped_context(driver):
    run_with_driver(driver, new_addresses_threads_and_a_dropped_context)


def test_a_shape_that_cublaslt_refuses_goes_to_the_next_variant(driver):
    run_with_driver(driver, a_shape_that_cublaslt_refuses)


def test_streams_captures_and_packed_weights(driver):
    run_with_driver(driver, streams_captures_and_packed_weights)
