from snakemake.logging import logger
from snakemake.settings.enums import Quietness

# A job's "Reason" lists dozens of hashed paths, which would bury the progress and the summary.
for handler in logger.handlers:
    if hasattr(handler.formatter, "quiet") and not workflow.dryrun:
        handler.formatter.quiet = {*handler.formatter.quiet, Quietness.REASON}

# A bad kernel is a row, so every table and plot gets made. `summarise` comes last, and fails then.
SUMMARISE, RECORD, RETRY = map(STUDY.command, ("summarise", "record", "retry"))
TARGETS = {"compile": rules.aggregate_builds.output}
TARGETS["check"] = [*TARGETS["compile"], *rules.aggregate_checks.output]
TARGETS["all"] = [*rules.plot.input, *rules.plot.output]


rule compile:
    input:
        TARGETS["compile"],
        STUDY.stamp("passed-compile"),
    message:
        "Done"


rule check:
    input:
        TARGETS["check"],
        STUDY.stamp("passed-check"),
    message:
        "Done"


rule summarise:
    input:
        lambda w: TARGETS[w.target],
    output:
        STUDY.stamp("passed-{target}"),
    message:
        "Summary"
    shell:
        "{SUMMARISE} {wildcards.target} {RUN.key}"


rule record:
    input:
        [] if RUN.setting.card.is_cpu else [*TARGETS["all"], STUDY.stamp("passed-all")],
    message:
        "Recording the run"
    shell:
        "{RECORD}"


rule retry:
    message:
        "Forgetting timeouts and failed allocations"
    shell:
        "{RETRY} {RUN.key}"
