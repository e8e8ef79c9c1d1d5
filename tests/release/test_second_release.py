"""What users made with the second release, commit 5e17048, keeps working. `data/` never changes."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from ridgepoint import calls  # noqa: F401 (It makes `kernels/` importable.)
from ridgepoint.spec.card import Card
from ridgepoint_kernels.gemm_pipeline.model import SHIPPED, heuristic_for, read_heuristic

DATA = Path(__file__).with_name("data") / "second"
H100 = Card("NVIDIA H100 80GB HBM3", "sm_90a", 132, 50 << 20, 227 << 10, "")


def test_its_fitted_heuristic_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file,) = shutil.copytree(DATA / "heuristics", tmp_path / "heuristics").iterdir()
    found = heuristic_for.__wrapped__(H100)
    assert found.model_dump(mode="json", exclude_unset=True) == json.loads(file.read_text())
    assert found.constants != read_heuristic(SHIPPED).constants


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_its_state_dicts_load_and_give_its_results(own_cache, device):
    torch = pytest.importorskip("torch")
    makers = runpy.run_path(str(DATA / "layers.py"))["MAKERS"]
    stored = torch.load(DATA / "layers.pt", map_location=device, weights_only=True)
    assert stored.keys() == makers.keys()
    torch.manual_seed(1)  # So the new layers start with other weights.

    def is_close(layer, x, y):
        return (layer(x) - y).float().norm() < 0.01 * y.float().norm()

    for name, its in stored.items():
        layer = makers[name]().to(device)
        assert not is_close(layer, its["x"], its["y"]), name
        layer.load_state_dict(its["state"])
        assert is_close(layer, its["x"], its["y"]), name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["with_calls", "with_torch"])
def test_its_programs_run(own_cache, capsys, name):
    if name == "with_torch":
        pytest.importorskip("torch")
    runpy.run_path(str(DATA / f"{name}.py"))
    assert capsys.readouterr().out == (DATA / f"{name}.out").read_text()
