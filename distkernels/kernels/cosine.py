"""The cosine of two sets' means."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.base import Cost, Kernel
from distkernels.kernels.batch import Batch
from distkernels.kernels.linalg.products import FLOP_SECONDS, PAIR_SECONDS, TILE_BYTES, as_tile
from distkernels.kernels.linalg.units import unit_rows
from distkernels.kernels.representation import Representation
from distkernels.sets import Indices


@dataclass(frozen=True, eq=False)
class Cosine(Kernel):
    """μᵢᵀμⱼ/(‖μᵢ‖·‖μⱼ‖), or 0 if either mean is zero. It is positive semi-definite."""

    name = "cosine"
    is_distance = False

    def represent(self, batch: Batch) -> Representation:
        units = unit_rows(batch.device, batch.means(), np.arange(len(batch.sets)))
        return Representation(batch.device, units=units)

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        cosines = rows.device.inner(rows.resident("units"), columns.resident("units"))
        return as_tile(rows.device, rows.device.xp.clip(cosines, -1, 1, out=cosines))

    def cost(self, sizes: Indices, width: int) -> Cost:
        ones = np.ones(len(sizes))
        pair_seconds = PAIR_SECONDS / 4 + 2 * width * FLOP_SECONDS
        scratch = TILE_BYTES + 16 * len(sizes) * width
        return Cost(4 * width * ones, width * (3e-10 * sizes + 3e-9), pair_seconds**0.5 * ones, scratch)
