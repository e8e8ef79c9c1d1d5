"""`ridgepoint bench`: from a file to a verdict, with no config."""

import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from ruamel.yaml import YAML

from ridgepoint.cli.answering import Json, Strict, answering
from ridgepoint.errors import UserError
from ridgepoint.runner.answers import answer_of, direct_answer
from ridgepoint.runner.bench import Request, config_of
from ridgepoint.runner.starting import snakemake_command
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.report.answer import Answer


def _with_suite(answer: "Answer", planned: int, left_out: list[str]) -> "Answer":
    # Imported here, so that the run starts without waiting for pandas.
    from ridgepoint.report.suite import suite_of
    from ridgepoint.tables.ratios import read_timings
    from ridgepoint.tables.schema import read_table

    store = Store(Path(str(answer.results)))
    checks, timings = read_table(store.table("checks"))[0], read_timings(store.root)[0]
    suite = suite_of(checks, timings, planned + len(left_out))
    print(*left_out, suite, sep="\n")
    verdict = "could not tell" if left_out and answer.verdict == "right" else answer.verdict
    unchecked = [*answer.unchecked, *left_out]
    return answer.model_copy(update={"suite": suite, "verdict": verdict, "unchecked": unchecked})


def _answer(request: Request, plots: bool, strict: bool, kept: Path | None) -> "Answer":
    if kept and kept.exists():
        raise UserError(f"{kept} exists already, and nothing was written.")
    config, left_out = config_of(request)
    with tempfile.TemporaryDirectory() as folder:
        YAML().dump(config, file := kept or Path(folder, "bench.yaml"))
        try:
            # A suite has many problems, so it runs through Snakemake, which uses every GPU.
            if request.is_suite:
                words = ["--cores", "all", "--quiet", "all", "--", "all" if plots else "tables"]
                answer = answer_of(snakemake_command([file], words), strict)
            else:
                answer = direct_answer(file, plots, strict)
        except UserError as error:
            place = rf"^{re.escape(folder)}\S+ (experiments\[\d+\]\.?)?"
            raise UserError(re.sub(place, "", str(error))) from None
    if request.is_suite and answer.results and not answer.error:
        answer = _with_suite(answer, len(config["experiments"]), left_out)
    if answer.results and any(" (row " in line for line in answer.failed):
        print(f"This run's --configfile is {kept or Path(answer.results, 'config.yaml')}.")
    print(f"Verdict: {answer.verdict}.")
    return answer


def bench(
    against: Annotated[
        str, typer.Option(help="An operation, FILE.py:NAME, or a glob of KernelBench's problems.")
    ],
    candidates: Annotated[
        list[str] | None, typer.Argument(help="FILE.py:NAME or FILE.cu:NAME. For a suite, folders.")
    ] = None,
    shape: Annotated[
        list[str] | None, typer.Option(help="Such as 16x4096 or M=16,N=4096. It can be repeated.")
    ] = None,
    arguments: Annotated[
        str, typer.Option(help="Of a .cu file's function, such as 'x, y, M * N'.")
    ] = "",
    grid: Annotated[str, typer.Option(help="Of a __global__ function.")] = "",
    block: Annotated[str, typer.Option(help="Of a __global__ function.")] = "",
    plots: Annotated[
        bool, typer.Option("--plots", help="Also draw the plots and the report.")
    ] = False,
    write_config: Annotated[
        Path | None, typer.Option(help="Keep the config in this new file.")
    ] = None,
    as_json: Json = False,
    strict: Strict = False,
) -> None:
    """Check and time files against a problem, with no config."""
    launch = {"arguments": arguments, "grid": grid, "block": block}
    request = Request(
        candidates or (), against, shape or (), {k: v for k, v in launch.items() if v}
    )
    answering(lambda: _answer(request, plots, strict, write_config), as_json)
