"""The closest pair of patches behind `Manifold`, found with few singular values."""

from typing import NamedTuple

import numpy as np

from distkernels.kernels.devices.base import Array
from distkernels.kernels.solvers.host_pairs import solver, subroutine

_DOUBTFUL = 1e-4
"""A squared sine below this has lost too many digits to the float32 cosines that it comes from."""


class Patches(NamedTuple):
    """The patches of g sets, numbered throughout."""

    starts: Array
    """(g + 1,) each set's first patch."""
    rows: Array
    """(patches + 1,) each patch's first row in `bases`."""
    bases: Array


@subroutine
def _tridiagonalise(matrix: Array, k: int) -> None:
    """Householder's reduction of a symmetric k×k matrix. Only the diagonal and subdiagonal are right after it."""
    image = matrix[k]
    for last in range(k - 1, 1, -1):
        v, norm = matrix[last], 0.0
        for t in range(last):
            norm += v[t] * v[t]
        if norm < 1e-200:
            continue
        norm = np.copysign(np.sqrt(norm), v[last - 1])
        v[last - 1] += norm
        scale, along = 1 / (norm * v[last - 1]), 0.0
        for r in range(last):
            total = 0.0
            for t in range(last):
                total += matrix[r, t] * v[t]
            image[r] = scale * total
            along += image[r] * v[r]
        for r in range(last):
            image[r] -= 0.5 * scale * along * v[r]
        for r in range(last):
            a, b = v[r], image[r]
            for t in range(last):
                matrix[r, t] -= a * image[t] + b * v[t]
        v[last - 1] = -norm


@subroutine
def _below(tridiagonal: Array, k: int, bound: float) -> bool:
    """Whether all eigenvalues are below `bound`: whether bound·I − T has positive pivots."""
    pivot = bound - tridiagonal[0, 0]
    for r in range(1, k):
        if pivot <= 0:
            return False
        pivot = bound - tridiagonal[r, r] - tridiagonal[r, r - 1] ** 2 / pivot
    return pivot > 0


@subroutine
def _least_squared_sine(matrix: Array, k: int, high: float, precision: float) -> float:
    """The least s² for which a symmetric matrix has the eigenvalue −s², or `high` if that is less."""
    _tridiagonalise(matrix, k)
    low = high if _below(matrix, k, -high) else 0.0
    while high - low > precision:
        middle = (low + high) / 2
        if _below(matrix, k, -middle):
            low = middle
        else:
            high = middle
    return high


@subroutine
def _row_products(rows: Array, k: int, width: int, sign: float, diagonal: float, out: Array) -> None:
    """sign·RRᵀ + diagonal·I."""
    for r in range(k):
        for s in range(r + 1):
            total = 0.0
            for t in range(width):
                total += rows[r, t] * rows[s, t]
            out[r, s] = out[s, r] = sign * total
        out[r, r] += diagonal


@subroutine
def _smallest_sine(G: Array, U: Array, V: Array, useful: float, square: Array, rows: Array) -> float:
    """The sine of the smallest principal angle between bases with G = UVᵀ, or `useful` if that is less."""
    k, width = G.shape
    total = 0.0
    for r in range(k):
        for t in range(width):
            rows[r, t] = G[r, t]
            total += rows[r, t] * rows[r, t]
    high = min(1.0, useful * useful)
    if 1 - total >= high + _DOUBTFUL:  # ‖G‖_F bounds the largest cosine
        return np.sqrt(high)
    _row_products(rows, k, width, 1.0, -1.0, square)
    found = _least_squared_sine(square, k, min(1.0, high + _DOUBTFUL), 4e-9)
    if found < _DOUBTFUL:  # take it from what is left of U off V, which cancels nothing
        for r in range(k):
            for t in range(U.shape[1]):
                rows[r, t] = U[r, t]
            for s in range(width):
                weight = np.float64(G[r, s])
                for t in range(U.shape[1]):
                    rows[r, t] -= weight * V[s, t]
        _row_products(rows, k, U.shape[1], -1.0, 0.0, square)
        found = _least_squared_sine(square, k, 2 * _DOUBTFUL, 1e-16)
    return np.sqrt(min(found, high))


@solver
def closest_patches(
    first: Patches,
    second: Patches,
    block: tuple[int, int, bool],
    cosines: Array,
    products: Array,
    square: Array,
    rows: Array,
    out: Array,
) -> None:
    """The distances in a `block`: its first row, its first column, and whether the upper triangle is enough.

    `cosines` are between its patches' means, and `products` between their bases. Half the means' sine is a
    lower bound, so the patches with the closest means come first and rule out most of the others.
    """
    top, left, upper = block
    a0, b0 = first.starts[top], second.starts[left]
    for i in range(top, top + out.shape[0]):
        for j in range(i if upper else left, left + out.shape[1]):
            closest = 0.0
            for a in range(first.starts[i], first.starts[i + 1]):
                for b in range(second.starts[j], second.starts[j + 1]):
                    closest = max(closest, cosines[a - a0, b - b0] ** 2)
            best = 1.0
            for others in range(2):
                for a in range(first.starts[i], first.starts[i + 1]):
                    for b in range(second.starts[j], second.starts[j + 1]):
                        squared = cosines[a - a0, b - b0] ** 2
                        if (squared < closest) != others or 1 - squared >= 4 * best * best or best < 1e-6:
                            continue
                        e = np.sqrt(max(0.0, 1 - squared))
                        U = first.bases[first.rows[a] : first.rows[a + 1]]
                        V = second.bases[second.rows[b] : second.rows[b + 1]]
                        if len(U) == 0 or len(V) == 0:
                            best = min(best, e)
                            continue
                        down, across = first.rows[a] - first.rows[a0], second.rows[b] - second.rows[b0]
                        G = products[down : down + len(U), across : across + len(V)]
                        if len(U) > len(V):
                            G, U, V = G.T, V, U
                        best = (e + _smallest_sine(G, U, V, 2 * best - e, square, rows)) / 2
            out[i - top, j - left] = best
