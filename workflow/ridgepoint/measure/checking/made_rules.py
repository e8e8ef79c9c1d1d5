"""The bounds of the trials in made_trials.py.

An operation's tolerance was chosen for the values that it declares, and knows nothing of how
ill-conditioned these are. So the derived bound always counts too.
"""

from typing import Any

from numpy.typing import NDArray

from ridgepoint.measure.checking.compare import Errors
from ridgepoint.measure.checking.derived import BF16
from ridgepoint.measure.checking.host_reference import HostReference
from ridgepoint.measure.checking.made_trials import Rule
from ridgepoint.spec.buffers import Buffer

LEAST_WRONG_FACTOR = 0.02  # Five roundings of a row's statistic to bf16.


def errors_under(
    rule: Rule,
    reference: HostReference,
    output: Buffer,
    found: NDArray[Any],
    first_row: int,
    tolerance: float,
    narrow: bool,
) -> Errors:
    """`narrow` says that the candidate is known to be less precise."""
    name, derived = output.name, reference.derived[output.name]
    found = found.copy()
    found[reference.undefined[name]] = 0
    magnitude = reference.stated(name)[1]
    if rule is Rule.SPIKES:
        errors = derived.against(derived.tight + tolerance * magnitude, found, first_row)
        factor = errors.bad and derived.wrong_factor(found, LEAST_WRONG_FACTOR + 2 * tolerance)
        cause = f", in a line that is off by {factor:+.1%}, as if a sum dropped or doubled a term"
        return errors.with_cause(cause) if factor else Errors()
    if rule is Rule.ORDINARY:
        errors = derived.errors(found, first_row)
        if not errors.bad or derived.is_noise(found):
            return Errors() if errors.bad or tolerance else errors
        # A sum of one sign hides in its size what a sum of both signs shows: its terms' errors.
        bound = derived.tight + tolerance * (magnitude + derived.size_of_terms)
    else:
        is_narrow = narrow or rule is Rule.OUTLIERS
        bound = derived.loose(BF16 if is_narrow else derived.working) + tolerance * magnitude
    errors = derived.against(bound, found, first_row)
    if errors.bad and (pytorchs_error := reference.allowed_to_pytorch(name)) is not None:
        return derived.against(bound + pytorchs_error, found, first_row)
    return errors
