"""How the Snakefile gets its study: as the main workflow, as a module, or inside a cluster job."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from ridgepoint.build import pycuda_setup
from ridgepoint.errors import UserError, from_the_system
from ridgepoint.measure.processes import importing_for_good
from ridgepoint.runner import snakemake_internals
from ridgepoint.runner.progress import RunProgress, expected_seconds
from ridgepoint.runner.resume import set_aside_outdated
from ridgepoint.runner.serving import start_server
from ridgepoint.runner.starting import leave_note
from ridgepoint.runner.study import Study, open_study
from ridgepoint.spec.fields import as_list
from ridgepoint.store.jobs import Run
from ridgepoint.store.keys import key_of
from ridgepoint.store.layout import Store


def start(study: Study) -> None:
    """Runs before the first job. It builds PyCUDA here, since a cluster's nodes may be unable to
    download it."""
    set_aside_outdated(study.store, study.run.key)
    try:
        pycuda_setup.set_up()
        if study.server:
            start_server(study.server, study.run)
    except UserError as error:
        raise WorkflowError(str(error)) from None
    except OSError as error:
        raise WorkflowError(str(from_the_system(error))) from None


def tidy_console(workflow: Any, study: Study) -> None:
    snakemake_internals.hide_reasons()
    if workflow.is_main_process:
        cards = 0 if study.run.setting.card.is_cpu else len(study.cards)
        cores = workflow.resource_settings.cores or 1
        seconds = expected_seconds(study.run, cores, cards)
        snakemake_internals.show_progress(workflow, RunProgress(seconds))


def _planned(workflow: Any, config: Mapping[str, Any]) -> Study:
    runs, given = not workflow.output_settings.dryrun, workflow.config_settings
    if workflow.modifier.is_main_snakefile():
        # Snakemake imports pandas to compare the rules' parameters, before it starts any job.
        import_pandas = partial(importlib.import_module, "pandas")
        return open_study(given.configfiles, given.config, searches=runs, meanwhile=import_pandas)
    keys = dict(config)
    files = map(Path, as_list(keys.pop("configfile", [])))
    study = open_study(files, keys, is_module=True, searches=runs)
    if runs:  # A module's `onstart` is never called.
        start(study)
    return study


def study_for(workflow: Any, config: Mapping[str, Any]) -> Study:
    """Plans the run. A cluster job loads the plan that was made for it instead: it reads the
    Snakefile again on a node that may have another GPU or none, and perhaps after an edit."""
    owner = "" if workflow.modifier.is_main_snakefile() else repr(config)
    variable = f"RIDGEPOINT_PLAN_{key_of(owner)}"
    if not workflow.is_main_process and variable in os.environ:
        root, _, key = os.environ[variable].rpartition("/")
        return Study(Store(Path(root)).load(Run, key), Store(Path(root)))
    atexit.register(gc.unfreeze)  # Or extension modules would report their objects as leaks.
    try:
        with importing_for_good():
            study = _planned(workflow, config)
    except UserError as error:
        leave_note(error=str(error))
        raise WorkflowError(str(error)) from None
    leave_note(store=str(study.store.root), run=study.run.key)
    os.environ[variable] = f"{study.store.root}/{study.run.key}"
    print(study.outlook() + study.remarks(), file=sys.stderr)
    return study
