"""A batch of sets on a device, with the work that kernels share."""

import numpy as np

from distkernels.kernels.devices.base import Array, Device
from distkernels.kernels.linalg.spectrum import decompose
from distkernels.kernels.linalg.stacks import padded, similar_sizes
from distkernels.kernels.linalg.thinning import kept_frames
from distkernels.kernels.linalg.units import unit_rows
from distkernels.kernels.representation import Memo, Ragged, Representation
from distkernels.sets import Mask, Sets, count_distinct, expand_ranges, offsets_of


class Batch(Memo):
    """g sets of width d. `sets` is on the host; all else is on the device, and made once."""

    def __init__(self, sets: Sets, device: Device, unprojected: Sets | None = None) -> None:
        super().__init__()
        self.sets, self._unprojected = sets, unprojected or sets
        self.device = device

    def frames(self) -> Ragged:
        """(n, d) float32 for each set."""
        return self.memo("frames", lambda: Ragged(self.device.put(self.sets.frames), self.sets.offsets))

    def units(self, most: int) -> Ragged:
        """Float32 frames of length 1 or 0, at most `most` for each set: see `kept_frames`."""

        def scale() -> Ragged:
            rows, offsets = kept_frames(self.sets, most)
            return Ragged(unit_rows(self.device, self.frames().values, rows), offsets)

        return self.memo(("units", most), scale)

    def has_fewer_frames(self, least: int) -> Mask:
        """(g,) whether each set has fewer than `least` distinct frames.

        They are counted before any projection, which might round two copies of a frame differently.
        """
        return count_distinct(self._unprojected, least) < least

    def means(self) -> Array:
        """(g, d) float64."""
        frames, put = self.frames(), self.device.put
        return self.memo(
            "means", lambda: self.device.row_sums(frames.values, frames.offsets) / put(frames.sizes)[:, None]
        )

    def spectrum(self) -> Representation:
        """The centred sets' decomposition: see `decompose`."""
        return self.memo("spectrum", lambda: decompose(self.device, self.frames()))

    def hulls(self, energy: float, rank_divisor: int = 3) -> Representation:
        """Affine hulls: float64 `means` (d,), and ragged float32 `bases` (k, d) with orthonormal rows.

        k is the fewest directions that hold the share `energy` of the spread, and at most d/`rank_divisor`.
        """
        return self.memo(("hulls", energy, rank_divisor), lambda: self._hulls(energy, rank_divisor))

    def _hulls(self, energy: float, rank_divisor: int) -> Representation:
        spectrum = self.spectrum()
        squares, directions = spectrum.resident("squares"), spectrum.resident("directions")
        ranks = np.zeros(len(spectrum), np.int64)
        for which in similar_sizes(squares.sizes, lambda n: self.device.chunk_bytes / (8 * n)):
            held = padded(self.device, squares, which).cumsum(1)
            ranks[which] = self.device.get((held < energy * held[:, -1:]).sum(1)) + 1
        ranks = np.minimum(ranks, squares.sizes).clip(max=self.sets.width // rank_divisor)
        bases = Ragged(directions.values[expand_ranges(directions.offsets[:-1], ranks)], offsets_of(ranks))
        return Representation(self.device, means=spectrum.resident("origins"), bases=bases)
