"""When a result was made, and from which commit."""

import json
import os
import subprocess
from datetime import UTC, datetime
from importlib import metadata

from ridgepoint.files import IS_INSTALLED, project_root


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(project_root()), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _installed_from() -> str:
    installed = metadata.distribution("ridgepoint")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    return str(origin.get("vcs_info", {}).get("commit_id", "")[:10] or f"v{installed.version}")


def commit() -> str:
    """RIDGEPOINT_COMMIT stands in for git on a host that has a copy without `.git`."""
    if given := os.environ.get("RIDGEPOINT_COMMIT"):
        return given
    if IS_INSTALLED:  # Any repository around it is somebody else's.
        return _installed_from()
    try:
        edited = _git("status", "--porcelain", "--", "kernels", "workflow")
        return _git("rev-parse", "--short=10", "HEAD") + ("+edits" if edited else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def made_now() -> dict[str, str]:
    return {"commit": commit(), "date": datetime.now(UTC).date().isoformat()}
