"""The distance between Cholesky factors of covariances."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.base import Cost, Kernel
from distkernels.kernels.batch import Batch
from distkernels.kernels.devices.base import Array, Device
from distkernels.kernels.linalg.products import FLOP_SECONDS, PAIR_SECONDS, SQUARED_NOISE, TILE_BYTES, as_tile
from distkernels.kernels.linalg.spectrum import Stack, decompose, decomposition_bytes
from distkernels.kernels.linalg.stacks import by_stacks, padded, unpadded
from distkernels.kernels.linalg.triangles import (
    expand,
    expansion_bytes,
    panels,
    squared_norms,
    triangle_distances,
    triangle_length,
)
from distkernels.kernels.representation import Ragged, Representation
from distkernels.sets import Indices, Sets, offsets_of
from distkernels.settings import parameter

_LEAST_RIDGE = 1e-11
"""As a share of the trace. Float64 cannot factorise a singular covariance with less."""


@dataclass(frozen=True, eq=False)
class Cholesky(Kernel):
    """‖Lᵢ − Lⱼ‖²_F, where L is lower triangular and LLᵀ = C + ρI for the set's covariance C.

    A set keeps the smaller of two things: `factors` F (n×d) with FᵀF = C, or its `triangle` L − √ρ·I.
    """

    name = "cholesky"
    needs_spread = True

    ridge: float = parameter(1e-2, "The ridge ρ.", low=1e-10)
    normalize: bool = parameter(True, "Divide each covariance by its trace.")

    def represent(self, batch: Batch) -> Representation:
        device, frames = batch.device, batch.frames()
        return by_stacks(
            device, frames, lambda which: self._represent(device, frames, which), 8 * batch.sets.width
        )

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        ours, our_norms = rows.memo("triangles", lambda: self._triangles(rows))
        theirs, their_norms = columns.memo("triangles", lambda: self._triangles(columns))
        return as_tile(rows.device, triangle_distances(rows.device, ours, theirs, (our_norms, their_norms)))

    def cost(self, sizes: Indices, width: int) -> Cost:
        length, rows = triangle_length(width), np.minimum(sizes, width / 2)
        flops = 6 * sizes * length + 24 * width * rows**2 + 2e3 * width + 100 * length
        load = np.full(len(sizes), np.sqrt(PAIR_SECONDS + 2 * length * FLOP_SECONDS))
        scratch = max(TILE_BYTES, expansion_bytes(sizes, width), decomposition_bytes(sizes, width, rows + 8))
        return Cost(4 * (rows + 8) * width + 4 * length + 32, flops * FLOP_SECONDS, load, scratch)

    def noise(self, sample: Sets) -> float:
        largest = 1.0 if self.normalize else 4 * sample.width * float(np.abs(sample.frames).max()) ** 2
        return SQUARED_NOISE * largest

    def _represent(self, device: Device, frames: Ragged, which: Indices) -> Representation:
        xp, stack = device.xp, Stack(device, frames, which)
        (count, n, width), means = stack.frames.shape, stack.means()
        short = 2 * n <= width
        spread = next(stack.pieces(means)) if short else stack.scatters(means)
        traces = squared_norms(device, spread.reshape(count, -1)) if short else xp.einsum("mii->m", spread)
        floors = stack.floors(means, traces)
        # Directions that count as zero matter only where the whole spread is hardly larger.
        faint = np.flatnonzero(device.get((floors < traces) & (traces < 1e6 * floors)))
        if len(faint):
            kept = _scatter_factors(device, frames[which[faint]])
            spread[faint] = 0
            spread[faint, : kept.shape[1] if short else width] = kept if short else kept.mT @ kept
            traces[faint] = (kept * kept).sum((1, 2))
        divisors = xp.where(traces > floors, traces if self.normalize else stack.counts - 1, xp.inf)
        spread /= (xp.sqrt(divisors) if short else divisors)[:, None, None]
        sizes = stack.sizes * (stack.sizes > 1) * short
        triangles = device.empty((0 if short else count, triangle_length(width)), xp.float32)
        if not short:
            lower = self._factorise(device, spread, traces / divisors)
            for rows, panel in panels(triangles, width):
                self._place(device, panel, lower[:, rows, : rows.stop])
        return Representation(
            device,
            factors=Ragged(device.single(unpadded(device, spread, sizes)), offsets_of(sizes)),
            triangle=Ragged(triangles, np.arange(count + 1) * (not short)),
        )

    def _triangles(self, sets: Representation) -> tuple[Array, Array]:
        device, kept = sets.device, sets.resident("triangle")
        triangles = kept.values
        if len(triangles) < len(sets):
            triangles = expand(device, sets.resident("factors"), lambda *both: self._fill(device, *both))
            triangles[np.flatnonzero(kept.sizes)] = kept.values
        return triangles, squared_norms(device, triangles)

    def _fill(self, device: Device, factors: Array, triangles: Array) -> None:
        """The triangles of (m, k, d) factors F, in O(d²k) each.

        Once the first panels are eliminated, what is left to factorise is ρI + FᵀSF with a k×k matrix S.
        Below a panel's diagonal square, its columns of L are FᵀWᵀ, and it takes WᵀW from S.
        """
        xp, (count, k, width) = device.xp, factors.shape
        exact = device.double(factors)
        traces = squared_norms(device, exact.reshape(count, -1))
        state = device.zeros((count, k, k), xp.float64) + device.put(np.eye(k))
        weights = device.empty((count, width, k), xp.float32)
        for rows, panel in panels(triangles, width):
            reduced = exact[:, :, rows].mT @ state
            square = self._factorise(device, reduced @ exact[:, :, rows], traces)
            weights[:, rows] = solved = device.solve_lower(square, reduced)
            state -= solved.mT @ solved
            xp.matmul(factors[:, :, rows].mT, weights[:, : rows.start].mT, out=panel[:, :, : rows.start])
            self._place(device, panel[:, :, rows], square)

    def _factorise(self, device: Device, matrices: Array, traces: Array) -> Array:
        """Cholesky factors of the matrices, to which the ridge is added in place."""
        diagonal = device.put(np.arange(matrices.shape[1]))
        matrices[:, diagonal, diagonal] += (_LEAST_RIDGE * traces).clip(min=self.ridge)[:, None]
        return device.cholesky(matrices)

    def _place(self, device: Device, target: Array, rows: Array) -> None:
        """Copy rows of L that end on the diagonal, less √ρ·I, which all sets share and which costs digits."""
        height, length = rows.shape[1:]
        target[...] = rows - device.put(self.ridge**0.5 * np.eye(height, length, length - height))


def _scatter_factors(device: Device, frames: Ragged) -> Array:
    """(m, k, d) factors of the scatter matrices, without the directions that count as zero."""
    spectrum = decompose(device, frames)
    directions, squares = spectrum.resident("directions"), spectrum.resident("squares")
    scaled = directions.values * device.xp.sqrt(squares.values)[:, None]
    return padded(device, Ragged(scaled, squares.offsets), np.arange(len(frames)))
