"""A fitted model, and its scores for probes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distkernels.errors import InputError
from distkernels.learn.calibration import DEFAULT_RULE, Calibration, KnownRule
from distkernels.learn.extent import ProbeTraits
from distkernels.learn.nearest import Neighbours, top_k
from distkernels.learn.scores import Head, class_scores
from distkernels.learn.softmax import softmax, top_probability
from distkernels.learn.source import FeatureKernel
from distkernels.sets import Floats, Indices, Mask, Values

_TIE = 1e-5
"""Logits this close are equal but for rounding."""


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
class Scores:
    """The answers for p probes. Scores and logits rank the classes alike; ties go to the earlier class."""

    table: Floats
    """(p, c) class scores. Columns follow `Model.classes`."""
    ranking: Indices
    """(p, top) class codes, best first."""
    ranked: Floats
    """(p, top) their scores."""
    nearest: Indices
    """(p, k) positions of the closest gallery sets, closest first."""
    nearest_scores: Floats
    logits: Floats
    tau: Floats | None
    known: NDArray[np.int8]
    """(p,) `KNOWN`, `UNSURE` or `STRANGER`."""

    @property
    def best(self) -> Indices:
        """(p,) the class code of each probe."""
        return self.ranking[:, 0]

    @property
    def confidence(self) -> Floats | None:
        """(p,) the probability that `best` is right, for an enrolled class; None if uncalibrated."""
        return None if self.tau is None else top_probability(self.logits, self.tau)

    def probabilities(self) -> Floats:
        """(p, c) softmax(τ × logits), with τ = 1 if uncalibrated."""
        return softmax(self.logits, 1.0 if self.tau is None else self.tau)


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
        """(p, m) rows of the unified kernel that judges sets of any length."""
        return self.heads[-1].unify(raw)

    def score(
        self,
        raw: Sequence[Floats],
        top: int = 1,
        nearest: int = 0,
        rule: KnownRule = DEFAULT_RULE,
        traits: ProbeTraits | None = None,
    ) -> Scores:
        """Score probes, ranking `top` classes and naming the `nearest` gallery sets.

        Without `traits`, the probes are taken to be like the gallery's sets in length and kind.
        """
        if top < 1:
            raise InputError(f"The number of top classes must be at least 1, not {top}.")
        if nearest < 0:
            raise InputError(f"The number of nearest sets must be at least 0, not {nearest}.")
        scores, logits = class_scores(self.heads, self.has_long_set, raw, self.learned.are_long(raw))
        logits[:, -1] -= self.calibration.shift(traits)
        highest = logits.max(axis=1, keepdims=True)
        np.copyto(logits, highest, where=logits >= highest - _TIE)
        order, head = top_k(logits, top), self.heads[0]
        best = np.take_along_axis(scores, order[:, :1], axis=1)
        # The best class keeps its own score, and the others follow it as their logits do.
        table = best + (logits - highest) / (
            head.klda.preference[order[:, :1]] if head.klda and not head.svm else 1
        )
        found, values = order[:, :0], best[:, :0]
        if nearest:
            found, values = self.neighbours.nearest(self.unify(raw), self.landmarks, nearest)
        ranked, tau = np.take_along_axis(table, order, axis=1), self.calibration.tau(logits, traits)
        return Scores(
            table,
            self.classes[order],
            ranked,
            found,
            values,
            logits,
            tau,
            self.calibration.known(best[:, 0], traits, rule),
        )

    def matches(self, raw: Sequence[Floats]) -> Values:
        """(p, g) each probe's similarity to each gallery set, as `Scores.nearest` ranks them."""
        matches = np.full((len(raw[0]), self.n_sets), -np.inf, dtype=np.float32)
        for sets, similarities in self.neighbours.similarities(self.unify(raw), self.landmarks):
            matches[:, sets] = similarities
        return matches
