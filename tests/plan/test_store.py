import pytest

from ridgepoint.files import project_root
from ridgepoint.plan.card import Card
from ridgepoint.plan.config import validate
from ridgepoint.plan.jobs import Run
from ridgepoint.plan.layers import read_layer
from ridgepoint.plan.planner import plan_run
from ridgepoint.plan.store import Store

CONFIGS = [project_root() / "config.yaml", *sorted(project_root().glob("examples/*.yaml"))]


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_the_jobs_of_a_shipped_config_keep_their_keys_when_read_back(path, tmp_path):
    card = Card("A card", "sm_90a", 132, 1, 1, "")
    run, store = plan_run(validate([read_layer(path)]), card, {"nvcc": ""}), Store(tmp_path)
    store.describe(run)
    loaded = store.load(Run, run.key)
    assert run.races and loaded.races.keys() == run.races.keys() and loaded.key == run.key
