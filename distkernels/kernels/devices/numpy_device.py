"""The array operations on a CPU: NumPy, and compiled passes over products that are still in cache."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distkernels.compiled import compiled
from distkernels.kernels.devices.base import Array, Device, Polynomials
from distkernels.kernels.devices.log_spectra import squared_logs
from distkernels.kernels.devices.schur import schur_forms
from distkernels.sets import Indices

_POWER_OF_TWO = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .astype(np.float32)
)
"""2ˣ for |x| ≤ ½ within 2e-7, highest power first."""
_ROUNDER = np.float32(1.5 * 2**23 + 127)
"""Adding this rounds a float32 to a whole number n, and leaves the exponent field of 2ⁿ in the lowest bits."""


class NumpyDevice(Device):
    name = "cpu"
    xp = np

    def put(self, array: Array) -> Array:
        return array

    def get(self, array: Array) -> NDArray[Any]:
        return array

    def empty(self, shape: Sequence[int], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def inner(self, rows: Array, columns: Array) -> Array:
        return rows @ columns.T

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        return np.linalg.eigh(matrices)

    def cholesky(self, matrices: Array) -> Array:
        return np.linalg.cholesky(matrices)

    def solve_lower(self, lower: Array, right: Array) -> Array:
        solved = np.array(right, order="C")
        _substitute(np.ascontiguousarray(lower), solved)
        return solved

    def row_sums(self, values: Array, offsets: Indices) -> Array:
        sums = np.zeros((len(offsets) - 1, values.shape[1]))
        _row_sums(values, offsets, sums)
        return sums

    def block_sums(self, values: Array, rows: Indices, columns: Indices, square: bool) -> Array:
        sums = np.empty((len(rows) - 1, len(columns) - 1), values.dtype)
        _power_sums(values, rows, columns, square, np.zeros(values.shape[1], values.dtype), sums)
        return sums

    def polynomial_sums(
        self, cosines: Array, rows: Indices, columns: Indices, of: Polynomials
    ) -> tuple[Array, Array]:
        sums, peaks = (
            np.empty((len(rows) - 1, len(columns) - 1), cosines.dtype),
            np.empty(len(cosines), cosines.dtype),
        )
        acute, obtuse = _single(of)
        _polynomial_sums(
            cosines, rows, columns, acute, obtuse, np.zeros(cosines.shape[1], cosines.dtype), sums, peaks
        )
        return sums, peaks

    def exponential_sums(self, cosines: Array, rows: Indices, columns: Indices, sharpness: float) -> Array:
        sums, line = (
            np.empty((len(rows) - 1, len(columns) - 1), np.float32),
            np.zeros(cosines.shape[1], np.float32),
        )
        _exponential_sums(cosines, rows, columns, cosines.dtype.type(sharpness / math.log(2)), line, sums)
        return sums

    def best_means(self, values: Array, rows: Indices, columns: Indices) -> Array:
        means = np.empty((len(rows) - 1, len(columns) - 1), np.float32)
        _column_bests(values, rows, columns, means)
        _add_row_bests(values, rows, columns, means)
        return means

    def schur_forms(self, blocks: Array, left: Array, right: Array, diagonal: float) -> Array:
        return schur_forms(blocks, np.ascontiguousarray(left), np.ascontiguousarray(right), diagonal)

    def squared_logs(self, factors: Array) -> Array:
        sums = squared_logs(factors)
        left = ~np.isfinite(sums)
        if left.any():
            sums[left] = super().squared_logs(factors[left])
        return sums


@compiled(fastmath=True)
def _substitute(lower: Array, solved: Array) -> None:
    for m in range(len(lower)):
        for i in range(lower.shape[1]):
            row = solved[m, i]
            for j in range(i):
                weight, done = lower[m, i, j], solved[m, j]
                for c in range(len(row)):
                    row[c] -= weight * done[c]
            scale = 1 / lower[m, i, i]
            for c in range(len(row)):
                row[c] *= scale


@compiled()
def _row_sums(values: Array, offsets: Indices, sums: Array) -> None:
    for i in range(len(sums)):
        for r in range(offsets[i], offsets[i + 1]):
            for c in range(values.shape[1]):
                sums[i, c] += values[r, c]


@cache
def _single(polynomials: Polynomials) -> list[tuple[np.float32, ...]]:
    """As tuples, whose length the compiler knows."""
    return [tuple(np.array(side, np.float32)) for side in polynomials]


@compiled(inline="always")
def _collect(line: Array, columns: Indices, sums: Array) -> None:
    """Add up the runs of a line of partial sums, and clear it."""
    for j in range(len(sums)):
        total = 0.0
        for c in range(np.uint64(columns[j]), np.uint64(columns[j + 1])):
            total += line[c]
        sums[j] = total
    for c in range(len(line)):
        line[c] = 0


@compiled(fastmath={"contract"})
def _power_sums(
    values: Array, rows: Indices, columns: Indices, square: bool, line: Array, sums: Array
) -> None:
    for i in range(len(sums)):
        for r in range(rows[i], rows[i + 1]):
            for c in range(len(line)):
                value = values[r, c]
                line[c] += value * value if square else value
        _collect(line, columns, sums[i])


@compiled(inline="always")
def _evaluate(coefficients: Any, x: Any) -> Any:
    """Horner's rule in x², whose chain of dependent steps is half as long."""
    total = coefficients[0] * x + coefficients[1]
    for i in range(1, len(coefficients) // 2):
        total = total * (x * x) + (coefficients[2 * i] * x + coefficients[2 * i + 1])
    return total


@compiled(fastmath={"contract", "nnan", "nsz"})
def _polynomial_sums(
    cosines: Array,
    rows: Indices,
    columns: Indices,
    acute: Any,
    obtuse: Any,
    line: Array,
    sums: Array,
    peaks: Array,
) -> None:
    for i in range(len(sums)):
        for r in range(rows[i], rows[i + 1]):
            peak = np.int32(0)
            for c in range(len(line)):
                cosine = cosines[r, c]
                root = np.sqrt(abs(np.float32(1) - abs(cosine))) - np.float32(0.5)
                above, below = _evaluate(acute, root), _evaluate(obtuse, root)
                line[c] += above if cosine >= 0 else below
                # Magnitudes order as their bits do, and only the maximum of integers vectorises.
                peak = max(peak, np.float32(abs(cosine)).view(np.int32))
            peaks[r] = np.int32(peak).view(np.float32)
        _collect(line, columns, sums[i])


@compiled(fastmath={"contract", "nnan", "nsz"})
def _exponential_sums(
    cosines: Array, rows: Indices, columns: Indices, rate: Any, line: Array, sums: Array
) -> None:
    """Sums of 2^(rate·(cosine − 1)). The library's exponential is not vectorised, so it is spelt out."""
    for i in range(len(sums)):
        for r in range(rows[i], rows[i + 1]):
            for c in range(len(line)):
                power = max(np.float32(cosines[r, c] * rate - rate), np.float32(-120))
                rounded = np.float32(power + _ROUNDER)
                whole = np.int32(rounded.view(np.int32) << 23).view(np.float32)
                line[c] += whole * _evaluate(_POWER_OF_TWO, power - (rounded - _ROUNDER))
        _collect(line, columns, sums[i])


@compiled(fastmath={"nnan", "nsz"})
def _column_bests(values: Array, rows: Indices, columns: Indices, means: Array) -> None:
    """Half the mean of each block's column maxima."""
    line, shares = np.empty(values.shape[1], np.float32), (0.5 / np.diff(columns)).astype(np.float32)
    for i in range(len(means)):
        first = rows[i]
        for c in range(len(line)):
            line[c] = values[first, c]
        for r in range(first + 1, rows[i + 1]):
            for c in range(len(line)):
                line[c] = max(line[c], values[r, c])
        _collect(line, columns, means[i])
        for j in range(len(shares)):
            means[i, j] *= shares[j]


@compiled(fastmath={"contract", "nnan", "nsz"})
def _add_row_bests(values: Array, rows: Indices, columns: Indices, means: Array) -> None:
    """Add half the mean of each block's row maxima. Runs are short, so four rows share each loop over one."""
    bests, last, i = np.empty((4, means.shape[1]), np.float32), len(values) - 1, 0
    for r in range(0, len(values), 4):
        w, x, y, z = values[r], values[min(r + 1, last)], values[min(r + 2, last)], values[min(r + 3, last)]
        for j in range(means.shape[1]):
            start, stop = np.uint64(columns[j]), np.uint64(columns[j + 1])
            a, b, c, d = w[start], x[start], y[start], z[start]
            for k in range(start + np.uint64(1), stop):
                a, b, c, d = max(a, w[k]), max(b, x[k]), max(c, y[k]), max(d, z[k])
            bests[0, j], bests[1, j], bests[2, j], bests[3, j] = a, b, c, d
        for lane in range(min(4, len(values) - r)):
            if r + lane == rows[i + 1]:
                i += 1
            share = np.float32(0.5 / (rows[i + 1] - rows[i]))
            for j in range(means.shape[1]):
                means[i, j] += share * bests[lane, j]
