"""A Hugging Face config.json under `shapes`."""

import json

import pytest

from ridgepoint.config import model_layers
from ridgepoint.config.model_layers import FAMILIES, linear_layers
from ridgepoint.errors import UserError

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
ITS_GEMMS = ["6144x4096", "4096x4096", "28672x4096", "4096x14336"]


@pytest.fixture
def without_transformers(monkeypatch):
    monkeypatch.setattr(model_layers, "find_spec", lambda name: None)


@pytest.fixture
def planned(plan, write, without_transformers):
    def planned(model, /, operation="gemm_fp8", **entry):
        write("a model/config.json", model if isinstance(model, bytes) else json.dumps(model))
        shapes = {"model": "a model/config.json", "M": 16} | entry
        experiment = {"name": "a", "operation": operation, "shapes": shapes, "variants": ["naive"]}
        return plan(json.dumps({"device": "cpu", "experiments": [experiment]}))

    return planned


def cases(run):
    return [str(check.cases[0]) for check in run.experiments[0].checks]


@pytest.mark.parametrize(
    ("model", "gemms"),
    [
        (LLAMA, ITS_GEMMS),
        (json.dumps(LLAMA).encode("utf-8-sig"), ITS_GEMMS),
        (json.dumps(LLAMA).encode("utf-16"), ITS_GEMMS),
        ({"model_type": "gemma3", "text_config": LLAMA | {"head_dim": None}}, ITS_GEMMS),
        (LLAMA | {"head_dim": 64}, ["3072x4096", "4096x2048", *ITS_GEMMS[2:]]),
        (LLAMA | {"model_type": "gemma2"}, ["12288x4096", "4096x8192", *ITS_GEMMS[2:]]),
        (
            {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_inner": None},
            ["2304x768", "768x768", "3072x768", "768x3072"],
        ),
    ],
)
def test_a_model_stands_for_its_gemms(planned, model, gemms):
    assert cases(planned(model)) == [f"16x{sizes}" for sizes in gemms]


def test_the_other_sizes_and_options_apply_to_each_layer(planned, plan, tmp_path):
    run = planned(LLAMA, "mlp_fp8", model="a model", M=[1, 64], scaling="block")
    assert cases(run) == ["1x4096x14336", "64x4096x14336"]
    assert run.experiments[0].checks[0].cases[0].options["scaling"] == "block"
    assert cases(planned(LLAMA, "lora", R=8))[0] == "16x6144x4096x8"
    (tmp_path / "a model" / "config.json").unlink()
    assert plan(json.dumps(run.config)).checks.keys() == run.checks.keys()


@pytest.mark.parametrize(
    ("more", "entry", "options"),
    [
        ({}, {}, [(False, False, 0)]),
        ({"model_type": "qwen2", "sliding_window": 99}, {}, [(True, False, 0)]),
        ({"model_type": "qwen2"}, {"has_bias": False}, [(False, False, 0)]),
        ({"model_type": "mistral"}, {}, [(False, False, 4096)]),
        ({"model_type": "mistral", "sliding_window": None}, {}, [(False, False, 0)]),
        (
            {"model_type": "qwen3", "use_sliding_window": True, "sliding_window": 99},
            {},
            [(False, True, 0), (False, True, 99)],
        ),
    ],
)
def test_a_model_stands_for_its_whole_layer(plan, write, more, entry, options):
    write("config.json", json.dumps(LLAMA | more))
    shapes = {"model": "config.json", "B": 2, "S": 512} | entry
    experiment = {"name": "a", "operation": "decoder_layer", "shapes": shapes, "peers": []}
    run = plan(json.dumps({"device": "cpu", "experiments": [experiment]}))
    found = [check.cases[0] for each in run.experiments for check in each.checks]
    assert set(map(str, found)) == {"2x512x4096x14336x32x8x128"}
    assert [
        tuple(c.options[n] for n in ("has_bias", "head_norm", "window")) for c in found
    ] == options


@pytest.mark.parametrize(
    ("model", "entry", "message"),
    [
        (LLAMA, {"model": "meta-llama/Llama-3"}, "Download the model's config.json"),
        (b"{", {}, "is not JSON"),
        (b"[" * 100_000, {}, "is not JSON"),
        ([], {}, "holds no JSON object"),
        ({"r": 8}, {}, "has no model_type"),
        (LLAMA | {"num_attention_heads": 0}, {}, "gives num_attention_heads as 0"),
        (LLAMA | {"model_type": "mixtral"}, {}, "is of the family mixtral. Install transformers"),
        (LLAMA, {"n": 5}, "n: comes from the model"),
        (LLAMA, {"operation": "lora"}, "also needs R"),
        (LLAMA, {"operation": "cross_entropy"}, "neither pair"),
        (LLAMA | {"model_type": "gemma"}, {"operation": "decoder_layer"}, "read only from llama"),
        (LLAMA | {"mlp_bias": True}, {"operation": "decoder_layer"}, "sets mlp_bias"),
    ],
    ids=range(12),
)
def test_a_mistake_is_named(planned, model, entry, message):
    with pytest.raises(UserError, match=f"config.yaml:1: .*{message}"):
        planned(model, **entry)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"num_attention_heads": 64},
        {"num_attention_heads": 16, "num_key_value_heads": 2},
        {"num_key_value_heads": 4, "head_dim": 96},
    ],
)
def test_a_family_that_is_read_without_transformers_agrees_with_it(family, given):
    pytest.importorskip("transformers")
    values = {"model_type": family, "hidden_size": 2048, "intermediate_size": 5120} | given
    if family == "gpt2":
        values = {"model_type": family, "n_embd": 768, "n_inner": given.get("head_dim")}
    assert sorted(model_layers._layers_by_family(values)) == sorted(linear_layers(values))


@pytest.mark.parametrize(
    ("family", "sizes", "layers"),
    [
        ("falcon", {"hidden_size": 4544, "num_attention_heads": 71}, {"QKV": 4672, "up": 18176}),
        (
            "qwen3_5_text",
            {"hidden_size": 5120, "num_attention_heads": 24, "num_key_value_heads": 4},
            {"QKV": 14336},
        ),
        ("opt", {"hidden_size": 768, "ffn_dim": 3072}, {"QKV": 2304, "up": 3072, "down": 768}),
        ("arcee", {"hidden_size": 2560, "intermediate_size": 18432}, {"up": 18432}),
    ],
)
def test_other_families_are_read_from_their_layers(family, sizes, layers):
    pytest.importorskip("transformers")
    found = {name: n for name, n, _ in linear_layers({"model_type": family} | sizes)}
    assert layers.items() <= found.items()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model_type": "ernie4_5_moe"}, "a mixture of experts"),
        ({"model_type": "chatglm", "auto_map": {"AutoModel": "a.B"}}, "family chatglm"),
        ({"model_type": "t5"}, "an encoder and a decoder"),
        (LLAMA | {"num_hidden_layers": 10**9}, "over 1,024 layers"),
        (LLAMA | {"num_attention_heads": 0}, "cannot be read as a llama"),
    ],
)
def test_what_transformers_cannot_give_is_refused_by_name(values, message):
    pytest.importorskip("transformers")
    with pytest.raises(ValueError, match=message):
        linear_layers(values)
