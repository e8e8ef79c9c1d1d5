"""The config that `ridgepoint bench` stands for."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ridgepoint.catalog.declared_function import names_cuda
from ridgepoint.catalog.kernelbench import CANDIDATE, COMPILED
from ridgepoint.catalog.loading import find_operation, load_operation
from ridgepoint.catalog.torch_reference import BASELINE
from ridgepoint.errors import UserError
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.signature import plain_name

BUDGET_S = 1
Keys = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """`launch` has the keys that a .cu file's kernel is declared with."""

    candidates: Sequence[str]
    against: str
    shapes: Sequence[str] = ()
    launch: dict[str, str] = field(default_factory=dict)

    @property
    def is_suite(self) -> bool:
        return glob.has_magic(self.against) and not Path(self.against).exists()


def _loaded(problem: str) -> Operation:
    try:
        return load_operation(find_operation(problem))
    except ValueError as error:
        raise UserError(f"--against: {error}") from None


def _shape(text: str) -> Any:
    """`M=16,N=64,dtype=bf16` is a map. Any other text is as in a config."""
    if "=" not in text:
        return text
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs) or len({k.strip() for k, *_ in pairs}) < len(
        pairs
    ):
        raise UserError(f"--shape: found {text!r}, which should be like M=16,N=4096 or 16x4096")
    return {key.strip(): YAML(typ="safe").load(value) for key, _, value in pairs}


def _function(path: Path, name: str) -> Keys:
    return {"function": f"{path}:{name}", "kind": "own", "on_cpu": not names_cuda(path)}


def _kernel(path: Path, name: str, request: Request) -> Keys:
    keys = {"source": str(path), **request.launch}
    stem = re.escape(plain_name(name))
    is_kernel = re.search(rf"__global__[^;{{}}]*\b{stem}\s*\(".encode(), path.read_bytes())
    if is_kernel and not {"grid", "block"} <= keys.keys():
        raise UserError(
            f"{path}: {name} is a kernel. Give --grid and --block, or name its host launcher."
        )
    if not is_kernel:
        keys = {key: value for key, value in keys.items() if key not in ("grid", "block")}
    return keys | {"kernel" if is_kernel else "launcher": name}


def _declared(request: Request) -> Keys:
    found: Keys = {}
    for given in dict.fromkeys(request.candidates):
        if not (parts := re.fullmatch(r"(.+?\.(?:py|cu))(?::(.+))?", given)):
            raise UserError(f"{given}: should be like mine.py:softmax or mine.cu:run")
        if not (path := Path(parts[1]).expanduser()).is_file():
            raise UserError(f"There is no file {path}.")
        if not (name := parts[2]) and path.suffix == ".cu":
            raise UserError(f"{given}: name its launcher or its kernel, as in {path}:run")
        label = f"{path}:{name or CANDIDATE}"
        if path.suffix == ".py":
            found.setdefault("callables", {})[label] = _function(path, name or CANDIDATE)
        else:
            found.setdefault("kernels", {})[label] = _kernel(path, name, request)
    return found


def _experiment(problem: str, request: Request) -> Keys:
    keys: Keys = {"name": problem, "operation": problem, "modes": "serial"}
    if request.shapes:
        keys["shapes"] = [_shape(text) for text in request.shapes]
    return keys | ({"variants": []} | _declared(request) if request.candidates else {})


def _suite(request: Request) -> tuple[list[Keys], list[str]]:
    """A problem's candidates are the files of its name in the given folders, or its own
    ModelNew."""
    if strays := [each for each in request.candidates if not Path(each).is_dir()]:
        raise UserError(f"{strays[0]}: is no folder. For a suite, name folders of solutions.")
    problems = sorted(glob.glob(request.against, recursive=True))  # noqa: PTH207
    if not (problems := [each for each in problems if each.endswith(".py")]):
        raise UserError(f"--against: no Python file matches {request.against}")
    experiments, left_out = [], []
    for problem in problems:
        files = (Path(folder, Path(problem).name) for folder in request.candidates)
        own = Request([str(file) for file in files if file.is_file()], problem, request.shapes)
        try:
            names = {variant.name for variant in _loaded(problem).variants}
        except UserError as error:
            left_out.append(f"{problem} cannot be read: {error}")
            continue
        if COMPILED not in names:
            left_out.append(f"{problem} is not in KernelBench's form")
        elif own.candidates or (CANDIDATE in names and not request.candidates):
            experiments.append(_experiment(problem, own) | {"peers": [BASELINE, COMPILED]})
        else:
            left_out.append(f"{problem} has no solution")
    if not experiments:
        raise UserError(f"No problem can be run: {left_out[0]}")
    return experiments, left_out


def config_of(request: Request) -> tuple[Keys, list[str]]:
    """The config, and a line for each problem of a suite that it leaves out."""
    experiments, left_out = (
        _suite(request) if request.is_suite else ([_experiment(request.against, request)], [])
    )
    return {"only": None, "budget_s": BUDGET_S, "experiments": experiments}, left_out
