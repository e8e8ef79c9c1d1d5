"""Turns a declared kernel into a variant, or into a reference on the device."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from ridgepoint.catalog.kernel_mistakes import require_valid_kernel, require_valid_launch
from ridgepoint.catalog.kernelbench import NO_DIMENSION
from ridgepoint.files import locate, shown_path, users_file
from ridgepoint.spec.arguments import Argument, Inferred, LauncherArgument, Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.declarations import Kernel, KernelLaunch
from ridgepoint.spec.expression import (
    evaluate,
    evaluate_all,
    evaluate_sizes,
    require_known,
    require_met,
    whole,
)
from ridgepoint.spec.launch import HostCall, Launch, Memset, Program, ToSymbol
from ridgepoint.spec.mistakes import ConfigMistake, at, unknown
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import (
    FLAGS,
    checked_flags,
    declared_parameters,
    with_template_values,
)
from ridgepoint.spec.reference import REFERENCE_PARTS, DeviceReference
from ridgepoint.spec.variant import Variant


def _argument(value: Any, is_member: bool = False) -> Argument:
    """A struct's members have the types that they are written in. Any other number is converted
    later, to the type that the kernel takes."""
    if isinstance(value, tuple | list):
        return tuple(_argument(member, is_member=True) for member in value)
    if isinstance(value, str):
        raise ValueError(f"the word {value!r} cannot be a kernel's argument")
    if is_member and isinstance(value, int) and not -(2**31) <= value < 2**31:
        raise ValueError(f"the argument {value} does not fit an int; pass it as int64(...)")
    argument: Argument = value
    return argument


def _extent(text: str | None, values: Params) -> tuple[int, ...]:
    sizes = evaluate_sizes(str(text), values)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{text!r} should be one to three sizes")
    return sizes


def _arguments(
    declared: KernelLaunch, values: Params, usual: Inferred | None
) -> tuple[Argument, ...]:
    if usual:
        return (usual,)
    return tuple(map(_argument, evaluate_all(str(declared.arguments), values)))


def _launch(declared: KernelLaunch, values: Params, usual: Inferred | None = None) -> Launch:
    return Launch(
        with_template_values(declared.kernel, values),
        _extent(declared.grid, values),
        _extent(declared.block, values),
        _arguments(declared, values, usual),
        whole(evaluate(declared.shared_bytes, values), 0),
        declared.chainable,
        whole(evaluate(declared.cluster, values)),
        declared.cooperative,
    )


def _step(declared: KernelLaunch, values: Params, usual: Inferred | None) -> Launch | HostCall:
    if not declared.launcher:
        return _launch(declared, values, usual)
    known = {each.value: each for each in LauncherArgument} | dict(values)
    name = with_template_values(declared.launcher, values)
    return HostCall(name, _arguments(declared, known, usual))


def _usual(operation: Operation, case: Case, buffers: Sequence[Buffer]) -> Inferred:
    """A dimension with a default is left out, unless all have one. That is so in a PyTorch problem,
    whose dimensions are in no meaningful order."""
    sizes = tuple(pair for pair in case.shape.items() if pair[0] not in operation.default_sizes)
    optional = () if sizes or NO_DIMENSION in case.shape else tuple(case.shape.items())
    read_only = frozenset(buffer.name for buffer in buffers if buffer.read_only)
    return Inferred(tuple(b.name for b in buffers), read_only, sizes, optional)


def _program(
    kernel: Kernel,
    like: Variant | None,
    operation: Operation,
    case: Case,
    params: Params,
    card: Card,
) -> Program:
    values = {**case.shape, **case.options, **params, "multiprocessors": card.multiprocessors}
    require_met(kernel.requires, values)
    workspace = tuple(
        Buffer(name, evaluate_sizes(w.shape, values), w.dtype, Role(w.role))
        for name, w in kernel.workspace.items()
    )
    operands = {operand.name: operand for operand in operation.buffers(case)}
    values |= {name: Pointer(name) for name in (*operands, *kernel.workspace)}

    def step(launch: KernelLaunch) -> Launch | HostCall:
        buffers = [*operands.values(), *workspace]
        usual = None if launch.arguments else _usual(operation, case, buffers)
        return _step(launch, values, usual)

    first = like.program(case, params, card) if like else Program((step(kernel),))
    name = with_template_values(kernel.kernel, values)
    steps = (replace(s, kernel=name) if name and isinstance(s, Launch) else s for s in first.steps)
    copies = [ToSymbol(*pair) for pair in kernel.constant_memory.items()]
    untimed = tuple(copy for copy in copies if operands[copy.buffer].role is Role.CONSTANT)
    timed = (copy for copy in copies if copy not in untimed)
    return replace(
        first,
        steps=(*map(Memset, kernel.zero), *timed, *steps, *map(step, kernel.then)),
        buffers=(*first.buffers, *workspace),
        prepare=(*first.prepare, *map(step, kernel.prepare)),
        constants=untimed,
        accuracy=kernel.accuracy,
        tolerance=kernel.tolerance,
    )


def _existing(path: str, folder: str, kind: str) -> str:
    name = users_file(path, folder)
    if not (locate(name).is_dir() if kind == "folder" else locate(name).is_file()):
        raise ValueError(f"there is no {kind} {shown_path(locate(name))}")
    unusable = ":" if kind == "folder" else '"'
    if unusable in str(locate(name)):
        raise ValueError(f"the compiler cannot take a path with {unusable} in it")
    return name


def kernel_variant(
    name: str, kernel: Kernel, operation: Operation, case: Case, folder: str
) -> Variant:
    """`case` may have any shape, but must have the options in use. Paths are relative to
    `folder`."""
    ours = {
        variant.name: variant
        for variant in operation.variants
        if variant.kind == "own" and variant.source
    }
    if kernel.like is not None and kernel.like not in ours:
        raise ConfigMistake(("like",), unknown("variant", kernel.like, ours))
    like = ours[kernel.like] if kernel.like else None
    with at("source"):
        source = _existing(kernel.source, folder, "file")
    program = partial(_program, kernel, like, operation)
    base = like or Variant(name, None, program)

    with at("includes"):
        includes = [_existing(path, folder, "folder") for path in kernel.includes]
    if like and like.source:
        includes += [like.source.removesuffix(PurePath(like.source).name), *like.includes]
    with at(FLAGS):
        flags = [checked_flags(value) for value in kernel.nvcc_flags]
    with at("parameters"):
        # Naming a parameter of `like` only changes its sweep.
        added = {n: v for n, v in kernel.parameters.items() if n not in base.parameters}
        parameters = {**base.parameters, **declared_parameters(added)}
    with at("macros"):
        parameters |= declared_parameters(kernel.macros, as_macros=True)
    require_valid_kernel(kernel, operation, case, parameters)
    with at("where"):
        require_known(kernel.where or "1", [*case.shape, *case.options, *parameters])

    swept: Mapping[str, Any] = {**kernel.parameters, **kernel.macros, FLAGS: flags}
    launches = (kernel, *kernel.then, *kernel.prepare)
    templates = (launch.kernel for launch in launches if "<" in launch.kernel)
    launchers = (*base.launchers, *(launch.launcher for launch in launches if launch.launcher))
    named = set(re.findall(r"\w+", str(kernel.model_dump(exclude={"source", "includes"}))))
    unnamed = {d: size for d, size in operation.default_sizes.items() if d not in named}
    return replace(
        base,
        name=name,
        source=source,
        program=program,
        parameters=parameters,
        sweep=tuple({**axes, **swept} for axes in base.sweep),
        condition=kernel.where or base.condition,
        flags=flags[0],
        includes=tuple(includes),
        templates=(*(() if kernel.kernel else base.templates), *templates),
        launchers=tuple(dict.fromkeys(launchers)),
        symbols={**base.symbols, **kernel.constant_memory},
        requires=kernel.requires or base.requires,
        assumes=base.assumes if like else unnamed,
        serves_ranges=False,
        declared=True,
    )


def device_reference(
    kernel: Kernel, operation: Operation, case: Case, folder: str
) -> DeviceReference:
    """Makes a reference from a declared kernel. Its expressions can also use `first_row`, `rows`,
    and `<output>_value` and `<output>_magnitude` for each output."""
    for key in sorted(
        kernel.model_fields_set - ({"source", *KernelLaunch.model_fields} - {"launcher"})
    ):
        raise ConfigMistake((key,), "has no meaning for a reference")
    with at("source"):
        source = _existing(kernel.source, folder, "file")
    if not kernel.arguments:
        raise ConfigMistake(("arguments",), "is missing")
    buffers = operation.buffers(case)
    names = [buffer.name for buffer in buffers]
    names += [f"{b.name}_{part}" for b in buffers if b.is_result for part in REFERENCE_PARTS]
    require_valid_launch(kernel, [*case.shape, *case.options, "first_row", "rows", *names])

    def launch(case: Case, rows: range) -> Launch:
        values = {"first_row": rows.start, "rows": len(rows), **case.shape, **case.options}
        return _launch(kernel, values | {name: Pointer(name) for name in names})

    return DeviceReference(source, launch)
