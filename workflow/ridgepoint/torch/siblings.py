"""Under torch.compile, layers that take the same input run as one launch: a model's Q, K and V, or
its gate and up. Each keeps its own weights, and x is quantised once."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ridgepoint.calls import signatures
from ridgepoint.torch.operators import operator

ROW_MULTIPLE = 128  # Then every tile and every block of scales lies within one matrix.
MOST_ROWS = 64  # Of x. With more, a launch's start matters less than the copy of its results.


@operator(signatures.linear_fp8, strided=("wide",), fp8=("w", "w_2", "w_3"))
def stacked_fp8(
    wide: Tensor,
    w: Tensor,
    w_2: Tensor,
    w_3: Tensor | None,
    w_scale: Tensor,
    w_scale_2: Tensor,
    w_scale_3: Tensor | None,
    bias: Tensor | None,
    bias_2: Tensor | None,
    bias_3: Tensor | None,
    matrices: int,
    later_rows: int,
    scaling: str,
    calibration: str,
) -> Tensor:
    return wide.new_empty((*wide.shape[:-1], len(w) + (matrices - 1) * later_rows))


@operator(signatures.linear_w4, strided=("x",))
def stacked_w4(
    x: Tensor,
    w_packed: Tensor,
    w_packed_2: Tensor,
    w_packed_3: Tensor | None,
    bias: Tensor | None,
    bias_2: Tensor | None,
    bias_3: Tensor | None,
    matrices: int,
    later_rows: int,
    in_features: int,
    out_features: int,
    group: int,
    zero_points: bool,
    fp16_scales: bool,
) -> Tensor:
    return x.new_empty((*x.shape[:-1], out_features))


def _columns(node: Any) -> Any:
    return node.meta["val"].shape[-1]


def _kind(node: Any) -> tuple[Any, ...] | None:
    """A key that is equal for linear calls that can run as one launch, or None if this call cannot.
    Its weights must be inputs of the graph, so that they exist when the first call runs."""
    x, *others = node.args
    constants = [each for each in others if isinstance(each, torch.fx.Node)]
    rows, columns = x.meta["val"].shape[:-1].numel(), _columns(node)
    if not (isinstance(rows, int) and isinstance(columns, int)) or node.kwargs:
        return None
    if rows > MOST_ROWS or columns % ROW_MULTIPLE or x.meta["val"].dtype != node.meta["val"].dtype:
        return None
    if any(each.op not in ("placeholder", "get_attr") for each in constants):
        return None
    region = node.meta.get("mutation_region_id")
    if node.target is torch.ops.ridgepoint.linear_w4.default:
        return region, others[1] is None, others[2], *others[4:]
    is_plain = (
        others[2] is None
        and others[0].meta["val"].is_contiguous()
        and others[0].meta["val"].shape[1] % 16 == 0
    )
    return (region, others[3] is None, *others[4:]) if is_plain else None


def _stacked(calls: list[Any]) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    def arguments_at(place: int) -> list[Any]:
        return [*(call.args[place] for call in calls), None][:3]

    first, stack = calls[0].args, (len(calls), _columns(calls[-1]))
    if calls[0].target is torch.ops.ridgepoint.linear_w4.default:
        sizes = (first[3], sum(map(_columns, calls)))
        return torch.ops.ridgepoint.stacked_w4.default, (
            first[0],
            *arguments_at(1),
            *arguments_at(2),
            *stack,
            *sizes,
            *first[5:],
        )
    return torch.ops.ridgepoint.stacked_fp8.default, (
        first[0],
        *arguments_at(1),
        *arguments_at(2),
        *arguments_at(4),
        *stack,
        *first[5:],
    )


def _siblings(node: Any) -> list[Any]:
    """The two or three GEMM nodes, this one among them, that read the same input and can be merged
    into one launch, as Q, K and V can. The kernel needs the last two to be equally wide."""
    if node._erased or (kind := _kind(node)) is None:
        return []
    alike = (
        user
        for user in node.args[0].users
        if user.target is node.target and user.args[0] is node.args[0]
    )
    found = sorted(user for user in alike if _kind(user) == kind)[:3]
    if len(found) == 3 and _columns(found[1]) != _columns(found[2]):
        found.pop()
    is_hopper = node.meta["val"].is_cpu or torch.cuda.get_device_capability(
        node.meta["val"].device
    ) == (9, 0)
    return found if len(found) > 1 and node in found and is_hopper else []


def _merge(match: Any, *arguments: Any, **keywords: Any) -> None:
    graph, calls, aten = match.graph, _siblings(match.nodes[0]), torch.ops.aten

    def add(target: Any, *arguments: Any, **keywords: Any) -> Any:
        node = graph.call_function(target, arguments, keywords)
        with calls[0].meta["val"].fake_mode:
            node.meta = calls[0].meta | {
                "val": target(
                    *torch.fx.map_arg(arguments, lambda each: each.meta["val"]), **keywords
                )
            }
        node.meta.pop("eager_input_vals", None)
        return node

    with graph.inserting_before(calls[0]):
        target, given = _stacked(calls)
        both, start = add(target, *given), 0
        for call in calls:
            part = add(aten.slice.Tensor, both, -1, start, start := start + _columns(call))
            call.replace_all_uses_with(
                add(aten.clone.default, part, memory_format=torch.contiguous_format)
            )
    for call in calls:
        graph.erase_node(call)


@cache
def _register() -> None:
    from torch._inductor import pattern_matcher
    from torch._inductor.fx_passes.post_grad import pass_patterns

    operators = [torch.ops.ridgepoint.linear_fp8.default, torch.ops.ridgepoint.linear_w4.default]
    for each in operators:
        pattern_matcher.register_graph_pattern(
            pattern_matcher.CallFunctionVarArgs(each),
            extra_check=lambda match: bool(_siblings(match.nodes[0])),
            pass_dict=pass_patterns[1],
        )(_merge)


def merge_when_compiled(x: Tensor) -> None:
    """Inductor takes seconds to import, so this waits for a fake x, which shows that something is
    tracing a layer."""
    if type(x) is not Tensor and "torch._dynamo" in sys.modules:
        _register()
