"""Reads config files, and keeps their line numbers so that a mistake can be pointed at."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean
from yaml.reader import Reader, ReaderError

from ridgepoint.config.limits import MOST_BYTES, MOST_VALUES, require_readable
from ridgepoint.errors import UserError
from ridgepoint.spec.mistakes import ConfigMistake

# YAML reads 14,336 as two values. Under `shapes` that is ambiguous, as 64,128 is, so both are
# refused. Elsewhere such a list is common, and only a group such as 024 shows a thousands mark.
_GROUPED = re.compile(r"(?<![\d][,])[1-9]\d{0,2}(,\d{3})+(?![\w.]|,\d)")
_ZERO_GROUP = re.compile(r"(?<=\d,)0\d\d(?!\d)")


@dataclass(frozen=True)
class Layer:
    """One file, or the command line. A later layer replaces top-level keys of an earlier one."""

    origin: str
    content: Mapping[str, Any]


def read_within_limit(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise UserError(f"{path}: is over the limit of {MOST_BYTES:,} bytes")
    return data


def _read_text(path: Path) -> str:
    data = read_within_limit(path)
    try:
        text = str(Reader(data).buffer)  # UTF-8, or UTF-16 with its mark, as YAML defines.
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise UserError(f"{path}:{line}: is not UTF-8 text; save it as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text.strip("\ufeff\0"))


def _values(content: Any) -> Iterator[tuple[Any, Any, Sequence[int] | None, bool]]:
    """Every key or index with its value, the value's line and column, and whether it is a shape."""
    pending = [(content, False)]
    while pending:
        node, in_shapes = pending.pop()
        for step, value in node.items() if isinstance(node, Mapping) else enumerate(node):
            position = (node.lc.data or {}).get(step) if hasattr(node, "lc") else None
            yield step, value, position and position[-2:], in_shapes or step == "shapes"
            if isinstance(value, Mapping | list):
                pending.append((value, in_shapes or step == "shapes"))


def _refuse_misreadings(path: Path, text: str, content: Any) -> None:
    """Refuses text that is valid YAML, but almost surely not what its author meant."""
    lines = [*text.split("\n"), ""]
    for count, (step, value, position, in_shapes) in enumerate(_values(content)):
        if count > MOST_VALUES:
            raise UserError(f"{path}: with its aliases it has over {MOST_VALUES:,} values")
        if position is None:
            continue
        line, column = position
        where = f"{path}:{line + 1}"
        if value is None and re.fullmatch(r"\w+:\S.*", str(step)):
            raise UserError(f"{where}: {step!r} needs a space after its colon")
        if in_shapes and (found := _GROUPED.match(lines[line], column)):
            whole, spaced = found[0].replace(",", ""), found[0].replace(",", ", ")
            raise UserError(
                f"{where}: {found[0]} could be one size or several: write {whole} or [{spaced}]"
            )
        if isinstance(value, int) and (found := _ZERO_GROUP.match(lines[line], column)):
            raise UserError(f"{where}: a comma before {found[0]} splits the number; leave it out")


def require_within_limits(paths: Sequence[Path], is_narrowed: bool) -> None:
    require_readable([(path, _read_text(path)) for path in paths], is_narrowed)


def read_layers(paths: Sequence[Path], is_narrowed: bool = False) -> list[Layer]:
    """Reads the files of one config. `is_narrowed` says that `only` is set elsewhere."""
    require_within_limits(paths, is_narrowed)
    return [_parsed(path, _read_text(path)) for path in paths]


def read_layer(path: Path) -> Layer:
    return read_layers([path], is_narrowed=True)[0]


def _parsed(path: Path, text: str) -> Layer:
    try:
        content = YAML().load(text)
    except MarkedYAMLError as error:
        said = str(error.problem).partition(" with value")[0]
        if "'\\t'" in said:
            said += "; indent with spaces, not tabs"
        line, start = error.problem_mark.line, error.context_mark and error.context_mark.line
        if start not in (None, line) and "flow" in error.context:
            said += f"; a bracket on line {start + 1} is still open"
        raise UserError(f"{path}:{line + 1}: {said}") from None
    except RecursionError:
        raise UserError(f"{path}: is nested too deeply") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise UserError(f"{path}: cannot be read: {error}") from None
    if not isinstance(content, Mapping | None):
        raise UserError(f"{path}:1: should hold keys and values, such as `experiments:`")
    _refuse_misreadings(path, text, content or {})
    return Layer(str(path), content or {})


def holds_an_anchor(node: Any) -> bool:
    nodes = [node]
    if isinstance(node, Mapping | list):
        nodes += [value for _, value, _, _ in _values(node)]
    return any(getattr(getattr(each, "anchor", None), "value", None) for each in nodes)


def plain_value(node: Any) -> Any:
    """Drops the parser's subclasses, which carry the line numbers."""
    if isinstance(node, Mapping):
        return {str(key): plain_value(value) for key, value in node.items()}
    if isinstance(node, list):
        return [plain_value(value) for value in node]
    if isinstance(node, bool | ScalarBoolean):
        return bool(node)
    kinds = (kind for kind in (int, float) if isinstance(node, kind))
    return str(node) if isinstance(node, str | date) else next((k(node) for k in kinds), node)


def explain(mistake: ConfigMistake, layers: Sequence[Layer]) -> UserError:
    """Turns a mistake into a message with the file and line that it is in."""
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
