"""Means, scatter matrices and singular value decompositions of many sets at once, in float64."""

from collections.abc import Iterator

import numpy as np

from distkernels.kernels.devices.base import Array, Device
from distkernels.kernels.linalg.stacks import by_stacks, padded, unpadded
from distkernels.kernels.representation import Ragged, Representation
from distkernels.sets import MAX_WIDTH, Floats, Indices, offsets_of

RANK_TOLERANCE = 1e-6
"""A singular value of at most this share of the uncentred set's Frobenius norm counts as zero."""


class Stack:
    """m sets of up to n frames. A long set is converted to float64 a piece at a time."""

    def __init__(self, device: Device, frames: Ragged, which: Indices) -> None:
        self.device = device
        self.frames = padded(device, frames, which)
        self.sizes = frames.offsets[which + 1] - frames.offsets[which]
        self.counts = device.double(self.sizes)
        self.step = max(self.frames.shape[2], device.chunk_bytes // (8 * self.frames.shape[2]))

    def means(self) -> Array:
        """(m, d)."""
        count, n, width = self.frames.shape
        return (
            self.device.row_sums(self.frames.reshape(-1, width), n * np.arange(count + 1))
            / self.counts[:, None]
        )

    def pieces(self, origins: Array) -> Iterator[Array]:
        """Runs of at least d frames, less each set's origin. The padding stays zero."""
        for start in range(0, self.frames.shape[1], self.step):
            piece = self.device.double(self.frames[:, start : start + self.step])
            piece -= origins[:, None]
            stop = start + piece.shape[1]
            if self.sizes.min() < stop:
                piece[self.device.put(np.arange(start, stop) >= self.sizes[:, None])] = 0
            yield piece

    def scatters(self, origins: Array) -> Array:
        """(m, d, d) sums of (x − origin)(x − origin)ᵀ."""
        products = (piece.mT @ piece for piece in self.pieces(origins))
        return sum(products, next(products))

    def floors(self, origins: Array, traces: Array) -> Array:
        """(m,) squared singular values that count as zero, given the scatters' traces about mean or 0."""
        return RANK_TOLERANCE**2 * (traces + self.counts * (origins * origins).sum(1))


def decompose(device: Device, frames: Ragged, centred: bool = True, limit: int = MAX_WIDTH) -> Representation:
    """Each set's `origins` (d,), with its leading right singular vectors about that origin.

    These are the ragged float32 `directions` (k, d), with squared singular values `squares` (k,), largest
    first; k is the rank, or `limit` if that is less. The origin is the mean if `centred`, and otherwise 0.
    """
    xp, width = device.xp, frames.values.shape[1]

    def represent(which: Indices) -> Representation:
        stack = Stack(device, frames, which)
        origins = stack.means() if centred else device.zeros((len(which), width), xp.float64)
        short = next(stack.pieces(origins)) if stack.frames.shape[1] < width else None
        squares, vectors = device.eigh(stack.scatters(origins) if short is None else short @ short.mT)
        kept = squares > stack.floors(origins, squares.sum(1))[:, None]
        ranks = device.get(kept.sum(1)).clip(max=limit)
        leading = squares.shape[1] - 1 - np.arange(ranks.max())
        squares, directions = squares[:, leading], vectors.mT[:, leading]
        if short is not None:
            directions = (directions / xp.sqrt(xp.where(squares > 0, squares, 1))[..., None]) @ short
        offsets = offsets_of(ranks)
        return Representation(
            device,
            origins=origins,
            directions=Ragged(unpadded(device, device.single(directions), ranks), offsets),
            squares=Ragged(unpadded(device, squares, ranks), offsets),
        )

    return by_stacks(device, frames, represent, 8 * width)


def decomposition_seconds(sizes: Indices, width: int) -> Floats:
    """(g,) time of `decompose` on one core."""
    order = np.minimum(sizes, width).astype(float)
    return 3e-6 + sizes * width * (3e-9 + 8e-11 * order) + order**2 * (8e-8 + 1.2e-10 * order)


def decomposition_bytes(sizes: Indices, width: int, ranks: Floats | None = None) -> float:
    """Working memory of `decompose`: a few stacks in float64, and its result as it is put in order."""
    orders = np.minimum(sizes, width).astype(float)
    result = (4 * (orders if ranks is None else ranks) + 8).sum() * width
    return 6 * Device.chunk_bytes + 48 * orders.max() * width + 3 * result
