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


def partials_and_counters():
    """Of the last launch: the second and third pointers of its KernelConfig."""
    config = (ctypes.c_int64 * 2).from_address(seen("last_arguments").value)[1]
    return tuple((ctypes.c_int64 * 3).from_address(config)[1:])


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

    split, of_the_driver = operands(cupy, 8, 256, 65536, device=2), seen("allocations").value
    before, packed = len(cupy.alive), calls.Packed(w)
    assert calls.prepare(calls.gemm_fp8, context, x, packed, *rest).params["weights"] == "packed"
    assert calls.prepare(calls.gemm_fp8, context, *split).workspace_bytes > 0
    assert len(cupy.alive) == before + 1, "only the packed copy stays"

    cupy.stream.ptr = seen("captured_stream").value = 8
    waits, memory_of_graphs = seen("waits").value, []
    calls.gemm_fp8(context, x, packed, *rest)
    for seen("capture_id").value in (1, 1, 2):
        calls.gemm_fp8(context, *split)
        memory_of_graphs.append(partials_and_counters())
    first, again, second = memory_of_graphs
    assert first == again and not set(first) & set(second) and seen("waits").value == waits
    for unprepared in (operands(cupy, 3, 16, 16, device=2), (x, calls.Packed(w), *rest)):
        with pytest.raises(RuntimeError, match="Before that, `prepare`"):
            calls.gemm_fp8(context, *unprepared)
    assert len(cupy.alive) == before + 3, "each graph keeps its scratch"
    ctypes.CDLL("libcuda.so.1").destroy_graphs()
    seen("capture_id").value = 3
    calls.gemm_fp8(context, *split)
    assert partials_and_counters()[1] in (first[1], second[1]) and len(cupy.alive) == before + 2
    seen("captured_stream").value = -1
    del packed
    assert len(cupy.alive) == before + 1 and seen("allocations").value == of_the_driver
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
    first, second = (operands(cupy, m, 4096, 4096) for m in (200, 221))
    launched = []
    for given in (first, second, first):
        calls.gemm_fp8(context, *given)
        launched.append(arguments_of_the_last_launch())
    calls.gemm_fp8(other := calls.open_context(), *second)
    assert launched[0] == launched[2] != launched[1] == arguments_of_the_last_launch()
    del other
    second[0].data.ptr += 8
    with pytest.raises(ValueError, match=r"^x: its address is not aligned"):
        calls.gemm_fp8(context, *second)

    def on_its_own_stream():
        calls.gemm_fp8(context, *operands(cupy, 8, 256, 65536))
        launched.append(partials_and_counters())

    cupy.stream.ptr = 2
    for _ in range(2):
        (thread := threading.Thread(target=on_its_own_stream)).start()
        thread.join()
    assert not set(launched[-1]) & set(launched[-2])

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
