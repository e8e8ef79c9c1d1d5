"""After save_pretrained, `load` gives the same model, and from_pretrained the right one or none."""

import copy
import json

import pytest

from support.models import distance, outputs, tiny, torch, transformers

rp = pytest.importorskip("ridgepoint.torch")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::ridgepoint.torch.ConversionWarning"),
]

WIDE = {"hidden_size": 128, "intermediate_size": 384, "head_dim": 64}
from_pretrained = transformers.AutoModelForCausalLM.from_pretrained


def saved(model, folder):
    """The method that the folder's config names."""
    model.save_pretrained(folder, max_shard_size="20KB")
    assert torch.equal(outputs(rp.load(folder, device="cpu")), outputs(model))
    assert not hasattr(model.config, "quantization_config")
    return json.loads((folder / "config.json").read_text())["quantization_config"].get(
        "quant_method"
    )


@pytest.mark.parametrize(
    ("sizes", "to", "options"),
    [
        ({}, "fp8", {}),
        (WIDE, "fp8", {}),
        (WIDE, "fp8", {"scaling": "block", "fuse_mlps": False}),
        ({"tie_word_embeddings": True}, "fp8", {"scaling": "tensor"}),
        ({"mlp_bias": True}, "fp8", {"scaling": "channel", "skip": "lm_head"}),
        (WIDE, "w4", {}),
        ({"attention_bias": True}, "w4", {"group": 32, "zero_points": True}),
    ],
)
def test_compressed_tensors_reads_what_is_saved(tmp_path, sizes, to, options):
    model = rp.convert(tiny(**sizes), to, **options)
    assert saved(model, tmp_path) == "compressed-tensors"
    pytest.importorskip("compressed_tensors")
    with torch.no_grad():
        found = outputs(from_pretrained(tmp_path))
    assert distance(found, outputs(model)) < (0.09 if to == "fp8" else 0.02)


def test_a_head_that_transformers_renames_is_read_as_quantised(tmp_path):
    pytest.importorskip("compressed_tensors")
    saved(model := rp.convert(tiny("gpt_neox")), tmp_path)
    assert distance(outputs(from_pretrained(tmp_path)), outputs(model)) < 0.09


def test_a_short_last_group_is_saved_as_gptq(tmp_path):
    assert saved(rp.convert(tiny(), "w4", zero_points=True), tmp_path) == "gptq"


def test_a_part_converted_alone_and_mixed_formats_are_saved(tmp_path):
    model = tiny()
    rp.convert(model.model.layers[0].mlp, "w4", group=32)
    model.lm_head = rp.Fp8Linear.from_linear(model.lm_head)
    assert saved(copy.deepcopy(model), tmp_path) == "compressed-tensors"


def test_layers_that_transformers_renames_keep_their_published_names(tmp_path):
    text, vision = (tiny(*each).config for each in (("llama",), ("clip_vision_model", "AutoModel")))
    config = transformers.LlavaConfig(vision_config=vision, text_config=text, image_token_index=1)
    model = rp.convert(transformers.LlavaForConditionalGeneration(config).bfloat16().eval())
    saved(model, tmp_path)
    assert "language_model.model.layers.0.mlp.up_proj" in (tmp_path / "config.json").read_text()


@pytest.mark.parametrize("mixes", [False, True])
def test_what_no_format_holds_is_saved_so_that_from_pretrained_raises(tmp_path, mixes):
    model = rp.convert(tiny("gpt2"), "w4", only="attn") if mixes else tiny("gpt2")
    assert saved(rp.convert(model, "fp8"), tmp_path) is None
    with pytest.raises(ValueError, match="quant_method"):
        from_pretrained(tmp_path)


def test_an_mlp_whose_blocks_fit_no_format_is_refused_by_name(tmp_path):
    model = rp.convert(tiny(**WIDE))
    model.model.layers[0].mlp.gate_up_scale[1] *= 2  # As an earlier release rounded it.
    with pytest.raises(ValueError, match=r"layers\.0\.mlp: its blocks of 64 rows"):
        model.save_pretrained(tmp_path)


@pytest.mark.parametrize(("family", "first"), [("llama", "[qv]_proj"), ("gpt2", "c_attn")])
def test_peft_and_load_read_the_adapters(tmp_path, family, first):
    base = tiny(family, dtype=torch.float32)
    model = rp.convert(copy.deepcopy(base), "lora", only=first, rank=4, alpha=8)
    rp.convert(model, "lora", only="mlp", rank=8)
    for each in (each for each in model.parameters() if each.requires_grad):
        torch.nn.init.normal_(each, std=0.2)
    wanted = outputs(model)
    assert distance(outputs(base), wanted) > 0.1
    model.save_pretrained(tmp_path / "whole")
    assert torch.equal(outputs(rp.load(tmp_path / "whole", device="cpu")), wanted)
    with pytest.raises(FileExistsError, match="adapter_config"):
        rp.convert(copy.deepcopy(base), "w4").save_pretrained(tmp_path / "whole")

    peft = pytest.importorskip("peft")
    assert distance(outputs(from_pretrained(tmp_path / "whole")), wanted) < 0.01
    rp.save_adapters(model, tmp_path / "adapters")
    adapted = peft.PeftModel.from_pretrained(base, tmp_path / "adapters")
    assert distance(outputs(adapted), wanted) < 0.01
