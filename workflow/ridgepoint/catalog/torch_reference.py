"""Makes a function of tensors both an operation's FP64 reference and its baseline."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import combinations, islice
from typing import Any

from ridgepoint.catalog.arrays import TORCH
from ridgepoint.catalog.bound_function import BoundFunction, taking
from ridgepoint.errors import Unsupported, require
from ridgepoint.spec.buffers import TYPE_NAMES, Role
from ridgepoint.spec.by_name import argument_names, call_by_name, names_of
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import ExternalCall, Program
from ridgepoint.spec.mistakes import in_one_line
from ridgepoint.spec.operation import Formula, Operation
from ridgepoint.spec.variant import Variant
from ridgepoint.store.keys import operation_key

BASELINE = "pytorch"
TRIED_ROWS, MOST_TRIES = 4, 64
Tensors = Mapping[str, Any]
Types = Mapping[str, str]
Evaluate = Callable[[Tensors], Tensors]
_gpu_index: int | None = None
_is_in_a_race = False


def compute_on(index: int | None, is_in_a_race: bool = False) -> None:
    """Sets the GPU for this process's references. Without one, they run on the CPU. In a race they
    leave PyTorch's cache alone, since graphs hold the addresses of its free blocks."""
    global _gpu_index, _is_in_a_race
    _gpu_index, _is_in_a_race = index, is_in_a_race


@contextmanager
def _in_fp64() -> Iterator[None]:
    """Makes FP64 of every 16- or 32-bit type that the function asks for, as with `x.float()`."""
    import torch

    narrow = (torch.float32, torch.float16, torch.bfloat16)
    casts = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)

    def widened(value: Any) -> Any:
        return torch.float64 if isinstance(value, torch.dtype) and value in narrow else value

    class Widening(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            func, kwargs = torch.Tensor.double if func in casts else func, kwargs or {}
            return func(*map(widened, args), **{key: widened(v) for key, v in kwargs.items()})

    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with Widening():
            yield
    finally:
        torch.set_default_dtype(before)


def _by_name(returned: Any, names: Sequence[str]) -> Tensors:
    if isinstance(returned, Mapping):
        return returned
    results = returned if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(names):
        raise ValueError(f"the reference must give {', '.join(names)}")
    return dict(zip(names, results, strict=True))


def _rows(tensors: Tensors, cut: Sequence[str], first: int, end: int) -> Tensors:
    return {name: t[first:end] if name in cut else t for name, t in tensors.items()}


def _joined(parts: Sequence[Tensors]) -> Tensors:
    import torch

    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _inputs_by_rows(evaluate: Evaluate, tensors: Tensors) -> Sequence[str]:
    """Inputs whose rows give the results' rows one by one, found by trying it on the first few.
    An integer input that stays whole might count rows, as offsets do, so then there are none."""
    import torch

    height = len(next(iter(tensors.values())))
    alike = [name for name, tensor in tensors.items() if len(tensor) == height > 1]
    integers = {name for name, tensor in tensors.items() if not tensor.is_floating_point()}
    choices = (cut for size in range(len(alike), 0, -1) for cut in combinations(alike, size))
    end = min(TRIED_ROWS, height)
    for cut in (cut for cut in islice(choices, MOST_TRIES) if integers <= set(cut)):
        with suppress(Exception):  # Most wrong choices do not fit together.
            whole = evaluate(_rows(tensors, cut, 0, end))
            parts = _joined([evaluate(_rows(tensors, cut, *r)) for r in ((0, 1), (1, end))])
            for name, result in whole.items():
                slack = 1e-10 * result.double().abs().nanmedian().item()
                torch.testing.assert_close(parts[name], result, rtol=1e-10, atol=slack)
            return cut
    return ()


def _within_memory(evaluate: Evaluate, tensors: Tensors, cut: Sequence[str] = ()) -> Tensors:
    """Halves the rows until the card has room for the function's FP64 intermediates."""
    import torch

    with suppress(torch.OutOfMemoryError):
        return evaluate(tensors)
    cut = cut or _inputs_by_rows(evaluate, tensors)
    if not cut or (height := len(tensors[cut[0]])) == 1:
        raise Unsupported("out of memory: the FP64 reference does not fit, even row by row")
    halves = (_rows(tensors, cut, *r) for r in ((0, height // 2), (height // 2, height)))
    return _joined([_within_memory(evaluate, half, cut) for half in halves])


def _on_arrays(
    function: Formula, results: Sequence[str], types_of: Callable[[Case], Types] | None = None
) -> Formula:
    """The function as a reference, which takes and returns NumPy arrays. It computes in FP64, or
    in the types that `types_of` gives its operands."""

    def reference(**values: Any) -> Any:
        import numpy as np
        import torch

        has_gpu = _gpu_index is not None and torch.cuda.is_available()
        device = f"cuda:{_gpu_index}" if has_gpu else "cpu"

        types = types_of(values["case"]) if types_of else {}

        def evaluate(on_host: Tensors) -> Tensors:
            tensors = {
                name: tensor.to(device, getattr(torch, types.get(name, ""), None), copy=True)
                for name, tensor in on_host.items()
            }
            with torch.no_grad(), torch.device(device), nullcontext() if types_of else _in_fp64():
                returned = call_by_name(function, {**values, "inputs": tensors, **tensors})
            return {n: torch.as_tensor(r).cpu() for n, r in _by_name(returned, results).items()}

        def tensor(array: Any) -> Any:
            is_real = array.dtype.kind not in "biu"
            return torch.from_numpy(np.require(array, np.float64 if is_real else None, "W"))

        arrays = {name: v for name, v in values.items() if isinstance(v, np.ndarray)}
        arrays |= values.get("inputs", {})
        found = _within_memory(evaluate, {name: tensor(array) for name, array in arrays.items()})
        if has_gpu and not _is_in_a_race:
            torch.cuda.empty_cache()  # The operands' copies come from outside PyTorch's cache.
        return found

    return taking(dict.fromkeys((*argument_names(function), "case")), reference)


@contextmanager
def _without_waiting(is_on_card: bool) -> Iterator[None]:
    """Makes it an error to wait for the card, since a graph cannot capture that."""
    import torch

    if is_on_card:
        # PyTorch warns that this mode is a prototype.
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if is_on_card:
            torch.cuda.set_sync_debug_mode("default")


def _baseline(operation: Operation, case: Case, params: Params, card: Card) -> Program:
    """Its time includes rounding each result to its type, and laying it out row by row."""
    buffers = operation.buffers(case)
    results = [buffer for buffer in buffers if buffer.is_result]
    has_run = False

    def run(**tensors: Any) -> list[Any]:
        import torch

        nonlocal has_run
        assert operation.torch_reference
        device = next(iter(tensors.values())).device
        offered = {**names_of(case), "inputs": tensors, **tensors}
        try:
            # The first call may wait, as it does when a model moves to the card.
            with torch.no_grad(), device, _without_waiting(has_run and device.type == "cuda"):
                returned = call_by_name(operation.torch_reference, offered)
        except Exception as error:
            said = in_one_line(error, operation.file)
            raise Unsupported(
                f"the reference cannot race in the working precision: {said}"
            ) from None
        has_run, found, outputs = True, _by_name(returned, [b.name for b in results]), []
        for buffer in results:
            result = found[buffer.name].reshape(buffer.shape)
            if buffer.role is Role.OUTPUT:
                outputs.append(result.to(getattr(torch, TYPE_NAMES[buffer.dtype])).contiguous())
            elif result.data_ptr() != tensors[buffer.name].data_ptr():
                tensors[buffer.name].copy_(result)
        return outputs

    require(all(buffer.dtype in TYPE_NAMES for buffer in buffers), "PyTorch has no 4-bit type")
    function = taking((b.name for b in buffers if b.role is not Role.OUTPUT), run)
    return Program((ExternalCall(partial(BoundFunction, operation.file, function, {})),))


def with_torch_reference(operation: Operation, case: Case) -> Operation:
    """Sets its `reference`, and adds the baseline, unless it declares a function of that name."""
    assert operation.torch_reference
    results = [buffer.name for buffer in operation.buffers(case) if buffer.is_result]
    baseline = Variant(
        BASELINE,
        None,
        partial(_baseline, operation),
        kind="peer",
        package=TORCH,
        on_cpu=True,
        version=operation_key(operation.location),
        declared=True,
        dispatchable=False,
    )
    changes = {
        "reference": _on_arrays(operation.torch_reference, results),
        "baseline": operation.baseline or BASELINE,
        "variants": (*operation.variants, *[baseline] * (BASELINE not in operation.callables)),
    }

    def types_of(case: Case) -> Types:
        return {b.name: TYPE_NAMES.get(b.dtype, "") for b in operation.buffers(case)}

    narrow = _on_arrays(operation.torch_reference, results, types_of)
    return operation.model_copy(update=changes).with_narrow_reference(narrow)
