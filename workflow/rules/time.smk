RACES = RUN.races


rule time_race:
    input:
        lambda w: STUDY.measured("checks", [RACES[w.key].check.key, RACES[w.key].edge_check]),
    output:
        STORE.measured("races", "{key}"),
    log:
        STORE.log("race-{key}"),
    priority: lambda w: STUDY.priorities[w.key]
    threads: cores
    resources:
        gpu=GPUS,
    params:
        command=STUDY.on_a_card("measure", "races"),
        title=lambda w: STUDY.title(RACES[w.key].check),
    message:
        "Timing {params.title}"
    shell:
        "{params.command} {wildcards.key} > {log:q}"


rule measure_roofs:
    input:
        lambda w: STUDY.binaries([*RUN.roofs.builds.values(), *RUN.setting.tools.values()]),
    output:
        STORE.measured("roofs", "{key}"),
    log:
        STORE.log("roofs-{key}"),
    priority: lambda w: STUDY.priorities[w.key]
    threads: cores
    resources:
        gpu=GPUS,
    params:
        command=STUDY.on_a_card("measure", "roofs"),
    message:
        "Measuring the roofs"
    shell:
        "{params.command} {wildcards.key} > {log:q}"
