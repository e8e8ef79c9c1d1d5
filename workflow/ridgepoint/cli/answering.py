"""What the verbs share that can answer a program."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from ridgepoint.errors import UserError, from_the_system

if TYPE_CHECKING:
    from ridgepoint.report.answer import Answer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on flags and unchecked kernels.")]


def answering(work: Callable[[], "Answer"], as_json: bool) -> NoReturn:
    """Exits with the answer's status. An error is one too, since it must not read as `wrong`."""
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        try:
            answer = work()
        except Exception as error:
            from ridgepoint.report.answer import Answer  # Here, so that no run waits for pandas.

            said = from_the_system(error) if isinstance(error, OSError) else error
            text = str(said) if isinstance(said, UserError) else repr(said)
            print(text, file=sys.stderr)
            answer = Answer(verdict="could not tell", error=text)
    if as_json:
        print(answer.model_dump_json(ensure_ascii=True))
    raise typer.Exit(answer.exit_status)
