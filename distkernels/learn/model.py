"""A fitted model, and its scores for probes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from distkernels.errors import InputError
from distkernels.learn.calibration import DEFAULT_RULE, Calibration, KnownRule
from distkernels.learn.conditioning import Unifier
from distkernels.learn.klda import KldaClassifier, top_k
from distkernels.learn.softmax import softmax, top_probability
from distkernels.learn.source import FeatureKernel
from distkernels.learn.svm import SvmClassifier
from distkernels.sets import Floats, Indices, Mask, Values


@dataclass(frozen=True, eq=False)
class LearnedKernel:
    """The kernels and weights that are learned on the sample. `reindex` keeps them."""

    kernels: Sequence[FeatureKernel]
    """Those with non-zero weight."""
    bandwidths: Sequence[float | None]
    """σ² of each; None for a match kernel."""
    weights: Sequence[float]
    """The weight of each. They sum to 1."""
    pool: Mapping[str, float]
    """The weight of every kernel that was considered, by name."""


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
    unifier: Unifier
    classifier: KldaClassifier | SvmClassifier
    calibration: Calibration

    def unify(self, raw: Sequence[Floats]) -> Values:
        """(p, m) rows of the unified kernel."""
        return self.unifier(raw)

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
        rows = self.unify(raw)
        if isinstance(self.classifier, KldaClassifier):
            table, found, values = self.classifier.score(rows, nearest)
        else:
            table = self.classifier.table(rows, len(self.classes))
            found, values = np.empty((len(rows), 0), dtype=np.int64), table[:, :0]
        if nearest and not found.shape[1]:
            closest = top_k(rows, nearest)
            found, values = self.landmarks[closest], np.take_along_axis(rows, closest, axis=1)
        best = table.max(axis=1, keepdims=True)
        np.copyto(table, best, where=table >= best - self.classifier.tie)
        order = top_k(table, top)
        ranked = np.take_along_axis(table, order, axis=1)
        threshold = self.threshold(KnownRule(threshold=threshold))
        return Scores(table, self.classes[order], ranked, found, values, self.calibration.tau, threshold)

    def matches(self, raw: Sequence[Floats]) -> Values:
        """(p, g) how well each probe matches each gallery set.

        An SVM, and KLDA with two classes, score classes only. There the match is the unified kernel, and −∞
        for a set that is no landmark. `Scores.nearest` follows the same rule.
        """
        rows = self.unify(raw)
        matches = np.full((len(rows), self.n_sets), -np.inf, dtype=np.float32)
        if isinstance(self.classifier, KldaClassifier) and self.classifier.has_sets:
            for span, scores in self.classifier.matches(rows):
                matches[:, span] = scores
        else:
            matches[:, self.landmarks] = rows
        return matches
