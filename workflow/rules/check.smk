CHECKS = RUN.checks

# One job at a time on each GPU, whatever --cores says. The CPU executor has no such limit.
GPUS = 0 if RUN.setting.card.is_cpu else 1
if "gpu" not in workflow.global_resources:
    workflow.register_resource("gpu", max(1, len(STUDY.cards)))


def cores_beside_the_card(wildcards):
    """A job on this machine's card mostly waits for it, so compiling goes on meanwhile."""
    return 0 if GPUS and workflow.local_exec and workflow.is_main_process else 1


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
    threads: cores_beside_the_card
    resources:
        gpu=GPUS,
    params:
        command=STUDY.on_a_card("measure", "checks"),
        title=lambda w: STUDY.title(CHECKS[w.key]),
    message:
        "Checking {params.title}"
    shell:
        "{params.command} {wildcards.key} > {log:q}"
