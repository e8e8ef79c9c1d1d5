rule compile_kernel:
    output:
        STORE.build("{name}"),
    log:
        STORE.log("{name}"),
    priority: lambda w: STUDY.priorities.get(w.name, 0)
    params:
        command=STUDY.command("compile"),
    message:
        "Compiling {wildcards.name}"
    shell:
        "{params.command} {wildcards.name:q} > {log:q}"


rule compile_executor:
    output:
        STORE.build("executor-{key}", "so"),
    log:
        STORE.log("executor-{key}"),
    params:
        command=STUDY.command("compile-executor"),
    message:
        "Compiling the CPU executor"
    shell:
        "{params.command} executor-{wildcards.key} > {log:q}"
