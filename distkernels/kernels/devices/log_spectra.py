"""Σ log²λ over the eigenvalues of many small matrices on a CPU, side by side in its vector registers.

Each matrix is reduced to a tridiagonal T. Its eigenvalues are not needed, because

    log²λ = 2∫₀^∞ log[(λ + eᵘ)(λ + e⁻ᵘ) / (λ(1 + eᵘ)(1 + e⁻ᵘ))] du

turns the sum into determinants of T + sI. The midpoint rule in steps of 1 has a relative error of 2e-7.
"""

import numpy as np

from distkernels.compiled import compiled
from distkernels.kernels.devices.base import WORST_CONDITION, Array

HIGHEST_ORDER = 128
"""Larger matrices do not fit the cache side by side."""
_LANES = 32
_TAIL = 17
"""How far u runs past the largest |log λ|."""


def squared_logs(factors: Array) -> Array:
    """(m,) Σ log²λ over the eigenvalues of GGᵀ, for (m, k, k) float64 G. It is not finite where left to LAPACK."""
    sums = np.full(len(factors), np.nan)
    if factors.shape[1] <= HIGHEST_ORDER and len(factors) >= _LANES // 4:
        _in_lanes(factors @ factors.mT, _LANES, sums)
    return sums.clip(min=0)


@compiled()
def _in_lanes(matrices: Array, lanes: int, sums: Array) -> None:
    count, order = matrices.shape[:2]
    packed = np.empty((order * (order + 1) // 2, lanes))
    diagonal, couplings = np.empty((order, lanes)), np.empty((order, lanes))
    for start in range(0, count, lanes):
        for r in range(order):
            first = r * (r + 1) // 2
            for lane in range(lanes):
                row = matrices[min(start + lane, count - 1), r]
                for c in range(r + 1):
                    packed[np.uint64(first + c), lane] = row[c]
        _tridiagonalise(packed, diagonal, couplings)
        _integrate(diagonal, couplings, sums[start : start + lanes])


@compiled(fastmath={"contract"})
def _tridiagonalise(packed: Array, diagonal: Array, couplings: Array) -> None:
    """Householder's reduction of packed lower triangles. ``couplings[i]`` becomes T[i, i − 1]².

    The reflection I − uuᵀ changes the matrix by −vwᵀ − wvᵀ. That change is made in the pass that multiplies the
    matrix by the next reflection's u, giving p.
    """
    order, lanes = diagonal.shape
    u, p = np.zeros((order, lanes)), np.zeros((order, lanes))
    v, w = np.zeros((order, lanes)), np.zeros((order, lanes))
    total = np.empty(lanes)
    for i in range(order - 1, -1, -1):
        row, total[:] = packed[i * (i + 1) // 2 :], 0
        for c in range(i):
            for n in range(lanes):
                u[c, n] = row[c, n] - v[i, n] * w[c, n] - w[i, n] * v[c, n]
                total[n] += u[c, n] * u[c, n]
        for n in range(lanes):
            diagonal[i, n], couplings[i, n] = row[i, n] - 2 * v[i, n] * w[i, n], total[n]
        if i == 0:
            return
        for n in range(lanes):
            length = np.copysign(np.sqrt(total[n]), u[i - 1, n])
            u[i - 1, n] += length
            total[n] = 1 / np.sqrt(length * u[i - 1, n]) if total[n] > 1e-200 else 0.0
        for c in range(i):
            for n in range(lanes):
                u[c, n] *= total[n]
        for r in range(i):
            row = packed[r * (r + 1) // 2 :]
            for n in range(lanes):
                row[r, n] -= 2 * v[r, n] * w[r, n]
                total[n] = row[r, n] * u[r, n]
            for c in range(r):
                for n in range(lanes):
                    entry = row[c, n] - v[r, n] * w[c, n] - w[r, n] * v[c, n]
                    row[c, n] = entry
                    p[c, n] += entry * u[r, n]
                    total[n] += entry * u[c, n]
            for n in range(lanes):
                p[r, n] = total[n]
        total[:] = 0
        for c in range(i):
            for n in range(lanes):
                total[n] += u[c, n] * p[c, n]
        for c in range(i):
            for n in range(lanes):
                v[c, n], w[c, n] = u[c, n], p[c, n] - total[n] / 2 * u[c, n]


@compiled(fastmath={"contract"})
def _integrate(diagonal: Array, couplings: Array, sums: Array) -> None:
    """The integral, from the pivots of T + sI. It is not finite for a T that is badly conditioned."""
    order, lanes = diagonal.shape
    factors, pivots, slopes = np.empty((order, lanes)), np.ones(lanes), np.zeros(lanes)
    traces, inverse_traces = np.zeros(lanes), np.zeros(lanes)
    for i in range(order):
        for n in range(lanes):
            share = couplings[i, n] / pivots[n]
            slopes[n] = 1 + share * slopes[n] / pivots[n]  # of the pivot, against s
            pivots[n] = diagonal[i, n] - share
            factors[i, n] = 1 / pivots[n]
            traces[n] += diagonal[i, n]
            inverse_traces[n] += slopes[n] * factors[i, n] if pivots[n] > 0 else np.inf
    largest = 1.0
    for n in range(len(sums)):
        if traces[n] * inverse_traces[n] < WORST_CONDITION:
            sums[n], largest = 0, max(largest, traces[n], inverse_traces[n])
    products, above, below = np.ones((order, lanes)), np.ones(lanes), np.ones(lanes)
    for node in range(int(np.log(largest)) + _TAIL):
        s = np.exp(node + 0.5)
        scale = 1 / (2 + s + 1 / s)
        for i in range(order):
            for n in range(lanes):
                above[n] = diagonal[i, n] + s - couplings[i, n] / above[n]
                below[n] = diagonal[i, n] + 1 / s - couplings[i, n] / below[n]
                products[i, n] *= above[n] * below[n] * factors[i, n] * scale
    for i in range(order):
        for n in range(len(sums)):
            sums[n] += 2 * np.log(products[i, n])
