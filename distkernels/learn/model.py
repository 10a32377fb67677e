"""A fitted model, and its scores for probes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from distkernels.errors import InputError
from distkernels.learn.calibration import DEFAULT_RULE, Calibration, KnownRule
from distkernels.learn.conditioning import Unifier
from distkernels.learn.klda import KldaClassifier
from distkernels.learn.nearest import Neighbours, top_k
from distkernels.learn.scores import merged
from distkernels.learn.softmax import softmax, top_probability
from distkernels.learn.source import FeatureKernel
from distkernels.learn.svm import SvmClassifier
from distkernels.sets import Floats, Indices, Mask, Values


@dataclass(frozen=True, eq=False)
class LearnedKernel:
    """The kernels and weights that are learned on the sample. `reindex` keeps them."""

    kernels: Sequence[FeatureKernel]
    """Those with a weight, or with one for short sets."""
    bandwidths: Sequence[float | None]
    """σ² of each; None for a match kernel."""
    weights: Sequence[float]
    """The weight of each. They sum to 1."""
    pool: Mapping[str, float]
    """The weight of every kernel that was considered, by name."""
    short_weights: Sequence[float] | None = None
    """Where a kernel with a weight abstains on short sets, the weights for those."""

    def are_long(self, raw: Sequence[Floats]) -> Mask:
        """(p,) whether every kernel judges each of the sets with these raw rows."""
        judged = [
            np.isfinite(rows).any(axis=1)
            for each, rows in zip(self.kernels, raw, strict=True)
            if each.least_frames
        ]
        return np.logical_and.reduce([np.ones(len(raw[0]), bool), *judged])


@dataclass(frozen=True, eq=False)
class Head:
    """A classifier on one weighted sum of the kernels."""

    kernels: Indices
    """Positions in `LearnedKernel.kernels`."""
    unifier: Unifier
    classifier: KldaClassifier | SvmClassifier

    def unify(self, raw: Sequence[Floats]) -> Values:
        return self.unifier(raw[i] for i in self.kernels)


@dataclass(frozen=True, eq=False)
class Scores:
    """The answers for p probes. All come from one table, so they agree; ties go to the earlier class."""

    table: Floats
    """(p, c) class scores. Columns follow `Model.classes`."""
    ranking: Indices
    """(p, top) class codes, best first."""
    ranked: Floats
    """(p, top) their scores."""
    nearest: Indices
    """(p, k) positions of the closest gallery sets, closest first."""
    nearest_scores: Floats
    tau: float | None
    threshold: float | None

    @property
    def best(self) -> Indices:
        """(p,) the class code of each probe."""
        return self.ranking[:, 0]

    @property
    def known(self) -> Mask | None:
        """(p,) whether the top score reaches the threshold; None without one."""
        return None if self.threshold is None else self.ranked[:, 0].astype(np.float64) >= self.threshold

    @property
    def confidence(self) -> Floats | None:
        """(p,) the probability that `best` is right, for an enrolled class; None if uncalibrated."""
        return None if self.tau is None else top_probability(self.table, self.tau)

    def probabilities(self) -> Floats:
        """(p, c) softmax(τ × scores), with τ = 1 if uncalibrated."""
        return softmax(self.table, self.tau or 1.0)


@dataclass(frozen=True, eq=False)
class Model:
    """Classifies probes from their raw kernel values against the landmarks.

    `raw` is always one (p, m) array for each of ``learned.kernels``.
    """

    learned: LearnedKernel
    landmarks: Indices
    """(m,) positions in the gallery."""
    n_sets: int
    classes: Indices
    """(c,) the gallery's class codes, ascending."""
    heads: Sequence[Head]
    """The one for long sets, and the one for short sets if that is another."""
    has_long_set: Mask
    """(c,) for each class."""
    neighbours: Neighbours
    """Under the last head, whose kernels judge every pair of a probe and a gallery set."""
    calibration: Calibration

    def unify(self, raw: Sequence[Floats]) -> Values:
        """(p, m) rows of the unified kernel."""
        return self.heads[0].unify(raw)

    def threshold(self, rule: KnownRule = DEFAULT_RULE) -> float | None:
        """The least top score of a `known` probe."""
        return self.calibration.threshold(rule)

    def score(
        self, raw: Sequence[Floats], top: int = 1, nearest: int = 0, threshold: float | None = None
    ) -> Scores:
        """Score probes, ranking `top` classes and naming the `nearest` gallery sets."""
        if top < 1:
            raise InputError(f"The number of top classes must be at least 1, not {top}.")
        if nearest < 0:
            raise InputError(f"The number of nearest sets must be at least 0, not {nearest}.")
        rows, is_long = [head.unify(raw) for head in self.heads], self.learned.are_long(raw)
        of_heads = [
            head.classifier.scores(each, len(self.classes))
            for head, each in zip(self.heads, rows, strict=True)
        ]
        table = merged(of_heads, is_long, self.has_long_set)
        best = table.max(axis=1, keepdims=True)
        np.copyto(table, best, where=table >= best - self.heads[0].classifier.tie)
        found, values = self.neighbours.nearest(rows[-1], self.landmarks, nearest)
        order = top_k(table, top)
        ranked = np.take_along_axis(table, order, axis=1)
        threshold = self.threshold(KnownRule(threshold=threshold))
        return Scores(table, self.classes[order], ranked, found, values, self.calibration.tau, threshold)

    def matches(self, raw: Sequence[Floats]) -> Values:
        """(p, g) each probe's similarity to each gallery set, as `Scores.nearest` ranks them."""
        matches = np.full((len(raw[0]), self.n_sets), -np.inf, dtype=np.float32)
        for sets, similarities in self.neighbours.similarities(self.heads[-1].unify(raw), self.landmarks):
            matches[:, sets] = similarities
        return matches
