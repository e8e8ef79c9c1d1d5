"""Writes the figures in README.md and docs/results.md from the recorded run (`make docs`).

A block between `<!-- figures: NAME -->` and `<!-- end -->` is replaced. NAME is a key of BLOCKS,
followed by the experiments that the block shows, with commas between them. `printed`
takes the name of a file of `make printed`. `on DEVICE` at the end names another card's recording.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from statistics import geometric_mean

import pandas as pd

from ridgepoint.config.models import json_schema
from ridgepoint.files import project_root, write_text
from ridgepoint.report import answer
from ridgepoint.report.cells import against_peer, against_reference, case_name, shown
from ridgepoint.report.limits import Limits
from ridgepoint.report.source import Measurements, read_measurements
from ridgepoint.tables.rank import MODES, Standing, leaders, like_for_like, standings, timed
from ridgepoint.tables.ratios import speedup_of

SCHEMAS = {"docs/config.schema.json": json_schema, "docs/answer.schema.json": answer.json_schema}
PAGES = ("README.md", "docs/results.md")
RECORDING = "results/recorded/nvidia-h100-80gb-hbm3"
PRINTED = "results/recorded/printed"
LAYOUTS = ("row-major", "packed")
WORK = {
    "skinny_fp8": "An FP8 GEMM with 16 to 64 rows",
    "no_residual": "A whole FP8 MLP of Llama 3 8B, decoding",
    "skinny_w4": "A GEMM with 4-bit weights and few rows",
    "untuned_w4": "The same, on shapes that it was not tuned on",
    "attention_untuned": "Decode attention, on heads that it was not tuned on",
    "many_rows": "An FP8 GEMM with many rows",
    "many_rows_block_scaled": "The same, with block scales",
    "transformer": "A transformer's fp16 GEMMs",
}
M_RANGES = (0, 16, 64, 256, math.inf)
_BLOCK = re.compile(r"(<!-- figures: (\w+) ?([\w,]*)(?: on (\S+))? -->\n).*?<!-- end -->", re.S)


def _markdown(rows: Sequence[dict[str, str]]) -> str:
    """A Markdown table, without its empty columns."""
    every = dict.fromkeys(name for row in rows for name in row)
    names = [name for name in every if any(row.get(name) for row in rows)]
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _of(run: Measurements, experiment: str) -> pd.DataFrame:
    return run.timings[run.timings["experiment"].isin(experiment.split(","))]


def _contest(standing: Standing) -> str:
    assert standing.own
    return f"{standing.own['mode']}, {LAYOUTS[bool(standing.own['prepared'])]}"


def _contests(run: Measurements, experiment: str) -> dict[str, list[Standing]]:
    """The standings of our kernels in each contest, from the strictest to the most lenient."""
    names = (f"{mode}, {layout}" for mode in MODES for layout in LAYOUTS)
    contests: dict[str, list[Standing]] = {name: [] for name in names}
    for standing in standings(_of(run, experiment)):
        if standing.own:
            contests[_contest(standing)].append(standing)
    return {name: its for name, its in contests.items() if its}


def _origin(run: Measurements, experiment: str) -> str:
    return " ".join(dict.fromkeys(run.origins[name] for name in experiment.split(","))) + "\n"


def _speedups(found: Iterable[Standing]) -> dict[str, str]:
    """The geometric mean and the worst of some speed-ups."""
    ratios = [(each.speedup, each.winner["shape"]) for each in found if each.speedup]
    return {
        "shapes": str(len(ratios)),
        "vs best peer": f"**{geometric_mean(ratio for ratio, _ in ratios):.2f}x**",
        "under 1x": str(sum(ratio < 1 for ratio, _ in ratios)),
        "worst": "{:.2f}x at {}".format(*min(ratios)),
    }


def _like_for_like(run: Measurements, experiment: str) -> dict[str, list[Standing]]:
    return {name: like_for_like(standings(_of(run, name)))[0] for name in experiment.split(",")}


def _overview(run: Measurements, experiment: str) -> str:
    """A row for each experiment, like for like."""
    return _markdown(
        [
            {"operation": its[0].winner["operation"], "experiment": name} | _speedups(its)
            for name, its in _like_for_like(run, experiment).items()
        ]
    )


def _plainly(run: Measurements, experiment: str) -> str:
    """The overview, with each experiment described in plain words."""
    found = _like_for_like(run, experiment)
    return _markdown([{"work": WORK[name]} | _speedups(its) for name, its in found.items()])


def _headline(run: Measurements, experiment: str) -> str:
    rows: dict[str, dict[str, str]] = {}
    for standing in chain(*_contests(run, experiment).values()):
        if (own := standing.own) and (peer := standing.peer) and own["mode"] != "activated":
            case = {"shape": case_name(own), "cache": shown(own["cache"], "")}
            row = rows.setdefault(own["race"], case)
            row.setdefault("best peer, serial", f"{peer['time_us']:.1f} µs")
            row[_contest(standing)] = f"{own['time_us']:.1f} µs, **{against_peer(standing)}**"
    return _markdown(list(rows.values()))


def _chained(run: Measurements, experiment: str) -> str:
    """For a race with no other mode, whose peers may have packed weights too."""
    best = leaders(_of(run, experiment)).query("kind != 'floor'")
    rows = []
    for _, race in best.groupby("race", sort=False):
        own, *_ = race.query("kind == 'own'").sort_values("time_us").to_dict("records")
        peer, *_ = race.query("kind != 'own'").sort_values("time_us").to_dict("records")
        rows.append(
            {
                "shape": case_name(own),
                "ours, µs": f"{own['time_us']:.1f} {own['variant']}",
                "of the datasheet's bandwidth": f"{own['share_of_datasheet']:.0%}",
                "best peer, µs": f"{peer['time_us']:.1f} {peer['variant']}",
                "speed-up": f"**{speedup_of(own, peer).median:.2f}x**",
            }
        )
    return _markdown(rows)


def _standings(run: Measurements, experiment: str) -> str:
    """A row for each race, like for like, with our speed-up in each other contest at its end."""
    first, others = like_for_like(standings(_of(run, experiment)))
    contests = dict.fromkeys((_contest(each) for each in others if each.own), "")
    limits = Limits(run.roofs)
    rows = {
        own["race"]: {
            "shape": case_name(own),
            "cache": shown(own["cache"], ""),
            "ours, µs": shown(own["time_us"], ",.1f"),
            "ns a token": shown(own["ns_per_token"], ".1f"),
            "reaches": limits.share(own, floor),
            "best peer, µs": f"{peer['time_us']:,.1f} {peer['variant']}",
            "speed-up": f"**{against_peer(standing)}**",
            "vs reference": against_reference(standing),
            **contests,
            "flags": own["flags"].replace(",", ", "),
        }
        for standing in first
        if (own := standing.own) and (peer := standing.peer) and (floor := standing.floor)
    }
    for standing in others:
        if standing.own and standing.own["race"] in rows:
            rows[standing.own["race"]][_contest(standing)] = against_peer(standing)
    return _markdown(list(rows.values()))


def _floors(run: Measurements, experiment: str) -> str:
    """Our time and its share of the floor, in each contest of each race."""
    rows: dict[str, dict[str, str]] = {}
    for standing in chain(*_contests(run, experiment).values()):
        if (own := standing.own) and (share := standing.share_of_floor):
            row = rows.setdefault(own["race"], {"shape": case_name(own)})
            row[_contest(standing)] = f"{own['time_us']:,.1f} µs, {share:.0%}"
    return _markdown(list(rows.values()))


def _means(run: Measurements, experiment: str) -> str:
    contests = _contests(run, experiment)
    return _markdown([{"mode": name} | _speedups(its) for name, its in contests.items()])


def _printed(_: Measurements, name: str) -> str:
    return (project_root() / PRINTED / f"{name}.md").read_text(encoding="utf-8")


def _ladder(run: Measurements, experiment: str) -> str:
    best = leaders(_of(run, experiment))
    best = best[best["mode"] == "serial"]
    rows = []
    for series, of_series in sorted(best.groupby("series"), key=lambda g: -g[1]["time_us"].sum()):
        times = zip(of_series["shape"], of_series["time_us"], strict=True)
        rows.append(
            {"series": str(series)}
            | {f"{shape}, µs": f"{time:,.1f}" for shape, time in times}
            | {"largest error": shown(of_series["max_abs_error"].max(), ".2f")}
            | {"error / bound": shown(of_series["error_over_bound"].max(), ".2f")}
        )
    return _markdown(rows)


def _candidates(run: Measurements, experiment: str) -> str:
    """Every tuning, where the fastest is not the one that users get, with its speed-up."""
    rows: dict[str, dict[str, str]] = {}
    for _, race in timed(_of(run, experiment)).query("kind != 'floor'").groupby("race", sort=False):
        (standing,) = standings(race)
        for row in race.sort_values("kind", kind="stable").to_dict("records"):
            params = (f"{key} {value}" for key, value in json.loads(row["params"]).items())
            name, cell = ", ".join((row["variant"], *params)), f"{row['time_us']:,.0f} µs"
            if row["kind"] == "own":
                cell += f", **{against_peer(replace(standing, own=row))}**"
            rows.setdefault(name, {"candidate": name})[case_name(row)] = cell
    return _markdown(list(rows.values()))


def _series(run: Measurements, experiment: str) -> str:
    best = leaders(_of(run, experiment)).query("kind != 'floor'")
    return _markdown(
        [
            {
                "mode": row["mode"],
                "cache": shown(row["cache"], ""),
                "series": row["series"],
                "µs": f"{row['time_us']:.2f}",
                "95% interval": f"{row['time_low_us']:.2f} to {row['time_high_us']:.2f}",
                "mJ a call": shown(1000 * row["joules_per_call"], ".1f"),
                "SM clock, MHz": shown(row["sm_clock_mhz"], ".0f"),
                "flags": row["flags"].replace(",", ", "),
            }
            for row in best.sort_values(["mode", "time_us"]).to_dict("records")
        ]
    )


def _heuristic(run: Measurements, experiment: str) -> str:
    """The heuristic against the best of the sweep and the best peer, for each range of M, in an
    experiment whose series are the schedules."""
    ratios = []
    for _, race in leaders(_of(run, experiment)).groupby("race", sort=False):
        (auto,) = race[race["series"].str.contains("schedule auto")].to_dict("records")
        (standing,) = standings(race)
        assert standing.own and standing.peer
        swept, peer = (speedup_of(auto, each).median for each in (standing.own, standing.peer))
        ratios.append({"M": auto["M"], "shape": auto["shape"], "swept": swept, "peer": peer})
    every = pd.DataFrame(ratios)
    ranges = every.groupby(pd.cut(every["M"], M_RANGES), observed=True)
    named = {f"{its['M'].min():.0f} to {its['M'].max():.0f}": its for _, its in ranges}
    return _markdown(
        [
            {
                "M": name,
                "shapes": str(len(its)),
                "vs best swept": f"{geometric_mean(its['swept']):.3f}x",
                "vs best peer": f"**{geometric_mean(its['peer']):.3f}x**",
                "under 1x": str((its["peer"] < 1).sum()),
                "worst": "{peer:.2f}x at {shape}".format_map(its.sort_values("peer").iloc[0]),
            }
            for name, its in (named | {"all": every}).items()
        ]
    )


def _roofs(run: Measurements, _: str) -> str:
    return _markdown(
        [
            {
                "roof": row["roof"],
                "measured": f"{row['value']:,.{2 * (row['value'] < 10)}f} {row['unit']}",
                "datasheet": shown(row["datasheet"], ",.0f"),
                "SM clock, MHz": shown(row["sm_clock_mhz"], ".0f"),
                "flags": row["flags"],
            }
            for row in run.roofs.to_dict("records")
        ]
    )


BLOCKS: dict[str, Callable[[Measurements, str], str]] = {
    "origin": _origin,
    "headline": _headline,
    "overview": _overview,
    "plainly": _plainly,
    "chained": _chained,
    "standings": _standings,
    "floors": _floors,
    "means": _means,
    "printed": _printed,
    "ladder": _ladder,
    "candidates": _candidates,
    "series": _series,
    "heuristic": _heuristic,
    "roofs": _roofs,
}


def with_figures(text: str) -> str:
    usual, read = project_root() / RECORDING, cache(read_measurements)

    def filled(found: re.Match[str]) -> str:
        opening, name, experiments, device = found.groups()
        run = read(usual.with_name(device or usual.name))
        return f"{opening}\n{BLOCKS[name](run, experiments)}\n<!-- end -->"

    return _BLOCK.sub(filled, text)


if __name__ == "__main__":
    for page in (project_root() / name for name in PAGES):
        write_text(page, with_figures(page.read_text(encoding="utf-8")))
    for name, schema in SCHEMAS.items():
        write_text(project_root() / name, json.dumps(schema(), indent=1) + "\n")
