"""The projection distance between subspaces."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.base import Cost, Kernel
from distkernels.kernels.batch import Batch
from distkernels.kernels.linalg.products import (
    FLOP_SECONDS,
    PAIR_SECONDS,
    SQUARED_NOISE,
    TILE_BYTES,
    as_tile,
    factor_distances,
)
from distkernels.kernels.linalg.spectrum import decompose, decomposition_bytes, decomposition_seconds
from distkernels.kernels.representation import Representation
from distkernels.sets import Indices, Sets
from distkernels.settings import parameter


@dataclass(frozen=True, eq=False)
class Subspace(Kernel):
    """(kᵢ + kⱼ)/2 − ‖UᵢᵀUⱼ‖²_F, where U (d×k) is the leading right singular vectors of the uncentred set.

    That is half the squared distance between the projectors UUᵀ.
    """

    name = "subspace"
    needs_spread = True

    rank: int = parameter(10, "Most dimensions of a subspace.", low=1)
    rank_divisor: int = parameter(
        3, "A subspace has at most d over this many dimensions, or else one.", low=1
    )

    def represent(self, batch: Batch) -> Representation:
        device, limit = batch.device, self._limit(batch.sets.width)
        bases = decompose(device, batch.frames(), centred=False, limit=limit).resident("directions")
        return Representation(device, factors=bases, norms=bases.sizes.astype(np.float64))

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        return as_tile(rows.device, factor_distances(rows, columns) / 2)

    def cost(self, sizes: Indices, width: int) -> Cost:
        ranks = np.minimum(sizes, self._limit(width)).astype(float)
        load = np.sqrt(PAIR_SECONDS + ranks**2 * (2 * width + 24) * FLOP_SECONDS)
        scratch = max(decomposition_bytes(sizes, width, ranks), TILE_BYTES + 8 * ranks.sum() * width)
        return Cost(4 * ranks * width + 16, decomposition_seconds(sizes, width), load, scratch)

    def noise(self, sample: Sets) -> float:
        return SQUARED_NOISE * self._limit(sample.width)

    def _limit(self, width: int) -> int:
        return min(self.rank, max(1, width // self.rank_divisor))
