import copy
import gc
import weakref

import pytest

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


def test_new_weights_are_repacked_and_old_ones_freed(device):
    layer, other = (rp.convert(linear(device), "w4") for _ in range(2))
    x = torch.randn(3, 160, device=device, dtype=torch.bfloat16)
    before = layer(x)
    layer.load_state_dict(other.state_dict())
    assert torch.equal(layer(x), other(x)) and not torch.equal(layer(x), before)
    with torch.inference_mode():
        layer.scales.mul_(2)
    assert torch.equal(layer(x), 2 * other(x))
    from ridgepoint.torch.four_bits import _packed

    promise = weakref.ref(_packed(layer.weight))
    del layer
    gc.collect()
    assert promise() is None


def test_a_checkpoints_tensors_become_a_layer():
    words = torch.full((16, 8), 0x76543210, dtype=torch.int32)
    scales, bias = torch.ones(1, 8, dtype=torch.float16), torch.arange(8.0)
    layer = rp.W4Linear.from_gptq(words, words[:1, :1], scales, bias=bias)
    assert layer.zeros[:, 0].tolist() == list(range(1, 9)) and layer.in_features == 128
    assert layer.weight[0, :4].tolist() == [0x10, 0x32, 0x54, 0x76]
    assert layer.bias.tolist() == bias.tolist() and layer.scales.dtype == torch.float16
    layer = rp.W4Linear.from_awq(words.reshape(128, 1), words[:1, :1], scales.bfloat16())
    assert layer.zeros[:, 0].tolist() == [0, 4, 1, 5, 2, 6, 3, 7]
