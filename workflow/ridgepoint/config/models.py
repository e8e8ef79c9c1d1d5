"""The form of the config. docs/config.schema.json is generated from these models."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SkipValidation, TypeAdapter, field_validator

from ridgepoint.config.layers import Layer, holds_an_anchor, plain_value
from ridgepoint.spec.card import CPU, slug
from ridgepoint.spec.declarations import Callables, Kernels
from ridgepoint.spec.fields import (
    NOT_EMPTY,
    Model,
    Names,
    Seconds,
    Size,
    Sizes,
    Text,
    Values,
    Whole,
    as_list,
    one_or_many,
)

Mode = Literal["serial", "chained", "activated", "warm", "flushed", "sustained"]
Cache = Literal["cold", "resident"]
LEAST_L2_MULTIPLE = 3  # Moving this many times L2 replaces all that it held.


def _names_alone(value: Any) -> Any:
    names = as_list(value)
    return dict.fromkeys(names) if all(isinstance(name, str) for name in names) else value


# Checked in shapes.py and presets.py, which know the operation.
Shape = dict[str, Sizes | str | float | bool] | dict[str, dict[str, Size | bool]] | str | int
Product = dict[str, Values] | None
Sweeps = dict[str, Annotated[list[Product], NOT_EMPTY, one_or_many(Product)]]


class Guided(Model):
    strategy: Literal["guided"]
    trials: Size
    """For each variant at each shape."""


def _number_or_map(value: Any) -> Any:
    """Validates one form only, so that a mistake gets one message."""
    if isinstance(value, dict):
        return Guided.model_validate(value)
    return value if value is None else TypeAdapter(Size).validate_python(value)


class Experiment(Model):
    name: Text
    """Any text, different for each experiment."""
    operation: str
    """One of ours, the folder of one of yours, or a file in KernelBench's form."""
    shapes: Annotated[list[SkipValidation[Any]], NOT_EMPTY, one_or_many(Shape)] = [{}]
    """A map from dimension to sizes, a text such as 16x14336x4096, a CSV file, a preset, or a
    map with the `model` of a config.json. Not needed where every dimension has a default."""
    options: dict[str, Any] = {}
    """One value for each of the operation's options."""
    variants: Annotated[Sweeps, BeforeValidator(_names_alone, Sweeps | Names)] | None = None
    """A map from variant to sweep, or a list of names. All, if left out."""
    kernels: Kernels = {}
    """Your own CUDA kernels, by name."""
    callables: Callables = {}
    """Your own Python functions, by name."""
    peers: Annotated[Sweeps, BeforeValidator(_names_alone, Sweeps | Names)] | None = None
    """The operation's libraries and references: a list of names, or a map as for variants."""
    modes: Annotated[list[Mode], NOT_EMPTY, one_or_many(Mode)] = ["serial", "chained"]
    cache: Cache = "cold"
    """cold: no operand is in L2. resident: only constants are cold, as in a model."""
    compare: Names = []
    """Parameters whose values are ranked and drawn as separate series."""
    search: Annotated[Size | Guided | None, BeforeValidator(_number_or_map)] = None
    """Try at most this many candidates of each variant, and drop clear losers early. A number
    draws them at random. A guided search chooses each from the times so far."""
    breakdown: bool = False
    """Also time each launch of the leaders that make several, and plot those times."""
    l2_multiple: Annotated[Whole, Field(ge=LEAST_L2_MULTIPLE)] = LEAST_L2_MULTIPLE
    """The untimed calls before each sample move this many times L2."""
    budget_s: Seconds | None = None
    """In place of the config's own, for this experiment's races."""


class DeclaredCard(Model):
    name: Text
    """As the driver gives it: `ridgepoint doctor` on a node with that card says it."""
    arch: str
    """Such as sm_90a."""

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, value: str) -> str:
        if slug(value) in ("", CPU.slug, "recorded"):
            raise ValueError("should be a GPU's name, such as NVIDIA H100 80GB HBM3")
        return value.strip()

    @field_validator("arch")
    @classmethod
    def _known_arch(cls, value: str) -> str:
        if not (found := re.fullmatch(r"sm_(\d{2,3})a?", value.lower())) or int(found[1]) < 80:
            raise ValueError("should be sm_80 or later, such as sm_90a")
        return f"sm_{found[1]}" + ("a" if found[1] == "90" else "")


class Config(Model):
    device: Text = "auto"
    """auto, cpu, or a CUDA device index."""
    card: DeclaredCard | None = None
    """The GPU to plan for, on a machine that has none. Each job verifies it."""
    seed: Annotated[Whole, Field(ge=0)] = 0
    label: Text = "first"
    """Change it to measure the same things again."""
    timeout_s: Seconds = 60.0
    """How long one call or one timing sample may take."""
    budget_s: Seconds = 10.0
    """How long one race may go on sampling."""
    only: Text | None = None
    """EXPERIMENT or EXPERIMENT/VARIANT."""
    experiments: Annotated[list[Experiment], NOT_EMPTY, one_or_many(Experiment)]

    @field_validator("device")
    @classmethod
    def _known_device(cls, value: str) -> str:
        if value.lower() not in ("auto", "cpu") and not value.isdecimal():
            raise ValueError("should be auto, cpu or a CUDA device index")
        return value.lower()


def _keeps_anchors(key: str, value: Any) -> bool:
    """Whether this is a user's top-level key that only holds YAML anchors. A misspelling of one
    of our keys never counts as that."""
    return not get_close_matches(key.lower(), Config.model_fields, 1, 0.8) and holds_an_anchor(
        value
    )


def validate(layers: Sequence[Layer]) -> Config:
    merged = {
        str(key): plain_value(value)
        for layer in layers
        for key, value in layer.content.items()
        if not _keeps_anchors(str(key), value)
    }
    return Config(**merged)


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    del schema["required"]  # Any file may leave a key to another.
    return schema | {"title": "ridgepoint config", "patternProperties": {"^x-": {}}}
