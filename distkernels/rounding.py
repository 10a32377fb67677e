"""Refusing vectors whose variation float32 cannot hold, because a column has a large offset."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distkernels.errors import InputError

T = TypeVar("T")

MAX_LOSS = 0.02
"""The standard deviation of a column's rounding errors, as a share of that of its values."""

_SAMPLE_SETS = 64
_FIRST_FRAMES = 32
_SAFE_RANGE = 1e-3
"""A column whose values differ by this share of their size spans some ten thousand steps of float32."""


def is_exact(values: NDArray[Any]) -> bool:
    """Whether float32 holds every value of this array's type."""
    return np.can_cast(values.dtype, np.float32)


def spread_evenly(sets: Sequence[T]) -> list[T]:
    """The sets that are enough to judge all by, from the first to the last."""
    return [sets[i] for i in np.linspace(0, len(sets) - 1, min(len(sets), _SAMPLE_SETS)).astype(int)]


class Rounding:
    """What float32 takes from each column of the frames seen so far. A column is followed until it proves safe."""

    def __init__(self) -> None:
        self._origin = np.empty(0)
        """The first frame."""
        self._columns = np.empty(0, np.int64)
        self._n_frames = 0
        self._sums = np.empty((2, 2, 0))
        """Of the values less the origin and of their errors: the sum, and the sum of squares."""

    @property
    def is_safe(self) -> bool:
        """Whether no further frames can change the outcome."""
        return len(self._origin) > 0 and not len(self._columns)

    def add(self, frames: NDArray[Any]) -> None:
        """Take in (n, d) frames. Invalid ones are passed over, since `sets` refuses those with its own message."""
        if self.is_safe or frames.ndim != 2 or frames.dtype.kind not in "biuf" or not frames.size:
            return
        if not len(self._origin) and np.isfinite(frames[0]).all():
            self._origin = frames[0].astype(np.float64)
            self._columns = np.flatnonzero(np.abs(self._origin) > 1)  # the others can lose only noise
            self._sums = np.zeros((2, 2, len(self._columns)))
        if frames.shape[1] == len(self._origin):
            for part in frames[:_FIRST_FRAMES], frames[_FIRST_FRAMES:]:  # a few frames clear most columns
                if len(part) and not self.is_safe:
                    self._add(part[:, self._columns].astype(np.float64))

    def _add(self, values: NDArray[np.float64]) -> None:
        values, origin = values[np.isfinite(values).all(axis=1)], self._origin[self._columns]
        with np.errstate(over="ignore", invalid="ignore"):
            at_risk = (np.abs(values - origin) <= _SAFE_RANGE * np.abs(origin)).all(axis=0)
            values = values[:, at_risk]
            terms = np.stack([values - origin[at_risk], values.astype(np.float32) - values])
            self._sums = self._sums[..., at_risk] + [terms.sum(axis=1), np.square(terms).sum(axis=1)]
        self._columns, self._n_frames = self._columns[at_risk], self._n_frames + len(values)

    def check(self, where: str, *, whole: bool, names: Sequence[str] | None = None) -> None:
        """Refuse the frames of `where`, whose columns have these `names`, if a material part of one is lost.

        Unless they are a `whole` gallery, they do not show how far a column varies there. Then only a loss that
        is large in itself, in most of the columns, counts.
        """
        if not len(self._columns):
            return
        offsets, (means, squares) = self._origin[self._columns], self._sums / self._n_frames
        with np.errstate(over="ignore", invalid="ignore"):
            spreads, errors = np.sqrt((squares - means**2).clip(min=0))
        varies = spreads > np.clip(1e-11 * np.abs(offsets), 1e-6, 1e-2)  # less is noise around a constant
        lost = np.flatnonzero(varies & (errors > MAX_LOSS * np.maximum(spreads, 0 if whole else 1)))
        if len(lost) <= (0 if whole else (len(self._origin) - np.sum(~varies)) / 2):
            return
        first, column = lost[0], int(self._columns[lost[0]])
        name = f"'{names[column]}'" if names and len(names) == len(self._origin) else column
        others = f", as it would {len(lost) - 1:,} more" if len(lost) > 1 else ""
        raise InputError(
            f"Rounding to float32 would spoil column {name} of {where}{others}: its values lie near "
            f"{offsets[first]:.7g} and vary by {spreads[first]:.2g}, but would be rounded to steps of "
            f"{np.spacing(np.float32(abs(offsets[first]))):g}. Subtract that offset from gallery and probes "
            "alike, or leave the column out."
        )


def check_rounding(sets: Iterable[ArrayLike], *, whole: bool) -> None:
    """`Rounding.check` for valid sets in memory, unless they hold pictures. A single set is never a `whole` gallery."""
    sample = spread_evenly(list(sets))
    if np.ndim(sample[0][:1] if isinstance(sample[0], list | tuple) else sample[0]) > 2:
        return
    arrays, rounding = [np.asarray(each) for each in sample], Rounding()
    if not all(map(is_exact, arrays)):
        for frames in arrays:
            rounding.add(frames)
        rounding.check(sets_from("0", len(arrays)), whole=whole and len(arrays) > 1)


def sets_from(first: str, n_sets: int) -> str:
    """What a message calls sets that come from no file."""
    return f"set '{first}'" + " and the sets after it" * (n_sets > 1)
