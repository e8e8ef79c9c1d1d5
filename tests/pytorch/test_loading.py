"""`load` on checkpoints that compressed-tensors and transformers write, and on files made from the
definitions of the formats whose libraries need a card or another PyTorch."""

import copy
import json

import pytest

from support.models import REAL_MODEL, distance, outputs, real_model, tiny, torch, transformers

rp = pytest.importorskip("ridgepoint.torch")
safetensors = pytest.importorskip("safetensors.torch")
pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 64}
E4M3 = torch.float8_e4m3fn


def words(values, columns=range(8)):
    """Nibble i of word j holds column 8j + columns[i]."""
    return sum(values[:, c::8].int() << 4 * i for i, c in enumerate(columns)).contiguous()


def fp8(rows, columns, scale_name, shape=None, input_scale=None):
    """Scales of very different sizes, so that a wrong one shows."""

    def quantise(w):
        down, across = rows or len(w), columns or w.shape[1]
        largest = w.unflatten(1, (-1, across)).unflatten(0, (-1, down)).abs().amax((1, 3))
        scales = largest / 448 * 2 ** (3 * torch.rand_like(largest))
        each = scales.repeat_interleave(down, 0).repeat_interleave(across, 1)
        values = (w / each).to(E4M3)
        tensors = {"weight": values, scale_name: scales if shape is None else scales.view(shape)}
        if input_scale:
            tensors["input_scale"] = torch.tensor(input_scale)
        return tensors, values.float() * each

    return quantise


def four_bits(w, size, order):
    """Values, zero points and scales with a row for each input or group, and their weights."""
    g_idx = (torch.arange(w.shape[1]) // size)[order(w.shape[1])]
    groups = range(int(g_idx.max()) + 1)
    low, high = (
        torch.stack([f(w.T[g_idx == g], 0) for g in groups]) for f in (torch.amin, torch.amax)
    )
    scales = ((high - low) / 15).half()
    zeros = (-low / scales).round()
    zeros[0, 2] = 0  # In the format gptq, it borrows from its neighbour.
    bits = ((w.T / scales[g_idx]).round() + zeros[g_idx]).clamp(0, 15)
    return bits, zeros, scales, g_idx.int(), ((bits - zeros[g_idx]) * scales[g_idx]).T


def gptq(size, less=1, order=torch.arange, has_g_idx=True):
    def quantise(w):
        bits, zeros, scales, g_idx, wide = four_bits(w, size, order)
        tensors = {"qweight": words(bits.T).T, "qzeros": words(zeros) - less * 0x11111111}
        tensors |= {"scales": scales, "bias": torch.zeros(len(w)).half()}  # As AutoGPTQ has it.
        return tensors | ({"g_idx": g_idx} if has_g_idx else {}), wide

    return quantise


def awq(w):
    bits, zeros, scales, _, wide = four_bits(w, 64, torch.arange)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    return {"qweight": words(bits, order), "qzeros": words(zeros, order), "scales": scales}, wide


def in_order_of_activations(w):
    """As compressed-tensors wrote it until it dropped weight_g_idx."""
    bits, zeros, scales, g_idx, wide = four_bits(w, 32, torch.randperm)
    tensors = {"weight_packed": words(bits.T), "weight_scale": scales.T, "weight_g_idx": g_idx}
    return tensors | {
        "weight_zero_point": words(zeros).T,
        "weight_shape": torch.tensor(w.shape),
    }, wide


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False}
PACKED = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
FORMATS = {
    "block": (
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        fp8(128, 128, "weight_scale_inv"),
    ),
    "tensor": (
        {"quant_method": "fp8", "activation_scheme": "dynamic"},
        fp8(0, 0, "weight_scale", ()),
    ),
    "static": (
        {"quant_method": "fp8", "activation_scheme": "static"},
        fp8(0, 0, "weight_scale", (), 0.5 / 448),
    ),
    "fbgemm": (
        {"quant_method": "fbgemm_fp8", "activation_scale_ub": 0.5},
        fp8(1, 0, "weight_scale"),
    ),
    "gptq": (GPTQ, gptq(32)),
    "gptq_v2": (GPTQ | {"checkpoint_format": "gptq_v2"}, gptq(32, less=0)),
    "desc_act": (GPTQ | {"desc_act": True}, gptq(32, order=torch.randperm)),
    "short_group": (GPTQ | {"group_size": 96}, gptq(96, has_g_idx=False)),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"}, awq),
    "actorder": (
        PACKED | {"config_groups": {"a": {"targets": ["Linear"], "weights": INT4}}},
        in_order_of_activations,
    ),
}


@torch.no_grad()
def publish(model, folder, config, quantise, skip="lm_head", rename=str):
    """Writes two shards, and gives the model the weights that they define."""
    state = {name: each.clone() for name, each in model.state_dict().items()}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and skip not in name:
            tensors, wide = quantise(state.pop(f"{name}.weight").float())
            state = {f"{name}.{key}": each.contiguous() for key, each in tensors.items()} | state
            layer.weight.data = wide
    model.config.architectures = [type(model).__name__]
    content = model.config.to_dict() | {"quantization_config": config}
    (folder / "config.json").write_text(json.dumps(content))
    state = {rename(name): each for name, each in state.items()}
    shards = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(state)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for shard in set(shards.values()):
        safetensors.save_file({n: state[n] for n in state if shards[n] == shard}, folder / shard)
    return model.float()


def weights_of(model):
    found = {}
    for name, module in model.named_modules():
        if isinstance(module, rp.Fp8Mlp):
            parts = zip(("gate", "up", "down"), module.fp8_layers(), strict=True)
            found |= {f"{name}.{part}_proj": each.dequantised().cpu() for part, each in parts}
        elif isinstance(module, rp.Fp8Linear | rp.W4Linear):
            found[name] = module.dequantised().cpu()
    return found


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_keeps_its_weights_through_loading_and_saving(tmp_path, device, name):
    plain = publish(tiny("qwen2", **SIZES), tmp_path, *FORMATS[name])
    model = rp.load(tmp_path, device=device)
    found = weights_of(model)
    assert len(found) == 7 and model.dtype == torch.bfloat16
    for layer_name, weight in found.items():
        assert torch.equal(weight, plain.get_submodule(layer_name).weight)
        if name in ("static", "fbgemm"):  # Both saturate at a half.
            hook = plain.get_submodule(layer_name).register_forward_pre_hook
            hook(lambda _, given: given[0].clamp(-0.5, 0.5))
    is_fp8 = name in ("block", "tensor", "static", "fbgemm")
    assert isinstance(model.model.layers[0].mlp, rp.Fp8Mlp) == is_fp8
    assert distance(outputs(model), outputs(plain)) < (0.07 if is_fp8 else 0.02)

    model.save_pretrained(tmp_path / "again")
    assert torch.equal(outputs(rp.load(tmp_path / "again", device=device)), outputs(model))
    assert "quant_method" in (tmp_path / "again" / "config.json").read_text()


@pytest.mark.parametrize("scheme", ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W4A16", "W4A16_ASYM"])
@torch.no_grad()
def test_what_compressed_tensors_writes(tmp_path, scheme):
    library = pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization import apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    model = tiny(**SIZES)
    config = library.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for layer in (each for each in model.modules() if hasattr(each, "weight_scale")):
        down, across = (*layer.weight_scale.shape, 1)[:2]
        groups = layer.weight.unflatten(1, (across, -1)).unflatten(0, (down, -1))
        ends, weights = (
            (groups.amin((1, 3)), groups.amax((1, 3))),
            layer.quantization_scheme.weights,
        )
        for name, value in zip(
            ("scale", "zero_point"), calculate_qparams(*ends, weights), strict=True
        ):
            if (kept := getattr(layer, f"weight_{name}", None)) is not None:
                kept.copy_(value.view(kept.shape))
        getattr(layer, "input_scale", torch.ones(1)).fill_(1 / 256)
    wanted = outputs(model)
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    loaded = rp.load(tmp_path, device="cpu")
    assert distance(outputs(loaded), wanted) < (0.08 if "FP8" in scheme else 0.02)
    compressor.decompress_model(model)
    for name, weight in weights_of(loaded).items():
        assert torch.equal(weight.bfloat16(), model.get_submodule(name).weight)


def test_a_layer_that_the_model_reads_is_held_wide_and_named(tmp_path):
    plain = publish(tiny("t5", "AutoModelForSeq2SeqLM"), tmp_path, *FORMATS["gptq_v2"])
    with pytest.warns(rp.ConversionWarning, match="wo: has its weight read by T5"):
        model = rp.load(tmp_path, device="cpu")
    assert distance(outputs(model), outputs(plain)) < 0.03


def test_the_scales_of_fp16_take_a_large_input_of_bf16(tmp_path, device):
    plain = publish(tiny(), tmp_path, *FORMATS["gptq"])
    x = torch.full((1, 32), 1e5, dtype=torch.bfloat16)
    found = rp.load(tmp_path, device=device).model.layers[0].mlp.up_proj(x.to(device))
    assert distance(found.float(), plain.model.layers[0].mlp.up_proj(x.float())) < 0.01


INT8 = {"type": "int", "num_bits": 8, "strategy": "channel"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "names no quantisation"),
        ({"quant_method": "bitsandbytes"}, "its quant_method is bitsandbytes"),
        (GPTQ | {"bits": 8}, "bits is 8"),
        (GPTQ | {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        (GPTQ | {"group_size": 64}, "_proj: scales: has 2 groups"),
        (GPTQ | {"desc_act": True}, "_proj: has no g_idx"),
        ({"quant_method": "awq", "version": "gemv"}, "version is 'gemv'"),
        ({"quant_method": "fp8", "weight_block_size": [64, 64]}, r"is \[64, 64\]"),
        ({"quant_method": "fp8"}, "_proj: has no weight_scale_inv"),
        (PACKED | {"config_groups": {"a": {"weights": INT8}}}, "weights of int8"),
        (PACKED | {"transform_config": {"a": 1}}, "transform_config"),
        (PACKED, "not as compressed-tensors defines it"),
    ],
)
def test_any_other_format_is_refused_by_name(tmp_path, config, message):
    publish(tiny(), tmp_path, config, gptq(32, has_g_idx=False))
    with pytest.raises(ValueError, match=message):
        rp.load(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.norm.weight", "model.norm.gain", "lacks model.norm.weight"),
        ("up_proj.bias", "act_fn.scales", "no place for: model.layers.0.mlp.act_fn.scales"),
        ("up_proj.bias", "up_proj.pre_quant_scale", "has pre_quant_scale"),
    ],
)
def test_a_tensor_that_is_missing_or_unknown_is_named(tmp_path, old, new, message):
    publish(tiny(), tmp_path, *FORMATS["gptq"], rename=lambda name: name.replace(old, new))
    with pytest.raises(ValueError, match=message):
        rp.load(tmp_path, device="cpu")


def test_a_damaged_or_missing_file_is_named(tmp_path):
    publish(tiny(), tmp_path, *FORMATS["awq"][:1], gptq(32))
    shard = tmp_path / "model-1.safetensors"
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"model-1\.safetensors is damaged"):
        rp.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        rp.load(tmp_path / "absent")


def test_a_real_model_is_converted_saved_loaded_and_generates(tmp_path, device):
    name, original = REAL_MODEL, real_model()
    with pytest.raises(ValueError, match="names no quantisation"):
        rp.load(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The sea", return_tensors="pt")
    for to in ("fp8", "w4"):
        with pytest.warns(rp.ConversionWarning, match="lm_head: is tied"):
            model = rp.convert(copy.deepcopy(original).to(device), to)
        model.save_pretrained(tmp_path / to)
        loaded, keywords = (
            rp.load(tmp_path / to, device=device),
            {"max_new_tokens": 2, "do_sample": False},
        )
        tokens = [each.generate(**prompt.to(device), **keywords) for each in (model, loaded)]
        assert tokens[0].shape == (1, 4) and torch.equal(*tokens)
        assert distance(outputs(loaded), outputs(original)) < 0.2
