CHECKS = RUN.checks

# One job at a time on each GPU, whatever --cores says. The CPU executor has no such limit.
GPUS = 0 if RUN.setting.card.is_cpu else 1
if "gpu" not in workflow.global_resources:
    workflow.register_resource("gpu", max(1, len(STUDY.cards)))


resource_scopes:
    gpu="local",


rule check_candidates:
    input:
        lambda w: STUDY.binaries(CHECKS[w.key].builds),
    output:
        STORE.measured("checks", "{key}"),
    log:
        STORE.log("check-{key}"),
    priority: lambda w: STUDY.priorities[w.key]
    threads: cores
    resources:
        gpu=GPUS,
    params:
        command=STUDY.on_a_card("measure", "checks"),
        title=lambda w: STUDY.title(CHECKS[w.key]),
    message:
        "Checking {params.title}"
    shell:
        "{params.command} {wildcards.key} > {log:q}"
