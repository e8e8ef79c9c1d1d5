"""The shapes of a model's layers, from its Hugging Face config.json."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ridgepoint.config.model_layers import DOWN, Values, decoder_layers, linear_layers
from ridgepoint.config.shape_form import ShapeForm, sizes_of
from ridgepoint.spec.mistakes import at

KEY = "model"
LARGEST_FILE = 1 << 24


def names_a_model(entry: Any, form: ShapeForm) -> bool:
    is_ours = KEY not in form.options and form.dimension(KEY) is None
    return isinstance(entry, dict) and KEY in entry and is_ours


def _read(path: Path) -> Values:
    if not path.is_file():
        raise ValueError(f"is no file in {Path.cwd()}. Download the model's config.json first")
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"is larger than {LARGEST_FILE >> 20} MiB, so it is no config.json")
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise ValueError("holds no JSON object")
    return values


def _sizes(values: Values, form: ShapeForm) -> list[tuple[str, dict[str, Any]]]:
    """A name and the sizes for each shape. For decoder_layer they include options, such as
    has_bias."""
    if {"H", "I", "Hq", "Hkv", "D"} <= set(form.dimensions):
        left = set(form.dimensions) | (form.options.keys() - form.chosen.keys())
        layers = decoder_layers(values)
        return [("layer", {k: v for k, v in each.items() if k in left}) for each in layers]
    linears = linear_layers(values)
    if {"N", "K"} <= set(form.dimensions):
        return [(name, {"N": n, "K": k}) for name, n, k in linears]
    if not {"H", "I"} <= set(form.dimensions):
        raise ValueError("gives N and K, or H and I, and the operation has neither pair")
    if not (mlps := [("MLP", {"H": n, "I": k}) for name, n, k in linears if name == DOWN]):
        raise ValueError(
            f"has no MLP among its layers, which are {', '.join(n for n, *_ in linears)}"
        )
    return mlps


def _in_words(name: str, sizes: Mapping[str, Any], form: ShapeForm) -> str:
    shape = "x".join(str(size) for key, size in sizes.items() if key in form.dimensions)
    options = [f"{k} {str(v).lower()}" for k, v in sizes.items() if v and k in form.options]
    return f"{name} {shape}" + (f" with {' and '.join(options)}" if options else "")


def layer_entries(
    entry: Mapping[str, Any], form: ShapeForm, say: Callable[[str], None]
) -> list[dict[str, Any]]:
    """The entry once for each layer, with that layer's sizes in place of the model."""
    with at(KEY):
        path = Path(str(entry[KEY])).expanduser()
        path = path / "config.json" if path.is_dir() else path
        try:
            layers = _sizes(_read(path), form)
            sizes_of([n for _, sizes in layers for k, n in sizes.items() if k in form.dimensions])
        except ValueError as error:
            raise ValueError(f"{path} {error}") from None
    rest = {key: value for key, value in entry.items() if key != KEY}
    for key in rest:
        if form.dimension(key) in layers[0][1]:
            with at(key):
                raise ValueError("comes from the model, so leave it out")
    said = dict.fromkeys(_in_words(name, sizes, form) for name, sizes in layers)
    say(f"{path} stands for {', '.join(said)}.")
    return [sizes | rest for _, sizes in layers]
