"""From classifiers' scores to the one table that gives a probe's label, ranking and probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distkernels.sets import Floats, Mask


class ClassScores(NamedTuple):
    table: Floats
    """(p, c)."""
    preference: Floats | None = None
    """(c,) classes are ranked by their score times this, if it is given."""


def merged(of_heads: Sequence[ClassScores], is_long: Mask, has_long_set: Mask) -> Floats:
    """(p, c) scores: the first head's where a probe is long and the class has a long set, and else the last one's.

    Each row is in the order of the preferences, and is scaled so that its best class keeps its own score.
    """
    first, last = of_heads[0], of_heads[-1]
    by_first = is_long[:, None] & has_long_set
    table = first.table if first is last else np.where(by_first, first.table, last.table)
    if first.preference is not None and last.preference is not None:
        preference = np.where(by_first, first.preference, last.preference)
        table *= preference
        table /= np.take_along_axis(preference, table.argmax(axis=1)[:, None], axis=1)
    return table
