import shutil

import pytest
from PIL import Image

from ridgepoint.config.layers import read_layer
from ridgepoint.errors import UserError
from ridgepoint.files import project_root, read_json
from ridgepoint.report.source import read_measurements
from ridgepoint.store.layout import Store
from ridgepoint.tables.aggregate import write_config
from ridgepoint.tables.schema import read_table, write_table
from tools import redraw
from tools.figures import BLOCKS, RECORDING
from tools.renewal import join, renew


def stored(root, commit, times, method=2, status="ok", dimensions=("N",)):
    """A run with one row and one build for each experiment."""
    store = Store(root)
    provenance = {
        "card": {"name": "a card", "driver": "1"},
        "versions": {"nvcc": "1", "cublas": "1"},
        "method": method,
        "sources": dict.fromkeys(["theirs", *(f"{name}.cu" for name in times)], commit),
        "gpus": [commit],
        "commits": [commit],
        "dates": ["2026-01-01"],
    }
    same = {"operation": "theirs", "shape": "8", "status": status, "flags": ""}
    same |= dict.fromkeys(dimensions, 8)
    rows = [same | {"experiment": e, "time_us": t, "build": commit + e} for e, t in times.items()]
    for name in ("timings", "samples", "checks"):
        write_table(store.table(name), rows, provenance, dimensions)
    built = [row | {"source": f"{row['experiment']}.cu"} for row in rows]
    for name in ("builds", "roofs"):
        write_table(store.table(name), built, provenance)
    experiments = [{"name": name} for name in times]
    write_config(store, {"budget_s": len(commit), "experiments": experiments})
    return store


def test_a_run_replaces_its_experiments_and_the_others_keep_their_origin(tmp_path):
    first = stored(tmp_path / "1", "first", {"a": 1.0, "b": 2.0, "c": 3.0})
    join(stored(tmp_path / "2", "second", {"b": 20.0}), first, once := Store(tmp_path / "once"))
    join(stored(tmp_path / "3", "the third", {"c": 30.0}), once, twice := Store(tmp_path / "twice"))

    run = read_measurements(twice.root)
    times = run.timings.set_index("experiment")["time_us"].to_dict()
    assert times == {"a": 1, "b": 20, "c": 30} and list(run.timings["N"]) == [8] * 3
    assert list(times) == ["a", "b", "c"]
    assert twice.table("roofs").read_bytes() == first.table("roofs").read_bytes()
    assert sorted(run.builds["build"]) == ["firsta", "secondb", "the thirdc"]
    assert len(read_table(twice.table("samples"))[0]) == 3
    for name, commit in {"a": "first", "b": "second", "c": "the third"}.items():
        (line,) = (line for line in BLOCKS["origins"](run, "").splitlines() if f"`{name}`" in line)
        assert f"commit {commit}, 2026" in line
    assert read_json(twice.dispatch_table)["commits"] == ["first", "second", "the third"]
    experiments = read_layer(twice.root / "config.yaml").content["experiments"]
    assert [(e["name"], e.get("budget_s")) for e in experiments] == [
        ("a", 5),
        ("b", 6),
        ("c", None),
    ]


def test_a_source_that_an_older_experiment_rests_on_keeps_its_old_key(tmp_path):
    first = stored(tmp_path / "1", "first", {"a": 1.0, "b": 2.0})
    join(stored(tmp_path / "2", "second", {"b": 20.0}), first, joined := Store(tmp_path / "3"))
    sources = read_table(joined.table("timings"))[1]["sources"]
    assert sources == {"theirs": "first", "a.cu": "first", "b.cu": "second"}


def test_a_commit_that_no_row_is_from_any_more_is_not_named(tmp_path):
    first = stored(tmp_path / "1", "first", {"a": 1.0, "b": 2.0})
    join(stored(tmp_path / "2", "second", {"b": 3.0}), first, once := Store(tmp_path / "once"))
    join(stored(tmp_path / "3", "third", {"b": 4.0}), once, twice := Store(tmp_path / "twice"))
    assert read_measurements(twice.root).provenance["commits"] == ["first", "third"]


def test_the_dimensions_keep_the_recordings_order(tmp_path):
    recording = stored(tmp_path / "1", "first", {"a": 1.0}, dimensions=["M", "N", "K"])
    run = stored(tmp_path / "2", "second", {"b": 2.0}, dimensions=["M", "H", "K"])
    join(run, recording, joined := Store(tmp_path / "joined"))
    assert [name for name in read_table(joined.table("timings"))[0] if name.isupper()] == [*"MNKH"]


@pytest.mark.parametrize(
    ("fault", "message"), [({"method": 3}, "another method"), ({"status": "wrong"}, "failures")]
)
def test_a_run_that_does_not_belong_in_the_recording_is_refused(tmp_path, fault, message):
    recording = stored(tmp_path / "1", "first", {"a": 1.0})
    with pytest.raises(UserError, match=message):
        join(stored(tmp_path / "2", "second", {"b": 2.0}, **fault), recording, Store(tmp_path))


def test_a_renewal_keeps_the_images_that_the_docs_show(tmp_path, monkeypatch):
    def draw(run, plots, wanted):
        for name in ("roofline", "bandwidth-skinny_fp8", "bandwidth-in_no_page"):
            Image.new("RGB", (1, 1)).save(plots / f"{name}.png")

    monkeypatch.setattr(redraw, "draw_plots", draw)
    monkeypatch.setattr(redraw, "plot_cards", lambda runs, plots: None)
    shipped = project_root() / RECORDING
    run, recording = tmp_path / shipped.name, tmp_path / "recorded" / shipped.name
    for folder in (run, recording):
        shutil.copytree(shipped, folder)
    renew(run)
    drawn = {file.name for file in Store(recording).plots.iterdir()}
    assert drawn == {"roofline.png", "bandwidth-skinny_fp8.png"}
