"""The compile jobs: `python -m ridgepoint.build.job VERB ROOT NAME`, with ROOT as in the store."""

from pathlib import Path

import typer

from ridgepoint.build import host
from ridgepoint.build.cubin import compile_cubin
from ridgepoint.build.dependencies import dependencies
from ridgepoint.build.library import compile_library
from ridgepoint.build.signatures import parameter_names
from ridgepoint.errors import UserError, as_sentences
from ridgepoint.files import write_json
from ridgepoint.store.jobs import Build
from ridgepoint.store.keys import key_of, require_unedited, source_key
from ridgepoint.store.layout import Store
from ridgepoint.store.provenance import made_now
from ridgepoint.store.reads import file_state, state_of

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command("compile")
def compile_build(root: Path, name: str) -> None:
    store = Store(root)
    build = store.load(Build, name)
    store.build(name, "sass").unlink(missing_ok=True)  # It is stale once the cubin is replaced.
    read = dependencies(build)
    texts_key = key_of(sorted(filter(None, map(file_state, read.sources))))
    result = compile_library(build, store) if build.launchers else compile_cubin(build, store)
    if result["status"] == "ok" and not read.is_complete:
        raise UserError(f"nvcc did not say which files {build.source} includes. Run it again.")
    if result["status"] == "ok":
        result["parameter_names"] = parameter_names(
            build, [*result["names"].values(), *build.launchers]
        )
    if build.executor and result["status"] == "ok":
        result["cpu_lacks"] = host.compile_for_cpu(build, read, result["names"], store)
    require_unedited(build.source, build.source_key, source_key(build.source))
    for file, state in read.reads.items():
        require_unedited(file, state, state_of(file))
    result |= {"reads": read.reads, "files": store.files_of_build(name), "texts_key": texts_key}
    write_json(store.build(name), result | made_now())


@app.command()
def compile_executor(root: Path, name: str) -> None:
    store = Store(root)
    host.compile_executor(store.build(name, "so"))
    write_json(store.build(name), {"reads": {}, "files": store.files_of_build(name)} | made_now())


if __name__ == "__main__":
    with as_sentences():
        app()
