"""The limits of a config, and a quick scan that refuses one far past them.

The parser that keeps line numbers takes ten seconds for a megabyte, and longer for deep nesting.
libyaml's events take a fraction of a second.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from ridgepoint.errors import UserError

MOST_BYTES = 1 << 20
MOST_VALUES = 250_000  # The most values in a config, with every alias counted in full.
MOST_DEPTH = 50
_TOO_DEEP = f"is nested too deeply; the limit is {MOST_DEPTH} levels"
# The limits of one run. A candidate counts once for each shape.
MOST_SHAPES, MOST_CANDIDATES = 2_000, 100_000


@dataclass
class _Outline:
    """A file's top-level keys, each with its line and the number of items in its list."""

    lines: dict[str, int] = field(default_factory=dict)
    items: dict[str, int] = field(default_factory=dict)


def _outline(path: Path, text: str) -> _Outline:
    outline, depth, top_level_nodes, key = _Outline(), 0, 0, ""
    has_only = "only" in text
    anchored: dict[str, str] = {}
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            line = event.start_mark.line + 1
            if isinstance(event, yaml.NodeEvent) and depth == 1:
                top_level_nodes += 1
                if top_level_nodes % 2:
                    key = getattr(event, "value", "")
                    outline.lines[key], outline.items[key] = line, 0
                elif isinstance(event, yaml.AliasEvent):
                    outline.items[key] = outline.items.get(anchored.get(event.anchor, ""), 0)
                else:
                    anchored[event.anchor] = key
            elif isinstance(event, yaml.NodeEvent) and depth == 2:
                outline.items[key] += 1
                if outline.items.get("experiments", 0) > MOST_SHAPES and not has_only:
                    break
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_DEPTH:
                raise UserError(f"{path}:{line}: {_TOO_DEEP}")
    except yaml.YAMLError as error:  # The real parser reports all others.
        if "nesting depth" in str(error):
            raise UserError(f"{path}:{error.problem_mark.line + 1}: {_TOO_DEEP}") from None
    return outline


def require_readable(files: Sequence[tuple[Path, str]], is_narrowed: bool) -> None:
    """Every experiment has a shape, so their number is limited too, unless `only` picks one."""
    outlines = [(path, _outline(path, text)) for path, text in files]
    if is_narrowed or any("only" in outline.lines for _, outline in outlines):
        return
    for path, outline in [each for each in outlines if "experiments" in each[1].lines][-1:]:
        if outline.items["experiments"] > MOST_SHAPES:
            raise UserError(
                f"{path}:{outline.lines['experiments']}: experiments: there are more than the "
                f"limit of {MOST_SHAPES:,} shapes allows. Split the run."
            )
