"""The sums over a gallery's rows that KLDA needs, added up block by block in float64."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from distkernels.learn.gallery import GalleryRows, run_tasks
from distkernels.learn.source import KernelSource
from distkernels.sets import Floats, Indices

PANEL = 512
"""Columns of a triangular matrix that one product handles."""


class Products:
    """A running XᵀX (m, m). Only the upper triangle is held, in panels: half the work and half the bytes."""

    def __init__(self, width: int) -> None:
        self.spans = [slice(start, min(start + PANEL, width)) for start in range(0, width, PANEL)]
        self.panels = [np.zeros((span.stop, span.stop - span.start)) for span in self.spans]

    def add_rows(self, rows: Floats) -> None:
        for span, panel in zip(self.spans, self.panels, strict=True):
            panel[: span.start] += rows[:, : span.start].T @ rows[:, span]
            panel[span] += rows[:, span].T @ rows[:, span]

    def add(self, other: Self, sign: int) -> None:
        for panel, theirs in zip(self.panels, other.panels, strict=True):
            (np.add if sign > 0 else np.subtract)(panel, theirs, out=panel)

    def about(self, mean: Floats, count: int, columns: Indices) -> Floats:
        """The lower triangle of XᵀX − count·mean·meanᵀ on the ascending `columns`, in LAPACK's order."""
        upper = np.zeros((len(columns), len(columns)))
        for span, panel in zip(self.spans, self.panels, strict=True):
            start, stop = np.searchsorted(columns, [span.start, span.stop])
            rows, own = columns[:stop], columns[start:stop]
            shift = np.outer(count * mean[rows], mean[own])
            upper[:stop, start:stop] = panel[np.ix_(rows, own - span.start)] - shift
        return upper.T


@dataclass(eq=False)
class Scatter:
    """Sums over the rows K (g, m) of a gallery. S_c is the sum of the n_c rows of class c."""

    count: int
    total: Floats
    """(m,) 1ᵀK."""
    products: Products
    """KᵀK."""
    listed: Indices
    """Ascending codes of the classes whose sums are kept one by one. Only these can lose rows."""
    sizes: Indices
    """n_c of each listed class."""
    sums: Floats
    """S_c of each listed class."""
    between: Products | None
    """Σ S_cᵀS_c/n_c over the other classes; None if there are none."""

    @classmethod
    def of(cls, source: KernelSource, rows: GalleryRows, listed: Indices, stage: str) -> Self:
        """The sums of `rows`. All classes are listed if they are at most m."""
        classes = np.unique(rows.labels)
        listed = classes if len(classes) <= rows.width else np.intersect1d(classes, listed)
        sizes, sums = np.zeros(len(listed), dtype=np.int64), np.zeros((len(listed), rows.width))
        between = Products(rows.width) if len(listed) < len(classes) else None
        whole = cls(0, np.zeros(rows.width), Products(rows.width), listed, sizes, sums, between)
        for part in run_tasks(source, partial(cls._of_classes, listed), rows.class_runs(), stage):
            whole.add(part)
            del part
        return whole

    @classmethod
    def _of_classes(cls, listed: Indices, rows: GalleryRows) -> Self:
        products = Products(rows.width)
        classes, sizes, sums = rows.class_sums(products.add_rows)
        total, own, between = sums.sum(axis=0), np.isin(classes, listed), None
        if own.all():
            return cls(len(rows), total, products, classes, sizes, sums, between)
        between = Products(rows.width)
        for others in np.array_split(np.flatnonzero(~own), 1 + len(classes) // 2048):
            between.add_rows(sums[others] / np.sqrt(sizes[others, None]))
        return cls(len(rows), total, products, classes[own], sizes[own], sums[own], between)

    def add(self, other: Self, sign: int = 1) -> None:
        """Add, or with a `sign` of −1 take out, the rows of `other`, whose listed classes are listed here."""
        self.count += sign * other.count
        self.total += sign * other.total
        self.products.add(other.products, sign)
        at = np.searchsorted(self.listed, other.listed)
        self.sizes[at] += sign * other.sizes
        self.sums[at] += sign * other.sums
        if self.between is not None and other.between is not None:
            self.between.add(other.between, sign)
