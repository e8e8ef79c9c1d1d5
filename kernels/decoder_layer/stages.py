"""The launches of stages.cuh, for the plain variant and for the reference."""

from collections.abc import Callable
from dataclasses import replace

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Argument, Int64, Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div

from ..common.scales import ScaledWeights, scaled_weights
from ..paged_attention import problem as attention
from .problem import QKV, attention_case, is_fp8, operands, scaling_of, sizes


class Projection(Struct):
    fp8: ScaledWeights
    nibbles: Pointer | None = None
    zeros: Pointer | None = None
    group_scales: Pointer | None = None
    bias: Pointer | None
    rows: int
    first: int = 0
    step: int = 1


def _program(
    case: Case, number_bytes: int, results: Callable[[str], tuple[Pointer, ...]]
) -> Program:
    """`results` gives the arguments that take an output."""
    require(case.shape["D"] <= 256, "needs D to be at most 256")
    s, epsilon = sizes(case), float(case.options["epsilon"])
    given = {operand.name: Pointer(operand.name) for operand in operands(case)}
    p = replace(attention.problem(attention_case(case)), q=given["x"], y=None)
    widths = {"stream": s.hidden, "normal": s.hidden, "inner": s.intermediate}
    widths |= {"q": s.q_width, "k": s.key_width, "v": s.key_width, "heads": s.q_width}
    scratch = [
        Buffer(f"all_{name}", (s.rows, width * number_bytes), "u8", Role.SCRATCH)
        for name, width in widths.items()
    ]
    stream, normal, inner, q, k, v, heads = (Pointer(buffer.name) for buffer in scratch)

    def launch(kernel: str, blocks: int, *arguments: Argument) -> Launch:
        return Launch(kernel, (blocks, s.rows), (32,), arguments)

    def projection(name: str) -> Projection:
        rows, depth = s.projections[name]
        found = Projection(fp8=ScaledWeights(k=depth), bias=given.get(f"{name}_bias"), rows=rows)
        if not is_fp8(case.options):
            zeros, scales = given.get(f"{name}_zeros"), given[f"{name}_scale"]
            return replace(found, nibbles=given[name], zeros=zeros, group_scales=scales)
        if name in ("w_gate", "w_up"):
            found, name = replace(found, first=int(name == "w_up"), step=2), "w_gate_up"
        scaling = scaling_of(name, case.options)
        return replace(found, fp8=scaled_weights(name, f"{name}_scale", depth, scaling))

    q_heads, key_heads = case.shape["Hq"], case.shape["Hkv"]
    steps = (
        launch("widen", 1, given["x"], stream, s.hidden),
        launch("normalise", 1, stream, given["attention_gain"], normal, s.hidden, epsilon),
        *(
            launch("project", s.projections[name][0], projection(name), normal, to)
            for name, to in zip(QKV, (q, k, v), strict=True)
        ),
        launch("turn", q_heads, p, given["rope"], given.get("q_gain"), q, epsilon),
        launch("turn", key_heads, p, given["rope"], given.get("k_gain"), k, epsilon),
        launch("write_cache", key_heads, p, k, given.get("k_scale"), *results("k_cache")),
        launch("write_cache", key_heads, p, v, given.get("v_scale"), *results("v_cache")),
        launch("attend", q_heads, p, q, k, v, heads),
        launch("project_and_add", s.hidden, projection("w_o"), heads, stream),
        launch("normalise", 1, stream, given["mlp_gain"], normal, s.hidden, epsilon),
        launch(
            "gate_and_up", s.intermediate, projection("w_gate"), projection("w_up"), normal, inner
        ),
        launch("project_and_add", s.hidden, projection("w_down"), inner, stream),
        launch("write_y", 1, stream, s.hidden, *results("y")),
    )
    return Program(steps, tuple(scratch))


def naive(case: Case, params: Params, card: Card) -> Program:
    return _program(case, 4, lambda output: (Pointer(output),))


def reference(case: Case, rows: range) -> Program:
    """Computes all rows at once, since the caches share none with y."""

    def results(output: str) -> tuple[Pointer, ...]:
        return Pointer(f"{output}_value"), Pointer(f"{output}_magnitude")

    copies = (
        Launch(
            "copy_cache",
            (min(4096, ceil_div(c.count, 4096)),),
            (256,),
            (Pointer(c.name), Int64(c.count), *results(c.name)),
        )
        for c in operands(case)
        if c.role is Role.CACHE
    )
    program = _program(case, 16, results)
    return replace(program, steps=(*copies, *program.steps))
