"""Sets and parts of sets, by position: halves teach weights where a class has one set, and short parts calibrate."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from distkernels.sets import Floats, Indices, Mask, digest


class Part(IntEnum):
    WHOLE = 0
    FIRST_HALF = 1
    """The first ⌊n/2⌋ frames."""
    SECOND_HALF = 2
    ONE_FRAME = 3
    """A kind of `ONE_FRAME` + k is k + 1 evenly spaced frames."""


_N_KINDS = 1024


@dataclass(frozen=True, eq=False)
class SetParts:
    """Item i is the `Part` ``kinds[i]`` of the set at ``positions[i]``."""

    positions: Indices
    kinds: Indices
    phases: Floats
    """From 0 to under 1: where in its first step a shortened set begins. One set always has the same."""

    @staticmethod
    def of(sets: "Chosen", part: int = Part.WHOLE) -> "SetParts":
        return (
            sets
            if isinstance(sets, SetParts)
            else SetParts(sets, np.full(len(sets), part), np.zeros(len(sets)))
        )

    @staticmethod
    def halves(positions: Indices) -> "SetParts":
        """The first half of each set, and then the second half of each."""
        return SetParts.of(positions, Part.FIRST_HALF) + SetParts.of(positions, Part.SECOND_HALF)

    @staticmethod
    def shortened(positions: Indices, n_frames: int, phases: Floats) -> "SetParts":
        return SetParts(positions, np.full(len(positions), Part.ONE_FRAME + n_frames - 1), phases)

    def __len__(self) -> int:
        return len(self.positions)

    def __add__(self, other: "SetParts") -> "SetParts":
        return SetParts(*map(np.append, vars(self).values(), vars(other).values()))

    def __getitem__(self, which: Indices | Mask | slice) -> "SetParts":
        return SetParts(self.positions[which], self.kinds[which], self.phases[which])

    @property
    def codes(self) -> Indices:
        """One number for each item, which no other part of any set has."""
        return _N_KINDS * self.positions + self.kinds

    def frames(self, sizes: Indices) -> tuple[Indices, Indices, Indices]:
        """Each item's first frame, number of frames, and step from one to the next, for sets of these `sizes`."""
        whole, half, is_shortened = (
            sizes[self.positions],
            sizes[self.positions] // 2,
            self.kinds >= Part.ONE_FRAME,
        )
        counts = np.choose(
            self.kinds,
            [whole, half, whole - half, np.minimum(whole, self.kinds - Part.ONE_FRAME + 1)],
            mode="clip",
        )
        steps = np.where(is_shortened, whole // counts.clip(min=1), 1)
        firsts = np.where(
            is_shortened, np.minimum(self.phases * steps, steps - 1), half * (self.kinds == Part.SECOND_HALF)
        )
        return firsts.astype(np.int64), counts, steps

    def digests(self, of_sets: Sequence[str]) -> list[str]:
        pairs = zip(self.positions.tolist(), self.kinds.tolist(), strict=True)
        return [digest(of_sets[i], str(kind)) if kind else of_sets[i] for i, kind in pairs]


Chosen = Indices | SetParts
"""Whole sets by position, or parts of sets."""
