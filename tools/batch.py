"""Runs a config's jobs without Snakemake: `python -m tools.batch CONFIG build check race`.

`snakemake` then only makes the tables. Unlike in the pipeline, several checks share the card.
"""

from functools import partial
from pathlib import Path

import typer

from ridgepoint.errors import UserError, as_sentences
from ridgepoint.runner.batch import compile_all, measure_all
from ridgepoint.runner.forks import in_a_fork
from ridgepoint.runner.preloading import for_measuring, libraries_of, prepare
from ridgepoint.runner.study import Study, open_study

CHECKS_AT_ONCE = 6
STAGES = {"build": [], "check": ["checks"], "race": ["roofs", "races"]}


def _plan(config: Path) -> tuple[Study, list[str]]:
    study = open_study([config], {})
    return study, list(libraries_of(study.run))


def main(config: Path, stages: list[str]) -> None:
    # Planning imports the operations. A worker must import them itself, to note what they read.
    study, libraries = in_a_fork("plans the run", partial(_plan, config))()
    if study.run.setting.card.is_cpu:
        raise UserError("This needs a GPU. Without one, run `snakemake`.")
    if "build" in stages:
        compile_all(study.run.builds, study.store)
    prepare(*for_measuring(libraries))
    measured = [each for stage in stages for each in STAGES[stage]]
    measure_all(
        study.run, study.store, study.timeout_s, study.cards_argument, measured, CHECKS_AT_ONCE
    )


if __name__ == "__main__":
    with as_sentences():
        typer.run(main)
