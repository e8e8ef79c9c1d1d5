import copy

import pytest

from ridgepoint import calls

torch = pytest.importorskip("torch")
rp = pytest.importorskip("ridgepoint.torch")
nn = torch.nn
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::ridgepoint.calls.SlowCallWarning"),
]


def linear(device):
    return nn.Linear(160, 24, False, device, torch.bfloat16)


def test_a_layer_is_close_to_the_one_it_replaces_however_it_is_made_moved_or_compiled(device):
    original, x = linear(device), torch.randn(2, 3, 160, device=device, dtype=torch.bfloat16)
    layer = rp.convert(original, "w4")
    found, wanted = layer(x), original(x)
    assert 0 < (found - wanted).norm() < 0.12 * wanted.norm()
    moved = copy.deepcopy(layer).to("cpu").float().to(device)
    assert torch.equal(moved(x.float()), found.float())
    assert torch.equal(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), found)
    with torch.inference_mode():
        assert torch.equal(rp.convert(original, "w4").to(device)(x.clone()), found)


def test_any_write_to_a_layer_is_seen(device):
    layer, other, third = (rp.convert(linear(device), "w4") for _ in range(3))
    x = torch.randn(3, 160, device=device, dtype=torch.bfloat16)
    before = layer(x)
    layer.load_state_dict(other.state_dict())
    assert torch.equal(layer(x), other(x)) and not torch.equal(layer(x), before)
    layer.scales.data.mul_(2)
    assert torch.equal(layer(x), 2 * other(x))
    for name, tensor in layer.state_dict().items():
        tensor.copy_(third.state_dict()[name])
    assert torch.equal(layer(x), third(x))


@pytest.mark.parametrize(("group", "zero_points"), [(128, False), (32, True)])
def test_the_layer_packs_as_the_kernel_does_and_rounds_as_numpy_does(device, group, zero_points):
    original, x = linear(device), torch.randn(3, 160, device=device, dtype=torch.bfloat16)
    layer = rp.convert(original, "w4", group=group, zero_points=zero_points)
    w, scales, zeros = layer.unpacked()
    on_the_host = original.weight.detach().float().cpu().numpy()
    wanted = calls.quantise_w4(on_the_host, group=group, zero_points=zero_points)
    assert (w.cpu().numpy() == wanted.w).mean() > 0.99 and scales.shape == wanted.scales.shape
    with torch.inference_mode():
        found = torch.ops.ridgepoint.gemm_w4(x, w.clone(), scales, zeros, None, group)
    assert torch.equal(found, layer(x))


def test_scales_follow_the_type_of_the_layer_and_other_sizes_are_refused():
    layer = rp.convert(linear("cpu"), "w4")
    loaded = rp.W4Linear(160, 24, False, dtype=torch.float16)
    loaded.load_state_dict(layer.state_dict())
    for each in (loaded, copy.deepcopy(layer).half()):
        assert torch.equal(each.unpacked()[1], layer.unpacked()[1].half())
    with pytest.raises(RuntimeError, match="size mismatch for form"):
        rp.W4Linear(256, 32, False).load_state_dict(layer.state_dict())
    row_major = dict(zip(("weight", "scales"), layer.unpacked(), strict=False))
    with pytest.raises(RuntimeError, match="scales and zeros have the shapes"):
        rp.W4Linear(160, 24, False, zero_points=True).load_state_dict(row_major)
    with pytest.raises(ValueError, match="x: has rows of 128, and the weights have rows of 160"):
        layer(torch.ones(1, 128))


def test_a_checkpoints_tensors_become_a_layer():
    words = torch.full((16, 8), 0x76543210, dtype=torch.int32)
    scales, bias = torch.ones(1, 8, dtype=torch.float16), torch.arange(8.0)
    layer = rp.W4Linear.from_gptq(words, words[:1, :1], scales, bias=bias)
    w, _, zeros = layer.unpacked()
    assert zeros[:, 0].tolist() == list(range(1, 9)) and layer.in_features == 128
    assert w[0, :4].tolist() == [0x10, 0x32, 0x54, 0x76]
    assert layer.bias.tolist() == bias.tolist() and layer.scales.dtype == torch.float16
    layer = rp.W4Linear.from_awq(words.reshape(128, 1), words[:1, :1], scales.bfloat16())
    assert layer.unpacked()[2][:, 0].tolist() == [0, 4, 1, 5, 2, 6, 3, 7]
