"""The linear layers of a Hugging Face model, from the values in its config.json.

With transformers installed, they are those that it builds on the `meta` device. Without it, only
the families in FAMILIES are read. The tests hold those against transformers.
"""

import warnings
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

Values = Mapping[str, Any]
Layer = tuple[str, int, int]  # Its name, N and K.

MOST_BLOCKS = 1024
QKV, OUTPUT, GATE_AND_UP, UP, DOWN = "QKV", "attention output", "gate and up", "up", "down"
# Each family's heads, key heads and head size where a config leaves them out. A size of None
# follows from the others.
FAMILIES: dict[str, tuple[int, int | None, int | None]] = {
    "llama": (32, None, None),
    "mistral": (32, 8, None),
    "phi3": (32, None, None),
    "qwen2": (32, 32, None),
    "qwen3": (32, 32, 128),
    "gemma": (16, 16, 256),
    "gemma2": (8, 4, 256),
    "gemma3_text": (8, 4, 256),
    "gpt2": (12, None, None),
}
DECODERS = ("llama", "mistral", "qwen2", "qwen3")
USUAL_WINDOW = 4096
_ATTENTION_NAMES = {
    QKV: (
        "q_proj",
        "k_proj",
        "v_proj",
        "query",
        "key",
        "value",
        "qkv_proj",
        "query_key_value",
        "c_attn",
        "Wqkv",
    ),
    OUTPUT: ("o_proj", "out_proj", "dense", "c_proj"),
}
_MLP_NAMES = {
    GATE_AND_UP: ("gate_proj", "gate_up_proj"),
    UP: ("up_proj", "fc1", "c_fc", "fc_in", "dense_h_to_4h"),
    DOWN: ("down_proj", "fc2", "c_proj", "fc_out", "dense_4h_to_h"),
}
_GIVE_SIZES = "whose shapes must be given as sizes"


def _size(values: Values, name: str, default: int | None = None) -> int:
    if (value := default if values.get(name) is None else values[name]) is None:
        raise ValueError(f"has no {name}")
    if type(value) is not int or value < 1:
        raise ValueError(f"gives {name} as {value!r}, which should be a whole number from 1 up")
    return value


def head_sizes(values: Values) -> dict[str, int]:
    """Hq, Hkv and D, in a family of FAMILIES other than GPT-2."""
    usual_heads, usual_key_heads, usual_head_size = FAMILIES[values["model_type"]]
    heads = _size(values, "num_attention_heads", usual_heads)
    usual_key_heads = None if "num_key_value_heads" in values else usual_key_heads
    return {
        "Hq": heads,
        "Hkv": _size(values, "num_key_value_heads", usual_key_heads or heads),
        "D": _size(values, "head_dim", usual_head_size or _size(values, "hidden_size") // heads),
    }


def _windows(values: Values) -> list[int]:
    """Each that some layer has, with 0 for none."""
    if values["model_type"] == "llama" or values.get("sliding_window", True) is None:
        return [0]
    window = _size(values, "sliding_window", USUAL_WINDOW)
    if values["model_type"] == "mistral":
        return [window]
    if not values.get("use_sliding_window"):
        return [0]
    full = _size(values, "max_window_layers", 28) if values.get("max_window_layers") != 0 else 0
    slides = [
        index >= full for index in range(min(MOST_BLOCKS, _size(values, "num_hidden_layers", 32)))
    ]
    if kinds := values.get("layer_types"):
        slides = [kind == "sliding_attention" for kind in kinds]
    return sorted({window * each for each in slides})


def decoder_layers(values: Values) -> list[dict[str, Any]]:
    """The sizes and options of decoder_layer, for each kind of layer that the model has."""
    if (family := values.get("model_type")) not in DECODERS:
        raise ValueError(
            f"is of the family {family}, and a whole layer is read only from "
            f"{', '.join(DECODERS)}. Give its shapes as sizes"
        )
    biases = {"llama": ("attention_bias", "mlp_bias"), "qwen3": ("attention_bias",)}
    if given := [name for name in biases.get(family, ()) if values.get(name)]:
        raise ValueError(f"sets {given[0]}, and the operation has a bias only for Q, K and V")
    found = {"H": _size(values, "hidden_size"), "I": _size(values, "intermediate_size")}
    found |= head_sizes(values) | {"has_bias": family == "qwen2", "head_norm": family == "qwen3"}
    return [found | {"window": window} for window in _windows(values)]


def _layers_by_family(values: Values) -> list[Layer]:
    if values["model_type"] == "gemma3" and isinstance(values.get("text_config"), dict):
        values = {"model_type": "gemma3_text"} | values["text_config"]
    if (family := values["model_type"]) not in FAMILIES:
        raise ValueError(
            f"is of the family {family}. Install transformers and PyTorch to read it: "
            f"without them, only {', '.join(FAMILIES)} are read"
        )
    if family == "gpt2":
        hidden = _size(values, "n_embd")
        inner = _size(values, "n_inner", 4 * hidden)
        return [
            (QKV, 3 * hidden, hidden),
            (OUTPUT, hidden, hidden),
            (UP, inner, hidden),
            (DOWN, hidden, inner),
        ]
    hidden, inner = _size(values, "hidden_size"), _size(values, "intermediate_size")
    heads, key_heads, head_size = head_sizes(values).values()
    return [
        (QKV, (heads + 2 * key_heads) * head_size, hidden),
        (OUTPUT, hidden, heads * head_size),
        (GATE_AND_UP, 2 * inner, hidden),
        (DOWN, hidden, inner),
    ]


def _built_on_meta(values: Values) -> Any:
    """The model's text decoder. No code that a config names is run."""
    import torch
    import transformers

    if (family := values["model_type"]) not in transformers.CONFIG_MAPPING:
        raise ValueError(
            f"is of the family {family}, which transformers {transformers.__version__} does not "
            "know. Give its shapes as sizes"
        )
    own = {k: v for k, v in values.items() if k not in ("auto_map", "quantization_config")}
    try:
        with warnings.catch_warnings(action="ignore"), torch.device("meta"):
            config = transformers.CONFIG_MAPPING[family].from_dict(own)
            if config.is_encoder_decoder:
                raise ValueError(f"it has an encoder and a decoder, {_GIVE_SIZES}")
            config = config.get_text_config()
            if (getattr(config, "num_hidden_layers", 0) or 0) > MOST_BLOCKS:
                raise ValueError(f"it has over {MOST_BLOCKS:,} layers")
            return transformers.AutoModel.from_config(
                config, attn_implementation="eager", trust_remote_code=False
            )
    except Exception as error:
        said = " ".join(str(error).split())[:300]
        raise ValueError(f"cannot be read as a {family} by transformers: {said}") from None


def _gemms_of(module: Any, path: str) -> Iterator[Layer]:
    """The module's own linear layers. Q, K and V are one GEMM, and so are gate and up."""
    sizes = {}
    for name, child in module.named_children():
        kinds = {kind.__name__ for kind in type(child).__mro__}
        if kinds & {"Linear", "Conv1D"}:  # GPT-2's Conv1D is a linear layer, stored transposed.
            sizes[name] = child.weight.shape[:: -1 if "Conv1D" in kinds else 1]
    is_attention = "att" in path.lower()
    names = {
        n: role
        for role, role_names in (_ATTENTION_NAMES if is_attention else _MLP_NAMES).items()
        for n in role_names
    }
    if "gate_proj" in sizes and "up_proj" in sizes:
        names["up_proj"] = GATE_AND_UP
    if "cross" in path.lower() or any(n in sizes for n in ("kv_a_proj_with_mqa", "kv_b_proj")):
        names = {}  # Its Q does not share its input with K and V.
    joined: dict[tuple[str, int], int] = {}
    for name, (n, k) in sizes.items():
        role = names.get(name) or f"{path}.{name}".lstrip(".")
        joined[role, k] = n + (joined.get((role, k), 0) if role in (QKV, GATE_AND_UP) else 0)
    return ((role, n, k) for (role, k), n in joined.items())


def _layers_by_building(model: Any) -> list[Layer]:
    import torch

    stacks = (module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    blocks: Any = max(
        stacks, key=lambda stack: sum(p.numel() for p in stack.parameters()), default=()
    )
    layers: list[Layer] = []
    for path, module in (pair for block in blocks for pair in block.named_modules()):
        if "expert" in f"{path} {type(module).__name__}".lower():
            raise ValueError(f"has a mixture of experts, {_GIVE_SIZES}")
        layers += _gemms_of(module, path)
    if not layers:
        raise ValueError("has no stack of blocks with linear layers")
    return list(dict.fromkeys(layers))


def linear_layers(values: Values) -> list[Layer]:
    """The linear layers of the model's blocks, each once. Raises ValueError with the rest of a
    sentence that starts with the file."""
    if not isinstance(values.get("model_type"), str):
        raise ValueError("has no model_type, which says what layers its sizes are those of")
    if find_spec("transformers") and find_spec("torch"):
        return _layers_by_building(_built_on_meta(values))
    return _layers_by_family(values)
