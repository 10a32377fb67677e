"""Match kernels: means of a local kernel over pairs of frames. They are positive semi-definite."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distkernels.errors import InputError
from distkernels.kernels.base import Cost, Kernel
from distkernels.kernels.batch import Batch
from distkernels.kernels.devices.base import Device
from distkernels.kernels.linalg.arccos import local_kernel
from distkernels.kernels.linalg.products import FLOP_SECONDS, PAIR_SECONDS, TILE_BYTES, as_tile
from distkernels.kernels.linalg.stacks import by_stacks, padded, unpadded
from distkernels.kernels.linalg.triangles import squared_norms
from distkernels.kernels.linalg.units import unit_rows
from distkernels.kernels.representation import Ragged, Representation
from distkernels.sets import Floats, Indices, Sets, digest, expand_ranges, offsets_of
from distkernels.settings import parameter

_ORDERS = "0,1,3,3", "Order of each arc-cosine layer, from 0 to 3."
_ZERO_RESIDUAL = 1e-6
"""As a share of the anchor's length."""


@dataclass(frozen=True, eq=False)
class Smk(Kernel):
    """The mean of the local kernel, raised to a power, over all pairs of frames (DMK eq. 3)."""

    name = "smk"
    is_distance = False

    power: int = parameter(1, "The power of the local kernel.", low=1, high=64)
    orders: str = parameter(*_ORDERS)

    def __post_init__(self) -> None:
        local_kernel(self.orders, self.power)

    def represent(self, batch: Batch) -> Representation:
        device, frames = batch.device, batch.frames()
        units = unit_rows(device, frames.values, np.arange(len(frames.values)))
        return Representation(device, units=Ragged(units, frames.offsets))

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        local = local_kernel(self.orders, self.power)
        return as_tile(
            rows.device, local.means(rows.device, rows.resident("units"), columns.resident("units"))
        )

    def cost(self, sizes: Indices, width: int) -> Cost:
        return Cost(4.0 * width * sizes + 8, 2e-9 * width * sizes, _load(sizes, width), TILE_BYTES)


@dataclass(frozen=True, eq=False)
class Dmk(Kernel):
    """The mean of M anchor kernels (DMK eq. 11).

    The kernel of anchor c is the mean of the local kernel over all pairs of residuals c − x, where x runs
    over each set's frames nearest to c.
    """

    name = "dmk"
    is_distance = False
    needs_fit = True

    anchors: int = parameter(10, "Anchors M, which are k-means centres.", low=1, high=1024)
    neighbors: int = parameter(10, "Frames of a set that each anchor takes.", low=1)
    orders: str = parameter(*_ORDERS)
    kmeans_frames: int = parameter(5000, "Most frames that k-means sees.", low=1)
    centres: NDArray[np.floating[Any]] = field(
        default_factory=lambda: np.empty((0, 0), np.float32), repr=False
    )
    """(M, d), from `fit`."""

    def __post_init__(self) -> None:
        local_kernel(self.orders, 1)

    def fit(self, sample: Sets, seed: int) -> Self:
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        from distkernels.blas import one_blas_thread

        order = np.argsort([digest(frames) for frames in sample])
        drawn, random = expand_ranges(sample.offsets[order], sample.sizes[order]), np.random.default_rng(seed)
        if len(drawn) > self.kmeans_frames:
            drawn = random.choice(drawn, self.kmeans_frames, replace=False)
        frames = sample.frames[drawn] + np.float32(0)  # turns −0 into 0
        distinct = list({frame.tobytes(): frame for frame in frames}.values())
        if len(distinct) <= self.anchors:
            return replace(self, centres=np.array(distinct))
        scale = 2.0 ** -int(np.frexp(np.abs(frames).max())[1].clip(min=-100))  # squares must not vanish
        frames *= scale
        with one_blas_thread(), threadpool_limits(1, "openmp"):  # threads add up in an order of their own
            kmeans = KMeans(self.anchors, n_init=1, random_state=seed % 2**32, copy_x=False).fit(frames)
        return replace(self, centres=kmeans.cluster_centers_ / scale)

    def per_anchor(self) -> list[Self]:
        """The M anchor kernels. Before `fit`, they are distinct placeholders that can state their cost."""
        centres = self.centres if len(self.centres) else np.arange(float(self.anchors))[:, None]
        return [replace(self, anchors=1, centres=centre[None]) for centre in centres]

    def represent(self, batch: Batch) -> Representation:
        """The `frames` that any anchor takes, and the (neighbors, M) places in them of the `nearest`."""
        if self.centres.shape[1] != batch.sets.width:
            raise InputError(
                f"Kernel dmk has no anchors of {batch.sets.width} features; fit it on such sets first."
            )
        device, frames = batch.device, batch.frames()
        nearest = self._nearest(device, frames)
        chosen = nearest.values + np.repeat(frames.offsets[:-1], nearest.sizes)[:, None]
        used = np.zeros(len(frames.values), bool)
        used[chosen] = True
        before = offsets_of(used)
        offsets = before[frames.offsets]
        places = (before[chosen] - np.repeat(offsets[:-1], nearest.sizes)[:, None]).astype(np.int32)
        return Representation(
            device,
            frames=Ragged(frames.values[np.flatnonzero(used)], offsets),
            nearest=Ragged(places, nearest.offsets),
        )

    def tile(self, rows: Representation, columns: Representation) -> NDArray[np.float32]:
        ours = rows.memo("residuals", lambda: self._residuals(rows))
        theirs = columns.memo("residuals", lambda: self._residuals(columns))
        local = local_kernel(self.orders, 1)
        total = sum(local.means(rows.device, a, b) for a, b in zip(ours, theirs, strict=True))
        return as_tile(rows.device, total / len(ours))

    def cost(self, sizes: Indices, width: int) -> Cost:
        anchors, taken = len(self.centres) or self.anchors, np.minimum(sizes, self.neighbors)
        set_bytes = 4.0 * (width + 1) * (anchors * taken + np.minimum(sizes, anchors * taken)) + 16
        seconds = 2e-9 * width * (sizes + anchors * taken) + 3e-8 * anchors * sizes
        scratch = TILE_BYTES + 48.0 * anchors * sizes.sum()
        return Cost(set_bytes, seconds, anchors**0.5 * _load(taken, width), scratch)

    def _nearest(self, device: Device, frames: Ragged) -> Ragged:
        """(min(n, neighbors), M) positions, within each set, of the frames nearest to each anchor."""
        xp, centres = device.xp, device.double(self.centres)
        distances = device.empty((len(frames.values), len(centres)), xp.float32)
        step = max(1, device.chunk_bytes // (32 * centres.shape[1]))
        for start in range(0, len(distances), step):
            points = device.double(frames.values[start : start + step])
            norms = squared_norms(device, points)[:, None] + squared_norms(device, centres)
            squares = (norms - 2 * (points @ centres.T)).clip(min=0)
            distances[start : start + step] = xp.sqrt(squares)  # rounding to float32 makes ties exact

        def choose(which: Indices) -> Representation:
            sizes, stack = frames.sizes[which], padded(device, Ragged(distances, frames.offsets), which)
            stack = xp.where(device.put(np.arange(stack.shape[1]) < sizes[:, None])[..., None], stack, xp.inf)
            order, taken = xp.argsort(stack, axis=1, stable=True), np.minimum(sizes, self.neighbors)
            return Representation(
                nearest=Ragged(device.get(unpadded(device, order, taken)), offsets_of(taken))
            )

        return by_stacks(device, frames, choose, 16 * len(centres))["nearest"]

    def _residuals(self, sets: Representation) -> list[Ragged]:
        """For each anchor, the directions from it to its frames; a common sign does not change cosines."""
        device, frames, nearest = sets.device, sets.resident("frames"), sets["nearest"]
        chosen = device.put(nearest.values.T + np.repeat(frames.offsets[:-1], nearest.sizes))
        centres, lengths = device.put(self.centres), np.linalg.norm(self.centres.astype(np.float64), axis=1)
        return [
            Ragged(unit_rows(device, frames.values, rows, centre, _ZERO_RESIDUAL * length), nearest.offsets)
            for rows, centre, length in zip(chosen, centres, lengths.tolist(), strict=True)
        ]


def _load(sizes: Indices, width: int) -> Floats:
    return np.sqrt(PAIR_SECONDS + sizes.astype(float) ** 2 * (2 * width + 70) * FLOP_SECONDS)
