AGGREGATE = STUDY.command("aggregate")


rule aggregate_builds:
    input:
        STORE.current,
        [STORE.build(build.name) for build in RUN.builds],
    output:
        STORE.table("builds"),
        STUDY.stamp("builds"),
    log:
        STORE.log("aggregate-builds"),
    message:
        "Writing {output[0]}"
    shell:
        "{AGGREGATE} builds {RUN.key} > {log:q}"


rule aggregate_checks:
    input:
        STORE.current,
        STUDY.measured("checks", CHECKS),
    output:
        STORE.table("checks"),
        STUDY.stamp("checks"),
    log:
        STORE.log("aggregate-checks"),
    message:
        "Writing {output[0]}"
    shell:
        "{AGGREGATE} checks {RUN.key} > {log:q}"


rule aggregate_timings:
    input:
        STORE.current,
        STUDY.measured("races", RACES),
        STUDY.measured("roofs", [RUN.roofs.key] if RUN.roofs else []),
    output:
        [STORE.table(name) for name in ("timings", "samples", "roofs")],
        STORE.root / "config.yaml",
        STORE.dispatch_table,
        STORE.manifest(RUN.key),
        STUDY.stamp("timings"),
    log:
        STORE.log("aggregate-timings"),
    message:
        "Writing {output[0]}"
    shell:
        "{AGGREGATE} timings {RUN.key} > {log:q}"
