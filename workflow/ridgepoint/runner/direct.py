"""Plans a config and does its jobs, without Snakemake: `python -m ridgepoint.runner.direct CONFIG`.

This is how `ridgepoint bench` answers soon. Its few jobs are short, so most of its time would go on
starting things: finding the card, importing PyTorch, compiling, and opening a CUDA context for each
job. Here these overlap. The jobs and their results are the pipeline's own.
"""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ridgepoint.build import pycuda_setup
from ridgepoint.config.models import Config
from ridgepoint.device.probe import FoundDevice
from ridgepoint.errors import UserError, as_sentences
from ridgepoint.files import read_json, users_file
from ridgepoint.measure.processes import die_with_parent, end_now
from ridgepoint.runner import preloading
from ridgepoint.runner.batch import compile_all, run_in_turn
from ridgepoint.runner.cards import cards_for
from ridgepoint.runner.forks import in_a_fork
from ridgepoint.runner.preloading import for_compiling, for_measuring, importing, prepare
from ridgepoint.runner.resume import set_aside_outdated
from ridgepoint.runner.starting import leave_note
from ridgepoint.runner.study import Study, planned, reading
from ridgepoint.store.jobs import Build, Run
from ridgepoint.store.keys import source_key
from ridgepoint.store.layout import Store, store_for
from ridgepoint.store.reads import distributions
from ridgepoint.store.revisions import Revisions


def _edited_builds(config: Config, store: Store) -> list[Build]:
    """The last run's builds of the config's .cu files, as those files are now. Planning usually
    comes to the same ones, but only seconds later, once it has imported the problem."""
    sources = {users_file(k.source) for each in config.experiments for k in each.kernels.values()}
    with suppress(OSError, ValueError):  # There is no last run, or none that this version can read.
        last = store.load(Run, read_json(store.current))
        builds = (build for build in last.builds if build.source in sources)
        edited = (replace(b, source_key=source_key(b.source), revises=()) for b in builds)
        return list(map(Revisions(store).current, edited))
    return []


def _compile_ahead(config: Config, store: Store) -> None:
    for build in (builds := _edited_builds(config, store)):
        store.describe_job(build.name, build)
    compile_all(builds, store)


def _plan(file: Path, cards: list[FoundDevice]) -> tuple[Study, list[str]]:
    with reading([file], {}) as config:
        (study := planned(config, cards)).describe()
    return study, list(preloading.libraries_of(study.run))


def _head_start(file: Path) -> tuple[list[FoundDevice], Callable[[], None]]:
    """Finds the cards, and imports what planning and the workers will both need. The returned
    function waits for the builds that were started meanwhile."""
    with reading([file], {}) as config:
        pycuda_setup.set_up()
        found = in_a_fork("looks for GPUs", partial(cards_for, config))
        listed = in_a_fork("lists the installed packages", distributions)
        # A problem that is a .py file is nearly always in PyTorch. A wrong guess only costs time.
        is_in_torch = any(".py" in each.operation for each in config.experiments)
        if is_in_torch:
            prepare(*importing("torch"))
        cards = found()
    store = store_for(cards[0].card)
    compiled = in_a_fork("compiles", partial(_compile_ahead, config, store))
    if is_in_torch:
        prepare(*importing(*preloading.torch_problem_modules(cards[0].card)))
    distributions(listed())
    return cards, compiled


def _run(file: Path) -> None:
    cards, wait_for_early_builds = _head_start(file)
    # In a fork, since a worker must import the operation itself to note what it reads.
    plan = in_a_fork("loads the problem", partial(_plan, file, cards))
    prepare(*for_measuring([preloading.device_module(cards[0].card)]), *for_compiling())
    study, libraries = plan()
    leave_note(store=str(study.store.root), run=study.run.key)
    print(study.outlook(), file=sys.stderr)
    set_aside_outdated(study.store, study.run.key)
    prepare(*preloading.for_libraries(libraries))
    run_in_turn(
        study.run, study.store, study.timeout_s, study.cards_argument, wait_for_early_builds
    )


def main(file: Path) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    with as_sentences():
        try:
            _run(file)
        except UserError as error:
            leave_note(error=str(error))
            end_now(1)
    end_now(0)  # Python would take half a second to unload PyTorch.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
