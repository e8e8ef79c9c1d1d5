from ridgepoint.runner.snakefile import start, tidy_console
from ridgepoint.runner.snakemake_internals import cancel_timers

if IS_MAIN:
    tidy_console(workflow, STUDY)


onstart:
    start(STUDY)


onsuccess:
    cancel_timers()


# A bad kernel is a row, so every table and plot gets made. `summarise` comes last, and fails then.
TARGETS = {"compile": STUDY.outputs("builds")}
TARGETS["check"] = [*TARGETS["compile"], *STUDY.outputs("checks")]
TARGETS["tables"] = [*TARGETS["check"], *STUDY.outputs("timings")]
TARGETS["all"] = [*TARGETS["tables"], *STUDY.outputs("plots")]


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


rule tables:
    input:
        TARGETS["tables"],
        STUDY.stamp("passed-tables"),
    message:
        "Done"


rule summarise:
    input:
        lambda w: TARGETS[w.target],
    output:
        STUDY.stamp("passed-{target}"),
    localrule: True
    params:
        command=STUDY.command("summarise", RUN.key),
    message:
        "Summary"
    shell:
        "{params.command} {wildcards.target}"


CAN_RECORD = not RUN.setting.card.is_cpu and "only" not in RUN.config


rule record:
    input:
        [*TARGETS["all"], STUDY.stamp("passed-all")] if CAN_RECORD else [],
    localrule: True
    params:
        command=STUDY.command("record", RUN.key),
    message:
        "Recording the run"
    shell:
        "{params.command}"


rule sanitize:
    input:
        [] if RUN.setting.card.is_cpu else [*TARGETS["compile"], STUDY.stamp("passed-compile")],
    resources:
        gpu=GPUS,
    params:
        command=STUDY.on_a_card("sanitize", RUN.key),
    message:
        "Running compute-sanitizer"
    shell:
        "{params.command}"


rule profile:
    input:
        [] if RUN.setting.card.is_cpu else TARGETS["all"],
    resources:
        gpu=GPUS,
    params:
        command=STUDY.on_a_card("profile", RUN.key),
    message:
        "Running ncu"
    shell:
        "{params.command}"


rule retry:
    localrule: True
    params:
        command=STUDY.command("retry", RUN.key),
    message:
        "Forgetting what may go better next time"
    shell:
        "{params.command}"
