MEASURE = STUDY.command("measure")
CHECKS = RUN.checks

# One job at a time on the GPU, whatever --cores says. The CPU executor has no such limit.
GPUS = 0 if RUN.setting.card.is_cpu else 1
if "gpu" not in workflow.global_resources:
    workflow.register_resource("gpu", 1)


resource_scopes:
    gpu="local",


rule check_candidates:
    input:
        lambda w: STUDY.binaries(CHECKS[w.key].builds),
    output:
        STORE.measured("checks", "{key}"),
    log:
        STORE.log("check-{key}"),
    resources:
        gpu=GPUS,
    params:
        title=lambda w: STUDY.title(CHECKS[w.key]),
    message:
        "Checking {params.title}"
    shell:
        "{MEASURE} checks {wildcards.key} {STUDY.worker_options} > {log:q}"
