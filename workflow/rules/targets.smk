from snakemake.logging import logger
from snakemake.settings.enums import Quietness

from ridgepoint.resume import set_aside_outdated

# A job's "Reason" lists dozens of hashed paths, which would bury the progress and the summary.
for handler in logger.handlers:
    if hasattr(handler.formatter, "quiet"):
        handler.formatter.quiet = {*handler.formatter.quiet, Quietness.REASON}


onstart:
    set_aside_outdated(STORE, RUN.key)


# A bad kernel is a row, so every table and plot gets made. `summarise` comes last, and fails then.
SUMMARISE, RECORD, RETRY, SANITIZE = map(
    STUDY.command, ("summarise", "record", "retry", "sanitize")
)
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


rule sanitize:
    input:
        [] if RUN.setting.card.is_cpu else [*TARGETS["compile"], STUDY.stamp("passed-compile")],
    resources:
        gpu=GPUS,
    message:
        "Running compute-sanitizer"
    shell:
        "{SANITIZE} {RUN.key} {STUDY.worker_options}"


rule retry:
    message:
        "Forgetting what may go better next time"
    shell:
        "{RETRY} {RUN.key}"
