import sys
from pathlib import Path

from snakemake.exceptions import WorkflowError

sys.path.insert(0, str(Path(workflow.basedir, "workflow")))

from ridgepoint.errors import UserError
from ridgepoint.study import open_study

try:
    settings = workflow.config_settings
    STUDY = open_study(settings.configfiles, settings.config)
except UserError as error:
    raise WorkflowError(str(error)) from None
RUN, STORE = STUDY.run, STUDY.store
print(STUDY.outlook(), file=sys.stderr)


include: "workflow/rules/compile.smk"
include: "workflow/rules/check.smk"
include: "workflow/rules/time.smk"
include: "workflow/rules/aggregate.smk"
include: "workflow/rules/plot.smk"
include: "workflow/rules/targets.smk"


rule all:
    default_target: True
    input:
        TARGETS["all"],
        STUDY.stamp("passed-all"),
    message:
        "Done"
