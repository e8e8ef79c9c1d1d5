"""Gathers the results of a run's jobs into its tables."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ridgepoint.catalog.loading import load_operation
from ridgepoint.files import read_json, replacing, write_text
from ridgepoint.measure.checking.notes import UNLESS_RIGHT_AT_ITS_SIZE
from ridgepoint.measure.timing.statistics import METHOD_VERSION, PRECISION
from ridgepoint.plan.experiment import useful_work
from ridgepoint.plan.space import canonical
from ridgepoint.spec.case import Case
from ridgepoint.store.jobs import Check, ExperimentJobs, Race, Run, plain, row_id
from ridgepoint.store.keys import key_of
from ridgepoint.store.layout import Store
from ridgepoint.tables.datasheet import datasheet
from ridgepoint.tables.dispatch import dispatch_table
from ridgepoint.tables.history import keep
from ridgepoint.tables.rank import COLD_MODES
from ridgepoint.tables.ratios import clearly_faster, read_timings
from ridgepoint.tables.schema import FAILURES, FORMAT_VERSION, write_table
from ridgepoint.tables.sources import peer_versions, source_keys

Row = dict[str, Any]


def _dimensions(run: Run) -> list[str]:
    return list({name: 0 for check in run.checks.values() for name in check.cases[0].shape})


def _provenance(run: Run, store: Store, results: list[Row]) -> Row:
    """The commits and dates are those of the jobs that measured, which may be older than this
    run."""
    return {
        "card": next((r["card"] for r in results if "card" in r), plain(run.setting.card)),
        "gpus": sorted({result["gpu"] for result in results if result.get("gpu")}),
        "method": METHOD_VERSION,
        "versions": peer_versions(run, store) | run.setting.versions,
        "packages": {name: v for jobs in run.experiments for name, v in jobs.packages.items()},
        "sources": source_keys(run, store),
        "measuring_code": run.setting.code_key,
        "seed": run.setting.seed,
        "label": run.setting.label,
        "commits": sorted({result["commit"] for result in results}),
        "dates": sorted({result["date"] for result in results}),
    }


def flat_row(row: Row, experiment: ExperimentJobs, check: Check) -> Row:
    case, names = Case(row["shape"], row["options"]), experiment.case_names.get(check.key)
    choice = row["id"].partition(row["candidate"])[2].replace("/", "-")  # A library's algorithm.
    return row | {
        "row_id": row_id(experiment.name, case, check.by_key[row["candidate"]]) + choice,
        "experiment": experiment.name,
        "operation": check.operation_name,
        "problem": ", ".join(names) if names else None,
        "calls_per_layer": json.dumps(names) if names and any(names.values()) else None,
        "shape": str(case),
        **row["shape"],
        "options": canonical(row["options"]),
        "params": canonical(row["params"]),
        "device": check.setting.card.name,
    }


def write_builds(run: Run, store: Store) -> list[Path]:
    """Returns the SASS files that the table names."""
    results = [read_json(store.build(build.name)) for build in run.builds]
    rows = []
    for build, result in zip(run.builds, results, strict=True):
        sass = store.build(build.name, "sass").relative_to(store.root)
        row = result | {
            "build": build.name,
            "source": build.source,
            "defines": canonical(build.defines),
            "nvcc_flags": build.flags,
            "arch": build.arch,
            "sass": str(sass) if (store.root / sass).exists() else None,
        }
        rows += [row | {"kernel": k, **used} for k, used in result["kernels"].items()] or [row]
    write_table(store.table("builds"), rows, _provenance(run, store, results))
    return [store.root / name for name in {row["sass"] for row in rows} if name]


def _with_twins_excused(rows: list[Row]) -> Iterator[Row]:
    """A candidate that is right at a problem's configured sizes need not work at its twin's."""
    passed = {(r["variant"], r["params"]) for r in rows if r["status"] == "ok" and not r["edge"]}
    for row in rows:
        if row["status"] in FAILURES and row.get(UNLESS_RIGHT_AT_ITS_SIZE):
            if (row["variant"], row["params"]) in passed:
                said = "it works only at the configured sizes"
                row = row | {"status": "skipped", "reason": f"{said}: {row['reason']}"}
            else:
                row = row | {"reason": f"at the problem's small twin: {row['reason']}"}
        yield row


def write_checks(run: Run, store: Store) -> None:
    results = {key: read_json(store.measured("checks", key)) for key in run.checks}
    rows: list[Row] = []
    for experiment in run.experiments:
        rows += _with_twins_excused(
            [
                flat_row(row, experiment, check) | {"edge": check.edge}
                for check in (*experiment.checks, experiment.edge_check)
                for row in results[check.key]["rows"]
            ]
        )
    provenance = _provenance(run, store, list(results.values()))
    write_table(store.table("checks"), rows, provenance, _dimensions(run))


def _rates(row: Row, race: Race, roofs: dict[str, float], floor: Row | None) -> Row:
    """Adds what follows from a time, and flags a time that should not be possible."""
    gb_per_s, tflop_per_s = row["bytes"] / row["time_us"] / 1e3, row["flops"] / row["time_us"] / 1e6
    is_floor, is_cold = row["kind"] == "floor", row["mode"] in COLD_MODES
    memory_roof = max((roofs[name] for name in ("read", "copy") if name in roofs), default=None)
    from_memory = row["cold_bytes"] / row["time_us"] / 1e3 / (1 + PRECISION)
    flags = {
        "above_roof": (is_cold and memory_roof is not None and from_memory > memory_roof)
        or (not is_floor and tflop_per_s > roofs.get(row["roof"], tflop_per_s)),
        "beats_floor": is_cold
        and not is_floor
        and floor is not None
        and clearly_faster(row, floor),
    }
    peak = datasheet(race.check.setting.card.name, "read")
    return row | {
        "gb_per_s": gb_per_s,
        "tflop_per_s": None if is_floor or not row["flops"] else tflop_per_s,
        "ns_per_token": row["tokens"] and 1000 * row["time_us"] / row["tokens"],
        "share_of_datasheet": peak and gb_per_s / peak,
        "flags": ",".join(filter(None, [row["flags"], *(name for name in flags if flags[name])])),
    }


def timing_rows(
    experiment: ExperimentJobs, race: Race, rows: list[Row], roofs: dict[str, float]
) -> Iterator[Row]:
    check = race.check
    useful = experiment.work.get(check.key) or useful_work(
        load_operation(check.operation), check.cases[0], check.setting.seed
    )
    work: Row = {
        "bytes": useful.bytes,
        "cold_bytes": useful.bytes if race.cache == "cold" else useful.streamed_bytes,
        "flops": useful.flops,
        "flops_per_byte": useful.flops / useful.bytes,
        "tokens": useful.tokens,
        "roof": useful.roof,
    }
    for mode in race.modes:
        # A candidate that was not timed has one row, which stands for every mode.
        mode_rows = [row for row in rows if row.get("mode", mode) == mode]
        floors = (row for row in mode_rows if row["kind"] == "floor" and row.get("finalist"))
        floor = min(floors, key=lambda row: row["time_us"], default=None)
        for row in mode_rows:
            row = flat_row(row, experiment, check) | work
            row |= {"mode": mode, "cache": race.cache, "race": race.key}
            row["baseline"] = row["variant"] == experiment.baseline
            yield _rates(row, race, roofs, floor) if row["status"] == "ok" else row


def write_dispatch_table(store: Store) -> None:
    table = dispatch_table(*read_timings(store.root))
    write_text(store.dispatch_table, json.dumps(plain(table), indent=1) + "\n")


def write_config(store: Store, config: Row) -> None:
    with replacing(store.root / "config.yaml") as partial, partial.open("wb") as file:
        yaml = YAML(typ="safe")
        yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = None, False  # type: ignore[assignment]
        yaml.dump(config, file)


def write_timings(run: Run, store: Store) -> list[Path]:
    """Also writes the samples, the roofs and the dispatch table, and keeps the run. On the CPU
    the tables have no rows. Returns the files of the kept run."""
    results = {key: read_json(store.measured("races", key)) for key in run.races}
    roofs, card = [], run.setting.card.name
    if run.roofs:
        results["roofs"] = read_json(store.measured("roofs", run.roofs.key))
        for row in results["roofs"]["rows"]:
            roofs.append(row | {"datasheet": datasheet(card, row["roof"]), "device": card})
    limits = {row["roof"]: row["value"] for row in roofs if row["status"] == "ok"}
    timings = [
        row
        for experiment in run.experiments
        for race in experiment.races
        for row in timing_rows(experiment, race, results[race.key]["rows"], limits)
    ]
    samples = (row | sample for row in timings for sample in row.get("raw", ()))
    provenance = _provenance(run, store, list(results.values()))
    write_table(store.table("timings"), timings, provenance, _dimensions(run))
    write_table(store.table("samples"), samples, provenance, _dimensions(run))
    write_table(store.table("roofs"), roofs, provenance)
    write_dispatch_table(store)
    write_config(store, run.config)

    races: dict[str, list[str]] = {experiment.name: [] for experiment in run.experiments}
    checks: dict[str, list[str]] = {name: [] for name in races}
    for experiment in run.experiments:
        races[experiment.name] += [race.key for race in experiment.races]
        checks[experiment.name] += [c.key for c in (*experiment.checks, experiment.edge_check)]
    manifest = {
        "format_version": FORMAT_VERSION,
        "provenance": provenance,
        "config": run.config,
        "roofs": run.roofs and run.roofs.key,
        "races": races,
        "checks": checks,
        "builds": [build.name for build in run.builds],
        "revises": [key for job in run.jobs for key in job.revises],
    }
    return keep(store, key_of(manifest, results), manifest)
