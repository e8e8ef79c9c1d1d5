rule aggregate_builds:
    input:
        STORE.current,
        [STORE.build(build.name) for build in RUN.builds],
    output:
        STUDY.outputs("builds"),
    log:
        STORE.log("aggregate-builds"),
    localrule: True
    # Counted as a compile is, so that checks and races can start while it disassembles.
    threads: cores
    resources:
        compilers=lambda w: 1 - cores(w),
    params:
        # Every compile has ended by now, so this takes all their cores.
        disassemble=STUDY.command(
            "disassemble", RUN.key, str(workflow.resource_settings.cores or 1)
        ),
        command=STUDY.command("aggregate", "builds", RUN.key),
    message:
        "Writing the SASS and {output[0]}"
    shell:
        "{params.disassemble} && {params.command} > {log:q}"


rule aggregate_checks:
    input:
        STORE.current,
        STUDY.measured("checks", CHECKS),
    output:
        STUDY.outputs("checks"),
    log:
        STORE.log("aggregate-checks"),
    localrule: True
    params:
        command=STUDY.command("aggregate", "checks", RUN.key),
    message:
        "Writing {output[0]}"
    shell:
        "{params.command} > {log:q}"


rule aggregate_timings:
    input:
        STORE.current,
        STUDY.measured("races", RACES),
        STUDY.measured("roofs", [RUN.roofs.key] if RUN.roofs else []),
    output:
        STUDY.outputs("timings"),
    log:
        STORE.log("aggregate-timings"),
    localrule: True
    params:
        command=STUDY.command("aggregate", "timings", RUN.key),
    message:
        "Writing {output[0]}"
    shell:
        "{params.command} > {log:q}"
