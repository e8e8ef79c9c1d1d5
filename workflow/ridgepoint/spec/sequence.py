"""A variant that is made of other operations' kernels, with buffers between them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Program, renamed, with_launches
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import FLAGS, Parameter
from ridgepoint.spec.site import Site
from ridgepoint.spec.variant import Variant


@dataclass(frozen=True)
class Part:
    """A variant of another operation, as a step of a sequence."""

    name: str
    operation: Operation
    variant: Variant
    case: Callable[[Case], Case]
    """Gives the part's case from the sequence's. No macro may depend on the shape."""
    buffers: Mapping[str, str]
    """The sequence's name for each of the part's operands: an operand of its own, or scratch that
    one part writes and a later part reads."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    """Those that the sequence takes as `<part>_<name>`."""
    shared: tuple[str, ...] = ()
    """The parameters that the sequence takes under their own names."""
    releases_early: bool = False
    """Whether this kernel triggers the next one's dependent launch long before it writes its
    output."""
    is_needed: Callable[[Case], bool] = lambda case: True
    """Whether the sequence's case runs this part. It is compiled either way."""

    def params(self, sequence_params: Params) -> Params:
        own = {name: sequence_params[f"{self.name}_{name}"] for name in self.parameters}
        shared = {
            name: sequence_params[name] for name in (*self.shared, FLAGS) if name in sequence_params
        }
        return self.variant.defaults | shared | own


def joined(programs: Iterable[Program], operands: Iterable[Iterable[Buffer]]) -> Program:
    """Runs the programs in turn, each overlapping the one before. `operands` are each program's.
    What one writes and a later one reads becomes scratch.

    Only the first program can read anything before the kernels ahead of the call have ended,
    unless its site lets it release the next at once."""
    first, *later = programs = list(programs)
    written: set[str] = set()
    between: dict[str, Buffer] = {}
    for buffer in (buffer for part_operands in operands for buffer in part_operands):
        if buffer.role is Role.OUTPUT:
            written.add(buffer.name)
        elif buffer.name in written:
            between[buffer.name] = Buffer(buffer.name, buffer.shape, buffer.dtype, Role.SCRATCH)
    overlapping = (with_launches(program, overlaps=True) for program in later)
    return Program(
        (*first.steps, *(step for program in overlapping for step in program.steps)),
        (*between.values(), *(buffer for program in programs for buffer in program.buffers)),
        tuple(step for program in programs for step in program.prepare),
        "fast" if any(program.accuracy == "fast" for program in programs) else "standard",
        any(program.atomic for program in programs),
        read_early=first.read_early,
    )


def _program(
    parts: tuple[Part, ...], overlaps: bool, case: Case, params: Params, card: Card
) -> Program:
    programs: dict[str, Program] = {}
    operands: list[list[Buffer]] = []
    parts, prefetch = tuple(part for part in parts if part.is_needed(case)), None
    for before, part in reversed(list(zip((None, *parts), parts, strict=False))):
        if before:
            site = Site(starts_early=before.releases_early, prefetch=prefetch)
        else:
            changing = tuple(n for n, ours in part.buffers.items() if ours in case.site.changing)
            guards = any(case.site.may_change(*(p.read_early or ())) for p in programs.values())
            site = Site(changing=changing, guards_next=guards, prefetch=prefetch)
        part_case = replace(part.case(case), site=site)
        program = part.variant.program(part_case, part.params(params), card)
        own = {buffer.name: f"{part.name}_{buffer.name}" for buffer in program.buffers}
        program = with_launches(
            renamed(program, {**own, **part.buffers}), build=part.name, name=part.name
        )
        programs, prefetch = {part.name: program, **programs}, program.prefetch
        given = part.operation.buffers(part_case)
        operands.insert(0, [replace(each, name=part.buffers[each.name]) for each in given])
    decisions = {name: p.decision for name, p in programs.items() if p.decision.params}
    decision = Decision(
        "; ".join(f"{name}: {each.label}" for name, each in decisions.items()),
        {f"{name}_{key}": v for name, each in decisions.items() for key, v in each.params.items()},
        splits_k=any(each.splits_k for each in decisions.values()),
    )
    whole = replace(joined(programs.values(), operands), decision=decision)
    return whole if overlaps else with_launches(whole, chainable=False)


@dataclass(frozen=True, kw_only=True)
class Sequence(Variant):
    """It is checked, raced and dispatched as any variant is. Each part keeps its own build, and
    each launch of the program names its part in `build` until `with_builds` is given those."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, name: str, *parts: Part, overlaps: bool = True, **fields: Any) -> "Sequence":
        """Without `overlaps`, no launch uses programmatic dependent launch."""
        parameters = {name: p.variant.parameters[name] for p in parts for name in p.shared}
        parameters |= {
            f"{p.name}_{name}": parameter for p in parts for name, parameter in p.parameters.items()
        }
        return cls(
            name,
            None,
            partial(_program, parts, overlaps),
            parameters,
            parts=parts,
            min_capability=max(part.variant.min_capability for part in parts),
            only_arch=next(filter(None, (part.variant.only_arch for part in parts)), None),
            serves_ranges=all(part.variant.serves_ranges for part in parts),
            **fields,
        )

    @property
    def is_compiled(self) -> bool:
        return True


def compiled_parts(
    operation: Operation, variant: Variant, case: Case, params: Params
) -> dict[str, tuple[Operation, Variant, Case, Params]]:
    """What a candidate compiles, by the name of the part. A plain variant's one part has none."""
    if isinstance(variant, Sequence):
        return {
            p.name: (p.operation, p.variant, p.case(case), p.params(params)) for p in variant.parts
        }
    return {"": (operation, variant, case, params)} if variant.source else {}
