"""Confidence, and the threshold at which a probe is `known`, from the scores of held-out sets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from distkernels.errors import InputError
from distkernels.learn.holdout import HoldOut
from distkernels.learn.softmax import top_probability
from distkernels.progress import log
from distkernels.sets import Floats, Indices, Mask
from distkernels.settings import flag

_TAU_RANGE = (1e-2, 1e4)


@dataclass(frozen=True)
class KnownRule:
    """At most one of two error rates and a least score. With none, the model's own false-reject rate decides."""

    false_reject: float | None = None
    false_accept: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        given = {name.replace("_", "-"): value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise InputError(f"Give one of {' and '.join(map(flag, given))}, not several.")
        for name, value in given.items():
            if name != "threshold" and not 0 < value < 1:
                raise InputError(f"The {name} rate must lie between 0 and 1, not {value:g}; 0.05 means 5%.")
            if math.isnan(value):
                raise InputError("The threshold is not a number; give a score, such as 0.5.")


DEFAULT_RULE = KnownRule()


@dataclass(frozen=True, eq=False)
class FoldScores:
    """The class scores of one fold's probes."""

    genuine: Floats
    """(p, c′), for probes of classes in the fold's gallery."""
    truth: Indices
    """(p,) the column of each one's own class."""
    is_half: Mask
    """(p,) whether each is the second half of a set whose first half is in the gallery."""
    strangers: Floats
    """The top score of each probe of a class that was held out whole."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Kept with a model, so that any error rate can be asked for later."""

    tau: float | None
    """Confidence is the top of softmax(τ × scores). None if no set could be held out."""
    genuine: Floats
    """Ascending top scores of held-out sets of enrolled classes."""
    strangers: Floats
    """Ascending top scores of sets whose class was held out."""
    false_reject: float
    """The rate that decides `known` unless another rule is given."""

    @classmethod
    def of(cls, trials: Sequence[FoldScores], rules: HoldOut) -> Self:
        """Pool the trials.

        The halves of one set are more alike than two sets of a class, so a threshold from them would reject
        most genuine probes. Their scores are moved towards that of the median stranger.
        """
        tried = [trial for trial in trials if len(trial.truth)]
        tops = np.concatenate([[], *(trial.genuine.max(axis=1) for trial in tried)])
        is_half = np.concatenate([np.empty(0, dtype=bool), *(trial.is_half for trial in tried)])
        strangers = np.sort(np.concatenate([[], *(trial.strangers for trial in trials)]))
        if len(strangers):
            tops[is_half] -= (1 - rules.kinship) * np.maximum(tops[is_half] - np.median(strangers), 0)
        return cls(_tau(tried) if tried else None, np.sort(tops), strangers, rules.false_reject)

    def threshold(self, rule: KnownRule = DEFAULT_RULE) -> float | None:
        """The least top score of a `known` probe; None if the default is uncalibrated.

        A new score falls below the k-th of n earlier ones with probability k/(n + 1), which gives the rates.
        """
        if rule.threshold is not None:
            return float(rule.threshold)
        false_accept = rule.false_accept
        if false_accept is None:
            name, rate, scores = "false-reject", rule.false_reject, self.genuine
            need = "a class with two sets, or a set with two frames"
        else:
            name, rate, scores, need = "false-accept", false_accept, self.strangers, "three classes"
        if rate is None:
            return _quantile(scores, self.false_reject) if len(scores) else None
        if not len(scores):
            raise InputError(
                f"This gallery has no calibration for a {name} rate, which needs {need}; use --threshold."
            )
        if rate * (len(scores) + 1) < 1:
            log.warning(
                "With %d held-out sets, the lowest %s rate within reach is %.2g; expect that, not %g.",
                *(len(scores), name, 1 / (len(scores) + 1), rate),
            )
        if false_accept is None:
            return _quantile(scores, rate)
        # Strictly above the strangers' score, which many of them may share.
        return float(np.nextafter(_quantile(scores, 1 - rate), np.inf))


def _quantile(scores: Floats, share: float) -> float:
    return float(np.quantile(scores, share, method="weibull"))


def _tau(trials: Sequence[FoldScores]) -> float:
    """The τ at which the mean confidence is the share of right answers.

    That share is (right + 1)/(n + 2): n trials without a mistake do not show that there will be none.
    """
    from scipy.optimize import brentq

    n = sum(len(trial.truth) for trial in trials)
    right = sum(np.count_nonzero(trial.genuine.argmax(axis=1) == trial.truth) for trial in trials)

    def excess(log_tau: float) -> float:
        total = sum(top_probability(trial.genuine, math.exp(log_tau)).sum() for trial in trials)
        return total / n - (right + 1) / (n + 2)

    low, high = np.log(_TAU_RANGE)
    if excess(low) >= 0 or excess(high) <= 0:
        return _TAU_RANGE[bool(excess(low) < 0)]
    return math.exp(brentq(excess, low, high, xtol=1e-6))
