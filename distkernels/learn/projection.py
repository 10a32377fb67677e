"""Narrowing a wide feature."""

from dataclasses import dataclass

import numpy as np

from distkernels.sets import Values
from distkernels.settings import parameter

_CHUNK_VALUES = 1 << 23


@dataclass(frozen=True)
class Projection:
    """Narrows a wide feature to the leading right singular vectors of the sample's uncentred frames."""

    width: int = parameter(768, "A wider feature is projected on this many directions.", low=1)
    frames: int = parameter(
        4096, "Frames drawn for the projection, where both frames and width are more than this.", low=1
    )

    def fit(self, frames: Values, seed: int) -> Values:
        """(d, d′) orthonormal directions, from the Gram matrix of the shorter side of `frames` (N, d).

        d′ is less than `width` where the frames span fewer directions.
        """
        from scipy.linalg import eigh

        from distkernels.blas import one_blas_thread

        limit = max(self.frames, self.width)
        if min(frames.shape) > limit:
            frames = frames[np.sort(np.random.default_rng(seed).choice(len(frames), limit, replace=False))]
        if not frames.any():
            return np.eye(frames.shape[1], 1, dtype=np.float32)
        tall = frames if len(frames) >= frames.shape[1] else frames.T
        n = tall.shape[1]
        chunks = np.array_split(tall, 1 + tall.size // _CHUNK_VALUES)
        with one_blas_thread():  # The result is part of a key, so its rounding must not follow the cores.
            gram = np.zeros((n, n))
            for chunk in chunks:
                exact = chunk.astype(np.float64)
                gram += exact.T @ exact
            values, vectors = eigh(gram, driver="evd", check_finite=False)
            leading = np.flatnonzero(values > 1e-12 * values.sum())[::-1][: self.width]
            vectors = vectors[:, leading]
            if tall is not frames:
                vectors /= np.sqrt(values[leading])
                vectors = np.concatenate([(chunk @ vectors).astype(np.float32) for chunk in chunks])
        largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(len(leading))]
        return np.ascontiguousarray(vectors * np.sign(largest), dtype=np.float32)
