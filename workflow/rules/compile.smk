COMPILE, COMPILE_EXECUTOR = STUDY.command("compile"), STUDY.command("compile-executor")


rule compile_kernel:
    output:
        STORE.build("{name}"),
    log:
        STORE.log("{name}"),
    message:
        "Compiling {wildcards.name}"
    shell:
        "{COMPILE} {wildcards.name:q} > {log:q}"


rule compile_executor:
    output:
        STORE.build("executor-{key}", "so"),
    log:
        STORE.log("executor-{key}"),
    message:
        "Compiling the CPU executor"
    shell:
        "{COMPILE_EXECUTOR} executor-{wildcards.key} > {log:q}"
