"""When a result was made, and from which commit."""

import os
import subprocess
from datetime import UTC, datetime

from ridgepoint.files import project_root


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(project_root()), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def commit() -> str:
    """RIDGEPOINT_COMMIT stands in for git on a host that has a copy without `.git`."""
    if given := os.environ.get("RIDGEPOINT_COMMIT"):
        return given
    try:
        edited = _git("status", "--porcelain", "--", "kernels", "workflow")
        return _git("rev-parse", "--short=10", "HEAD") + "+edits" * bool(edited)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def made_now() -> dict[str, str]:
    return {"commit": commit(), "date": datetime.now(UTC).date().isoformat()}
