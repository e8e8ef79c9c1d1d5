"""report.html of the recorded run, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pandas as pd
import pytest

from ridgepoint.files import project_root
from ridgepoint.report.diagnosis import Diagnosis, mode_warnings
from ridgepoint.report.figures import RECORDING
from ridgepoint.report.page import page
from ridgepoint.report.source import read_measurements
from ridgepoint.store.layout import Store

NAME = "</script><img src=x onerror=document.title='run'>"
USER = """<script>
const column = (name) => {
  const headings = [...document.querySelectorAll("#candidates th")];
  const heading = headings.find((each) => each.textContent === name);
  const rows = () => [...document.querySelectorAll("#candidates tbody tr:not([hidden])")];
  return { heading, cells: () => rows().map((row) => row.cells[heading.cellIndex].textContent) };
};
const found = {}, time = column("µs"), filter = document.getElementById("filter");
filter.value = "ONERROR naive";
filter.dispatchEvent(new Event("input"));
found.experiments = column("experiment").cells();
found.variants = column("variant").cells();
found.count = document.getElementById("count").value;
filter.value = "";
filter.dispatchEvent(new Event("input"));
for (const order of ["up", "down"]) time.heading.firstChild.click(), (found[order] = time.cells());
addEventListener("load", () => {
  found.images = [...document.images].map((image) => image.naturalWidth);
  found.fetched = performance.getEntriesByType("resource").length;
  found.fits = document.documentElement.scrollWidth <= innerWidth;
  found.title = document.title;
  document.body.textContent = JSON.stringify(found);
});
</script>"""


@pytest.fixture(scope="module")
def recorded():
    return read_measurements(project_root() / RECORDING)


def test_the_page_sorts_and_filters_offline_and_names_stay_text(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    store = Store(project_root() / RECORDING)
    run = read_measurements(store.root)
    run.timings.replace({"experiment": {"skinny_fp8": NAME}}, inplace=True)
    (tmp_path / "page.html").write_text(
        page(SimpleNamespace(experiments=()), store, run, store.plots) + USER
    )
    options = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    options += [
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    options += [f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *options, "--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))

    wanted = run.timings.query("experiment == @NAME and variant == 'naive'")
    assert found["experiments"] == [NAME] * len(wanted) and set(found["variants"]) == {"naive"}
    assert found["count"] == str(len(wanted)) and found["title"] == "ridgepoint report"
    times = sorted(run.timings["time_us"].dropna())
    blanks = [""] * (len(run.timings) - len(times))
    assert found["up"] == [f"{time:,.2f}" for time in times] + blanks
    assert found["down"] == [f"{time:,.2f}" for time in reversed(times)] + blanks
    assert found["images"] and all(found["images"]) and found["fetched"] == 0 and found["fits"]


def test_a_diagnosis_follows_from_the_roofs_the_floor_and_the_build(recorded):
    roofs = pd.DataFrame(
        {"roof": ["read", "fp8", "launch"], "value": [3000, 1000, 1], "status": "ok"}
    )
    builds = pd.DataFrame([{"build": "b", "kernel": "k", "spill_store_bytes": 48}])
    floor = recorded.timings.query("kind == 'floor' and mode == 'serial'").iloc[:1]
    diagnosis = Diagnosis(floor.assign(time_us=21), roofs, builds)
    row = floor.to_dict("records")[0] | {"kind": "own", "roof": "fp8", "time_us": 25}
    row |= {"bytes": 6e7, "flops": 1e9, "occupancy": None}
    assert diagnosis.of(row) == "Bound by memory (20.0 µs at the roof); 4.0 µs above the floor."
    assert diagnosis.of(row | {"flops": 2.4e10}) == (
        "Bound by maths (24.0 µs at the roof); 1.0 µs above the roof."
    )
    assert diagnosis.of(row | {"bytes": 1, "flops": 1}).startswith("Bound by launch")
    row |= {"build": "b", "kernel": "k", "occupancy": 0.25, "waves": 2.1}
    assert diagnosis.of(row).endswith(
        "spills 48 bytes a thread; occupancy 25%; the last of 3 waves is 10% full."
    )
    assert "wave" not in diagnosis.of(row | {"splits_k": True})


def test_a_winner_that_changes_with_the_mode_is_warned_of(recorded):
    race = recorded.timings.query("experiment == 'skinny_fp8' and M == 16").copy()
    assert list(mode_warnings(race)) == []
    slowed = race.eval("mode == 'chained' and kind == 'own'")
    race.loc[slowed, ["time_us", "time_low_us", "time_high_us"]] *= 2
    (warning,) = mode_warnings(race)
    assert re.search(r"tma_wgmma .* when serial, but cu.* when chained", warning)
