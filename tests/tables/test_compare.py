"""The recorded run, against copies of it with planted changes."""

import json
import shutil

import jsonschema
import numpy as np
import pytest
from typer.testing import CliRunner

from ridgepoint.cli import make_app
from ridgepoint.files import project_root
from ridgepoint.report.answer import json_schema
from ridgepoint.tables.compare import compare_runs, read_side
from ridgepoint.tables.schema import read_table, write_table
from tools.figures import RECORDING

TIMES = ["time_us", "time_low_us", "time_high_us"]
OURS = "experiment == 'skinny_fp8' and M == 16 and mode == 'serial' and variant == 'tma_wgmma'"


@pytest.fixture
def again(tmp_path, monkeypatch):
    """Writes the recording as if measured again: each race has drifted, and each time is noisy."""
    monkeypatch.chdir(tmp_path)
    timings, provenance = read_table(project_root() / RECORDING / "timings.parquet")
    random = np.random.default_rng(0)
    drift = {race: random.uniform(0.95, 1.05) for race in timings["race"].unique()}
    noise = timings["race"].map(drift) * random.normal(1, 0.002, len(timings))
    timings[TIMES] = timings[TIMES].mul(noise, axis=0)

    def write(rows="M < 0", factor=1, half_width=None, **changes):
        chosen = timings.eval(rows)
        timings.loc[chosen, TIMES] *= factor
        if half_width:
            timings["time_low_us"] = timings["time_us"] * (1 - half_width)
            timings["time_high_us"] = timings["time_us"] * (1 + half_width)
        for name, value in changes.items():
            if name in timings:
                timings.loc[chosen, name] = value
            else:
                provenance[name] = value
        records = timings.astype(object).where(timings.notna(), None).to_dict("records")
        write_table(tmp_path / "again" / "timings.parquet", records, provenance)
        shutil.copy(project_root() / RECORDING / "config.yaml", tmp_path / "again")
        return tmp_path / "again"

    return write


def verdicts(folder, experiment="skinny_fp8"):
    changes = compare_runs(read_side(project_root() / RECORDING), read_side(folder), 0.02)
    return _of_ours(changes, experiment)


def _of_ours(changes, experiment="skinny_fp8"):
    return [
        (change.row["series"], change.verdict)
        for change in changes
        if (change.row["experiment"], change.row["shape"], change.row["mode"])
        == (experiment, "16x14336x4096", "serial")
        if change.row["variant"] == "tma_wgmma"
    ]


def command(*arguments):
    result = CliRunner().invoke(make_app(), ["compare", *map(str, arguments)])
    return result.exit_code, result.output


def test_drift_is_no_regression_and_a_slowdown_of_three_per_cent_is(again):
    status, said = command(again())
    assert status == 0 and "Regressions past 2%: 0" in said
    status, said = command("recorded", folder := again(OURS, 1.03))
    assert status == 1 and "Regressions past 2%: 2" in said
    assert "tma_wgmma (weights packed)" in (folder.parent / "results/compare.svg").read_text()
    assert command("recorded", folder, "--threshold", 5)[0] == 0


@pytest.mark.parametrize(
    ("factor", "changes", "verdict"),
    [
        (1, {}, "same"),
        (0.97, {}, "faster"),
        (1.03, {"time_low_us": 15}, "cannot tell"),
        (1.036, {"samples": 3}, "cannot tell"),
        (1.1, {"samples": 3}, "slower"),
        (1.5, {"flags": "shared_card"}, "cannot tell"),
        (1, {"status": "wrong"}, "broken"),
        (1, {"status": "skipped"}, "removed"),
    ],
)
def test_each_verdict(again, factor, changes, verdict):
    assert [found for _, found in verdicts(again(OURS, factor, **changes))] == [verdict] * 2


def test_another_card_of_the_model_needs_a_larger_change(again):
    before = read_side(again(gpus=["one"], half_width=0.001))
    again(OURS, 1.015)
    for card, verdict in (("one", "slower"), ("other", "same")):
        changes = compare_runs(before, read_side(again(gpus=[card])), 0.025)
        assert [found for _, found in _of_ours(changes)] == [verdict] * 2


def test_one_peer_that_flips_between_two_times_is_not_drift(again):
    assert {
        found for _, found in verdicts(again("series == 'cublaslt (accumulation fast)'", 0.9))
    } == {"same"}


def test_a_renamed_experiment_is_still_compared(again):
    folder = again("experiment == 'skinny_fp8'", experiment="renamed")
    assert [found for _, found in verdicts(folder, "renamed")] == ["same"] * 2


def test_a_peer_that_changed_is_judged_and_shows_no_drift(again):
    versions = read_side(again()).provenance["versions"] | {"liger": "new"}
    folder = again("variant == 'liger'", 1.2, versions=versions)
    changes = compare_runs(read_side(project_root() / RECORDING), read_side(folder), 0.02)
    assert {c.row["variant"] for c in changes if c.verdict in ("slower", "faster")} == {"liger"}
    status, said = command(folder)
    assert status == 0 and "slower" in said


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"card": {"name": "H200", "driver": ""}}, "different cards"),
        ({"method": 0}, "timing method"),
    ],
)
def test_other_cards_and_methods_are_refused_unless_forced(again, changes, message):
    status, said = command(folder := again(**changes))
    assert status == 2 and message in said
    assert command(folder, "--force")[0] == 0


def test_operands_that_stay_in_l2_differently_are_another_method(again):
    config = (folder := again()) / "config.yaml"
    config.write_text("experiments: [{name: skinny_fp8, l2_multiple: 64}]")
    status, said = command(folder)
    assert status == 2 and "l2_multiple in skinny_fp8 (3 and 64)" in said


@pytest.mark.parametrize(("flags", "verdict"), [("", "slower"), ("throttled", "cannot tell")])
def test_peers_that_gain_from_a_higher_clock_make_no_regression(again, flags, verdict):
    folder = again()
    timings, provenance = read_table(project_root() / RECORDING / "timings.parquet")
    timings.loc[timings["kind"] != "own", TIMES] *= 0.95
    timings = timings.assign(flags=flags, race=timings["race"] + "again")
    rows = timings.astype(object).where(timings.notna(), None).to_dict("records")
    write_table(folder / "timings.parquet", rows, provenance)
    assert {found for _, found in verdicts(folder)} == {verdict}


def test_a_cold_run_is_not_compared_with_a_resident_one(tmp_path):
    timings, provenance = read_table(project_root() / RECORDING / "timings.parquet")
    rows = timings.assign(cache="cold").astype(object).where(timings.notna(), None)
    write_table(tmp_path / "timings.parquet", rows.to_dict("records"), provenance)
    status, said = command(tmp_path)
    assert status == 2 and "cache states in skinny_fp8 (resident and cold)" in said


def test_what_one_run_lacks_and_what_stayed_is_only_counted(again):
    again("experiment != 'skinny_fp8'", status="skipped")
    status, said = command(again(OURS, 1.1))
    assert status == 1 and len(said.splitlines()) < 25 and "transformer" not in said
    assert said.count("(regression)") == 2 and "removed: " in said and "same: " in said


def test_markdown_is_a_table_in_which_names_stay_text(again):
    again(OURS, 1.1)
    folder = again("experiment == 'skinny_fp8'", experiment="a|b <i>@c")
    lines = [line for line in command(folder, "--markdown")[1].splitlines() if "slower (" in line]
    assert len(lines) == 2 and all(line.startswith(r"| a\|b \<i\>\@c | 16x") for line in lines)


def test_json_is_one_object_of_the_published_schema_also_after_an_error(again):
    schema = json.loads((project_root() / "docs/answer.schema.json").read_text())
    assert schema == json_schema()

    def answer(*arguments):
        result = CliRunner().invoke(make_app(), ["compare", "--json", *map(str, arguments)])
        jsonschema.validate(found := json.loads(result.stdout), schema)
        return result.exit_code, found

    status, found = answer(again(OURS, 1.1))
    slower = [row for row in found["rows"] if row["regression"]]
    assert (status, found["verdict"], len(found["failed"]), len(slower)) == (1, "wrong", 2, 2)
    assert all(row["ratio"] == pytest.approx(1.1, 0.01) and row["time_us"] > 20 for row in slower)
    status, found = answer("nowhere")
    assert (status, found["verdict"]) == (2, "could not tell") and "nowhere" in found["error"]
