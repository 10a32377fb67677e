"""The unified kernel between a gallery and its landmarks, read a block of rows at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from distkernels.learn.conditioning import Unifier
from distkernels.learn.source import Block, KernelSource, Matrix
from distkernels.sets import Floats, Indices, Values

R = TypeVar("R")

_INLINE_BYTES = 1 << 20
_READ_ROWS = 2048
_TASK_ROWS = 8192
_TASK_SUMS = 3 << 23
"""Values of class sums in one task: 200 MB."""


@dataclass(frozen=True, eq=False)
class GalleryRows:
    """Labelled rows of the unified kernel. It is small, so a worker can be sent it and read the rows."""

    matrices: Sequence[Matrix]
    """The raw values of each kernel."""
    unifier: Unifier
    positions: Indices
    """(n,) rows of the matrices."""
    labels: Indices
    """(n,) class codes."""
    columns: Indices | slice
    """The columns of the matrices that the unifier was fitted on."""

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def width(self) -> int:
        return self.unifier.conditioners[0].n_landmarks

    def take(self, which: Indices | slice) -> Self:
        return replace(self, positions=self.positions[which], labels=self.labels[which])

    def blocks(self) -> Iterator[tuple[Indices, Values]]:
        """The labels and the (rows, width) values of consecutive blocks."""
        for start in range(0, len(self), _READ_ROWS):
            positions = self.positions[start : start + _READ_ROWS]
            values = self.unifier(read(matrix, positions, self.columns) for matrix in self.matrices)
            yield self.labels[start : start + _READ_ROWS], values

    def read(self) -> Values:
        return np.concatenate([values for _, values in self.blocks()])

    def class_sums(
        self, each_block: Callable[[Floats], None] | None = None
    ) -> tuple[Indices, Indices, Floats]:
        """The classes, their sizes, and the float64 sum of each one's rows. `each_block` sees the rows as well."""
        from scipy.sparse import csr_array

        classes, sizes = np.unique(self.labels, return_counts=True)
        sums = np.zeros((len(classes), self.width))
        for labels, values in self.blocks():
            exact = values.astype(np.float64)
            if each_block:
                each_block(exact)
            present, codes = np.unique(labels, return_inverse=True)
            members = csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
            for at, part in zip(np.searchsorted(classes, present), members @ exact, strict=True):
                sums[at] += part
            del exact, part
        return classes, sizes, sums

    def runs(self) -> list[Self]:
        """A few consecutive runs of the rows."""
        return [self.take(part) for part in np.array_split(np.arange(len(self)), self._n_tasks(0))]

    def class_runs(self) -> list[Self]:
        """A few parts made of whole classes, each with its rows in their present order."""
        _, codes, sizes = np.unique(self.labels, return_inverse=True, return_counts=True)
        parts = ((np.cumsum(sizes) - sizes) * self._n_tasks(len(sizes)) // len(self))[codes]
        return [self.take(np.flatnonzero(parts == part)) for part in np.unique(parts)]

    def _n_tasks(self, n_classes: int) -> int:
        """Few, since each moves m×m values, and a power of two, to share evenly among workers."""
        least = max(1, len(self) / max(_TASK_ROWS, 8 * self.width), n_classes * self.width / _TASK_SUMS)
        return min(len(self), 2 ** math.ceil(math.log2(least)))


def run_tasks(
    source: KernelSource, function: Callable[[GalleryRows], R], tasks: Sequence[GalleryRows], stage: str
) -> Iterator[R]:
    """`function` of each task, in order; on the source's workers if there are several."""
    return source.map(function, tasks, stage) if len(tasks) > 1 else map(function, tasks)


def kept_if_large(keep: Callable[[NDArray[Any]], Block], values: Values) -> Block:
    """A task hands back a small array itself, and a large one through `KernelSource.keep`."""
    return keep(values) if values.nbytes > _INLINE_BYTES else values


def read(matrix: Matrix, rows: Indices, columns: Indices | slice) -> Values:
    """Part of a matrix. Its rows are asked for in ascending order, the order in which they are stored."""
    if (np.diff(rows) > 0).all():
        return _take(matrix[rows], columns)
    ascending, back = np.unique(rows, return_inverse=True)
    return _take(matrix[ascending], columns)[back]


def _take(values: Values, columns: Indices | slice) -> Values:
    return values[:, columns] if isinstance(columns, slice) else values.take(columns, axis=1)
