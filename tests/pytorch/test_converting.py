"""`convert` is right, or says which layers it left."""

import copy
import warnings

import pytest

from support.models import distance, outputs, tiny, torch

rp = pytest.importorskip("ridgepoint.torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::ridgepoint.torch.ConversionWarning")

FAMILIES = {
    "AutoModelForCausalLM": "llama mistral qwen2 qwen3 gemma gemma2 gemma3_text olmo2 phi phi3 gpt2"
    " gptj gpt_neox gpt_bigcode opt bloom falcon mpt stablelm starcoder2 cohere granite mixtral"
    " qwen2_moe mamba",
    "AutoModelForSeq2SeqLM": "t5 mt5 bart",
    "AutoModelForMaskedLM": "bert roberta distilbert",
}
each_family = pytest.mark.parametrize(
    ("family", "kind"), [(name, kind) for kind, names in FAMILIES.items() for name in names.split()]
)


def in_fp8(matrix):
    scales = matrix.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 448
    return (matrix / scales).to(torch.float8_e4m3fn).float() * scales


def in_four_bits(w):
    groups = w.unflatten(1, (-1, min(32, w.shape[1])))
    scales = (groups.gather(2, groups.abs().argmax(2, keepdim=True)) / -8).bfloat16().float()
    return ((groups / scales).round().clamp(-8, 7) * scales).flatten(1)


@torch.no_grad()
def with_plain_layers(original, converted, change):
    """The original, in which `change` has been given each layer that was converted."""
    for name, layer in converted.named_modules():
        if isinstance(layer, rp.Fp8Linear | rp.W4Linear | rp.LoraLinear):
            plain = original.get_submodule(name)
            change(plain, plain.weight if isinstance(plain, nn.Linear) else plain.weight.T, layer)
    return original


def rounding(to):
    def change(plain, weight, _):
        weight.copy_(in_fp8(weight) if to == "fp8" else in_four_bits(weight))
        plain.register_forward_pre_hook(
            lambda _, given: in_fp8(given[0]) if to == "fp8" else given[0].bfloat16().float()
        )
        plain.register_forward_hook(lambda _, given, y: y.bfloat16().float())
        if plain.bias is not None:
            plain.bias.copy_(plain.bias.bfloat16())

    return change


@pytest.mark.slow
@each_family
@pytest.mark.parametrize(("to", "options"), [("fp8", {"fuse_mlps": False}), ("w4", {"group": 32})])
def test_a_family_computes_what_the_same_rounding_does_in_pytorch(family, kind, to, options):
    original = tiny(family, kind, torch.float32)
    model = rp.convert(copy.deepcopy(original), to, **options)
    unrounded = outputs(original)
    wanted = outputs(with_plain_layers(original, model, rounding(to)))
    assert distance(outputs(model), wanted) < 0.4 * distance(unrounded, wanted)


@pytest.mark.slow
@each_family
def test_in_a_family_all_adapters_train_and_nothing_else(family, kind):
    original = tiny(family, kind, torch.float32)
    model = rp.convert(copy.deepcopy(original), "lora", rank=4)
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    assert {name.rpartition(".")[2] for name in trained} == {"lora_a", "lora_b"}
    for each in trained.values():
        nn.init.normal_(each, std=0.1)
    found = outputs(model)
    found.square().sum().backward()
    assert [name for name, each in trained.items() if each.grad is None] == []
    with_plain_layers(original, model, lambda _, w, ours: w.add_(ours.lora_b @ ours.lora_a))
    assert distance(found, outputs(original)) < 0.01
    rp.merge_adapters(model).tie_weights()
    assert list(map(type, model.modules())) == list(map(type, original.modules()))
    assert distance(outputs(model), outputs(original)) < 1e-5


def scaled(layer, x):
    return x @ layer.weight.float().T


class Reading(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.ModuleDict({"first": nn.Linear(8, 8)})
        self.plain = nn.Sequential(nn.ModuleDict({"inner": nn.Linear(8, 8)}))
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.eye_(self.plain[0].inner.weight)


class ByName(Reading):
    @torch.no_grad()
    def forward(self, x):
        return self._cast(x, self.plain[0].inner.weight.device)

    def _cast(self, x, device):
        return x.to(device, self.block.first.weight.dtype)


class InALoop(Reading):
    def forward(self, x):
        return [x @ layer.weight.T for layer in self.block.values()]


class InAFunction(Reading):
    def forward(self, x):
        return scaled(self.block["first"], x)


@pytest.mark.parametrize("kind", [ByName, InALoop, InAFunction])
def test_a_layer_whose_weight_the_model_reads_is_left_and_named(kind):
    model = nn.Sequential(kind(), nn.Linear(8, 8)).to("meta")
    with pytest.warns(rp.ConversionWarning, match=f"0.block.first.*read by {kind.__name__}"):
        rp.convert(model, "w4")
    assert type(model[0].block.first) is nn.Linear and type(model[1]) is rp.W4Linear
    assert kind is not ByName or type(model[0].plain[0].inner) is rp.W4Linear


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked(layer):
    layer.register_forward_hook(lambda module, given, y: y + 1)
    return layer


def with_a_nan(layer):
    layer.weight.data[1, 1] = torch.nan
    return layer


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (hooked, "has a hook"),
        (nn.utils.spectral_norm, "has a hook"),
        (nn.utils.parametrizations.weight_norm, "has a parametrisation"),
        (lambda layer: Doubling(8, 8), "is a Doubling"),
        (lambda layer: layer.to("meta"), "is offloaded, or on meta"),
        (lambda layer: layer.double(), "has more than a plain weight"),
        (lambda layer: nn.Linear(7, 8), "has an odd number of inputs"),
        (with_a_nan, "holds an infinity or a NaN"),
    ],
)
def test_a_layer_that_cannot_be_converted_is_named_with_the_reason(change, reason):
    odd = change(nn.Linear(8, 8))
    model = nn.ModuleDict({"odd": odd, "usual": nn.Linear(8, 8)})
    with pytest.raises(ValueError, match=f"odd: {reason}"):
        rp.convert(model, "w4", only="odd")
    with pytest.warns(rp.ConversionWarning, match=f"odd: {reason}"):
        rp.convert(model, "w4")
    assert model.odd is odd and isinstance(model.usual, rp.W4Linear)


def test_a_model_that_converts_whole_gets_no_warning():
    with warnings.catch_warnings(action="error"):
        rp.convert(tiny(), "w4")


def test_a_tied_head_and_experts_are_named_and_tying_again_changes_nothing():
    model = tiny("mixtral", tie_word_embeddings=True, num_hidden_layers=3)
    with pytest.warns(rp.ConversionWarning) as said:
        rp.convert(model, "w4").tie_weights()
    assert "model.layers.*.mlp.experts (3 layers): holds all" in str(said[0].message)
    assert "lm_head: is tied" in str(said[0].message)
    assert model.lm_head.weight is model.model.embed_tokens.weight


@pytest.mark.parametrize("part", ["mlp", "mlp.act_fn", "post_attention_layernorm"])
def test_an_mlp_with_a_hook_is_not_fused(part):
    model = tiny().to("meta")
    module = hooked(model.model.layers[0].get_submodule(part))
    layer = rp.convert(model).model.layers[0]
    assert layer.get_submodule(part) is module and isinstance(layer.mlp.up_proj, rp.Fp8Linear)


@pytest.mark.slow
@pytest.mark.parametrize("to", ["fp8", "w4"])
def test_offloaded_layers_stay_and_the_others_convert(tmp_path, to):
    pytest.importorskip("accelerate")
    original = tiny(num_hidden_layers=2)
    original.save_pretrained(tmp_path)
    parts = ("model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head")
    places = dict.fromkeys(parts, "cpu") | {"model.layers.1": "disk"}
    model = type(original).from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path)
    with pytest.warns(rp.ConversionWarning, match="layers.1.mlp.down_proj: is offloaded"):
        rp.convert(model, to)
    assert torch.equal(outputs(model), outputs(rp.convert(original, to, skip="layers.1")))


@pytest.mark.parametrize("kind", [rp.Fp8Linear, rp.W4Linear, rp.LoraLinear])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_layer_on_meta_refuses_a_real_input(kind, requires_grad):
    x = torch.ones(2, 64, dtype=torch.bfloat16, requires_grad=requires_grad)
    with pytest.raises(ValueError, match=r"meta|storage"):
        kind(64, 32, False, "meta", torch.bfloat16)(x)


def test_an_input_that_was_cast_to_the_weights_type_is_refused():
    layer = rp.W4Linear(8, 8)
    with pytest.raises(TypeError, match=r"x: has the dtype torch\.uint8"):
        layer(torch.ones(1, 8).to(layer.weight.dtype))
