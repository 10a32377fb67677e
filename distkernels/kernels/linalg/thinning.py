"""A choice among a long set's frames that does not depend on their order."""

import numpy as np
from numpy.typing import NDArray

from distkernels.kernels.devices.base import Device
from distkernels.sets import Indices, Sets, expand_ranges, offsets_of


def kept_frames(sets: Sets, most: int) -> tuple[Indices, Indices]:
    """The rows of ``sets.frames`` that remain when each set keeps at most `most`, and their offsets.

    A longer set's frames are ranked by their cosine with the fixed vector (cos 1², cos 2², …, cos d²). The ranks
    are cut into `most` equal runs, and the middle frame of each is kept.
    """
    sizes = np.minimum(sets.sizes, most)
    rows, offsets = expand_ranges(sets.offsets[:-1], sizes), offsets_of(sizes)
    for i in np.flatnonzero(sets.sizes > most).tolist():
        middles = (2 * np.arange(most) + 1) * len(sets[i]) // (2 * most)
        rows[offsets[i] : offsets[i + 1]] = sets.offsets[i] + np.argsort(_heights(sets[i]))[middles]
    return rows, offsets


def _heights(frames: NDArray[np.float32]) -> NDArray[np.float64]:
    """(n,) products of the unit frames with the fixed vector, in float64 so that distinct frames do not tie."""
    axis = np.cos(np.arange(1.0, frames.shape[1] + 1) ** 2)
    heights, step = np.empty(len(frames)), max(1, Device.chunk_bytes // (16 * len(axis)))
    for start in range(0, len(frames), step):
        part = frames[start : start + step].astype(np.float64)
        lengths = np.sqrt(np.linalg.vecdot(part, part))
        heights[start : start + step] = part @ axis / np.where(lengths > 0, lengths, 1)
    return heights
