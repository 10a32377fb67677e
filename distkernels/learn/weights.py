"""Learning the weight of each kernel.

`kernels` is always (R, g, g), between the sets of the learning sample; `onehot` is their (g, c) label matrix
Y. A rule returns (R,) weights that sum to 1, or None where the labels give it nothing to go by.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distkernels.learn.softmax import best_tau
from distkernels.sets import Floats, Indices, Mask
from distkernels.settings import parameter


def distinct(kernels: Floats) -> Indices:
    """The positions of the kernels that are neither zero nor, but for rounding, an earlier one."""
    flat = kernels.reshape(len(kernels), -1)
    products = flat @ flat.T
    squares = np.diag(products)
    is_copy = np.tril(squares[:, None] + squares - 2 * products <= 1e-10 * squares, -1).any(axis=1)
    return np.flatnonzero((squares > 0) & ~is_copy)


def _alignment(kernels: Floats, onehot: Floats) -> tuple[Floats, Floats]:
    """Ω (R, R) and β (R,) of DMK eq. 18, summed off the diagonal: matching itself earns a kernel nothing."""
    centred = onehot - onehot.mean(axis=0)
    target = centred @ centred.T
    flat, diagonals = kernels.reshape(len(kernels), -1), np.diagonal(kernels, axis1=1, axis2=2)
    return flat @ flat.T - diagonals @ diagonals.T, flat @ target.ravel() - diagonals @ np.diag(target)


def equal_weights(kernels: Floats, onehot: Floats, limit: int) -> Floats:
    """Equal weights for all kernels or, if they are more than `limit`, for those best aligned with Y."""
    weights = np.ones(len(kernels))
    if limit < len(kernels):
        omega, beta = _alignment(kernels, onehot)
        weights[np.argsort(-beta / np.sqrt(np.diag(omega)), kind="stable")[limit:]] = 0
    return weights / weights.sum()


def alignment_weights(kernels: Floats, onehot: Floats, limit: int) -> Floats | None:
    """The q ≥ 0 of least qᵀΩq − 2qᵀβ (DMK eq. 19), dropping the lightest kernel while over `limit`."""
    from scipy.optimize import nnls

    omega, beta = _alignment(kernels, onehot)
    # With Ω = FᵀF the objective is ‖Fq − F⁺ᵀβ‖² and a constant.
    values, vectors = np.linalg.eigh(omega)
    kept = values > 1e-13 * values[-1]
    roots = np.sqrt(values[kept])
    factor, target = (vectors[:, kept] * roots).T, beta @ vectors[:, kept] / roots
    q = _with_at_most(
        limit, lambda allowed: nnls(factor * allowed, target, maxiter=100 * len(kernels))[0], len(kernels)
    )
    return q / q.sum() if q.any() else None


def _with_at_most(limit: int, solve: Callable[[Mask], Floats], n_kernels: int) -> Floats:
    """Solve for the allowed kernels, and again without the lightest while more than `limit` have a weight."""
    allowed = np.ones(n_kernels, dtype=bool)
    while True:
        q = solve(allowed)
        q[q < 1e-9 * q.max()] = 0
        if np.count_nonzero(q) <= limit:
            return q
        allowed = q > 0
        allowed[np.where(allowed, q, np.inf).argmin()] = False


def _scatters(descriptors: Floats, onehot: Floats) -> tuple[Floats, Floats]:
    """S_w and S_b (R, R) of SKL eqs. 2 and 3, where Tᵢ is ``descriptors[:, i].T``."""
    class_means = (onehot / onehot.sum(axis=0)).T @ descriptors
    within = (descriptors - class_means[:, onehot.argmax(axis=1)]).reshape(len(descriptors), -1)
    total = (descriptors - descriptors.mean(axis=1, keepdims=True)).reshape(len(descriptors), -1)
    return 2 * (within @ within.T), 2 * (total @ total.T)


@dataclass(frozen=True)
class Skl:
    """Sparse kernel learning."""

    rule: str = parameter(
        "stacking", "How held-out scores become weights.", choices=("stacking", "discriminant")
    )
    lasso: float = parameter(0.5, "The ℓ₁ penalty of stacking.", low=1e-6)
    ridge: float = parameter(2.0, "Ridge of the regression that gives held-out scores.", low=1e-9)
    shrinkage: float = parameter(1e-3, "Share of the total scatter in each kernel's scale s².", low=1e-12)
    alpha: float = parameter(1e-6, "Ridge of the elastic net.", low=1e-12)
    tolerance: float = parameter(1e-3, "Iteration stops once no entry of q moves by this much.", low=0)
    rounds: int = parameter(200, "Most iterations for each candidate.", low=1)
    max_tau: float = parameter(100.0, "Largest τ tried when candidates are compared.", low=1)
    printed_count: int = parameter(2, "Kernels that skl-printed keeps.", low=1)

    def held_out_scores(self, kernels: Floats, onehot: Floats) -> Floats:
        """(R, g, c) leave-one-out predictions of ridge regression on Y, under each kernel.

        With H = 11ᵀ/g + (K + λI)⁻¹K, row i is Yᵢ − ((I − H)Y)ᵢ/(I − H)ᵢᵢ.
        """
        g = len(onehot)
        residual = self.ridge * np.linalg.inv(kernels + self.ridge * np.eye(g)) - 1 / g
        return onehot - residual @ onehot / np.diagonal(residual, axis1=1, axis2=2)[..., None]

    def candidates(self, scatter: Floats, counts: int) -> Floats | None:
        """(counts, R) sparse weights for B = `scatter`; None if B is zero."""
        from distkernels.learn.lasso import sparse_directions

        largest = np.linalg.eigvalsh(scatter)[-1]
        if not largest > 0:
            return None
        counts = min(counts, len(scatter))
        return sparse_directions(scatter / largest, counts, self.alpha, self.tolerance, self.rounds)

    def weights(self, kernels: Floats, onehot: Floats, limit: int) -> Floats | None:
        return (self._stacked if self.rule == "stacking" else self._discriminant)(kernels, onehot, limit)

    def _stacked(self, kernels: Floats, onehot: Floats, limit: int) -> Floats | None:
        """The v ≥ 0 of least Σᵢ cross-entropy(softmax(Σᵣ vᵣ·Tᵣᵢ/sᵣ)) + lasso·Σv gives the weights v/s.

        Tᵣ holds kernel r's held-out scores, less those that the class sizes alone would give, and sᵣ is the root
        mean square length of its rows. While more than `limit` are not 0, the least is dropped.
        """
        from scipy.optimize import minimize

        sizes = onehot.sum(axis=0)
        scores = self.held_out_scores(kernels, onehot) - (sizes - onehot) / (len(onehot) - 1)
        has_classmate = onehot @ sizes > 1
        scores, truth = scores[:, has_classmate].reshape(len(kernels), -1), onehot[has_classmate]
        lengths = np.maximum(np.linalg.norm(scores, axis=1) / np.sqrt(len(truth)), 1e-6)
        scores /= lengths[:, None]
        linear = self.lasso - scores @ truth.ravel()

        def loss(v: Floats) -> tuple[float, Floats]:
            table = (v @ scores).reshape(truth.shape)
            top = table.max(axis=1, keepdims=True)
            odds = np.exp(table - top)
            total = odds.sum(axis=1, keepdims=True)
            return (np.log(total) + top).sum() + v @ linear, scores @ (odds / total).ravel() + linear

        def solve(allowed: Mask) -> Floats:
            bounds, precision = [(0, None if each else 0) for each in allowed], {"ftol": 1e-15, "gtol": 1e-8}
            return minimize(
                loss, 1.0 * allowed, jac=True, method="L-BFGS-B", bounds=bounds, options=precision
            ).x

        found = _with_at_most(limit, solve, len(kernels)) / lengths
        return found / found.sum() if found.any() else None

    def _discriminant(self, kernels: Floats, onehot: Floats, limit: int) -> Floats | None:
        """The candidate whose unified kernel has the lowest held-out cross-entropy."""
        scores = self.held_out_scores(kernels, onehot)
        useful = np.flatnonzero(np.einsum("rgc,gc->r", scores, onehot - onehot.mean(axis=0)) > 0)
        if not len(useful):
            return None
        within, total = _scatters(scores[useful], onehot)
        scale = np.sqrt(np.diag(within) + self.shrinkage * np.diag(total))
        sparse = self.candidates((total - within) / np.outer(scale, scale), limit)
        if sparse is None:
            return None
        candidates = np.zeros((len(sparse), len(kernels)))
        candidates[:, useful] = sparse
        scores = self.held_out_scores(np.tensordot(candidates, kernels, axes=1), onehot)
        _, losses = best_tau(scores, np.einsum("rgc,gc->rg", scores, onehot), 1, self.max_tau)
        return candidates[np.argmax(losses <= losses.min() + 1e-9)]

    def printed_weights(self, kernels: Floats, onehot: Floats, limit: int) -> Floats | None:
        """The paper as written: Tᵢ holds column i of each unconditioned kernel."""
        within, total = _scatters(kernels, onehot)
        candidates = self.candidates(total - within, min(limit, self.printed_count))
        return None if candidates is None else candidates[-1]
