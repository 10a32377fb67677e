"""A raw kernel matrix in an index: immutable tiles, whose rows and columns go by the sets' digests.

Each axis is cut into *strips*, which are lists of sets, and a tile holds one row strip by one column strip. When
the gallery changes, most strips stay as they are, and so do their tiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from distkernels.sets import Indices, Values, as_slice, offsets_of
from distkernels.store.arrays import text_array
from distkernels.store.groups import State, StoredGroup

Strip = tuple[str, ...]
GONE = ""
"""Stands in a strip for a set that has left. Its values in the tiles are never read."""


@dataclass(frozen=True)
class TileAxis:
    strips: tuple[Strip, ...] = ()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {content: i for i, content in enumerate(chain(*self.strips))}

    @property
    def edges(self) -> Indices:
        return offsets_of([len(strip) for strip in self.strips])

    def positions(self, digests: Sequence[str]) -> Indices:
        """Where these sets are, or −1."""
        return np.array([self._positions.get(content, -1) for content in digests], np.int64)

    def among(self, digests: Sequence[str]) -> "TileAxis":
        """This axis, with every other set marked as gone."""
        wanted = set(digests)
        strips = (tuple(each if each in wanted else GONE for each in strip) for strip in self.strips)
        return TileAxis(tuple(strips))

    def arranged(self, digests: Sequence[str], side: int, *, scrub: bool) -> "TileAxis":
        """An axis for just these sets, in strips of `side`, which keeps those of this one that are nearly full.

        With `scrub`, no strip is kept that holds values of a set that has left.
        """
        kept = [
            strip
            for strip in self.among(digests).strips
            if len(strip) - strip.count(GONE) >= 0.75 * side and not (scrub and GONE in strip)
        ]
        placed = set(chain(*kept))
        loose = [each for each in dict.fromkeys(digests) if each not in placed]
        return TileAxis((*kept, *(tuple(loose[i : i + side]) for i in range(0, len(loose), side))))

    def state(self) -> State:
        return {"digests": text_array(list(chain(*self.strips))), "edges": self.edges.tolist()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(tuple(tuple(state["digests"][start:stop]) for start, stop in pairwise(state["edges"])))


class StoredTile(NamedTuple):
    """The two triangles of a symmetric matrix share their groups."""

    group: StoredGroup
    transposed: bool = False

    def rows(self, rows: Indices) -> Values:
        if self.transposed:
            return np.asarray(self.group).T[as_slice(rows)]
        return self.group.rows("values", rows)


@dataclass(frozen=True)
class MatrixView:
    """Chosen rows and columns of a `TiledMatrix`, read when they are asked for."""

    tiles: Sequence[Sequence[StoredTile]]
    row_edges: Indices
    column_edges: Indices
    rows: Indices
    columns: Indices

    def __getitem__(self, which: Indices) -> Values:
        rows = self.rows[which]
        row_strips = np.searchsorted(self.row_edges, rows, side="right") - 1
        column_strips = np.unique(np.searchsorted(self.column_edges, self.columns, side="right") - 1)
        out = np.empty((len(rows), self.column_edges[-1]), np.float32)
        for i in np.unique(row_strips):
            here = np.flatnonzero(row_strips == i)
            for j in column_strips:
                values = self.tiles[i][j].rows(rows[here] - self.row_edges[i])
                out[as_slice(here), self.column_edges[j] : self.column_edges[j + 1]] = values
        columns = as_slice(self.columns)
        return out[:, columns] if isinstance(columns, slice) else out.take(columns, axis=1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        return self[np.arange(len(self.rows))]


@dataclass(frozen=True, eq=False)
class TiledMatrix:
    kernel_key: str
    rows: TileAxis = TileAxis()
    columns: TileAxis = TileAxis()
    tiles: Sequence[Sequence[StoredTile]] = ()

    @property
    def groups(self) -> set[StoredGroup]:
        return {tile.group for row in self.tiles for tile in row}

    def positions(self, rows: Sequence[str], columns: Sequence[str]) -> tuple[Indices, Indices]:
        """The rows and columns of the sets with these digests, or −1."""
        return self.rows.positions(rows), self.columns.positions(columns)

    def part(self, rows: Indices, columns: Indices) -> MatrixView:
        return MatrixView(self.tiles, self.rows.edges, self.columns.edges, rows, columns)

    def state(self) -> State:
        rows, columns = self.rows.state(), None if self.columns == self.rows else self.columns.state()
        return {"kernel_key": self.kernel_key, "pieces": self.tiles, "rows": rows, "columns": columns}

    @classmethod
    def from_state(cls, state: State) -> Self:
        rows = TileAxis.from_state(state["rows"])
        columns = TileAxis.from_state(state["columns"]) if state["columns"] else rows
        tiles = [[StoredTile(*tile) for tile in row] for row in state["pieces"]]
        return cls(state["kernel_key"], rows, columns, tiles)
