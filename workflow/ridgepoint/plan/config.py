"""Reads the config and checks its form. Errors name the file, the line and the key."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ridgepoint.errors import UserError

Mode = Literal["serial", "chained", "activated", "warm", "flushed"]
LEAST_L2_MULTIPLE = 3  # Operands count as cold once a lap over their copies moves this much.
Place = tuple[str | int, ...]


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


ONE_OR_MANY = BeforeValidator(as_list)
NOT_EMPTY = Field(min_length=1)
Whole = Annotated[int, BeforeValidator(_no_bool)]
Size = Annotated[Whole, Field(gt=0, lt=2**31)]
Sizes = Annotated[list[Size], NOT_EMPTY, ONE_OR_MANY]
Values = Annotated[list[Any], NOT_EMPTY, ONE_OR_MANY]
Sweep = Annotated[list[dict[str, Values] | None], NOT_EMPTY, ONE_OR_MANY]


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Experiment(_Model):
    name: Annotated[str, NOT_EMPTY]
    operation: str
    shapes: Annotated[list[dict[str, Sizes]], NOT_EMPTY, ONE_OR_MANY]
    options: dict[str, Any] = {}
    variants: Annotated[dict[str, Sweep], NOT_EMPTY] | None = None
    peers: Annotated[list[str], ONE_OR_MANY] | None = None
    modes: Annotated[list[Mode], NOT_EMPTY, ONE_OR_MANY] = ["serial", "chained"]
    compare: Annotated[list[str], ONE_OR_MANY] = []
    l2_multiple: Annotated[Whole, Field(ge=LEAST_L2_MULTIPLE)] = LEAST_L2_MULTIPLE

    @field_validator("variants", mode="before")
    @classmethod
    def _names_alone(cls, value: Any) -> Any:
        names = as_list(value)
        return dict.fromkeys(names) if all(isinstance(name, str) for name in names) else value


class Config(_Model):
    device: str = "auto"
    seed: Annotated[Whole, Field(ge=0)] = 0
    label: str = "first"
    timeout_s: Annotated[float, Field(gt=0, le=86400)] = 60.0
    budget_s: Annotated[float, Field(gt=0, le=86400)] = 10.0
    only: str | None = None
    experiments: Annotated[list[Experiment], NOT_EMPTY, ONE_OR_MANY]

    @field_validator("device")
    @classmethod
    def _known_device(cls, value: str) -> str:
        if value not in ("auto", "cpu") and not value.isdecimal():
            raise ValueError("should be auto, cpu or a CUDA device index")
        return value


class ConfigMistake(Exception):
    """A mistake at some place in the config, before that place is turned into a line."""

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    names = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    return f"unknown {what} {name!r}.{hint} Choose from: {', '.join(names.values()) or 'none'}."


@dataclass(frozen=True)
class Layer:
    """One file, or the command line. A later layer replaces top-level keys of an earlier one."""

    origin: str
    content: Mapping[str, Any]


def read_layer(path: Path) -> Layer:
    try:
        content = YAML().load(path.read_text(encoding="utf-8-sig"))
    except MarkedYAMLError as error:
        raise UserError(f"{path}:{error.problem_mark.line + 1}: {error.problem}") from None
    except (OSError, UnicodeDecodeError, YAMLError) as error:
        raise UserError(f"{path}: cannot be read: {error}") from None
    if not isinstance(content, Mapping | None):
        raise UserError(f"{path}:1: should hold keys and values, such as `experiments:`")
    return Layer(str(path), content or {})


def explain(mistake: ConfigMistake, layers: Sequence[Layer]) -> UserError:
    layer = next((x for x in reversed(layers) if mistake.place[0] in x.content), layers[0])
    node: Any = layer.content
    line, path = "", ""
    for step in mistake.place:
        if isinstance(step, int) and not isinstance(node, list):
            continue  # One value stood for a list of one.
        path += f"[{step}]" if isinstance(step, int) else f".{step}"
        if isinstance(node, CommentedMap | CommentedSeq) and step in (node.lc.data or {}):
            line = f":{node.lc.data[step][0] + 1}"
        if isinstance(node, Mapping):
            node = node.get(step)
        else:
            node = node[step] if isinstance(step, int) else None
    return UserError(f"{layer.origin}{line}: {path.lstrip('.')}: {mistake}")


def _plain(node: Any) -> Any:
    """Drops the parser's subclasses, which carry the line numbers."""
    if isinstance(node, Mapping):
        return {key: _plain(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_plain(value) for value in node]
    kinds = (kind for kind in (bool, int, float, str) if isinstance(node, kind))
    return next((kind(node) for kind in kinds), node)


def validate(layers: Sequence[Layer]) -> Config:
    merged = {key: _plain(value) for layer in layers for key, value in layer.content.items()}
    try:
        return Config.model_validate(merged)
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    place = error["loc"]
    if error["type"] == "extra_forbidden":
        message = unknown("key", place[-1], (Experiment if len(place) > 1 else Config).model_fields)
    elif error["type"] == "missing":
        message = "is missing"
    elif error["type"] == "too_short":
        message = "is empty; give at least one value"
    else:
        said = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        message = f"found {error['input']!r}, which {said}"
    raise ConfigMistake(place, message)
