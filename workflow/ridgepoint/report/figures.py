"""Writes the figures in README.md and docs/results.md from the recorded run (`make docs`).

A block between `<!-- figures: NAME -->` and `<!-- end -->` is replaced. NAME is a key of BLOCKS,
followed by the experiments that the block shows, with commas between them.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import geometric_mean

import pandas as pd

from ridgepoint.catalog.loading import load_operation
from ridgepoint.config.models import json_schema
from ridgepoint.files import project_root, write_text
from ridgepoint.report.source import Measurements, describe, read_measurements
from ridgepoint.report.summary import against_peer, against_reference, shown
from ridgepoint.store.layout import newer_part
from ridgepoint.tables.rank import Row, Standing, leaders, standings

SCHEMA = "docs/config.schema.json"
PAGES = ("README.md", "docs/results.md")
RECORDING = "results/recorded/nvidia-h100-80gb-hbm3"
_BLOCK = re.compile(r"(<!-- figures: (\w+) ?([\w,]*) -->\n).*?(<!-- end -->)", re.DOTALL)


def _markdown(rows: Sequence[dict[str, str]]) -> str:
    """A Markdown table, without its empty columns."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [names, ["---"] * len(names), *([row[name] for name in names] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _of(run: Measurements, experiment: str) -> pd.DataFrame:
    return run.timings[run.timings["experiment"].isin(experiment.split(","))]


def _contest(standing: Standing) -> str:
    assert standing.own
    layout = json.loads(standing.own["params"]).get("weights", "").replace("_", "-")
    return ", ".join(filter(None, (standing.own["mode"], layout)))


def _chosen_options(row: Row) -> str:
    defaults = load_operation(row["operation"]).options
    chosen = json.loads(row["options"]).items()
    return ", ".join(f"{name} {value}" for name, value in chosen if value != defaults[name].default)


def _overview(run: Measurements, experiment: str) -> str:
    """The serial results without prepared weights, which are like for like."""
    return _markdown(
        [
            {
                "operation": own["operation"],
                "shape": own["shape"],
                "options": _chosen_options(own),
                "cache": shown(own["cache"], ""),
                "ours, µs": f"{own['time_us']:,.1f}",
                "best peer, µs": f"{peer['time_us']:,.1f} {peer['variant']}",
                "speed-up": f"**{against_peer(standing)}**",
            }
            for standing in standings(_of(run, experiment))
            if (own := standing.own) and (peer := standing.peer)
            if own["mode"] == "serial" and not own["prepared"]
        ]
    )


def _headline(run: Measurements, experiment: str) -> str:
    rows: dict[str, dict[str, str]] = {}
    for standing in standings(_of(run, experiment)):
        if (own := standing.own) and (peer := standing.peer) and own["mode"] != "activated":
            cache = shown(own["cache"], "")
            row = rows.setdefault(own["shape"] + cache, {"MxNxK": own["shape"], "cache": cache})
            row.setdefault("best peer, serial", f"{peer['time_us']:.1f} µs")
            row[_contest(standing)] = f"{own['time_us']:.1f} µs, **{against_peer(standing)}**"
    return _markdown(list(rows.values()))


def _standings(run: Measurements, experiment: str) -> str:
    return _markdown(
        [
            {
                "shape": own["shape"],
                "cache": shown(own["cache"], ""),
                "contest": _contest(standing),
                "ours, µs": shown(own["time_us"], ".2f"),
                "ns a token": shown(own["ns_per_token"], ".1f"),
                "best peer, µs": f"{peer['time_us']:.2f} {peer['series']}",
                "speed-up": against_peer(standing),
                "vs reference": against_reference(standing),
                "of floor": f"{floor['time_us'] / own['time_us']:.0%}",
                "of datasheet": shown(own["share_of_datasheet"], ".0%"),
                "tuning": own["decision"],
                "flags": own["flags"].replace(",", ", "),
            }
            for standing in standings(_of(run, experiment))
            if (own := standing.own) and (peer := standing.peer) and (floor := standing.floor)
        ]
    )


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
    """The heuristic against the best of the sweep, in an experiment whose series are the
    schedules."""
    rows, ratios = [], []
    for _, race in leaders(_of(run, experiment)).groupby("race", sort=False):
        (auto,) = race[race["series"].str.contains("schedule auto")].to_dict("records")
        (standing,) = standings(race)
        assert standing.own and standing.peer
        ratios.append([each["time_us"] / auto["time_us"] for each in (standing.own, standing.peer)])
        rows.append(
            {
                "shape": auto["shape"],
                "heuristic, µs": f"{auto['time_us']:.1f}",
                "vs best swept": f"{ratios[-1][0]:.2f}x",
                "vs best peer": f"{ratios[-1][1]:.2f}x",
                "best peer": standing.peer["variant"],
                "tuning": auto["decision"],
            }
        )
    swept, peer = (f"**{geometric_mean(column):.3f}x**" for column in zip(*ratios, strict=True))
    mean = {"shape": "**geometric mean**", "vs best swept": swept, "vs best peer": peer}
    return _markdown([dict.fromkeys(rows[0], "") | mean, *rows])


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
    "origin": lambda run, _: f"{run.origin}\n",
    "headline": _headline,
    "overview": _overview,
    "standings": _standings,
    "ladder": _ladder,
    "series": _series,
    "heuristic": _heuristic,
    "roofs": _roofs,
}


def _published() -> Measurements:
    """The recording, with its newer part in place of the same experiments and of its roofs."""
    whole = read_measurements(project_root() / RECORDING)
    if not (folder := newer_part(project_root() / RECORDING)):
        return whole
    newer = read_measurements(folder)
    rest = whole.timings[~whole.timings["experiment"].isin(newer.timings["experiment"])]
    origin = f"{newer.origin}\nFigures with no cache state are from {describe(whole.provenance)}."
    timings = pd.concat([newer.timings, rest], ignore_index=True)
    return replace(newer, timings=timings, origin=origin)


def with_figures(text: str) -> str:
    run = _published()
    return _BLOCK.sub(lambda m: f"{m[1]}\n{BLOCKS[m[2]](run, m[3])}\n{m[4]}", text)


if __name__ == "__main__":
    for page in (project_root() / name for name in PAGES):
        write_text(page, with_figures(page.read_text(encoding="utf-8")))
    write_text(project_root() / SCHEMA, json.dumps(json_schema(), indent=1) + "\n")
