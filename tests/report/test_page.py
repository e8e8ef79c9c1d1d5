"""report.html of the recorded run with failures added, alone in a folder, in a real browser."""

import json
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ridgepoint.files import project_root
from ridgepoint.report.page import page
from ridgepoint.report.source import read_measurements
from ridgepoint.report.style import file_stem
from ridgepoint.report.terms import NOT_AFRESH, TERMS
from ridgepoint.store.layout import Store
from ridgepoint.tables.rank import MODES, like_for_like, standings
from ridgepoint.tables.schema import read_table, write_table
from tools.figures import RECORDING

pytestmark = pytest.mark.slow

NAME = "</script><img src=x onerror=document.title='run'>"
BROKEN = "<b>a wrong value</b> " + "x" * 300
ROWS = ".candidates tbody tr"
COUNTERS = {"moved_over_useful": 3.25, "l2_hit_rate": 0.5, "tensor_pipe_share": 0}
COUNTERS |= {"achieved_occupancy": 0.31, "bank_conflict_share": 0}
COUNTERS |= {"stall": "long_scoreboard", "stall_share": 0.4}


@pytest.fixture(scope="module")
def run():
    run = read_measurements(project_root() / RECORDING)
    timings = run.timings.replace({"experiment": {"lora_decode": NAME}})
    naive = timings.query("experiment == 'skinny_fp8' and variant == 'naive' and status == 'ok'")
    naive = naive.to_dict("records")[0]
    return replace(
        run,
        timings=timings,
        caveats=(("Changed", "a file", "skinny_fp8"),),
        profiles={(naive["race"], naive["row_id"]): naive | COUNTERS},
        recorded_plots=Store(project_root() / RECORDING).plots,
    )


@pytest.fixture(scope="module")
def file(run, tmp_path_factory):
    """As after a run without a GPU, in which the winner was skipped and another kernel wrong."""
    store, recording = Store(tmp_path_factory.mktemp("cpu")), Store(project_root() / RECORDING)
    checks, provenance = read_table(recording.table("checks"))
    provenance["card"] |= {"name": "cpu"}
    row = checks.query("variant == 'tma_wgmma' and not edge").dropna(axis=1).to_dict("records")[0]
    rows = [row | {"status": "skipped", "reason": "too large here"}]
    rows += [row | {"variant": "mine", "status": "wrong", "reason": BROKEN}]
    write_table(store.table("checks"), rows, provenance)
    for table in ("builds", "timings", "roofs"):
        write_table(store.table(table), [], provenance)
    file = tmp_path_factory.mktemp("alone") / "report.html"
    file.write_text(page(SimpleNamespace(experiments=(), mistakes={}), store, run, recording.plots))
    return file


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def tab(browser, file):
    tab, troubles = browser.new_page(viewport={"width": 800, "height": 700}, offline=True), []
    tab.on("pageerror", troubles.append)
    tab.on(
        "request", lambda r: r.url.startswith(("blob:", file.as_uri())) or troubles.append(r.url)
    )

    def visit(address=""):
        tab.goto(f"{file.as_uri()}#{address}")
        settle(tab, address.partition("?")[0] or "overview")

    tab.visit = visit
    yield tab
    assert troubles == [] and tab.title() == "ridgepoint report"
    tab.close()


def settle(tab, section):
    tab.wait_for_selector(f"body[data-ready][data-section='{section}']")


def column(tab, name):
    place = tab.locator(".candidates thead tr").first.locator("th").all_inner_texts().index(name)
    return tab.locator(f"{ROWS} td:nth-child({place + 1})").all_inner_texts()


def count(tab):
    return int(tab.locator(".dt-info").inner_text().rpartition(" ")[2].replace(",", ""))


def test_the_file_is_small_and_every_link_leads_into_it(file):
    text = file.read_text()
    assert len(text) < 4e6
    links, places = set(re.findall(r'<a href="([^"]*)"', text)), re.findall(r' id="([^"]*)"', text)
    assert len(links) > 20 and links <= {f"#{place}" for place in places}


def test_every_mode_and_flag_of_the_manual_is_explained():
    method = (
        (project_root() / "docs/method.md").read_text().partition("| Flag |")[2].split("\n\n")[0]
    )
    flags = {
        flag
        for line in method.splitlines()[2:]
        for flag in re.findall(r"`(\w+)`", line.split("|")[1])
    }
    assert TERMS.keys() == {*MODES, "cold", "resident", "packed", "prepared", NOT_AFRESH, *flags}


def test_the_losses_stand_alone_and_name_both_sides(tab, run):
    tab.visit()
    assert tab.evaluate("document.body.scrollHeight") < 700 + 25 * len(run.origins)
    losses = [
        standing for standing in like_for_like(standings(run.timings))[0] if standing.is_behind
    ]
    tab.get_by_role("link", name=f"{len(losses)} ratios under 1x").click()
    settle(tab, "losses")
    found = tab.locator("#losses table").first.locator("tbody").all_inner_texts()
    assert len(found) == len(losses) > 0
    for text, loss in zip(found, losses, strict=True):
        assert loss.own["series"] in text and loss.peer["series"] in text
        assert loss.outcome in text
    assert TERMS["serial"] in tab.locator("#losses").inner_text()


def test_every_section_fits_800_pixels_and_has_plots_or_says_why_not(tab, run):
    for address in ("", "losses", "plots", "candidates", "failures", "provenance"):
        tab.visit(address)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 800, address
    for name in run.timings["experiment"].unique():
        tab.visit(file_stem("experiment", name))
        section = tab.locator("section:visible")
        assert section.locator("h1").inner_text() == name
        assert run.origins.get(name, run.origin) in section.inner_text()
        if name == NAME:
            assert "It has no plot, because" in section.inner_text()
        else:
            assert f"{name}: how far is each kernel" in " ".join(
                section.locator("svg").all_text_contents()
            )
        assert count(tab) == (run.timings["experiment"] == name).sum()
        assert tab.evaluate("document.documentElement.scrollWidth") <= 800, name


def test_filters_are_by_column_and_back_restores_them(tab, run):
    tab.visit("candidates")
    tab.locator("[name=q]").press_sequentially("naive M=32")
    wanted = run.timings.query("variant == 'naive' and M == 32")
    tab.wait_for_function("location.hash.endsWith('32') && 'ready' in document.body.dataset")
    assert count(tab) == len(wanted) and all("M=32 " in text for text in column(tab, "shape"))
    tab.locator("select[name=mode]").select_option("chained")
    tab.locator("[name=us]").fill(">7700")
    narrower = len(wanted.query("mode == 'chained' and time_us > 7700"))
    assert count(tab) == narrower > 0
    address = tab.url.partition("#")[2]

    tab.go_back(), tab.go_back()
    assert count(tab) == len(wanted) and tab.locator("[name=q]").input_value() == "naive M=32"
    tab.go_back()
    assert count(tab) == len(run.timings)
    tab.goto("about:blank")
    tab.visit(address)
    assert count(tab) == narrower

    tab.visit("candidates?q=onerror")
    assert set(column(tab, "experiment")) == {NAME}


def test_sorting_is_by_number_with_untimed_rows_last_and_headings_stay(tab, run):
    tab.visit("candidates")
    times = sorted(run.timings["time_us"].dropna())
    for way, expected in (("asc", times), ("desc", times[::-1])):
        tab.locator(".candidates th", has_text="µs").click()
        tab.wait_for_function(f"location.hash.endsWith('sort=us.{way}')")
        assert column(tab, "µs") == [f"{round(time, 2):,.2f}" for time in expected[:50]]
    tab.locator(ROWS).nth(40).click()
    assert "Diagnosis" in tab.locator(ROWS).nth(41).inner_text()
    assert 0 <= tab.locator(".candidates thead").bounding_box()["y"] < 60


def test_a_row_ahead_of_the_winner_says_that_it_was_not_timed_afresh(tab):
    tab.visit(f"candidates?notes={NOT_AFRESH}")
    assert count(tab) > 0 and TERMS[NOT_AFRESH] in tab.locator("#candidates").inner_text()


@pytest.mark.parametrize("section", ["candidates", "experiment-skinny_fp8"])
def test_a_columns_filter_keeps_the_focus_from_key_to_key(tab, run, section):
    rows = run.timings if section == "candidates" else run.timings.query("experiment=='skinny_fp8'")
    tab.visit(section)
    for name, text in (("shape", "M=32"), ("tuning", "weights=packed")):
        tab.locator(f"[name={name}]").click()
        for key in text:
            tab.keyboard.type(key)
            settle(tab, section)
        assert tab.locator(f"[name={name}]").input_value() == text
    is_packed = rows["params"].map(lambda text: json.loads(text).get("weights") == "packed")
    assert count(tab) == (is_packed & (rows["M"] == 32)).sum() > 0
    assert TERMS["packed"] in tab.locator(".candidates .terms").inner_text()


def test_the_keyboard_sorts_turns_pages_and_opens_a_row_and_the_address_follows(tab, run):
    tab.visit("candidates")
    tab.locator(".candidates th", has_text="µs").get_by_role("button").press("Enter")
    tab.wait_for_function("location.hash.endsWith('sort=us.asc')")
    tab.locator(".dt-paging-button", has_text=re.compile("^3$")).first.press("Enter")
    tab.wait_for_function("location.hash.endsWith('sort=us.asc&page=3')")
    tab.reload()
    settle(tab, "candidates")
    times = sorted(run.timings["time_us"].dropna())[100:150]
    assert column(tab, "µs") == [f"{round(time, 2):,.2f}" for time in times]
    tab.locator(ROWS).first.press("Enter")
    assert "Diagnosis" in tab.locator(ROWS).nth(1).inner_text()
    tab.locator("[name=q]").fill("floor")
    assert "page" not in tab.url.partition("#")[2]


def test_an_unknown_link_says_so(tab):
    tab.visit()
    assert not tab.get_by_role("alert").is_visible()
    tab.evaluate("location.hash = 'experiment-gone'")
    assert 'no page "experiment-gone"' in tab.get_by_role("alert").inner_text()


def test_each_point_names_itself_however_close_its_neighbours_are(tab):
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.visit("experiment-skinny_fp8?plot=roofline-skinny_fp8")
    points = tab.locator("dialog .point").evaluate_all(
        "all => all.map(point => [point.ariaLabel, point.getBoundingClientRect().toJSON()])"
    )
    assert any(re.match(r"naive\n64x14336x4096, serial\nblock_size=\d+", p[0]) for p in points)
    for text, box in points:
        tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert text in tab.locator("#tip").inner_text()


def test_a_bar_answers_along_its_length(tab):
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.visit("experiment-cross_entropy_backward")
    bar = tab.locator("figure[data-name^=bandwidth] .point").last
    assert bar.bounding_box()["width"] > 100
    bar.hover(position={"x": 20, "y": 4})
    assert tab.locator("#tip").inner_text() == bar.get_attribute("aria-label")


def test_an_enlarged_plot_fits_the_window_and_has_an_address(tab):
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.visit("experiment-skinny_fp8")
    figure = tab.locator("figure[data-name=roofline-skinny_fp8]")
    figure.get_by_role("button").click()
    assert figure.bounding_box()["width"] < tab.locator("dialog svg").bounding_box()["width"] < 1280
    assert tab.url.endswith("?plot=roofline-skinny_fp8")
    tab.keyboard.press("Escape")
    tab.wait_for_function("location.hash == '#experiment-skinny_fp8'")
    assert not tab.locator("dialog").is_visible()
    tab.go_back()
    tab.locator("dialog svg").wait_for()


def test_no_label_of_a_plot_is_tiny_or_clipped(tab, run):
    unreadable = """texts => texts.filter(text => {
        const box = text.getBoundingClientRect(), all = text.closest("svg").getBoundingClientRect();
        const { a, b } = text.getScreenCTM();
        return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b) < 7.4
            || box.left < all.left - 1 || box.right > all.right + 1
            || box.top < all.top - 2 || box.bottom > all.bottom + 2;
    }).map(text => text.textContent)"""
    found = {}
    names = run.timings["experiment"].unique()
    for address in ("plots", *(file_stem("experiment", name) for name in names)):
        tab.visit(address)
        if texts := tab.locator("figure text").evaluate_all(unreadable):
            found[address] = texts
    assert found == {}


def test_counters_stand_in_their_experiment_and_a_warning_only_where_it_holds(tab):
    tab.visit("experiment-skinny_fp8")
    text = tab.locator("section:visible").inner_text()
    assert re.search(r"naive\s+3.25\s+50%\s+0%\s+31%\s+0%\s+long scoreboard 40%", text)
    assert "Changed: a file." in text
    tab.visit("experiment-transformer")
    text = tab.locator("section:visible").inner_text()
    assert "Counters" not in text and "Changed: a file." not in text


def test_provenance_names_packages_and_not_variants(tab):
    tab.visit("provenance")
    names = set(tab.locator("#provenance dt").all_inner_texts())
    assert {"torch", "cublas", "nvcc"} <= names and not {"cublaslt", "chunked", "whole"} & names


def test_failures_and_skips_say_whose_they_are(tab):
    tab.visit()
    assert "Changed: a file." in tab.locator("#overview").inner_text()
    tab.get_by_role("link", name="1 failed").click()
    settle(tab, "failures")
    text = tab.locator("#failures").inner_text()
    failed, recorded, here = re.split("Skipped in (?:the recording|this run), on ", text)
    assert BROKEN in failed and recorded.startswith("NVIDIA") and here.startswith("cpu")
    assert "too large here" in here and "too large here" not in recorded
