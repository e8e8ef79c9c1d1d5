"""A Hugging Face config.json under `shapes`."""

import json

import pytest

from ridgepoint.errors import UserError

LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_act": "silu",
}
ITS_GEMMS = ["6144x4096", "4096x4096", "28672x4096", "4096x14336"]


@pytest.fixture
def planned(plan, write):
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
        ({"hidden_size": 8, "text_config": LLAMA | {"head_dim": None}}, ITS_GEMMS),
        (LLAMA | {"head_dim": 64}, ["3072x4096", "4096x2048", *ITS_GEMMS[2:]]),
        (LLAMA | {"hidden_act": "gelu_pytorch_tanh", "model_type": "gemma2"}, ITS_GEMMS),
        (
            {"n_embd": 768, "n_head": 12, "n_inner": None},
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
    ("model", "entry", "message"),
    [
        (LLAMA, {"model": "meta-llama/Llama-3"}, "Download the model's config.json"),
        (b"{", {}, "is not JSON"),
        (b"[" * 100_000, {}, "is not JSON"),
        ([], {}, "holds no JSON object"),
        ({"r": 8}, {}, "has no hidden_size"),
        (LLAMA | {"num_attention_heads": 0}, {}, "gives num_attention_heads as 0"),
        (LLAMA | {"num_local_experts": 8}, {}, "a mixture of experts"),
        (LLAMA, {"n": 5}, "n: comes from the model"),
        (LLAMA, {"operation": "lora"}, "also needs R"),
        (LLAMA, {"operation": "cross_entropy"}, "neither pair"),
    ],
    ids=range(10),
)
def test_a_mistake_is_named(planned, model, entry, message):
    with pytest.raises(UserError, match=f"config.yaml:1: .*{message}"):
        planned(model, **entry)
