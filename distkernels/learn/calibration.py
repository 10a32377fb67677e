"""What held-out scores say about confidence, and about whether a probe is anyone in the gallery."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distkernels.errors import InputError
from distkernels.learn.holdout import HoldOut
from distkernels.learn.known import DEFAULT_RULE, KnownRule
from distkernels.learn.softmax import top_probability
from distkernels.progress import log
from distkernels.sets import Floats, Indices

_TAU_RANGE = (1e-2, 1e4)


@dataclass(frozen=True, eq=False)
class Trial:
    """The class scores of one fold's probes."""

    genuine: Floats
    """(p, c′), for probes of classes in the fold's gallery."""
    truth: Indices
    """(p,) the column of each one's own class."""
    is_half: NDArray[np.bool_]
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
    def of(cls, trials: Sequence[Trial], rules: HoldOut) -> Self:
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
        false_reject, false_accept = rule.false_reject, rule.false_accept
        name, rate = (
            ("false-reject", false_reject) if false_accept is None else ("false-accept", false_accept)
        )
        if rate is None:
            return _quantile(self.genuine, self.false_reject) if len(self.genuine) else None
        scores = self.genuine if false_accept is None else self.strangers
        if not len(scores):
            need = (
                "a class with two sets, or a set with two frames" if false_accept is None else "three classes"
            )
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


def _tau(trials: Sequence[Trial]) -> float:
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
