"""The distance between means."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.base import Cost, Kernel
from distkernels.kernels.batch import Batch
from distkernels.kernels.devices.base import Array
from distkernels.kernels.linalg.products import (
    FLOP_SECONDS,
    PAIR_SECONDS,
    TILE_BYTES,
    as_tile,
    squared_distances,
)
from distkernels.kernels.linalg.triangles import squared_norms
from distkernels.kernels.representation import Representation
from distkernels.sets import Indices, Sets


@dataclass(frozen=True, eq=False)
class Mean(Kernel):
    """‖μᵢ − μⱼ‖, not squared."""

    name = "mean"

    def represent(self, batch: Batch) -> Representation:
        return Representation(batch.device, means=batch.means())

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        return as_tile(rows.device, rows.device.xp.sqrt(squared_gaps(rows, columns)))

    def cost(self, sizes: Indices, width: int) -> Cost:
        ones = np.ones(len(sizes))
        pair_seconds = PAIR_SECONDS + 4 * width * FLOP_SECONDS
        scratch = TILE_BYTES + 16 * len(sizes) * width
        return Cost(16 * width * ones, 3e-10 * width * sizes, pair_seconds**0.5 * ones, scratch)

    def noise(self, sample: Sets) -> float:
        return mean_noise(sample)


def squared_gaps(rows: Representation, columns: Representation) -> Array:
    """(p, g) values ‖μᵢ − μⱼ‖² from float64 `means`, right to seven digits however far out they lie."""
    device = rows.device
    ours, theirs = rows.resident("means"), columns.resident("means")

    def exact(i: Indices, j: Indices) -> Array:
        step = max(1, device.chunk_bytes // (8 * len(i) * ours.shape[1]))
        parts = ((ours[i][:, None] - theirs[j[k : k + step]]) ** 2 for k in range(0, len(j), step))
        return device.xp.concatenate([part.sum(2) for part in parts], 1)

    b = columns.memo("centred means", lambda: theirs - theirs[0])
    a = b if rows is columns else ours - theirs[0]
    norms = squared_norms(device, a), squared_norms(device, b)
    return squared_distances(device, device.inner(a, b), norms, exact, rows is columns, doubt=1e-8)


def mean_noise(sample: Sets) -> float:
    """How far apart rounding can put the means of the same frames, added up in another order."""
    return 1e-13 * sample.width**0.5 * float(max(sample.frames.max(), -sample.frames.min()))
