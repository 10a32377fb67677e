"""Multiple kernel learning for dimensionality reduction (Lin, Liu and Fuh, TPAMI 2011), with LDA's graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from distkernels.evaluation.baselines.discriminants import (
    centred,
    leading_directions,
    regularised_scatter,
    within,
)
from distkernels.sets import Floats, Indices
from distkernels.settings import parameter


@dataclass(frozen=True)
class Mkldr:
    """Weights β ≥ 0 and directions A that minimise tr(AᵀK(I − V)KA) / tr(AᵀKHKA), for K = Σ βₘKₘ."""

    peak: float = parameter(0.1, "Share of a kernel's entries that count as its largest", low=0, high=0.9)
    peak_mass: float = parameter(2.0, "Their mean, over the mean of all entries", low=1.01)
    ridge: float = parameter(1e-3, "Ridge on the within-class scatter, over its mean eigenvalue", low=1e-10)
    rounds: int = parameter(25, "Most alternations between weights and directions", low=1)
    tolerance: float = parameter(1e-4, "The move of the weights at which the alternation stops", low=0)

    def bandwidth(self, D: Floats) -> float:
        """σ² at which the s largest entries of exp(−D/σ²) hold the share t of its total."""
        n_peak = max(len(D), round(self.peak * D.size))
        target = min(self.peak_mass * n_peak / D.size, (1 + n_peak / D.size) / 2)
        median = float(np.median(D[D > 0])) if (D > 0).any() else 1.0
        values = np.partition((D.ravel() - D.min()) / median, n_peak - 1)

        def excess(log_scale: float) -> float:
            entries = np.exp(-values * np.exp(-log_scale))
            return entries[:n_peak].sum() / entries.sum() - target

        if np.count_nonzero(D <= 0) > n_peak or excess(-20) <= 0:
            return median
        return median * float(np.exp(scipy.optimize.brentq(excess, -20, 20, xtol=1e-8)))

    def fit(self, kernels: Sequence[Floats], classes: Indices) -> tuple[Floats, Floats, Floats]:
        """From R (g, g) kernels: β (R,), A (g, r), and the gallery's coordinates (g, r).

        An indefinite kernel first gets the magnitude of its lowest eigenvalue added to its diagonal.
        """
        identity = np.eye(len(classes))
        Ks = np.stack(
            [K - min(0, scipy.linalg.eigvalsh(K, subset_by_index=[0, 0])[0]) * identity for K in kernels]
        )
        A: Floats = identity
        weights: Floats = np.zeros(len(Ks))
        for _ in range(self.rounds):
            mapped = Ks @ A
            inside = np.stack([within(Z, classes).ravel() for Z in mapped])
            total = np.stack([centred(Z).ravel() for Z in mapped])
            previous, weights = weights, least_ratio(inside @ inside.T, total @ total.T)
            K = np.tensordot(weights, Ks, 1)
            scatter = regularised_scatter(within(K, classes), self.ridge, K)
            A = leading_directions(centred(K), scatter, classes.max())
            if np.abs(weights - previous).max() < self.tolerance:
                break
        return weights, A, K @ A


def least_ratio(S_w: Floats, S_b: Floats) -> Floats:
    """The best local minimum of βᵀS_wβ / βᵀS_bβ on the simplex, from its centre and from each corner."""
    n_kernels = len(S_w)
    centre = np.full(n_kernels, 1 / n_kernels)
    if centre @ S_w @ centre <= 1e-24 * (centre @ S_b @ centre):  # no class has two different sets
        return centre
    S_w, S_b = S_w / (centre @ S_w @ centre), S_b / (centre @ S_b @ centre)

    def ratio(beta: Floats) -> tuple[float, Floats]:
        inside, total = S_w @ beta, S_b @ beta
        spread = max(beta @ total, 1e-30)
        value = beta @ inside / spread
        return value, 2 * (inside - value * total) / spread

    on_simplex = {"type": "eq", "fun": lambda beta: beta.sum() - 1, "jac": np.ones_like}
    bounds = scipy.optimize.Bounds(0, 1)
    found = [
        scipy.optimize.minimize(
            ratio, start, jac=True, method="SLSQP", bounds=bounds, constraints=on_simplex
        ).x
        for start in [centre, *np.eye(n_kernels)]
    ]
    useful = [beta for beta in [centre, *found] if beta @ S_b @ beta > 1e-12]  # a constant kernel gives 0/0
    best = min(useful, key=lambda beta: ratio(beta)[0])
    best = np.where(best > 1e-9, best, 0)
    return best / best.sum()
