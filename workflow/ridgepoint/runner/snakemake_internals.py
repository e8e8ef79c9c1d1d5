"""All that relies on Snakemake's internals, for want of a public way. It changes none of its files.

tests/runner/test_snakemake_internals.py fails when a new Snakemake breaks any of this.
"""

import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

STATE = Path(".snakemake")


def is_locked() -> bool:
    return any(STATE.glob("locks/*"))


def incomplete_files() -> Iterator[Path]:
    """The outputs of jobs that started and never ended. A mark's name is its path in base64."""
    for mark in STATE.glob("incomplete/*"):
        with suppress(ValueError):
            yield Path(os.fsdecode(base64.urlsafe_b64decode(mark.name)))


def hide_reasons() -> None:
    """Does what `--quiet reason` does. A job's reason lists dozens of hashed paths, which would
    bury the progress and the summary."""
    from snakemake.logging import logger
    from snakemake.settings.enums import Quietness

    for handler in logger.handlers:
        if hasattr(handler.formatter, "quiet"):
            handler.formatter.quiet = {*handler.formatter.quiet, Quietness.REASON}
