"""The log-Euclidean distance between covariances."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.base import Cost, Kernel
from distkernels.kernels.batch import Batch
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
from distkernels.sets import Floats, Indices, Sets
from distkernels.settings import parameter

_WIDEST_TRIANGLE = 2048
"""Past this width a triangle takes over 8 MB, and factors are compared as they are."""


@dataclass(frozen=True, eq=False)
class Logeuclid(Kernel):
    """‖log(Cᵢ + ρᵢI) − log(Cⱼ + ρⱼI)‖²_F for the sets' covariances C.

    log(C + ρI) = FᵀF + log(ρ)·I, where F (k×d) has the rank of the set, so no d×d matrix is decomposed. A
    tile compares the factors F themselves or the triangles of FᵀF, whichever is less work.
    """

    name = "logeuclid"
    needs_spread = True

    ridge: float = parameter(1e-3, "The ridge ρ.", low=1e-12)
    normalize: bool = parameter(True, "Divide each covariance by its trace.")
    relative: bool = parameter(False, "Without normalize, multiply ρ by the trace (by ρ, if that is 0).")

    def represent(self, batch: Batch) -> Representation:
        device, spectrum = batch.device, batch.spectrum()
        squares, directions = spectrum["squares"], spectrum.resident("directions")
        owners = np.repeat(np.arange(len(squares)), squares.sizes)

        def totals(values: Floats) -> Floats:
            return np.bincount(owners, values, len(squares)).astype(np.float64)

        variances = squares.values / (batch.sets.sizes - 1)[owners]
        traces = totals(variances)
        units = np.where(traces > 0, traces, self.ridge if self.relative and not self.normalize else 1)
        logs = np.log1p(variances / (units[owners] if self.normalize or self.relative else 1) / self.ridge)
        factors = directions.values * device.put(np.sqrt(logs, dtype=np.float32))[:, None]
        arrays = {"factors": Ragged(factors, squares.offsets), "norms": totals(logs**2)}
        if self.relative and not self.normalize:
            arrays |= {"shifts": np.log(units), "traces": totals(logs)}
        return Representation(device, **arrays)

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
        if self.relative and not self.normalize:
            shift, trace = (
                rows.resident(key)[:, None] - columns.resident(key) for key in ("shifts", "traces")
            )
            distances = (distances + shift * (2 * trace + width * shift)).clip(min=0)
        return as_tile(device, distances)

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
        largest = 1.0 if self.normalize or self.relative else 4 * float(np.abs(sample.frames).max()) ** 2
        rank = min(int(sample.sizes.max()), sample.width)
        return SQUARED_NOISE * rank * float(np.log1p(largest / self.ridge)) ** 2


def _triangles(sets: Representation) -> Array:
    return sets.memo("triangles", lambda: _expand(sets.device, sets.resident("factors")))


def _expand(device: Device, factors: Ragged) -> Array:
    """Triangles of FᵀF, whose inner products are half those of the whole matrices."""

    def fill(stack: Array, triangles: Array) -> None:
        for rows, panel in panels(triangles, stack.shape[2]):
            device.xp.matmul(stack[:, :, rows].mT, stack[:, :, : rows.stop], out=panel)
            panel[:, :, rows] *= 0.5**0.5  # this square has both its halves

    return expand(device, factors, fill)
