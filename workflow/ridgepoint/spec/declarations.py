"""How a kernel or a Python function is declared, in a config or in an operation."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from ridgepoint.spec.expression import as_condition, parse
from ridgepoint.spec.fields import Model, Names, Text, Tolerance, Values, as_list, one_or_many


def _joined(value: Any) -> Any:
    """Joins a list into one expression. That also repairs `[ceil_div(N, 64), M]`, which YAML
    splits at every comma."""

    def text(part: Any) -> str:
        is_struct = isinstance(part, list | tuple)
        return f"({', '.join(map(text, part))},)" if is_struct else str(part)

    if value is None or isinstance(value, str):
        return value
    return ", ".join(map(text, as_list(value))) or "()"


def _parsed(text: str) -> str:
    parse(text)
    return text


Expression = Annotated[
    str, AfterValidator(_parsed), BeforeValidator(_joined, str | float | list[Any])
]
Condition = Annotated[Expression, AfterValidator(as_condition)]
Dtype = Literal[
    "e4m3", "e5m2", "bf16", "fp16", "fp32", "fp64", "bool", "u8", "i8", "i16", "u32", "i32", "i64"
]


class Workspace(Model):
    shape: Expression
    dtype: Dtype = "fp32"
    role: Literal["scratch", "state", "constant"] = "scratch"
    """Scratch starts poisoned. State starts zero, and must be zero again after every call. A
    constant is filled by `prepare`."""


class KernelLaunch(Model):
    kernel: str = ""
    """Its C++ name, with any template arguments. Not needed where the file has only one."""
    launcher: str = ""
    """A C++ host function that launches the kernels itself, in place of kernel, grid and block."""
    grid: Expression | None = None
    block: Expression | None = None
    arguments: Expression | None = None
    shared_bytes: Expression = "0"
    """Of dynamic shared memory."""
    cluster: Expression = "1"
    chainable: bool = False
    """It waits for the kernel before it, and so may be launched early."""
    cooperative: bool = False
    """All its blocks run at once, so that it can synchronise the grid."""


class Kernel(KernelLaunch):
    source: Text
    """The .cu file."""
    like: str | None = None
    """A variant whose launches and parameters it takes, instead of grid, block and arguments."""
    then: Annotated[list[KernelLaunch], one_or_many(KernelLaunch)] = []
    """Further launches of the same call."""
    prepare: Annotated[list[KernelLaunch], one_or_many(KernelLaunch)] = []
    """Untimed launches that fill the constant workspaces from the operation's constants."""
    constant_memory: dict[str, str] = {}
    """For each `__constant__` variable, the operand that fills it."""
    parameters: dict[str, Values] = {}
    """What is swept, for use in expressions and template arguments."""
    macros: dict[str, Values] = {}
    """Parameters that the source also gets as macros."""
    where: Condition | None = None
    """Parameters that do not meet this are left out."""
    requires: Condition | None = None
    """Shapes that do not meet this are skipped."""
    workspace: dict[str, Workspace] = {}
    zero: Names = []
    """Outputs and workspaces that each call zeroes first, as part of its time."""
    includes: Names = []
    """Folders to search for headers."""
    nvcc_flags: Values = [""]
    accuracy: Literal["standard", "fast"] = "standard"
    tolerance: Tolerance | None = None
    """Replaces the operation's for this candidate, which is flagged if it needs it."""


class Function(Model):
    function: Text
    """FILE.py:NAME."""
    kind: Literal["peer", "own"] | None = None
    """Whether it is a rival or your own candidate. By default only a ModelNew is your own."""
    prepare: str = ""
    """A function in the same file. It runs untimed on the constants, and returns a dict of further
    arguments."""
    arrays: Literal["torch", "plain"] = "torch"
    parameters: dict[str, Values] = {}
    where: Condition | None = None
    requires: Condition | None = None
    depends_on: Names = []
    """Further files, folders or patterns whose change measures it again."""
    on_cpu: bool = False
    """It also takes arrays in host memory, and so can be checked with no GPU."""
    accuracy: Literal["standard", "fast"] = "standard"
    tolerance: Tolerance | None = None
    """Replaces the operation's for this candidate, which is flagged if it needs it."""


def _function_alone(value: Any) -> Any:
    return {"function": value} if isinstance(value, str) else value


Kernels = dict[str, Kernel]
Callables = dict[str, Annotated[Function, BeforeValidator(_function_alone, Function | str)]]
