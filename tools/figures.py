"""Writes the figures in README.md and docs/results.md from the recorded run (`make docs`).

A block between `<!-- figures: NAME -->` and `<!-- end -->` is replaced. NAME is a key of BLOCKS,
followed by the experiments that the block shows, with commas between them. `printed`
takes the name of a file of `make printed`, and after a comma perhaps how many rows to show.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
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
    "skinny_fp8_cold": "The same shapes, with x and y cold too",
    "fp8_output": "Weights in e5m2, and a result in e4m3",
    "tensor_scaled": "Tensor scales, few rows",
    "tensor_scaled_tall": "Tensor scales, hundreds of rows or more",
    "block_scaled": "Block scales, few rows",
    "block_scaled_tall": "Block scales, hundreds of rows or more",
    "fast_accumulation": "Fast accumulation",
    "many_rows": "An FP8 GEMM with thousands of rows, by the heuristic",
    "many_rows_block_scaled": "The same, with block scales",
    "any_rows": "An FP8 GEMM with 100 to 3,000 rows, by the heuristic",
    "any_rows_fast": "The same, with fast accumulation",
    "any_rows_block_scaled": "The same, with block scales",
    "llama_3_8b": "Llama 3 8B's FP8 MLP with its residual",
    "no_residual": "A whole FP8 MLP of Llama 3 8B, decoding",
    "untuned": "The MLPs of Qwen2.5 7B and 14B and Llama 3 70B, with the default tuning",
    "attention_bf16": "Decode attention, with Llama 3 8B's heads",
    "attention_untuned": "Decode attention, on heads that it was not tuned on",
    "skinny_w4": "A GEMM with 4-bit weights and few rows",
    "untuned_w4": "The same, on shapes that it was not tuned on",
    "transformer": "A transformer's fp16 GEMMs",
    "skinny_bf16": "A bf16 GEMM with few rows",
    "cross_entropy_backward": "Cross-entropy's backward pass, in FP32",
    "cross_entropy": "Cross-entropy's loss and gradient, in bf16",
    "lora_decode": "LoRA with few rows",
    "lora_rank_64": "LoRA of rank 64",
    "lora_large": "LoRA with thousands of rows",
    "lora_fp32": "A small LoRA in FP32",
}
M_RANGES = (0, 16, 64, 256, math.inf)
_BLOCK = re.compile(r"(<!-- figures: (\w+) ?([\w,]*) -->\n).*?<!-- end -->", re.S)


def _markdown(rows: Sequence[dict[str, str]]) -> str:
    """A Markdown table, without its empty columns."""
    every = dict.fromkeys(name for row in rows for name in row)
    names = [name for name in every if any(row.get(name) for row in rows)]
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _of(run: Measurements, experiment: str) -> pd.DataFrame:
    return run.timings[run.timings["experiment"].isin(experiment.split(","))]


def _setting(standing: Standing) -> str:
    assert standing.own
    return f"{standing.own['mode']}, {LAYOUTS[bool(standing.own['prepared'])]}"


def _by_setting(run: Measurements, experiment: str) -> dict[str, list[Standing]]:
    """The standings of our kernels in each setting, from the strictest to the most lenient."""
    names = (f"{mode}, {layout}" for mode in MODES for layout in LAYOUTS)
    settings: dict[str, list[Standing]] = {name: [] for name in names}
    for standing in standings(_of(run, experiment)):
        if standing.own:
            settings[_setting(standing)].append(standing)
    return {name: members for name, members in settings.items() if members}


def _origins(run: Measurements, _: str) -> str:
    """Each commit and set of versions, with the experiments that are from it."""
    experiments: dict[str, list[str]] = {}
    for name, origin in run.origins.items():
        experiments.setdefault(origin, []).append(f"`{name}`")
    if len(experiments) == 1:
        return f"{next(iter(experiments))}\n"
    return "".join(f"- {', '.join(names)}: {origin}\n" for origin, names in experiments.items())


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


def _summary(run: Measurements, experiment: str) -> str:
    """A table of each experiment's mean and worst speed-up, serial and on the peers' layout."""
    found = _like_for_like(run, experiment).items()
    return _markdown(
        [{"work": WORK[n], "experiment": f"`{n}`"} | _speedups(raced) for n, raced in found]
    )


def _plainly(run: Measurements, experiment: str) -> str:
    """The summary without the experiments' names."""
    found = _like_for_like(run, experiment)
    return _markdown([{"work": WORK[name]} | _speedups(raced) for name, raced in found.items()])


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
    """A row for each race, like for like, with our speed-up in each other setting at its end."""
    first, others = like_for_like(standings(_of(run, experiment)))
    settings = dict.fromkeys((_setting(each) for each in others if each.own), "")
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
            **settings,
            "flags": own["flags"].replace(",", ", "),
        }
        for standing in first
        if (own := standing.own) and (peer := standing.peer) and (floor := standing.floor)
    }
    for standing in others:
        if standing.own and standing.own["race"] in rows:
            rows[standing.own["race"]][_setting(standing)] = against_peer(standing)
    return _markdown(list(rows.values()))


def _floors(run: Measurements, experiment: str) -> str:
    """Our time and its share of the floor, in each setting of each race."""
    rows: dict[str, dict[str, str]] = {}
    for standing in chain(*_by_setting(run, experiment).values()):
        if (own := standing.own) and (share := standing.share_of_floor):
            row = rows.setdefault(own["race"], {"shape": case_name(own)})
            row[_setting(standing)] = f"{own['time_us']:,.1f} µs, {share:.0%}"
    return _markdown(list(rows.values()))


def _printed(_: Measurements, given: str) -> str:
    name, _comma, most_rows = given.partition(",")
    text = (project_root() / PRINTED / f"{name}.md").read_text(encoding="utf-8")
    table, gap, rest = text.partition("\n\n")
    lines = table.split("\n")[: 2 + int(most_rows) if most_rows else None]
    return "\n".join(lines) + gap + rest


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
    named = {f"{group['M'].min():.0f} to {group['M'].max():.0f}": group for _, group in ranges}
    return _markdown(
        [
            {
                "M": name,
                "shapes": str(len(group)),
                "vs best swept": f"{geometric_mean(group['swept']):.3f}x",
                "vs best peer": f"**{geometric_mean(group['peer']):.3f}x**",
                "under 1x": str((group["peer"] < 1).sum()),
                "worst": "{peer:.2f}x at {shape}".format_map(group.sort_values("peer").iloc[0]),
            }
            for name, group in (named | {"all": every}).items()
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
    "origins": _origins,
    "summary": _summary,
    "plainly": _plainly,
    "chained": _chained,
    "standings": _standings,
    "floors": _floors,
    "printed": _printed,
    "candidates": _candidates,
    "heuristic": _heuristic,
    "roofs": _roofs,
}


def with_figures(text: str) -> str:
    run = read_measurements(project_root() / RECORDING)

    def filled(found: re.Match[str]) -> str:
        opening, name, experiments = found.groups()
        return f"{opening}\n{BLOCKS[name](run, experiments)}\n<!-- end -->"

    return _BLOCK.sub(filled, text)


if __name__ == "__main__":
    for page in (project_root() / name for name in PAGES):
        write_text(page, with_figures(page.read_text(encoding="utf-8")))
    for name, schema in SCHEMAS.items():
        write_text(project_root() / name, json.dumps(schema(), indent=1) + "\n")
