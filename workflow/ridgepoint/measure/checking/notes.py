"""What a check has to say of a candidate that passed. Each note is a flag with a sentence."""

from collections.abc import Mapping

from ridgepoint.measure.worker import Row

LESS_PRECISE, FAILS_ON_EXTREMES, WEAK_CHECK = "less_precise", "fails_on_extremes", "weak_check"
DATA_RACE = "data_race"
# Marks a row that failed at the scaled-down shape of a KernelBench problem, its small twin. The
# failure is excused if the candidate passes at a configured shape, for which it may be written.
UNLESS_RIGHT_AT_ITS_SIZE = "unless_right_at_its_size"
SEPARATOR = ". Also, "


def with_notes(row: Row, notes: Mapping[str, str]) -> Row:
    """Adds the notes that are not empty to a row's `flags` and `reason`."""
    given = {flag: text for flag, text in notes.items() if text}
    flags = ",".join(filter(None, (row.get("flags"), *given)))
    return row | {"notes": given, "flags": flags, "reason": SEPARATOR.join(given.values())}
