"""Compares guided and random search with trying every point: python examples/search/replay.py

It replays searches on recorded times of every point of guided.yaml's spaces, and needs no GPU.
Take the times of a space once, on a card, with --measure and its name.
"""

import json
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pandas as pd
import typer
from ruamel.yaml import YAML

from ridgepoint.config.layers import read_layer
from ridgepoint.config.models import validate
from ridgepoint.plan.proposals import Proposals
from ridgepoint.plan.space import Point, Product, canonical, choose_points
from ridgepoint.plan.sweep import read_sweeps
from ridgepoint.runner.answers import answer_of
from ridgepoint.runner.starting import snakemake_command
from ridgepoint.spec.case import Case
from ridgepoint.store.jobs import SearchTrial

CONFIG, TIMES = Path(__file__).with_name("guided.yaml"), Path("results/recorded/search.parquet")
VARIANT, NEAR = "tiled", 1.02

TimeOf = Callable[[Point], float | None]


def measure_every_point(name: str) -> None:
    config = YAML(typ="safe").load(CONFIG) | {"only": name}
    for experiment in config["experiments"]:
        del experiment["search"]
    with tempfile.NamedTemporaryFile(suffix=".yaml") as file:
        YAML().dump(config, Path(file.name))
        command = snakemake_command([Path(file.name)], ["--cores", "all", "--", "tables"])
        rows = pd.DataFrame(answer_of(command, strict=False).rows).query("variant == @VARIANT")
    others = pd.read_parquet(TIMES).query("experiment != @name") if TIMES.exists() else None
    pd.concat([others, rows[["experiment", "params", "time_us"]]]).to_parquet(TIMES, index=False)


def spaces() -> dict[str, tuple[list[Product], Case, TimeOf]]:
    recorded, found = pd.read_parquet(TIMES).dropna(), {}
    for experiment in validate([read_layer(CONFIG)]).experiments:
        (sweep,), rows = (
            read_sweeps(experiment, print),
            recorded.query("experiment == @experiment.name"),
        )
        times = {canonical(json.loads(row.params)): row.time_us for row in rows.itertuples()}  # type: ignore[arg-type]
        space = next(space for variant, space in sweep.spaces if variant.name == VARIANT)
        found[experiment.name] = (
            space,
            sweep.cases[0],
            lambda p, known=times: known.get(canonical(p)),
        )
    return found  # type: ignore[return-value]


def guided(
    space: list[Product], case: Case, time_of: TimeOf, trials: int, seed: str
) -> list[Point]:
    proposals, tried = Proposals(space, case, seed, trials), list[SearchTrial]()
    while points := proposals.after(tried):
        tried += [SearchTrial(point, time_of(point)) for point in points]
    return [trial.params for trial in tried]


def gaps(
    space: list[Product], case: Case, time_of: TimeOf, seeds: int
) -> tuple[int, dict[str, list[float]]]:
    """The size of a space; and for each strategy and seed, the best time of a tenth of its points,
    over the best of all."""
    every = [point for point, _ in choose_points(space, [case])]

    def best(points: list[Point]) -> float:
        return min(time_of(point) or math.inf for point in points)

    trials, found = len(every) // 10, dict[str, list[float]](guided=[], random=[])
    for seed in (f"{number}/{VARIANT}" for number in range(seeds)):
        drawn = [point for point, _ in choose_points(space, [case], trials, seed)]
        found["guided"].append(best(guided(space, case, time_of, trials, seed)) / best(every))
        found["random"].append(best(drawn) / best(every))
    return len(every), found


def main(measure: str = "", seeds: int = 100) -> None:
    if measure:
        return measure_every_point(measure)
    print("| space | points | trials | strategy | seeds within 2% of the best | median | worst |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name, (space, case, time_of) in spaces().items():
        size, found = gaps(space, case, time_of, seeds)
        for strategy, ratios in found.items():
            near = f"{sum(gap <= NEAR for gap in ratios)} of {seeds}"
            behind = f"+{median(ratios) - 1:.1%} | +{max(ratios) - 1:.1%}"
            print(f"| {name} | {size} | {size // 10} | {strategy} | {near} | {behind} |")


if __name__ == "__main__":
    typer.run(main)
