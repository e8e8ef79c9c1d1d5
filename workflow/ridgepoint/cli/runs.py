"""`ridgepoint runs`: lists the kept runs."""

from ridgepoint.tables.history import kept_runs


def runs() -> None:
    """List the runs that results/ keeps, the newest first."""
    for kept in kept_runs():
        finished = kept.finished[:16].replace("T", " ")
        print(f"{kept.name}  {finished} UTC  {kept.store.root.name}  {kept.label}")
