"""Kernel linear discriminant analysis (SKL eqs. 7 to 9).

With K (g, m) the column-centred unified kernel, A = KᵀY·diag(class sizes)^(−½) and M = KᵀK + ε·(g/m)·I, a
set's coordinates are z = row·M⁻¹A. Only inner products of coordinates matter, so any W with WWᵀ = M⁻¹AAᵀM⁻¹
serves for M⁻¹A: with more classes than landmarks, a triangular one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distkernels.learn.gallery import GalleryRows, kept_if_large, run_tasks
from distkernels.learn.scatter import PANEL, Scatter
from distkernels.learn.source import Block, KernelSource
from distkernels.sets import Floats, Indices, Values, as_slice
from distkernels.settings import parameter

_BLOCK_BYTES = 64 << 20
_NEGLIGIBLE = 1e-5
"""The length of a zⱼ that is rounding, as a share of the length that perfect separation gives."""


@dataclass(frozen=True, eq=False)
class Discriminant:
    """The map from unified rows (p, m) to coordinates z = (row − mean)·W."""

    mean: Values
    basis: Values
    """W, (m, w)."""
    is_triangular: bool
    scales: Values
    """(m,) for each landmark that counts, one over the root mean square length of the gallery's centred rows."""

    def __call__(self, rows: Floats) -> Values:
        centred = np.subtract(rows, self.mean, dtype=np.float32)
        if not self.is_triangular:
            return centred @ self.basis
        z = np.empty((len(rows), self.basis.shape[1]), dtype=np.float32)
        for start in range(0, z.shape[1], PANEL):
            span = slice(start, start + PANEL)
            np.matmul(centred[:, start:], self.basis[start:, span], out=z[:, span])
        return z

    def relative_lengths(self, rows: Floats) -> Values:
        """(p, 1) each centred row's length beside a gallery set's: 0 for a set like none of them, and at most 1."""
        return np.minimum(1, _lengths(np.subtract(rows, self.mean, dtype=np.float32) * self.scales))[:, None]

    def widened(self, columns: Indices, n_landmarks: int) -> "Discriminant":
        """The same map for rows against more landmarks, among which its own are the ascending `columns`."""

        def padded(values: Values) -> Values:
            wide = np.zeros((n_landmarks, *values.shape[1:]), np.float32)
            wide[columns] = values
            return wide

        return Discriminant(padded(self.mean), padded(self.basis), self.is_triangular, padded(self.scales))


@dataclass(frozen=True, eq=False)
class KldaClassifier:
    """The coordinates zⱼ that a probe is matched with: those of the class means, or of the gallery's sets."""

    discriminant: Discriminant
    blocks: Sequence[Block]
    """Consecutive rows of the coordinates, each (rows, w) float32."""
    lengths: Values
    """‖zⱼ‖, or 0 where that is negligible."""
    rms: float
    """The root mean square of ‖zⱼ‖ over the gallery."""
    columns: Indices
    """The column of the score table that each row belongs to."""
    match: str
    sizes: Indices
    """(c,) the sets of each class."""

    @property
    def preference(self) -> Values:
        """(c,) classes are ranked by their score times this.

        A short mean, beside the √(1/n − 1/g) of perfect separation, makes a class's scores unsteady. And a small class
        scores lower on new sets of its own.
        """
        if self.match != "mean":
            return np.ones(len(self.sizes), np.float32)
        separation = self.lengths / np.sqrt(1 / self.sizes - 1 / self.sizes.sum())
        return (np.where(separation > 0, separation, 1) * self.sizes**-0.25).astype(np.float32)

    def scores(self, rows: Floats) -> Values:
        """(p, c) for the probes with the unified `rows`. A class scores as the best of its zⱼ."""
        table = np.full((len(rows), self.columns.max() + 1), -np.inf, dtype=np.float32)
        z, start = self.discriminant(rows), 0
        own = _lengths(z)
        for block in self.blocks:
            products = z @ np.asarray(block).T
            span = slice(start, start := start + products.shape[1])
            scores = _match(self.match, products, own, self.lengths[span], self.rms)
            _raise_to_best(table, scores, self.columns[span])
        if self.match == "mean" and np.ptp(self.sizes):
            # A large class lies near the gallery's centre, where scores are 0. So count a class as √n sets there.
            share, base = (each / each.sum() for each in (self.sizes, np.sqrt(self.sizes)))
            table += ((share - base) / (1 - base)).astype(np.float32) * (
                self.discriminant.relative_lengths(rows) - table
            )
        return table


@dataclass(frozen=True)
class Klda:
    """Fits KLDA from the sums over a gallery, and one more pass for its coordinates."""

    epsilon: float = parameter(1e-2, "The ridge ε of M = KᵀK + ε·(g/m)·I.", low=1e-6)
    match: str = parameter(
        "mean",
        "Whether a probe is matched with each class's mean, or with its nearest set by direction or by distance.",
        choices=("mean", "direction", "euclidean"),
    )

    def solve(self, scatter: Scatter, columns: Indices) -> Discriminant:
        """The discriminant on the landmarks `columns` (ascending) of the sums."""
        from scipy.linalg import cho_factor, cho_solve, qr

        mean = scatter.total / scatter.count
        targets = _class_factor(scatter, mean, columns)
        gram = scatter.products.about(mean, scatter.count, columns)
        scales = np.full(len(columns), (max(np.trace(gram), 1e-12) / scatter.count) ** -0.5, np.float32)
        gram[np.diag_indices_from(gram)] += self.epsilon * scatter.count / len(columns)
        factor = cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)
        basis = cho_solve(factor, targets, overwrite_b=True, check_finite=False)
        del gram, factor, targets
        basis = np.ascontiguousarray(basis, dtype=np.float32)
        if scatter.between is not None:
            basis = qr(basis.T, mode="r", overwrite_a=True, check_finite=False)[0].T
        return Discriminant(mean[columns].astype(np.float32), basis, scatter.between is not None, scales)

    def fit(
        self,
        source: KernelSource,
        rows: GalleryRows,
        discriminant: Discriminant,
        keep: Callable[[NDArray[Any]], Block],
    ) -> KldaClassifier:
        """The classifier of the gallery `rows`."""
        classes, sizes = np.unique(rows.labels, return_counts=True)
        by_class = self.match == "mean" or len(classes) == 2  # with two classes z has one dimension
        parts = rows.class_runs() if by_class else rows.runs()
        task = partial(_kept_coordinates, discriminant, by_class, keep)
        codes, blocks, lengths = zip(
            *chain.from_iterable(run_tasks(source, task, parts, "Placing the gallery")), strict=True
        )
        columns = np.searchsorted(classes, np.concatenate(codes))
        kept, rms = _scale(np.concatenate(lengths), rows)
        return KldaClassifier(discriminant, blocks, kept, rms, columns, self.match, sizes)


def _class_factor(scatter: Scatter, mean: Floats, columns: Indices) -> Floats:
    """A matrix F with FFᵀ = AAᵀ on `columns`, in LAPACK's order: A itself if every class is listed."""
    from scipy.linalg.blas import dsyrk
    from scipy.linalg.lapack import dpstrf

    present = scatter.sizes > 0
    roots = np.sqrt(scatter.sizes[present, None])
    listed = scatter.sums[np.ix_(present, columns)]
    listed /= roots
    if scatter.between is None:
        listed -= roots * mean[columns]
        return listed.T
    between = scatter.between.about(mean, scatter.count, columns)
    if len(listed):
        between = dsyrk(1.0, listed.T, beta=1.0, c=between, lower=True, overwrite_c=True)
    # AAᵀ is singular, since rows are centred; Cholesky's method with pivoting finds its rank.
    lower, pivots, rank, _ = dpstrf(between, lower=True, overwrite_a=True)
    back = np.argsort(pivots)
    for j in range(rank):
        lower[:j, j] = 0
        lower[:, j] = lower[back, j]
    return lower[:, :rank] if rank else np.zeros((len(columns), 1))


def _lengths(z: Floats) -> Values:
    return np.sqrt(np.einsum("ij,ij->i", z, z))


def _floor(rows: GalleryRows) -> float:
    """The length below which zⱼ is negligible. Perfectly separated classes have mean ‖zⱼ‖² = (c − 1)/g."""
    return _NEGLIGIBLE * float(np.sqrt((len(np.unique(rows.labels)) - 1) / len(rows)))


def _scale(lengths: Floats, rows: GalleryRows) -> tuple[Values, float]:
    """The lengths with negligible ones at 0, and their root mean square over the sets, or 1 if all are negligible."""
    lengths = np.where(lengths > _floor(rows), lengths, 0).astype(np.float32)
    counts = None if len(lengths) == len(rows) else np.unique(rows.labels, return_counts=True)[1]
    return lengths, float(np.sqrt(np.average(lengths.astype(np.float64) ** 2, weights=counts))) or 1.0


def _match(match: str, products: Floats, own: Floats, lengths: Floats, rms: float) -> Floats:
    """Turn z·zⱼ in place into z·zⱼ/‖zⱼ‖², into z·zⱼ/(‖zⱼ‖·rms), or into 1 − ‖z − zⱼ‖²/(2·rms²)."""
    if match == "euclidean":
        products -= own[:, None] ** 2 / 2 + lengths**2 / 2
        products /= rms**2
        products += 1
    else:
        products /= np.where(lengths > 0, lengths * (lengths if match == "mean" else rms), np.inf)
    return products


def _raise_to_best(table: Floats, scores: Floats, columns: Indices) -> None:
    """Raise ``table[:, columns[j]]`` to ``scores[:, j]``, for every j."""
    if (np.diff(columns) > 0).all():
        at = as_slice(columns)
        table[:, at] = np.maximum(table[:, at], scores)
    else:
        for best, row in zip(table, scores, strict=True):
            np.maximum.at(best, columns, row)


def _coordinates(
    discriminant: Discriminant, by_class: bool, rows: GalleryRows
) -> Iterator[tuple[Indices, Values]]:
    """The class codes and coordinates of `rows`, or of their class means, in blocks of at most `_BLOCK_BYTES`."""
    step = max(1, _BLOCK_BYTES // (4 * discriminant.basis.shape[1]))
    if by_class:
        classes, sizes, sums = rows.class_sums()
        for start in range(0, len(classes), step):
            span = slice(start, start + step)
            yield classes[span], discriminant(sums[span] / sizes[span, None])
    else:
        for part in (rows.take(slice(start, start + step)) for start in range(0, len(rows), step)):
            yield part.labels, np.concatenate([discriminant(values) for _, values in part.blocks()])


def _kept_coordinates(
    discriminant: Discriminant, by_class: bool, keep: Callable[[NDArray[Any]], Block], rows: GalleryRows
) -> list[tuple[Indices, Block, Floats]]:
    return [
        (codes, kept_if_large(keep, z), _lengths(z))
        for codes, z in _coordinates(discriminant, by_class, rows)
    ]
