"""From scores to figures. Scores come in blocks of probes, and only a few numbers per probe are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distkernels.learn.calibration import KNOWN, STRANGER, UNSURE
from distkernels.sets import Floats, Indices, Mask

Z_95 = 1.959964
THINNING = 0.01
"""The relative error allowed in a false-accept rate."""


@dataclass(frozen=True, eq=False)
class Answers:
    """A method's scores for p probes, against g gallery sets of c classes. Higher scores are closer."""

    class_scores: Floats
    """(p, c)"""
    set_scores: Floats
    """(p, g)"""
    confidence: Floats | None = None
    known: NDArray[np.int8] | None = None
    """(p,) `KNOWN`, `UNSURE` or `STRANGER`."""

    @classmethod
    def by_nearest_set(cls, set_scores: Floats, labels: Indices) -> Self:
        """A class scores as its best gallery set."""
        order = np.argsort(labels, kind="stable")
        starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
        return cls(np.maximum.reduceat(set_scores[:, order], starts, axis=1), set_scores)


@dataclass(frozen=True, eq=False)
class Trials:
    """One entry for each time that a set was a probe. Sets and classes are numbered as in the population."""

    split: Indices
    probe: Indices
    truth: Indices
    predicted: Indices
    nearest: Indices
    """The best-scoring gallery set of the predicted class."""
    rank: Indices
    """The true class's place, from 1; 0 for a stranger."""
    top: Floats
    genuine: Floats
    """The true class's score. This and `precision` mean nothing for a stranger."""
    precision: Floats
    """Average precision of the ranking of gallery sets."""
    confidence: Floats
    """This and `known` are NaN for a method that is not calibrated."""
    known: Floats
    impostors: Floats
    """(n, 2): scores of wrong classes, and how many scores each stands for."""

    @classmethod
    def of(cls, answers: Answers, classes: Indices, split: int, gallery: Indices, probes: Indices) -> Self:
        """Judge the answers for `probes`. Their class scores are for the gallery's classes, in order."""
        scores, truth = answers.class_scores, classes[probes]
        enrolled = np.unique(classes[gallery])
        is_true = truth[:, None] == enrolled
        genuine = np.where(is_true, scores, 0).sum(axis=1)
        ahead = (scores > genuine[:, None]) | (scores == genuine[:, None]) & (enrolled < truth[:, None])
        predicted = enrolled[scores.argmax(axis=1)]
        candidates = np.where(predicted[:, None] == classes[gallery], answers.set_scores, -np.inf)
        missing = np.full(len(probes), np.nan)
        return cls(
            split=np.full(len(probes), split),
            probe=probes,
            truth=truth,
            predicted=predicted,
            nearest=gallery[candidates.argmax(axis=1)],
            rank=np.where(is_true.any(axis=1), 1 + ahead.sum(axis=1), 0),
            top=scores.max(axis=1),
            genuine=genuine,
            precision=average_precision(answers.set_scores, truth[:, None] == classes[gallery]),
            confidence=missing if answers.confidence is None else answers.confidence,
            known=missing if answers.known is None else answers.known.astype(float),
            impostors=thin(scores[~is_true]),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @cached_property
    def weight(self) -> Floats:
        """Each trial's share in a mean: splits count alike, and strangers not at all."""
        enrolled = self.rank > 0
        counts = np.bincount(self.split, enrolled)
        return enrolled / counts[self.split] / len(counts)

    @property
    def correct(self) -> Floats:
        return (self.rank == 1).astype(float)

    @property
    def accuracies(self) -> Floats:
        """(splits,) the share of enrolled classes' probes that got their own label."""
        return np.bincount(self.split, self.correct) / np.bincount(self.split, self.rank > 0)

    @property
    def balanced_accuracy(self) -> float:
        """The mean of the classes' accuracies, each over all splits, since one split may try a single probe."""
        return float(np.nanmean(self.per_class(int(self.truth.max()) + 1)[1]))

    def answered(self, value: int) -> Floats:
        """1 where `known` has this value, 0 where it has another, and NaN where it has none."""
        return np.where(np.isnan(self.known), np.nan, self.known == value)

    def mean(self, values: Floats) -> float | None:
        """The mean over probes of enrolled classes, or None where a value is missing."""
        return _number(np.average(values, weights=self.weight))

    def interval(self, units: Indices) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy on new probes.

        Splits share their sets, so more splits are not more evidence: n is the number of distinct probes.
        Where the errors of a unit go together, n shrinks to p(1 − p) over the variance between units.
        """
        p = float(self.accuracies.mean())
        n = float(len(np.unique(self.probe[self.rank > 0])))
        variance = np.square(np.bincount(units[self.probe], self.weight * (self.correct - p))).sum()
        if variance > 0:
            n = min(n, p * (1 - p) / variance)
        centre, half = p + Z_95**2 / (2 * n), Z_95 * np.sqrt(p * (1 - p) / n + Z_95**2 / (4 * n**2))
        low, high = np.clip(np.array([centre - half, centre + half]) / (1 + Z_95**2 / n), 0, 1)
        return min(float(low), p), max(float(high), p)

    def per_class(self, n_classes: int) -> tuple[Indices, Floats]:
        """(c,) trials and (c,) accuracy, which is NaN for a class that was never tried while enrolled."""
        trials = np.bincount(self.truth[self.rank > 0], minlength=n_classes)
        right = np.bincount(self.truth, self.correct, n_classes)
        return trials, np.divide(right, trials, out=np.full(n_classes, np.nan), where=trials > 0)

    def cmc(self, n_ranks: int) -> Floats:
        """(n_ranks,) the share of probes whose class is among the best 1, 2, … classes."""
        shares = np.bincount(self.rank, self.weight, n_ranks + 1).cumsum()
        return shares[1 : n_ranks + 1] / shares[-1]

    def confusion(self) -> Indices:
        """(n, 3): true class, predicted class and count, for the pairs that occur."""
        pairs = np.column_stack([self.truth, self.predicted])[self.rank > 0]
        return np.column_stack(np.unique(pairs, axis=0, return_counts=True))

    def verification(self) -> "Roc":
        """Accepting or rejecting the claim that a probe is of a given class, with one threshold for all."""
        return Roc.of(self.genuine[self.rank > 0], *self.impostors.T)

    def open_set(self) -> dict[str, float | None] | None:
        """How well strangers are told from enrolled classes by the top score; None if there were none."""
        strangers = self.rank == 0
        if not strangers.any():
            return None
        rivals = self.top[strangers], np.ones(strangers.sum())
        identified = Roc.of(np.where(self.rank == 1, self.top, -np.inf)[~strangers], *rivals)
        return {
            "strangers_known": _number(self.answered(KNOWN)[strangers].mean()),
            "strangers_unsure": _number(self.answered(UNSURE)[strangers].mean()),
            "strangers_flagged": _number(self.answered(STRANGER)[strangers].mean()),
            "auc": Roc.of(self.top[~strangers], *rivals).area,
            "identified_at_10pct": identified.true_accept_at(0.1),
        }


def _number(value: float | np.floating[Any]) -> float | None:
    return None if np.isnan(value) else float(value)


def average_precision(scores: Floats, relevant: Mask) -> Floats:
    """(p,) the mean, over a row's relevant items, of the precision among those that score as high."""
    found = np.zeros(len(scores))
    for i, row in enumerate(np.sort(scores, axis=1)):
        hits = np.sort(scores[i, relevant[i]])
        if len(hits):
            found[i] = np.mean((len(hits) - hits.searchsorted(hits)) / (len(row) - row.searchsorted(hits)))
    return found


def thin(scores: Floats) -> Floats:
    """(n, 2): a few of the scores and how many each stands for, with n about 100·ln(len(scores)).

    The count of scores above any threshold keeps its relative error within `THINNING`, so the high scores
    that decide low false-accept rates are all kept.
    """
    n_steps = int(np.log(len(scores)) / np.log1p(THINNING)) + 2
    edges = np.unique(np.minimum((1 + THINNING) ** np.arange(n_steps + 1), len(scores)).astype(np.int64))
    counts = np.diff(edges, prepend=0)
    return np.column_stack([np.sort(scores)[len(scores) - edges + counts // 2], counts])


@dataclass(frozen=True, eq=False)
class Roc:
    """Rates of acceptance as the threshold falls, from (0, 0) to (1, 1)."""

    false_accept: Floats
    true_accept: Floats

    @classmethod
    def of(cls, genuine: Floats, impostors: Floats, counts: Floats) -> Self:
        thresholds, places = np.unique(-np.concatenate([genuine, impostors]), return_inverse=True)
        true = np.bincount(1 + places[: len(genuine)], minlength=len(thresholds) + 1).cumsum()
        false = np.bincount(1 + places[len(genuine) :], counts, len(thresholds) + 1).cumsum()
        return cls(false / false[-1], true / true[-1])

    @property
    def area(self) -> float:
        return float(np.trapezoid(self.true_accept, self.false_accept))

    @property
    def equal_error(self) -> float:
        """The false-accept rate where it meets the false-reject rate."""
        return float(np.interp(1, self.false_accept + self.true_accept, self.false_accept))

    def true_accept_at(self, rate: float) -> float:
        """The best true-accept rate with a false-accept rate of at most `rate`."""
        return float(self.true_accept[np.searchsorted(self.false_accept, rate, side="right") - 1])

    def sampled(self, n_points: int = 81) -> tuple[list[float], list[float]]:
        """The curve at false-accept rates spread evenly in their logarithm, from the lowest that was seen."""
        lowest = self.false_accept[self.false_accept > 0][0]
        rates = np.unique(np.geomspace(min(lowest, 0.1), 1, n_points)).tolist()
        return rates, [self.true_accept_at(rate) for rate in rates]
