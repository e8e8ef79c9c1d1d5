"""The shapes of a model's layers, from its Hugging Face config.json."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ridgepoint.config.shape_form import ShapeForm, sizes_of
from ridgepoint.spec.mistakes import at

KEY = "model"
LARGEST_FILE = 1 << 24
# Each size, under the names that the families of models give it.
_HIDDEN = ("hidden_size", "n_embd", "d_model")
_INTERMEDIATE = ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size")
_HEADS = ("num_attention_heads", "n_head", "n_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "multi_query_group_num")
_ACTIVATION = ("hidden_act", "hidden_activation", "activation_function")
_OTHER_LAYERS = {
    "a mixture of experts": ("num_local_experts", "num_experts", "n_routed_experts"),
    "latent attention": ("kv_lora_rank",),
}


@dataclass(frozen=True)
class ModelConfig:
    values: Mapping[str, Any]

    def first(self, names: tuple[str, ...]) -> str | None:
        return next((name for name in names if self.values.get(name) is not None), None)

    def size(self, names: tuple[str, ...], default: int | None = None) -> int:
        if (name := self.first(names)) is None:
            if default is None:
                raise ValueError(f"has no {names[0]}, so it is no config of a transformer")
            return default
        value = self.values[name]
        if type(value) is not int or value < 1:
            raise ValueError(f"gives {name} as {value!r}, which should be a whole number from 1 up")
        return value

    @property
    def hidden(self) -> int:
        return self.size(_HIDDEN)

    @property
    def intermediate(self) -> int:
        """GPT-2 and its like leave it out where it is four times the hidden size."""
        return self.size(_INTERMEDIATE, 4 * self.hidden if "n_embd" in self.values else None)

    @property
    def is_gated(self) -> bool:
        """A config does not say. SiLU comes with a gate, and so does Gemma's GELU."""
        activation = str(self.values.get(self.first(_ACTIVATION) or "")).lower()
        is_gemma = str(self.values.get("model_type")).startswith("gemma")
        return is_gemma or activation in ("silu", "swish", "swiglu", "geglu")

    def projections(self) -> dict[str, tuple[int, int]]:
        """N and K of each GEMM, with Q, K and V as one, and gate and up as one."""
        hidden, inner, heads = self.hidden, self.intermediate, self.size(_HEADS)
        head = self.size(("head_dim",), hidden // heads)
        kv_heads = self.size(_KV_HEADS, 1 if self.values.get("multi_query") else heads)
        return {
            "QKV": ((heads + 2 * kv_heads) * head, hidden),
            "attention output": (hidden, heads * head),
            **({"gate and up": (2 * inner, hidden)} if self.is_gated else {"up": (inner, hidden)}),
            "down": (hidden, inner),
        }


def names_a_model(entry: Any, form: ShapeForm) -> bool:
    is_ours = KEY not in form.options and form.dimension(KEY) is None
    return isinstance(entry, dict) and KEY in entry and is_ours


def _read(path: Path) -> ModelConfig:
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
    of_text = values.get("text_config")  # A model that also sees has its decoder there.
    config = ModelConfig(of_text if isinstance(of_text, dict) else values)
    for what, names in _OTHER_LAYERS.items():
        if name := next((name for name in names if config.values.get(name)), None):
            raise ValueError(f"has {what} ({name}), whose shapes must be given as sizes")
    return config


def _layers(config: ModelConfig, form: ShapeForm) -> dict[str, dict[str, int]]:
    if {"N", "K"} <= set(form.dimensions):
        return {name: {"N": n, "K": k} for name, (n, k) in config.projections().items()}
    if {"H", "I"} <= set(form.dimensions):
        return {"MLP": {"H": config.hidden, "I": config.intermediate}}
    raise ValueError("gives N and K, or H and I, and the operation has neither pair")


def layer_entries(
    entry: Mapping[str, Any], form: ShapeForm, say: Callable[[str], None]
) -> list[dict[str, Any]]:
    """The entry once for each layer, with that layer's sizes in place of the model."""
    with at(KEY):
        path = Path(str(entry[KEY])).expanduser()
        path = path / "config.json" if path.is_dir() else path
        try:
            layers = _layers(_read(path), form)
            sizes_of([size for sizes in layers.values() for size in sizes.values()])
        except ValueError as error:
            raise ValueError(f"{path} {error}") from None
    rest = {key: value for key, value in entry.items() if key != KEY}
    for key in rest:
        if form.dimension(key) in next(iter(layers.values())):
            with at(key):
                raise ValueError("comes from the model, so leave it out")
    said = (f"{name} {'x'.join(map(str, sizes.values()))}" for name, sizes in layers.items())
    say(f"{path} stands for {', '.join(said)}.")
    return [rest | sizes for sizes in layers.values()]
