"""Making kernels comparable, and adding them up into the unified kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from distkernels.sets import Floats, Mask, Values
from distkernels.settings import parameter


def as_kernel(raw: Floats, bandwidth: float | None) -> Values:
    """exp(−D/σ²) of distances D (SKL eq. 1), or a copy of a match kernel, which has no bandwidth."""
    if bandwidth is None:
        return np.array(raw, dtype=np.float32)
    values = np.multiply(raw, -1 / bandwidth, dtype=np.float32)
    return np.exp(values, out=values)


@dataclass(frozen=True, eq=False)
class Conditioner:
    """The map from a row k of one kernel, against m landmarks, to (k − means)·(I − 11ᵀ/m)·(I − VVᵀ)·gain."""

    bandwidth: float | None
    means: Values
    """(m,) column means of the kernel between the landmarks."""
    negative: Values
    """V, (m, k): the eigenvectors with negative eigenvalues."""
    gain: float
    """0 for a constant kernel."""
    judged: Mask | None = None
    """The landmarks that the kernel can judge, unless it can judge all. `means` and V are for those alone."""

    @property
    def n_landmarks(self) -> int:
        return len(self.means if self.judged is None else self.judged)

    def __call__(self, raw: Floats, weight: float = 1.0) -> Values:
        """(p, m) conditioned rows, times `weight`, from raw ones. Where the kernel abstains they are 0."""
        judged_rows = np.isfinite(raw[:, 0 if self.judged is None else self.judged.argmax()])
        if self.judged is None and judged_rows.all():
            return self._conditioned(raw, weight)
        rows = np.zeros(raw.shape, np.float32)
        if self.gain:
            part = np.ix_(judged_rows, np.ones(raw.shape[1], bool) if self.judged is None else self.judged)
            rows[part] = self._conditioned(raw[part], weight)
        return rows

    def _conditioned(self, raw: Floats, weight: float) -> Values:
        rows = as_kernel(raw, self.bandwidth)
        rows -= self.means
        rows -= rows.mean(axis=1, keepdims=True)
        if self.negative.size:
            rows -= (rows @ self.negative) @ self.negative.T
        rows *= np.float32(weight * self.gain)
        return rows


@dataclass(frozen=True)
class Conditioning:
    """Centre a kernel, clip its negative eigenvalues, and scale it to a mean diagonal of 1."""

    floor: float = parameter(1e-6, "A kernel whose centred diagonal averages no more is constant.", low=0)
    least_frames: int = parameter(
        5, "A kernel that needs spread abstains on fewer distinct frames.", low=0, high=256
    )

    def fit(self, raw: Floats, bandwidth: float | None, clip: bool) -> Conditioner:
        """The map for a kernel with the raw values `raw` (m, m) between the landmarks."""
        judged = np.isfinite(np.diagonal(raw))
        if not judged.any():
            return Conditioner(bandwidth, np.empty(0, np.float32), np.empty((0, 0), np.float32), 0.0, judged)
        square = as_kernel(raw if judged.all() else raw[np.ix_(judged, judged)], bandwidth)
        means = square.mean(axis=0, dtype=np.float64)
        negative = np.empty((len(square), 0), dtype=np.float32)
        trace = np.trace(square, dtype=np.float64) - means.sum()
        if clip:
            values, vectors = np.linalg.eigh(square - means - (means - means.mean())[:, None])
            # Eigenvalues that are zero but for rounding would make the choice depend on that rounding.
            is_negative = values < -1e-6 * np.abs(values).mean()
            negative = np.ascontiguousarray(vectors[:, is_negative], dtype=np.float32)
            trace = values[~is_negative].sum()
        scale = float(trace) / len(square)
        gain = 1 / scale if scale > self.floor else 0.0
        return Conditioner(
            bandwidth, means.astype(np.float32), negative, gain, None if judged.all() else judged
        )


@dataclass(frozen=True, eq=False)
class Unifier:
    """The weighted sum of conditioned kernels (SKL eq. 6, DMK eq. 12)."""

    conditioners: Sequence[Conditioner]
    weights: Sequence[float]

    @property
    def is_constant(self) -> bool:
        return not any(each.gain for each in self.conditioners)

    def __call__(self, raw: Iterable[Floats]) -> Values:
        """(p, m) unified rows, from one (p, m) array of raw values for each kernel."""
        parts = zip(self.conditioners, raw, self.weights, strict=True)
        terms = (condition(rows, weight) for condition, rows, weight in parts)
        total = next(terms)
        for term in terms:
            total += term
        return total
