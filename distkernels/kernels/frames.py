"""Kernels over the cosines of single frames. They can judge a set of any length, even of one frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.base import Cost, Kernel
from distkernels.kernels.batch import Batch
from distkernels.kernels.devices.base import Array, Device
from distkernels.kernels.linalg.products import FLOP_SECONDS, PAIR_SECONDS, TILE_BYTES, as_tile, pair_values
from distkernels.kernels.linalg.stacks import padded, similar_sizes
from distkernels.kernels.representation import Ragged, Representation
from distkernels.sets import Indices
from distkernels.settings import parameter

_FRAMES = 256, "Most frames used of a set; a longer one is thinned."
_MOST_FRAMES = 2048
"""The cosines of two whole sets are held at once."""
_SHARPEST_SINGLE = 8
"""Sharpness multiplies the rounding of a cosine. Past this, float32 products would not keep within 1e-5."""


@dataclass(frozen=True, eq=False)
class Pairs(Kernel):
    """s(X, Y)/√(s(X, X)·s(Y, Y)), where s is the sum of exp(sharpness·cos) − 1 over all pairs of frames.

    The − 1 lets unrelated frames add nothing; without it, any two short sets would look alike. A zero frame has
    cosine 0 with every frame. The kernel is positive semi-definite, and k(X, X) = 1 unless all of X's frames are zero.
    """

    name = "pairs"
    is_distance = False

    sharpness: float = parameter(2.0, "How fast a pair's weight falls with its cosine.", low=0.5, high=64)
    frames: int = parameter(*_FRAMES, low=1, high=_MOST_FRAMES)

    def represent(self, batch: Batch) -> Representation:
        """The frames as `units`, and `scales` that are one over the root of a set's sum with itself."""
        units = batch.units(self.frames)
        own = self._own_sums(batch.device, units)
        scales = batch.device.single(batch.device.xp.where(own > 0, own, np.inf) ** -0.5)
        return Representation(batch.device, units=units, scales=scales)

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        device = rows.device

        def block_sums(a: Ragged, b: Ragged) -> Array:
            ours = self._precise(device, a.values)
            cosines = device.inner(ours, ours if a is b else self._precise(device, b.values))
            sums = device.exponential_sums(cosines, a.offsets, b.offsets, self.sharpness)
            sums -= device.single(np.outer(np.exp(-self.sharpness) * a.sizes, b.sizes))
            return sums

        sums = pair_values(device, rows.resident("units"), columns.resident("units"), block_sums)
        sums *= rows.resident("scales")[:, None] * columns.resident("scales")
        return as_tile(device, sums)

    def cost(self, sizes: Indices, width: int) -> Cost:
        flops = (2 * width + 20) * (1 if self.sharpness <= _SHARPEST_SINGLE else 2.5)
        cost = _cost(sizes, width, self.frames, flops)
        own_seconds = np.minimum(sizes, self.frames) ** 2.0 * (3e-9 + 2 * flops * FLOP_SECONDS)
        converted = 0 if self.sharpness <= _SHARPEST_SINGLE else TILE_BYTES + 24 * _MOST_FRAMES * width
        return Cost(
            cost.set_bytes, cost.set_seconds + own_seconds, cost.pair_load, cost.scratch_bytes + converted
        )

    def _precise(self, device: Device, units: Array) -> Array:
        return units if self.sharpness <= _SHARPEST_SINGLE else device.double(units)

    def _own_sums(self, device: Device, units: Ragged) -> Array:
        """(g,) float64 sums over all pairs of a set's own frames, times exp(−sharpness) as in `tile`."""
        sums, width = device.empty((len(units),), device.xp.float64), units.values.shape[1]
        sizes = units.sizes
        for which in similar_sizes(sizes, lambda n: device.chunk_bytes / (8 * n * (n + width))):
            stack = self._precise(device, padded(device, units, which))
            values = device.double(stack @ stack.mT)
            values *= self.sharpness
            sums[which] = device.xp.expm1(values, out=values).sum((1, 2)) * float(np.exp(-self.sharpness))
        return sums


@dataclass(frozen=True, eq=False)
class Maxsim(Kernel):
    """(m(X, Y) + m(Y, X))/2, where m(X, Y) is the mean over X's frames of the best cosine with a frame of Y.

    A zero frame has cosine 0 with every frame. The kernel need not be positive semi-definite.
    """

    name = "maxsim"
    is_distance = False
    is_indefinite = True

    frames: int = parameter(*_FRAMES, low=1, high=_MOST_FRAMES)

    def represent(self, batch: Batch) -> Representation:
        return Representation(batch.device, units=batch.units(self.frames))

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        device = rows.device

        def block_means(a: Ragged, b: Ragged) -> Array:
            return device.best_means(device.inner(a.values, b.values), a.offsets, b.offsets)

        ours, theirs = rows.resident("units"), columns.resident("units")
        return as_tile(device, pair_values(device, ours, theirs, block_means))

    def cost(self, sizes: Indices, width: int) -> Cost:
        return _cost(sizes, width, self.frames, 2 * width + 24)


def _cost(sizes: Indices, width: int, most: int, flops: float) -> Cost:
    """For unit frames, and this many operations for each pair of them."""
    kept = np.minimum(sizes, most).astype(float)
    thinning = np.where(sizes > most, 3e-5 + sizes * (5e-8 + 1e-9 * width), 0)
    scratch = TILE_BYTES + 12 * kept.max() ** 2 + 24 * (sizes.max() + kept.sum())
    load = np.sqrt(PAIR_SECONDS + kept**2 * flops * FLOP_SECONDS)
    return Cost(4 * width * kept + 16, thinning + kept * (2e-8 + 1e-9 * width), load, scratch)
