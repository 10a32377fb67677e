"""Tiles from matrix products of stacked rows, with the digits that cancellation costs put back."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.devices.base import Array, Device
from distkernels.kernels.linalg.stacks import padded, similar_sizes
from distkernels.kernels.representation import Ragged, Representation
from distkernels.sets import Indices, runs

FLOP_SECONDS = 1.2e-11
"""One float32 operation of a matrix product, on one core."""
PAIR_SECONDS = 1e-8
"""The passes over one entry of a tile."""
TILE_BYTES = 48 * 2**20
"""Working memory for the products and passes behind a tile of up to 1,024 sets a side."""
SQUARED_NOISE = 1e-11
"""Rounding in a `squared_distances` entry between copies, as a share of their squared norm."""

BlockSums = Callable[[Ragged, Ragged], Array]


def pair_sums(device: Device, rows: Ragged, columns: Ragged, block_sums: BlockSums) -> Array:
    """(p, g) sums over all pairs of one set's rows with another's, from `block_sums` of cache-sized parts."""
    sums = device.zeros((len(rows), len(columns)), device.xp.float64)
    for row_sets, column_sets, a, b in _block_pairs(device, rows, columns, device.block_rows, whole=False):
        part = block_sums(a, b)
        sums[row_sets, column_sets] += part / 2 if a is b else part
    return sums + sums.T if rows is columns else sums


def pair_values(device: Device, rows: Ragged, columns: Ragged, block_values: BlockSums) -> Array:
    """(p, g) float32 values of a symmetric function of two sets with rows, from runs of whole sets."""
    side = math.isqrt(device.chunk_bytes // 4)
    values = device.empty((len(rows), len(columns)), device.xp.float32)
    for row_sets, column_sets, a, b in _block_pairs(device, rows, columns, side, whole=True):
        part = block_values(a, b)
        values[row_sets, column_sets] = (part + part.T) / 2 if a is b else part
        if rows is columns and a is not b:
            values[column_sets, row_sets] = part.T
    return values


def _block_pairs(
    device: Device, rows: Ragged, columns: Ragged, side: int, whole: bool
) -> Iterator[tuple[slice, slice, Ragged, Ragged]]:
    """The sets and the rows of each pair of blocks; of one triangle, if ``rows is columns``."""
    row_blocks = _blocks(rows, side, whole)
    if rows is columns:
        column_blocks = row_blocks
    else:  # a thin product can be longer
        column_blocks = _blocks(columns, 4 * device.block_rows if len(row_blocks) == 1 else side, whole)
    for i, (row_sets, row_block) in enumerate(row_blocks):
        for column_sets, column_block in column_blocks[i if rows is columns else 0 :]:
            yield row_sets, column_sets, row_block, column_block


def _blocks(rows: Ragged, side: int, whole: bool) -> list[tuple[slice, Ragged]]:
    """Runs of whole sets with about `side` rows in all, and longer sets, in pieces unless `whole`."""
    blocks, heights = [], np.maximum(rows.sizes, 1)
    total = int(heights.sum())
    side = total // max(1, round(total / side)) + min(int(heights.max()), side // 4)  # leaves no sliver
    for sets in runs(heights, side):
        run = rows[sets]
        step = max(side, len(run.values)) if whole else side
        for start in range(0, len(run.values), step):
            blocks.append(
                (sets, Ragged(run.values[start : start + step], (run.offsets - start).clip(0, step)))
            )
    return blocks


def squared_distances(
    device: Device,
    products: Array,
    norms: tuple[Array, Array],
    exact: Callable[[Indices, Indices], Array],
    symmetric: bool,
    doubt: float = 2**-7,
) -> Array:
    """Turn (p, g) inner products into ‖a‖² + ‖b‖² − 2⟨a, b⟩, in place, given both sides' squared norms.

    An entry below the share `doubt` of ‖a‖² + ‖b‖² has lost too many digits. It is taken from `exact`, which
    gives the distances between chosen rows and columns in float64.
    """
    xp, distances = device.xp, products
    a, b = (xp.asarray(side, dtype=products.dtype) for side in norms)
    step = max(1, device.chunk_bytes // (32 * len(b)))
    doubtful = device.empty(products.shape, xp.bool)
    for start in range(0, len(a), step):
        part, scales = distances[start : start + step], a[start : start + step, None] + b
        part *= -2
        part += scales
        scales *= doubt
        xp.less(part, scales, out=doubtful[start : start + step])
    if symmetric:
        diagonal = device.put(np.arange(len(a)))
        distances[diagonal, diagonal], doubtful[diagonal, diagonal] = 0, False
    involved, step = np.flatnonzero(device.get(doubtful.any(1))), device.block_rows // 8
    for start in range(0, len(involved), step):
        i = involved[start : start + step]
        mask = device.get(doubtful[i])
        if symmetric:
            mask = mask & (i[:, None] < np.arange(len(b)))
        j = np.flatnonzero(mask.any(0))
        if len(j):
            rows, columns = np.nonzero(mask[:, j])
            values = xp.asarray(exact(i, j)[rows, columns].clip(min=0), dtype=products.dtype)
            distances[i[rows], j[columns]] = values
            if symmetric:
                distances[j[columns], i[rows]] = values
    return distances


def factor_distances(rows: Representation, columns: Representation) -> Array:
    """(p, g) values ‖AᵀA − BᵀB‖²_F for ragged `factors` A and B whose `norms` are ‖AᵀA‖²_F."""
    device = rows.device
    ours, theirs = rows.resident("factors"), columns.resident("factors")

    def squares(a: Ragged, b: Ragged) -> Array:
        return device.block_sums(device.inner(a.values, b.values), a.offsets, b.offsets, square=True)

    def exact_squares(a: Ragged, b: Ragged) -> Array:
        return squares(Ragged(device.double(a.values), a.offsets), Ragged(device.double(b.values), b.offsets))

    def exact(i: Indices, j: Indices) -> Array:
        products = pair_sums(device, ours[i], theirs[j], exact_squares)
        return _exact_norms(device, ours, i)[:, None] + _exact_norms(device, theirs, j) - 2 * products

    norms = rows.resident("norms"), columns.resident("norms")
    return squared_distances(device, pair_sums(device, ours, theirs, squares), norms, exact, rows is columns)


def _exact_norms(device: Device, factors: Ragged, which: Indices) -> Array:
    """‖AᵀA‖²_F of the factors as they were rounded to float32."""
    norms, row_bytes = device.empty(which.shape, device.xp.float64), 8 * factors.values.shape[1]
    for group in similar_sizes(factors.sizes[which], lambda n: device.chunk_bytes / (n * row_bytes)):
        stack = device.double(padded(device, factors, which[group]))
        norms[group] = ((stack @ stack.mT) ** 2).sum((1, 2))
    return norms


def as_tile(device: Device, values: Array) -> NDArray[np.float32]:
    """Float32, on the host."""
    return device.get(device.single(values))
