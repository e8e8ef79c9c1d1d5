from ridgepoint.report.captions import CAPTIONS


rule plot:
    input:
        [STUDY.outputs(stage) for stage in ("builds", "checks", "timings")],
    output:
        report(
            directory(STORE.drawn),
            patterns=["{name}.png"],
            caption="plot.rst",
            category="Plots",
        ),
        STORE.page,
        STUDY.stamp("plots"),
    log:
        STORE.log("plot"),
    localrule: True
    params:
        command=STUDY.command("plot", RUN.key),
        captions=CAPTIONS,
    message:
        "Drawing the plots"
    shell:
        "{params.command} > {log:q}"
