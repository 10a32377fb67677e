"""Whitening by the spread inside sets.

The frames of one set differ by pose, light and blur, which is just what should not count. Whitening shrinks the
directions in which they differ. It needs no labels.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distkernels.learn.projection import Projection
from distkernels.sets import Floats, Sets, Values, digest
from distkernels.settings import parameter

VIEWS = ("white", "mild")
"""The two whitened views of a feature. A kernel on one is named as in ``white-pairs``."""

_LEAST_DEVIATION = 1e-30


@dataclass(frozen=True, eq=False)
class Whitener:
    """The map from a frame x to [(x − mean)·matrix, constant]."""

    mean: Values
    matrix: Values
    """(d, d′ + 1), with a last column of zeros."""
    constant: float

    def __call__(self, frames: Values) -> Values:
        whitened = (frames - self.mean) @ self.matrix
        whitened[:, -1] = self.constant
        return whitened

    @cached_property
    def key(self) -> str:
        return digest(self.mean, self.matrix, repr(self.constant))


@dataclass(frozen=True)
class Whitening:
    """x ↦ gain·L⁻¹(x − m), where LLᵀ = S + λ·tr(S)/d·I.

    S is the mean of the sample sets' covariances, and m the mean of their means. The gain gives the whitened values
    a mean square of 1. Where no set has any spread, as when each has one frame, S is the identity.
    """

    white: float = parameter(0.03, "The shrinkage λ of the view `white`.", low=1e-4)
    mild: float = parameter(1.0, "The shrinkage λ of the view `mild`.", low=1e-4)
    constant: float = parameter(
        3.0, "A further coordinate, by which a cosine sees a frame's length too.", low=0
    )
    frames: int = parameter(32768, "Most frames that are used; each set is thinned to its share.", low=2)

    def fit(
        self, sample: Sets, views: Iterable[str], projection: Projection, seed: int, *, standardise: bool
    ) -> dict[str, Whitener]:
        """The map of each view. With `standardise`, every column is first scaled to the same spread."""
        from scipy.linalg import cholesky, lapack

        from distkernels.blas import one_blas_thread
        from distkernels.kernels.linalg.thinning import kept_frames

        rows, offsets = kept_frames(sample, max(16, self.frames // len(sample)))
        sizes = np.diff(offsets)
        shares = np.repeat(1 / (sizes * len(sizes)), sizes)  # each set counts the same, whatever its length
        with one_blas_thread():  # the result is part of a key, so its rounding must not follow the cores
            frames = sample.frames[rows]
            mean = np.einsum("n,nd->d", shares, frames).astype(np.float32)
            frames -= mean
            scales = _column_scales(frames, shares, mean, standardise)
            frames *= scales
            narrowing = projection.fit(frames, seed) if sample.width > projection.width else None
            frames = frames if narrowing is None else frames @ narrowing
            width = np.count_nonzero(scales) if narrowing is None else frames.shape[1]
            inside, total = _covariances(Sets(frames, offsets), shares)
            whiteners = {}
            for view in views:
                floor = getattr(self, view) * np.trace(inside) / max(1, width)
                lower = cholesky(inside + floor * np.eye(len(inside)), lower=True, check_finite=False)
                matrix = lapack.dtrtri(lower, lower=True)[0].T.astype(np.float32)
                power = float(np.vdot(total @ matrix, matrix))
                matrix *= np.sqrt(width / power) if power > 0 else 0
                matrix = scales[:, None] * (matrix if narrowing is None else narrowing @ matrix)
                padded = np.pad(matrix.astype(np.float32), ((0, 0), (0, 1)))
                whiteners[view] = Whitener(mean, padded, self.constant)
        return whiteners


def _column_scales(centred: Values, shares: Floats, mean: Values, standardise: bool) -> Values:
    """One over each column's standard deviation, or over their mean; 0 for a column that varies by rounding alone."""
    deviations = np.sqrt(np.einsum("n,nd,nd->d", shares, centred, centred))
    varies = deviations > np.maximum(np.finfo(np.float32).eps * np.abs(mean), _LEAST_DEVIATION)
    units = deviations if standardise else np.full_like(deviations, deviations.mean())
    return np.divide(1, units, out=np.zeros_like(units), where=varies).astype(np.float32)


def _covariances(centred: Sets, shares: Floats) -> tuple[Floats, Floats]:
    """S, and the covariance of all frames. The frames are overwritten."""
    frames, means = centred.frames, centred.means(np.float32)
    frames -= np.repeat(means, centred.sizes, axis=0)
    frames *= np.sqrt(shares, dtype=np.float32)[:, None]
    inside = (frames.T @ frames).astype(np.float64)
    total = inside + means.T @ means / len(means)
    has_spread = np.trace(inside) > 1e-10 * np.trace(total)
    return inside if has_spread else np.eye(len(inside)), total.astype(np.float32)
