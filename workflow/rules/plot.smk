PLOT = STUDY.command("plot")


rule plot:
    input:
        rules.aggregate_builds.output,
        rules.aggregate_checks.output,
        rules.aggregate_timings.output,
    output:
        directory(STORE.root / "plots"),
        STORE.root / "report.html",
        STUDY.stamp("plots"),
    log:
        STORE.log("plot"),
    message:
        "Drawing the plots"
    shell:
        "{PLOT} {RUN.key} > {log:q}"
