"""The `ridgepoint` command. Each verb is the function of that name in the module of that name."""

import importlib
import sys
from collections.abc import Iterable

import typer

from ridgepoint.errors import as_sentences

VERBS = (
    "bench",
    "init",
    "run",
    "doctor",
    "new",
    "rerun",
    "timeline",
    "runs",
    "compare",
    "fit",
    "clear",
)
_PASSES_ARGUMENTS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


def make_app(verbs: Iterable[str] = VERBS) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
    app.callback()(lambda: None)  # Without a callback, typer would drop the name of a lone verb.
    for verb in verbs:
        function = getattr(importlib.import_module(f"{__name__}.{verb}"), verb)
        app.command(context_settings=_PASSES_ARGUMENTS_ON if verb == "run" else None)(function)
    return app


def main() -> None:
    """Imports only the verb that was typed, since some take a second to import."""
    typed = [verb for verb in sys.argv[1:2] if verb in VERBS]
    with as_sentences():
        make_app(typed or VERBS)(prog_name="ridgepoint")
