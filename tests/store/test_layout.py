import pytest

from ridgepoint.config.layers import read_layer
from ridgepoint.config.models import validate
from ridgepoint.files import project_root
from ridgepoint.plan.planner import plan_run
from ridgepoint.spec.card import Card
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store

CONFIGS = [project_root() / "config.yaml", *sorted(project_root().glob("examples/*.yaml"))]


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_the_jobs_of_a_shipped_config_keep_their_keys_when_read_back(path, tmp_path):
    card = Card("A card", "sm_90a", 132, 1, 1, "")
    run, store = plan_run(validate([read_layer(path)]), card, {"nvcc": ""}), Store(tmp_path)
    store.describe(run)
    loaded = store.load(Run, run.key)
    assert run.races and loaded.races.keys() == run.races.keys() and loaded.key == run.key
