"""Gives a launch's arguments the types of the parameters that they go to.

Types are spelt as c++filt spells them. An argument for a struct, an enum or any other type that is
not listed here stays as it was written.
"""

from collections.abc import Iterator, Mapping, Sequence

from ridgepoint.errors import CannotBeCalled
from ridgepoint.spec.arguments import (
    Argument,
    Float64,
    Inferred,
    Int64,
    LauncherArgument,
    Pointer,
    Scalar,
)
from ridgepoint.spec.buffers import ITEM_BITS, RANGES, TYPE_NAMES, Buffer

_NUMBERS = {
    "bool": "bool",
    "char": "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "long long": "int64",
    "unsigned long": "uint64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
    **dict.fromkeys(("__half", "cutlass::half_t"), "float16"),
    **dict.fromkeys(("__nv_bfloat16", "cutlass::bfloat16_t"), "bfloat16"),
    **dict.fromkeys(("__nv_fp8_e4m3", "cutlass::float_e4m3_t"), "float8_e4m3fn"),
    **dict.fromkeys(("__nv_fp8_e5m2", "cutlass::float_e5m2_t"), "float8_e5m2"),
}
_PAIRS = {"__half2": "float16", "__nv_bfloat162": "bfloat16"}
_STREAM = "CUstream_st*"


def _bare(cxx_type: str) -> str:
    words = cxx_type.replace("*", " *").split()
    kept = (word for word in words if word not in ("const", "volatile", "restrict", "__restrict"))
    return " ".join(kept).replace(" *", "*")


def _holds(dtype: str, value: float) -> bool:
    if "float" in dtype:
        return True
    bits = 1 if dtype == "bool" else int(dtype.rpartition("int")[2])
    least = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
    return value % 1 == 0 and least <= value < least + 2**bits


def _converted(argument: Argument, cxx_type: str) -> Argument:
    """Raises ValueError, with what the argument is, if the parameter cannot take it."""
    dtype, is_pointer = _NUMBERS.get(cxx_type), cxx_type.endswith("*")
    match argument:
        case int(value) | float(value) | Int64(value) | Float64(value):
            if dtype in ("uint32", "uint64") and value < 0 and _holds(dtype[1:], value):
                return Scalar(value, dtype[1:])  # As in C, so that -1 is a mask of all ones.
            if dtype and _holds(dtype, value):
                return Scalar(value, dtype)
            if is_pointer and value == 0:
                return None
            if dtype or is_pointer:
                raise ValueError(f"the number {value}")
        case Pointer(name) if cxx_type == _STREAM or dtype not in (None, "int64", "uint64"):
            raise ValueError(f"the array {name}")
        case LauncherArgument.STREAM if cxx_type not in (_STREAM, "void*"):
            raise ValueError("the stream")
        case LauncherArgument.CHAINED if dtype != "bool":
            raise ValueError("chained, a bool")
    return argument


def with_stream(arguments: Sequence[Argument], types: Sequence[str]) -> Sequence[Argument]:
    """A launcher gets a last `stream` if, and only if, it takes one."""
    if len(arguments) == len(types) + 1 and arguments[-1] is LauncherArgument.STREAM:
        return arguments[:-1]
    if len(types) == len(arguments) + 1 and _bare(types[-1]) == _STREAM:
        return (*arguments, LauncherArgument.STREAM)
    return arguments


def _in_order_of_const(usual: Inferred, types: Sequence[str]) -> Sequence[str]:
    """The arrays for pointers of these types. They keep their order, unless a const pointer would
    then get one that is written. That is so in a function that takes its output first."""
    are_const = ["const" in cxx_type.partition("*")[0].split() for cxx_type in types]
    read = [name for name in usual.arrays if name in usual.read_only]
    written = [name for name in usual.arrays if name not in usual.read_only]
    is_fit = all(n in read for n, is_const in zip(usual.arrays, are_const, strict=True) if is_const)
    if is_fit or sum(are_const) != len(read):
        return usual.arrays
    return [(read if is_const else written).pop(0) for is_const in are_const]


def _in_order_of_names(sizes: Mapping[str, int], parameters: Sequence[str]) -> Mapping[str, int]:
    """The sizes in the order of the parameters, if each has one of its name in any letter case."""
    names = [name.lower() for name in parameters]
    if not {name.lower() for name in sizes} <= set(names):
        return sizes
    return dict(sorted(sizes.items(), key=lambda pair: names.index(pair[0].lower())))


def inferred(
    name: str, usual: Inferred, types: Sequence[str], parameters: Sequence[str]
) -> dict[str, Argument]:
    """Chooses the arguments of a kernel or launcher whose declaration lists none. Its pointer
    parameters get the operands, and its integer parameters the dimensions. Returns them by name, in
    the order of the call."""
    if sum("*" in each for each in types) == len(usual.arrays) + 1 and types[-1] == "void*":
        types = [*types[:-1], _STREAM]  # A C interface takes its stream so.
    others = [cxx_type for cxx_type in types if _bare(cxx_type) != _STREAM]
    sizes = dict(usual.sizes)
    if len(others) == len(usual.arrays) + len(sizes) + len(usual.optional_sizes):
        sizes |= _in_order_of_names(dict(usual.optional_sizes), parameters)
    names, pointers = [*usual.arrays, *sizes], [cxx_type for cxx_type in others if "*" in cxx_type]
    takes_a_factor = bool({"float", "double"} & set(map(_bare, others)))
    if len(others) != len(names) or takes_a_factor:
        offered = ", ".join([*usual.arrays, *dict(usual.sizes + usual.optional_sizes)])
        raise CannotBeCalled(
            f"{name} takes {len(others)} arguments ({', '.join(others)}), where the operation has "
            f"{offered}. List its `arguments`"
        )
    if len(pointers) == len(usual.arrays):
        arrays, numbers = iter(_in_order_of_const(usual, pointers)), iter(sizes)
        names = [next(arrays if "*" in cxx_type else numbers) for cxx_type in others]
    for place, cxx_type in enumerate(types):
        if _bare(cxx_type) == _STREAM:
            names.insert(place, "stream")
    known: dict[str, Argument] = {"stream": LauncherArgument.STREAM, **sizes}
    return {each: known.get(each, Pointer(each)) for each in names}


def typed(name: str, arguments: Sequence[Argument], types: Sequence[str]) -> tuple[Argument, ...]:
    if len(arguments) != len(types):
        taken = f"{len(types)} arguments ({', '.join(types)})"
        raise CannotBeCalled(f"{name} takes {taken}, but is given {len(arguments)}")
    converted = []
    for number, (argument, cxx_type) in enumerate(zip(arguments, types, strict=True), 1):
        try:
            converted.append(_converted(argument, _bare(cxx_type)))
        except ValueError as what:
            raise CannotBeCalled(
                f"argument {number} is {what}, but {name} takes {cxx_type}"
            ) from None
    return tuple(converted)


def _may_stand_for(element: str, dtype: str) -> bool:
    """Integers also serve as bytes, or as the bits of another type that is no integer."""
    if "float" in element:
        return element == TYPE_NAMES.get(dtype)
    bits = 8 if element == "bool" else int(element.rpartition("int")[2])
    return bits == ITEM_BITS[dtype] or dtype == "u4" or (dtype not in RANGES and bits == 8)


def doubtful_pointers(
    name: str, arguments: Sequence[Argument], types: Sequence[str], operands: Mapping[str, Buffer]
) -> Iterator[str]:
    """Describes each operand that goes to a pointer of another type. A kernel may mean that, so it
    is said only of one that fails."""
    for number, (argument, cxx_type) in enumerate(zip(arguments, types, strict=True), 1):
        if not (isinstance(argument, Pointer) and argument.buffer in operands):
            continue
        dtype, pointee = operands[argument.buffer].dtype, _bare(cxx_type)[:-1]
        if (element := (_NUMBERS | _PAIRS).get(pointee)) and not _may_stand_for(element, dtype):
            yield f"argument {number}, {argument.buffer}, is {dtype}, but {name} takes {cxx_type}"


def plain_name(function: str) -> str:
    """A C++ function's name without its namespaces and template arguments."""
    return function.partition("<")[0].rpartition("::")[2].strip()
