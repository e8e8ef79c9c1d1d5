import sys
from pathlib import Path

sys.path.insert(0, str(Path(str(workflow.current_basedir), "workflow")))

from ridgepoint.runner.snakefile import study_for

STUDY = study_for(workflow, config)
RUN, STORE = STUDY.run, STUDY.store
IS_MAIN = workflow.modifier.is_main_snakefile()


include: "workflow/rules/compile.smk"
include: "workflow/rules/check.smk"
include: "workflow/rules/time.smk"
include: "workflow/rules/aggregate.smk"
include: "workflow/rules/plot.smk"
include: "workflow/rules/targets.smk"


rule all:
    default_target: IS_MAIN
    input:
        TARGETS["all"],
        STUDY.stamp("passed-all"),
    message:
        "Done"
