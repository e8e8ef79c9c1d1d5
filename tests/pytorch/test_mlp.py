import copy

import pytest

torch = pytest.importorskip("torch")
rp = pytest.importorskip("ridgepoint.torch")
nn = torch.nn


def parts(device, bias=False):
    sizes = ((32, 48), (32, 48), (48, 32))
    layers = [nn.Linear(*size, bias, device, torch.bfloat16) for size in sizes]
    return 2 + 4 * torch.rand(32, device=device), *layers


@pytest.mark.slow
def test_the_module_is_close_to_its_parts_and_survives_moving_and_compiling(device):
    gain, gate, up, down = parts(device)
    module = rp.Fp8Mlp.from_layers(gain, gate, up, down, has_residual=False, epsilon=0.5)
    x = torch.randn(2, 3, 32, device=device, dtype=torch.bfloat16)
    normal = nn.functional.rms_norm(x, (32,), gain.bfloat16(), 0.5)
    wanted, found = down(nn.functional.silu(gate(normal)) * up(normal)), module(x)
    assert (found - wanted).norm() < 0.1 * wanted.norm()
    loaded = rp.Fp8Mlp(32, 48, device, has_residual=False, epsilon=0.5)
    loaded.load_state_dict(copy.deepcopy(module).float().state_dict())
    compiled = torch.compile(loaded, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), found) and torch.equal(module(x[0, 1]), found[0, 1])
    assert module(x[:0]).shape == (0, 3, 32)


def test_parts_that_do_not_fit_are_named():
    gain, gate, up, down = parts("meta")
    with pytest.raises(ValueError, match="gate: has a bias"):
        rp.Fp8Mlp.from_layers(*parts("meta", bias=True))
    with pytest.raises(ValueError, match=r"up: has the shape \(32, 48\)"):
        rp.Fp8Mlp.from_layers(gain, gate, copy.deepcopy(down), down)
    with pytest.raises(ValueError, match="gain: has the shape"):
        rp.Fp8Mlp.from_layers(gain[1:], gate, up, down)


def model_of(family, device, **more):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "head_dim": 16, "vocab_size": 50}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 1}
    config = getattr(transformers, f"{family}Config")(**sizes | heads | more, pad_token_id=0)
    with torch.device(device):
        return getattr(transformers, f"{family}Model")(config).bfloat16().eval()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Llama", "Mistral", "Qwen2", "Qwen3"])
def test_convert_fuses_the_mlp_of_a_known_layer(device, family):
    original = model_of(family, device, initializer_range=0.2, rms_norm_eps=0.5)
    nn.init.uniform_(original.layers[0].post_attention_layernorm.weight, 0.5, 3)
    model = rp.convert(copy.deepcopy(original), only="mlp")
    assert isinstance(model.layers[0].mlp, rp.Fp8Mlp)
    tokens = torch.arange(1, 9, device=device)[None]
    found, wanted = (each(tokens).last_hidden_state for each in (model, original))
    assert (found - wanted).norm() < 0.1 * wanted.norm()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "config", "keywords"),
    [
        ("Gemma2", {}, {}),
        ("Olmo2", {}, {}),
        ("Llama", {"mlp_bias": True}, {}),
        ("Llama", {"hidden_act": "gelu"}, {}),
        ("Llama", {"intermediate_size": 40}, {}),
        ("Llama", {}, {"skip": "down_proj"}),
        ("Llama", {}, {"fuse_mlps": False}),
    ],
)
def test_any_other_mlp_gets_plain_fp8_layers(family, config, keywords):
    model = rp.convert(model_of(family, "meta", **config), **keywords)
    assert isinstance(model.layers[0].mlp.up_proj, rp.Fp8Linear)
