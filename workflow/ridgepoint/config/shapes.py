"""Brings every way to write shapes into one form: a list of products of sizes."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ridgepoint.config.model_shapes import layer_entries, names_a_model
from ridgepoint.config.shape_files import read_shape_file
from ridgepoint.config.shape_form import Axes, ShapeForm, Shapes, sizes_of
from ridgepoint.spec.mistakes import at, unknown
from ridgepoint.spec.parameters import checked_value


def _from_map(given: Mapping[str, Any], form: ShapeForm) -> Shapes:
    axes: Axes = {}
    options = {}
    for name, value in given.items():
        with at(name):
            if name in form.options:
                options[name] = checked_value(value, form.options[name])
            elif (dimension := form.dimension(name)) is None:
                raise ValueError(unknown("dimension", name, form.dimensions))
            elif dimension in axes:
                raise ValueError(f"{dimension} is given twice")
            else:
                axes[dimension] = sizes_of(value)
    if missing := [name for name in form.needed if name not in axes]:
        raise ValueError(f"the operation also needs {', '.join(missing)}")
    return Shapes(axes, options)


def _from_text(text: str, form: ShapeForm) -> Shapes:
    parts = re.split(r"\s*[xX×*]\s*", text.strip())
    if not len(form.needed) <= len(parts) <= len(form.dimensions):
        wanted = "x".join(form.dimensions)
        raise ValueError(f"found {text!r}, which should be sizes as {wanted}, a map or a .csv file")
    return _from_map(dict(zip(form.dimensions, parts, strict=False)), form)


def read_shapes(entry: Any, form: ShapeForm, say: Callable[[str], None]) -> list[Shapes]:
    """Reads one entry of `shapes`. `say` is told what a file holds beside its shapes."""
    if entry is None:
        raise ValueError("is empty; give at least one shape")
    if names_a_model(entry, form):
        found = [_from_map(each, form) for each in layer_entries(entry, form, say)]
    elif str(entry).lower().endswith(".json"):
        raise ValueError(
            "a model needs its other sizes too, as in {model: config.json, M: [1, 16]}"
        )
    elif isinstance(entry, dict):
        found = [_from_map(entry, form)]
    elif str(entry).lower().endswith((".csv", ".tsv", ".txt")):
        if not (path := Path(entry).expanduser()).is_file():
            raise ValueError(f"there is no file {entry!r} in {Path.cwd()}")
        found = read_shape_file(path, form, say)
    else:
        found = [_from_text(str(entry), form)]
    return [
        Shapes({d: each.axes.get(d) or [form.defaults[d]] for d in form.dimensions}, each.options)
        for each in found
    ]
