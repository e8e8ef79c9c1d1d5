# A job on this machine's card mostly waits for it, so compiling goes on meanwhile. Snakemake starts
# nothing while all cores are taken, so these jobs take none, and `compilers` stands for them.
if IS_MAIN and "compilers" not in workflow.global_resources and workflow.resource_settings.cores:
    workflow.register_resource("compilers", workflow.resource_settings.cores)


def cores(wildcards):
    is_here = IS_MAIN and workflow.local_exec and workflow.is_main_process
    return 0 if is_here and not RUN.setting.card.is_cpu else 1


rule compile_kernel:
    output:
        STORE.build("{name}"),
    log:
        STORE.log("{name}"),
    priority: lambda w: STUDY.priorities.get(w.name, 0)
    threads: cores
    resources:
        compilers=lambda w: 1 - cores(w),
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
