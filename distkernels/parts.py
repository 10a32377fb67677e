"""Sets and parts of sets, by position. A set that is alone in its class is tried against its own other half."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from distkernels.sets import Indices, digest


class Part(IntEnum):
    WHOLE = 0
    FIRST_HALF = 1
    """The first ⌊n/2⌋ frames."""
    SECOND_HALF = 2


@dataclass(frozen=True, eq=False)
class SetParts:
    """Item i is the `Part` ``kinds[i]`` of the set at ``positions[i]``."""

    positions: Indices
    kinds: Indices

    @staticmethod
    def of(sets: "Chosen", part: Part = Part.WHOLE) -> "SetParts":
        return sets if isinstance(sets, SetParts) else SetParts(sets, np.full(len(sets), part))

    @staticmethod
    def halves(positions: Indices) -> "SetParts":
        """The first half of each set, and then the second half of each."""
        return SetParts.of(positions, Part.FIRST_HALF) + SetParts.of(positions, Part.SECOND_HALF)

    def __len__(self) -> int:
        return len(self.positions)

    def __add__(self, other: "SetParts") -> "SetParts":
        return SetParts(np.append(self.positions, other.positions), np.append(self.kinds, other.kinds))

    def __getitem__(self, which: Indices) -> "SetParts":
        return SetParts(self.positions[which], self.kinds[which])

    @property
    def codes(self) -> Indices:
        """One number for each item, which no other part of any set has."""
        return len(Part) * self.positions + self.kinds

    def frames(self, sizes: Indices) -> tuple[Indices, Indices]:
        """The first frame of each item and its number of frames, for sets of these `sizes`."""
        whole, half = sizes[self.positions], sizes[self.positions] // 2
        return half * (self.kinds == Part.SECOND_HALF), np.choose(self.kinds, [whole, half, whole - half])

    def digests(self, of_sets: Sequence[str]) -> list[str]:
        pairs = zip(self.positions.tolist(), self.kinds.tolist(), strict=True)
        return [digest(of_sets[i], str(kind)) if kind else of_sets[i] for i, kind in pairs]


Chosen = Indices | SetParts
"""Whole sets by position, or parts of sets."""
