"""The user's rule for when a probe is `known`."""

import math
from dataclasses import dataclass

from distkernels.errors import InputError


@dataclass(frozen=True)
class KnownRule:
    """At most one of two error rates and a least score. With none, the model's own false-reject rate decides."""

    false_reject: float | None = None
    false_accept: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        given = {name.replace("_", "-"): value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise InputError(f"Give one of {' and '.join(f'--{name}' for name in given)}, not several.")
        for name, value in given.items():
            if name != "threshold" and not 0 < value < 1:
                raise InputError(f"The {name} rate must lie between 0 and 1, not {value:g}; 0.05 means 5%.")
            if math.isnan(value):
                raise InputError("The threshold is not a number; give a score, such as 0.5.")


DEFAULT_RULE = KnownRule()
