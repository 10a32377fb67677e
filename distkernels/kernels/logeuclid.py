"""The log-Euclidean distance between covariances."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.base import Cost
from distkernels.kernels.batch import Batch
from distkernels.kernels.covariances import CovarianceDistance
from distkernels.kernels.devices.base import Array, Device
from distkernels.kernels.linalg.products import (
    FLOP_SECONDS,
    PAIR_SECONDS,
    SQUARED_NOISE,
    TILE_BYTES,
    as_tile,
    factor_distances,
)
from distkernels.kernels.linalg.spectrum import decomposition_bytes, decomposition_seconds
from distkernels.kernels.linalg.triangles import (
    expand,
    expansion_bytes,
    panels,
    triangle_distances,
    triangle_length,
)
from distkernels.kernels.representation import Ragged, Representation
from distkernels.sets import Indices, Sets

_WIDEST_TRIANGLE = 2048
"""Past this width a triangle takes over 8 MB, and factors are compared as they are."""


@dataclass(frozen=True, eq=False)
class Logeuclid(CovarianceDistance):
    """‖log(Cᵢ + ρᵢI) − log(Cⱼ + ρⱼI)‖²_F for the sets' covariances C.

    log(C + ρI) = FᵀF + log(ρ)·I, where F (k×d) has the rank of the set, so no d×d matrix is decomposed. A
    tile compares the factors F themselves or the triangles of FᵀF, whichever is less work.
    """

    name = "logeuclid"

    def represent(self, batch: Batch) -> Representation:
        logs, arrays = self._logarithms(batch)
        lengths = batch.device.put(np.sqrt(logs.values, dtype=np.float32))
        factors = batch.spectrum().resident("directions").values * lengths[:, None]
        return Representation(batch.device, factors=Ragged(factors, logs.offsets), **arrays)

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        device, ours, theirs = rows.device, rows.resident("factors"), columns.resident("factors")
        width, ranks = ours.values.shape[1], (len(ours.values), len(theirs.values))
        by_triangles = triangle_length(width) * (len(rows) * len(columns) + 2 * sum(ranks))
        if width > _WIDEST_TRIANGLE or ranks[0] * ranks[1] * (width + 12) <= by_triangles:
            distances = factor_distances(rows, columns)
        else:
            norms = rows.resident("norms") / 2, columns.resident("norms") / 2
            distances = triangle_distances(device, _triangles(rows), _triangles(columns), norms)
            distances *= 2
        return as_tile(device, self._with_ridges(distances, rows, columns, width))

    def cost(self, sizes: Indices, width: int) -> Cost:
        ranks, length = np.minimum(sizes - 1, width).astype(float), triangle_length(width)
        flops = 2 * ranks**2 * (width + 12)
        set_bytes, seconds = 4 * ranks * width + 32, decomposition_seconds(sizes, width)
        scratch = TILE_BYTES + 8 * ranks.sum() * width
        if width <= _WIDEST_TRIANGLE and flops.max() > 2 * length:
            flops = np.minimum(flops, 2 * length)
            set_bytes, seconds = set_bytes + 4 * length, seconds + 4 * ranks * length * FLOP_SECONDS
            scratch = max(scratch, expansion_bytes(sizes, width))
        load = np.sqrt(PAIR_SECONDS + flops * FLOP_SECONDS)
        return Cost(set_bytes, seconds, load, max(scratch, decomposition_bytes(sizes, width)))

    def noise(self, sample: Sets) -> float:
        rank = min(int(sample.sizes.max()), sample.width)
        return SQUARED_NOISE * rank * float(np.log1p(self._largest_ratio(sample))) ** 2


def _triangles(sets: Representation) -> Array:
    return sets.memo("triangles", lambda: _expand(sets.device, sets.resident("factors")))


def _expand(device: Device, factors: Ragged) -> Array:
    """Triangles of FᵀF, whose inner products are half those of the whole matrices."""

    def fill(stack: Array, triangles: Array) -> None:
        for rows, panel in panels(triangles, stack.shape[2]):
            device.xp.matmul(stack[:, :, rows].mT, stack[:, :, : rows.stop], out=panel)
            panel[:, :, rows] *= 0.5**0.5  # this square has both its halves

    return expand(device, factors, fill)
