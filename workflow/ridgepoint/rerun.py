"""Runs one row of the tables again, by itself and from the sources as they are now."""

from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

from ridgepoint import job, watch
from ridgepoint.cards import claimed
from ridgepoint.errors import UserError
from ridgepoint.files import read_json
from ridgepoint.plan.jobs import Check, Race, Run, row_id
from ridgepoint.plan.space import canonical
from ridgepoint.plan.store import Store
from ridgepoint.study import Study


def find_row(run: Run, wanted: str) -> tuple[str, Check, Race | None]:
    """Its name, and the jobs that hold nothing but it."""
    for experiment in run.experiments:
        races = {race.check.key: race for race in experiment.races}
        for check in (*experiment.checks, experiment.edge_check):
            for case in check.cases:
                for candidate in check.candidates:
                    if row_id(experiment.name, case, candidate) != wanted:
                        continue
                    alone = replace(check, cases=(case,), candidates=(candidate,))
                    race = races.get(check.key)
                    race = race and replace(race, check=alone, edge_check=alone.key)
                    name = f"{experiment.name}/{candidate.variant} {canonical(candidate.params)}"
                    return f"{name} at {case}", alone, race
    raise UserError(
        f"The config has no row {wanted!r}. Take one from the column row_id, "
        "and give the --configfile and --config of that run."
    )


def _compile(check: Check, store: Store) -> None:
    """A failed compile is shown in full."""
    executor = check.setting.executor
    if executor and not store.build(executor, "so").exists():
        job.compile_executor(store.root, executor)
    for name in check.builds:
        log = store.log(name)
        if not store.build(name).exists():
            log.parent.mkdir(exist_ok=True)
            with log.open("w") as file, redirect_stdout(file):
                job.compile_build(store.root, name)
        if read_json(store.build(name))["status"] != "ok" and log.exists():
            print(log.read_text(errors="replace").strip())


def _measured(study: Study, stage: str, planned: Check | Race, choice: str) -> list[dict[str, Any]]:
    store = study.store
    store.describe_job(planned.key, planned)
    job.measure(store.root, stage, planned.key, study.timeout_s, study.cards_argument)
    rows = read_json(store.measured(stage, planned.key))["rows"]
    return [row for row in rows if row["id"].endswith(f"/{choice}")] or rows


def _outcome(row: dict[str, Any]) -> str:
    if row["status"] != "ok":
        return f"{row['status']}: {row['reason']}"
    if "time_us" in row:
        interval = f"{row['time_low_us']:,.2f} to {row['time_high_us']:,.2f}"
        return f"{row['mode']}: {row['time_us']:,.2f} µs ({interval}) {row['flags']}".strip()
    share = row["error_over_bound"]
    return "ok" if share is None else f"ok: its largest error is {share:.2f} of the bound"


def rerun(study: Study, row: str, ncu: bool = False, sanitize: bool = False) -> bool:
    """Says whether all went well."""
    wanted, _, choice = row.partition("-")
    name, check, race = find_row(study.run, wanted)
    for tool in ["ncu"] * ncu + ["compute-sanitizer"] * sanitize:
        watch.find_tool(tool, check.setting.card.is_cpu)
        if choice == "tuned":
            raise UserError("A race picks this row's algorithms. Take a row that ends in a number.")
    print(name, flush=True)
    _compile(check, study.store)
    if not (ncu or sanitize):
        rows = _measured(study, "checks", check, choice)
        if race and any(row["status"] == "ok" for row in rows):
            rows += _measured(study, "races", race, choice)
        print("\n".join(map(_outcome, rows)))
        return all(row["status"] in ("ok", "skipped") for row in rows)

    with claimed(check.setting, study.cards_argument) as found:
        watched = (check, study.store, [str(found.index), f"--choice={choice}"], study.timeout_s)
        results = [watch.sanitize(row, tool, *watched) for tool in watch.SANITIZERS * sanitize]
        if ncu:
            results.append(watch.profile(*watched, study.store.root / "profiles" / wanted))
    return all(results)
