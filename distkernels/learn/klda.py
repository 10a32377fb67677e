"""Kernel linear discriminant analysis (SKL eqs. 7 to 9), with nearest-set matching.

With K (g, m) the column-centred unified kernel, A = KᵀY·diag(class sizes)^(−½) and M = KᵀK + ε·(g/m)·I, a
set's coordinates are z = row·M⁻¹A. Only inner products of coordinates matter, so any W with WWᵀ = M⁻¹AAᵀM⁻¹
serves for M⁻¹A: with more classes than landmarks, a triangular one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from distkernels.learn.gallery import GalleryRows, run_tasks
from distkernels.learn.scatter import PANEL, Scatter
from distkernels.learn.source import Block, KernelSource
from distkernels.sets import Floats, Indices, Values
from distkernels.settings import parameter

_BLOCK_BYTES = 64 << 20
_INLINE_BYTES = 1 << 20
_NEGLIGIBLE = 1e-5
"""The length of a zⱼ that is rounding, as a share of the length that perfect separation gives."""


@dataclass(frozen=True, eq=False)
class Discriminant:
    """The map from unified rows (p, m) to coordinates z = (row − mean)·W."""

    mean: Values
    basis: Values
    """W, (m, w)."""
    is_triangular: bool

    def __call__(self, rows: Floats) -> Values:
        centred = np.subtract(rows, self.mean, dtype=np.float32)
        if not self.is_triangular:
            return centred @ self.basis
        z = np.empty((len(rows), self.basis.shape[1]), dtype=np.float32)
        for start in range(0, z.shape[1], PANEL):
            span = slice(start, start + PANEL)
            np.matmul(centred[:, start:], self.basis[start:, span], out=z[:, span])
        return z


@dataclass(frozen=True, eq=False)
class KldaClassifier:
    """The coordinates zⱼ of the gallery's sets or, with two classes, of the class means."""

    name: ClassVar[str] = "klda"
    tie: ClassVar[float] = 1e-5
    """Scores this close are equal but for rounding."""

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

    @property
    def has_sets(self) -> bool:
        """Whether the rows are the gallery's sets, as they are with more than two classes."""
        return len(self.columns) > 2

    def matches(self, rows: Floats) -> Iterator[tuple[slice, Floats]]:
        """For each block: its span, and the (p, rows) scores of the probes with the unified `rows`."""
        z, start = self.discriminant(rows), 0
        for block in self.blocks:
            products = z @ np.asarray(block).T
            span = slice(start, start + products.shape[1])
            start = span.stop
            yield span, _match(self.match, products, _lengths(z), self.lengths[span], self.rms)

    def score(self, rows: Floats, nearest: int) -> tuple[Floats, Indices, Floats]:
        """The (p, c) class scores, and the positions and scores of each probe's `nearest` best sets."""
        table = np.full((len(rows), self.columns.max() + 1), -np.inf, dtype=np.float32)
        found, values = np.empty((len(rows), 0), dtype=np.int64), table[:, :0]
        for span, scores in self.matches(rows):
            _raise_to_best(table, scores, self.columns[span])
            if nearest and self.has_sets:
                best = top_k(scores, nearest)
                found = np.hstack([found, span.start + best])
                values = np.hstack([values, np.take_along_axis(scores, best, axis=1)])
                best = top_k(values, nearest)
                found, values = (np.take_along_axis(each, best, axis=1) for each in (found, values))
        return table, found, values


@dataclass(frozen=True)
class Klda:
    """Fits KLDA from the sums over a gallery, and one more pass for its coordinates."""

    epsilon: float = parameter(1e-2, "The ridge ε of M = KᵀK + ε·(g/m)·I.", low=1e-6)
    match: str = parameter(
        "direction",
        "How a probe is matched with a gallery set; euclidean is the SKL paper's way.",
        choices=("direction", "euclidean"),
    )

    def solve(self, scatter: Scatter, columns: Indices) -> Discriminant:
        """The discriminant on the landmarks `columns` (ascending) of the sums."""
        from scipy.linalg import cho_factor, cho_solve, qr

        mean = scatter.total / scatter.count
        targets = _class_factor(scatter, mean, columns)
        gram = scatter.products.about(mean, scatter.count, columns)
        gram[np.diag_indices_from(gram)] += self.epsilon * scatter.count / len(columns)
        factor = cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)
        basis = cho_solve(factor, targets, overwrite_b=True, check_finite=False)
        del gram, factor, targets
        basis = np.ascontiguousarray(basis, dtype=np.float32)
        if scatter.between is not None:
            basis = qr(basis.T, mode="r", overwrite_a=True, check_finite=False)[0].T
        return Discriminant(mean[columns].astype(np.float32), basis, scatter.between is not None)

    def fit(self, source: KernelSource, rows: GalleryRows, discriminant: Discriminant) -> KldaClassifier:
        """The classifier of the gallery `rows`."""
        classes, columns = np.unique(rows.labels, return_inverse=True)
        task = partial(_kept_coordinates, discriminant, source.keep if len(classes) > 2 else np.asarray)
        found = list(chain.from_iterable(run_tasks(source, task, rows.runs(), "Placing the gallery")))
        blocks, lengths = [block for block, _ in found], np.concatenate([each for _, each in found])
        if len(classes) > 2:
            return KldaClassifier(discriminant, blocks, *_scale(lengths, columns), columns, self.match)
        z = np.concatenate(blocks)
        means = np.array([z[columns == i].mean(axis=0, dtype=np.float64) for i in range(2)], dtype=np.float32)
        lengths, rms = _scale(_lengths(means)[columns], columns)
        firsts = np.unique(columns, return_index=True)[1]
        return KldaClassifier(discriminant, [means], lengths[firsts], rms, np.arange(2), self.match)

    def trial(
        self, source: KernelSource, rows: GalleryRows, discriminant: Discriminant, probes: Floats
    ) -> Floats:
        """The table of ``fit(...).score(probes)``, without keeping the gallery's coordinates."""
        classes, columns = np.unique(rows.labels, return_inverse=True)
        if len(classes) == 2:
            return self.fit(source, rows, discriminant).score(probes, 0)[0]
        table, lengths = np.full((len(probes), len(classes)), -np.inf, dtype=np.float32), []
        task = partial(_unscaled_table, self.match, discriminant, discriminant(probes), _floor(columns))
        for codes, part, part_lengths in run_tasks(source, task, rows.runs(), "Calibrating"):
            _raise_to_best(table, part, np.searchsorted(classes, codes))
            lengths.append(part_lengths)
        rms = _scale(np.concatenate(lengths), columns)[1]
        if self.match == "direction":
            return np.divide(table, rms, out=table)
        return 1 + (table - 1) / rms**2


def top_k(scores: Floats, k: int) -> Indices:
    """(p, min(k, n)) the columns of each row's highest scores, best first, the earlier column on a tie."""
    if k == 1:
        return scores.argmax(axis=1)[:, None]
    if 8 * k >= scores.shape[1]:
        return np.argsort(-scores, axis=1, kind="stable")[:, :k]
    rows, columns = np.nonzero(scores >= np.partition(scores, -k, axis=1)[:, [-k]])
    order = np.lexsort((-scores[rows, columns], rows))
    return columns[order][np.searchsorted(rows, np.arange(len(scores)))[:, None] + np.arange(k)]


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


def _floor(columns: Indices) -> float:
    """The length below which zⱼ is negligible. Perfectly separated classes have mean ‖zⱼ‖² = (c − 1)/g."""
    return _NEGLIGIBLE * float(np.sqrt(columns.max() / len(columns)))


def _scale(lengths: Floats, columns: Indices) -> tuple[Values, float]:
    """The lengths with negligible ones at 0, and their root mean square, or 1 if all are negligible."""
    lengths = np.where(lengths > _floor(columns), lengths, 0).astype(np.float32)
    return lengths, float(np.sqrt(np.mean(lengths**2, dtype=np.float64))) or 1.0


def _match(match: str, products: Floats, own: Floats, lengths: Floats, rms: float) -> Floats:
    """Turn z·zⱼ in place into z·zⱼ/(‖zⱼ‖·rms), or into 1 − ‖z − zⱼ‖²/(2·rms²)."""
    if match == "direction":
        products /= np.where(lengths > 0, lengths * rms, np.inf)
    else:
        products -= own[:, None] ** 2 / 2 + lengths**2 / 2
        products /= rms**2
        products += 1
    return products


def _raise_to_best(table: Floats, scores: Floats, columns: Indices) -> None:
    """Raise ``table[:, columns[j]]`` to ``scores[:, j]``, for every j."""
    for best, row in zip(table, scores, strict=True):
        np.maximum.at(best, columns, row)


def _coordinates(discriminant: Discriminant, rows: GalleryRows) -> Iterable[Values]:
    """The coordinates of `rows`, in blocks of at most `_BLOCK_BYTES`."""
    step = max(1, _BLOCK_BYTES // (4 * discriminant.basis.shape[1]))
    for start in range(0, len(rows), step):
        part = rows.take(slice(start, start + step))
        yield np.concatenate([discriminant(values) for _, values in part.blocks()])


def _kept_coordinates(
    discriminant: Discriminant, keep: Callable[[NDArray[Any]], Block], rows: GalleryRows
) -> list[tuple[Block, Floats]]:
    return [
        (keep(z) if z.nbytes > _INLINE_BYTES else z, _lengths(z)) for z in _coordinates(discriminant, rows)
    ]


def _unscaled_table(
    match: str, discriminant: Discriminant, probes: Floats, floor: float, rows: GalleryRows
) -> tuple[Indices, Floats, Floats]:
    """The classes of `rows`, the probes' scores for them as if rms were 1, and the lengths of the rows."""
    classes, columns = np.unique(rows.labels, return_inverse=True)
    table = np.full((len(probes), len(classes)), -np.inf, dtype=np.float32)
    lengths, start = np.empty(len(rows), dtype=np.float32), 0
    for z in _coordinates(discriminant, rows):
        span = slice(start, start + len(z))
        start = span.stop
        lengths[span] = _lengths(z)
        kept = np.where(lengths[span] > floor, lengths[span], 0)
        _raise_to_best(table, _match(match, probes @ z.T, _lengths(probes), kept, 1.0), columns[span])
    return classes, table, lengths
