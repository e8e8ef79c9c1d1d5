"""Layers that share their input, under torch.compile."""

import pytest

torch = pytest.importorskip("torch")
import ridgepoint.torch as rp  # noqa: E402


class Heads(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(144, n) for n in (256, 128, 128, 40))

    def forward(self, x):
        return [layer(x).view(-1) for layer in self.layers]


@pytest.mark.slow
@pytest.mark.parametrize("to", ["fp8", "w4"])
def test_they_run_as_one_launch_on_their_own_weights(device, to, monkeypatch, tmp_path):
    from torch._inductor.utils import run_and_get_code

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    model = rp.convert(Heads().to(device, torch.bfloat16), to)
    x, compiled = torch.randn(2, 3, 144, device=device).bfloat16(), torch.compile(model)
    with torch.no_grad():
        found, (code,) = run_and_get_code(compiled, x)
        calls = [
            code.count(f"= torch.ops.ridgepoint.{name}_{to}.") for name in ("stacked", "linear")
        ]
        assert calls == [1, 1]
        torch.testing.assert_close(found, model(x), atol=1e-3, rtol=1e-2)
        model.layers[1].weight.copy_(model.layers[2].weight)
        torch.testing.assert_close(compiled(x), model(x), atol=1e-3, rtol=1e-2)
