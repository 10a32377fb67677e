"""The baselines that end in a nearest neighbour. They are not calibrated.

Their authors use one feature. With several, distances and kernels are added up over the features.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from distkernels.errors import InputError
from distkernels.evaluation.baselines.discriminants import Cdl, Gda
from distkernels.evaluation.baselines.mkldr import Mkldr
from distkernels.evaluation.method import FittedMethod, Gallery, Method, Probes
from distkernels.evaluation.metrics import Answers
from distkernels.learn.source import FeatureKernel
from distkernels.sets import Floats, Indices

MAX_GALLERY = 4096
"""Sets, for the methods that decompose a g × g matrix."""

_TIE_BREAK = 1e-6
_STAGE = "Comparing the gallery"


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Scores a gallery set by minus its distance, and a class as its nearest set."""

    kernels: Sequence[FeatureKernel]
    labels: Indices
    terms: Sequence[Callable[[Floats], Floats]]
    """What each kernel's raw values add to `closeness`."""
    directions: Floats | None = None
    """(g, r). With these, distances are Euclidean ones from closeness·directions to `coordinates`."""
    coordinates: Floats | None = None
    weights: Mapping[str, float] = field(default_factory=dict)

    @property
    def landmarks(self) -> Indices:
        return np.arange(len(self.labels))

    def closeness(self, probes: Probes) -> Floats:
        raw = probes.raw(self.kernels, self.landmarks)
        total = np.zeros(raw[0].shape)
        for term, values in zip(self.terms, raw, strict=True):
            total += term(values.astype(np.float64))
        return total

    def answer(self, probes: Probes) -> Answers:
        scores = self.closeness(probes)
        if self.directions is not None and self.coordinates is not None:
            spread = np.sqrt(self.coordinates.var(axis=0).sum())  # for one scale in every split
            scores = -distances(scores @ self.directions, self.coordinates) / spread
        return Answers.by_nearest_set(scores, self.labels)


def distances(points: Floats, others: Floats) -> Floats:
    """(p, g) Euclidean distances between (p, r) and (g, r) rows."""
    origin = others.mean(axis=0)
    points, others = points - origin, others - origin
    squares = np.square(points).sum(axis=1)[:, None] + np.square(others).sum(axis=1) - 2 * points @ others.T
    return np.sqrt(squares.clip(min=0))


def _squares(gallery: Gallery, kernels: Sequence[FeatureKernel], sets: Indices) -> list[Floats]:
    """Each kernel between these sets. If all are constant, nothing can be fitted."""
    squares = [
        matrix[np.arange(len(sets))] for matrix in gallery.source.matrices(kernels, sets, sets, _STAGE)
    ]
    for each, square in zip(kernels, squares, strict=True):
        sample = each.project(gallery.source.sets(each.feature, gallery.pool.sample))
        if np.ptp(square) > each.kernel.noise(sample):
            return [square.astype(np.float64) for square in squares]
    raise InputError("The sets cannot be told apart by its kernels; choose another method or other features.")


@dataclass(frozen=True, kw_only=True)
class Nearest(Method):
    """AHISD, CHISD, SANP and MMD: one distance, over its mean in the sample. A second only breaks ties."""

    def check(self, labels: Indices) -> None:
        """Any gallery will do."""

    def fit(self, gallery: Gallery, kernels: Sequence[FeatureKernel]) -> FittedMethod:
        terms = []
        for each, square in zip(kernels, _squares(gallery, kernels, gallery.pool.sample), strict=True):
            share = 1.0 if each.kernel.name == self.kernel_names[0] else _TIE_BREAK
            terms.append(_term(-share / float(square.mean() or 1)))
        return Neighbours(kernels, gallery.labels, terms)


@dataclass(frozen=True, kw_only=True)
class _Exact(Method):
    def check(self, labels: Indices) -> None:
        if len(labels) > MAX_GALLERY:
            raise InputError(
                f"It takes at most {MAX_GALLERY:,} gallery sets, not {len(labels):,}; "
                "use a smaller --gallery-per-class, or leave the method out."
            )


@dataclass(frozen=True, kw_only=True)
class DiscriminantMethod(_Exact):
    """CDL and GDA, whose kernels are inner products that a squared distance D gives as −`scale`·D."""

    solver: Cdl | Gda
    scale: float

    def fit(self, gallery: Gallery, kernels: Sequence[FeatureKernel]) -> FittedMethod:
        K = -self.scale * np.sum(_squares(gallery, kernels, np.arange(len(gallery.labels))), axis=0)
        A = self.solver.directions(K, gallery.labels)
        return Neighbours(kernels, gallery.labels, [_term(-self.scale)] * len(kernels), A, K @ A)


@dataclass(frozen=True, kw_only=True)
class MultipleKernels(_Exact):
    """MKLDR, on Gaussians of the distances with its own bandwidths."""

    solver: Mkldr

    def fit(self, gallery: Gallery, kernels: Sequence[FeatureKernel]) -> FittedMethod:
        squares = _squares(gallery, kernels, np.arange(len(gallery.labels)))
        sigmas = [
            self.solver.bandwidth(D) if each.kernel.is_distance else None
            for each, D in zip(kernels, squares, strict=True)
        ]
        Ks = [_term(1.0, sigma)(D) for sigma, D in zip(sigmas, squares, strict=True)]
        weights, A, coordinates = self.solver.fit(Ks, gallery.labels)
        used = np.flatnonzero(weights).tolist()
        terms = [_term(weights[i], sigmas[i]) for i in used]
        named = dict(zip((each.name for each in kernels), weights.tolist(), strict=True))
        return Neighbours([kernels[i] for i in used], gallery.labels, terms, A, coordinates, named)


def _term(weight: float, bandwidth: float | None = None) -> Callable[[Floats], Floats]:
    return lambda raw: weight * (raw if bandwidth is None else np.exp(-raw / bandwidth))
