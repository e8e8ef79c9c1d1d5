"""The compile jobs: `python -m ridgepoint.build.job VERB ROOT NAME`, with ROOT as in the store."""

from pathlib import Path

import typer

from ridgepoint.build import host
from ridgepoint.build.cubin import compile_cubin
from ridgepoint.build.library import compile_library
from ridgepoint.errors import as_sentences
from ridgepoint.files import write_json
from ridgepoint.store.jobs import Build
from ridgepoint.store.keys import require_unedited, source_key
from ridgepoint.store.layout import Store
from ridgepoint.store.provenance import made_now

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command("compile")
def compile_build(root: Path, name: str) -> None:
    store = Store(root)
    build = store.load(Build, name)
    result = (
        compile_library(build, build.headers, store)
        if build.headers
        else compile_cubin(build, store)
    )
    if build.executor and result["status"] == "ok":
        result["cpu_lacks"] = host.compile_for_cpu(build, result["names"], store)
    require_unedited(build.source, build.source_key, source_key(build.source, build.includes))
    write_json(store.build(name), result | made_now())


@app.command()
def compile_executor(root: Path, name: str) -> None:
    host.compile_executor(Store(root).build(name, "so"))


if __name__ == "__main__":
    with as_sentences():
        app()
