"""`ridgepoint fit`: fits the GEMM pipeline's heuristic to a run's timings."""

import json
from collections import Counter
from collections.abc import Iterator
from statistics import geometric_mean, median
from typing import Annotated, Any

import pandas as pd
import typer

from ridgepoint import calls
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.probe import find_devices
from ridgepoint.errors import UserError
from ridgepoint.files import write_text
from ridgepoint.report.source import describe
from ridgepoint.report.terminal import print_table, say
from ridgepoint.runtime.caller import caller_of
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import Launch
from ridgepoint.store.layout import Store
from ridgepoint.tables.history import find_run
from ridgepoint.tables.rank import timed
from ridgepoint.tables.schema import read_table

# isort: split
# The imports above have made `kernels/` importable under this name.
from ridgepoint_kernels.gemm import tma_wgmma as gemm
from ridgepoint_kernels.gemm_fp8 import tma_wgmma as gemm_fp8
from ridgepoint_kernels.gemm_pipeline import fitting
from ridgepoint_kernels.gemm_pipeline.candidates import CHOSEN
from ridgepoint_kernels.gemm_pipeline.model import (
    CublasRace,
    Heuristic,
    file_for,
    fp8_kind,
    heuristic_for,
)
from ridgepoint_kernels.gemm_pipeline.pipeline import HEAD_START, RELEASE_STEPS
from ridgepoint_kernels.gemm_w4 import tma_wgmma as gemm_w4

KERNELS: dict[str, Any] = {"gemm": gemm, "gemm_fp8": gemm_fp8, "gemm_w4": gemm_w4}
LIBRARIES = {"gemm": "cublas", "gemm_fp8": "cublaslt"}
FEWEST_TILINGS = 3  # A race with fewer tilings says too little to fit to.


def _changed(row: dict[Any, Any]) -> set[str]:
    """The parameters of a row of ours that are not at their defaults."""
    params, defaults = json.loads(row["params"]), KERNELS[row["operation"]].VARIANT.defaults
    # The values that `auto` stands for in a race.
    usual = {"head_start": HEAD_START, "release_steps": RELEASE_STEPS}
    return {n for n, v in defaults.items() if params.get(n, v) not in (v, usual.get(n, v))}


def _timings(ours: pd.DataFrame, card: Card) -> list[fitting.Timing]:
    """The rows that differ from the defaults only in what the model chooses. A tiling that several
    candidates of a race came to gets their median."""
    times: dict[tuple[str, Any], list[float]] = {}
    for row in ours.to_dict("records"):
        if _changed(row) <= {*CHOSEN, "consumers", "blocks_per_sm", "accumulation"}:
            operation, kernel = load_operation(row["operation"]), KERNELS[row["operation"]]
            sizes = (int(row[name]) for name in operation.dimensions)
            case = operation.case(*sizes, **json.loads(row["options"]))
            problem = kernel.gemm_of(case, kernel.VARIANT.defaults | json.loads(row["params"]))
            tiling = fitting.tiling_of(problem, json.loads(row["decided"]), card.multiprocessors)
            times.setdefault((f"{row['race']} {problem.loop}", tiling), []).append(row["time_us"])
    counts = Counter(race for race, _ in times)
    return [
        fitting.Timing(race, tiling, median(samples))
        for (race, tiling), samples in times.items()
        if counts[race] >= FEWEST_TILINGS
    ]


def _cublas_races(rows: pd.DataFrame) -> Iterator[CublasRace]:
    """The heuristic against what a call would take in its place: the library's first choice, with
    the same accumulation."""
    for _, race in rows[rows["operation"].isin(LIBRARIES)].groupby("race"):
        ours, theirs = {}, {}  # By accumulation, which is None in 16 bits.
        for row in race.to_dict("records"):
            params = json.loads(row["params"])
            if row["variant"] == "tma_wgmma" and _changed(row) <= {"accumulation"}:
                ours[params.get("accumulation")] = row
            elif row["variant"] == LIBRARIES[row["operation"]] and not params.get("choice"):
                theirs[params.get("accumulation")] = row
        for accumulation, auto in ours.items():
            if peer := theirs.get(accumulation):
                options, (m, n, k) = json.loads(auto["options"]), (int(auto[d]) for d in "MNK")
                yield CublasRace(
                    layout=options.get("layout", "nt"),
                    fp8=fp8_kind(options["scaling"], accumulation) if accumulation else "",
                    shape=(m, n, k, 1 if accumulation else int(auto["batch"])),
                    speedup=round(peer["time_us"] / auto["time_us"], 3),
                )


def _from_the_driver(card: Card) -> dict[str, Any]:
    """How many clusters of each size fit, where each block takes a whole multiprocessor."""
    here = (found for found in find_devices("auto") if found.card.name == card.name)
    if not (found := next(here, None)):
        say(f"This machine has no {card.name} to ask how many clusters fit, so that is unchanged.")
        return {}
    caller = caller_of(context := calls.open_context(found.index))
    build, shared = caller.compiler.for_source("harness/roofs.cu"), card.shared_bytes_per_block
    launches = (Launch("empty", (n,), (32,), (), shared, cluster=n) for n in range(2, 9))
    with context.preparing():
        fit = {each.cluster: context.resident_clusters(each, build) for each in launches}
    return {"multiprocessors": card.multiprocessors, "resident_clusters": fit}


def _a_fit_chooses_better(kind: str, timings: list[fitting.Timing], present: Heuristic) -> bool:
    shares = {
        "the present constants": fitting.shares_of_best(timings, present),
        "fitted without that shape": fitting.held_out_shares(timings, present),
    }
    print_table(
        f"{len(timings):,} tilings of {kind} in {len({each.race for each in timings})} races. "
        "The best time over that of the model's choice:",
        [
            {
                "with": name,
                "geometric mean": f"{geometric_mean(kind_shares):.3f}",
                "worst": f"{min(kind_shares):.3f}",
            }
            for name, kind_shares in shares.items()
        ],
    )
    before, after = map(geometric_mean, shares.values())
    return after > before


def fit(
    run: Annotated[
        str, typer.Argument(help="A folder, name, label, latest or recorded.")
    ] = "latest",
) -> None:
    """Fit the GEMMs' heuristic to a run of examples/fit_heuristic.yaml, for its card."""
    rows, provenance = read_table(Store(folder := find_run(run)).table("timings"))
    card, rows = Card(**provenance["card"]), timed(rows)
    rows = rows[(rows["mode"] == "serial") & rows["operation"].isin(KERNELS)]
    timings = _timings(rows[rows["variant"] == "tma_wgmma"], card)
    kinds = {
        kind: [each for each in timings if each.tiling.gemm.decodes == decodes]
        for kind, decodes in (("8 and 16 bits", False), ("4 bits", True))
    }
    shapes = {
        kind: len(set(map(fitting.weights_of, kind_timings)))
        for kind, kind_timings in kinds.items()
    }
    if max(shapes.values()) < fitting.FOLDS:
        raise UserError(
            f"{folder} has serial sweeps of tma_wgmma's tilings for {max(shapes.values())} shapes "
            f"of weights, and a fit needs {fitting.FOLDS}. Run examples/fit_heuristic.yaml first."
        )
    present = heuristic_for(card).model_copy(update=_from_the_driver(card))
    for kind, kind_timings in kinds.items():
        if shapes[kind] < fitting.FOLDS:
            say(f"Too few shapes of {kind} were swept, so their constants stay.")
        elif _a_fit_chooses_better(kind, kind_timings, present):
            origin = {
                **present.origin,
                kind: f"{len(kind_timings):,} timings: {describe(provenance)}",
            }
            present = fitting.fitted(kind_timings, present).model_copy(update={"origin": origin})
        else:
            say("The fit is no better on shapes that it has not seen, so the constants stay.")
    contests = tuple(_cublas_races(rows)) or present.contests
    text = present.model_copy(update={"contests": contests}).model_dump_json(indent=1)
    write_text(file_for(card.slug), text + "\n")
    say(f"Wrote {file_for(card.slug)}. Runs and calls from this folder now use it.")
