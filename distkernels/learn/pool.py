"""From the names of kernels to kernels fitted on a sample of the gallery."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distkernels.errors import InputError
from distkernels.kernels import KERNELS
from distkernels.learn.draws import learning_sample, unlabelled_sample
from distkernels.learn.source import FeatureKernel, KernelSource
from distkernels.parts import Chosen
from distkernels.sets import Floats, Indices, Values
from distkernels.settings import Settings, parameter, split_list, suggest

DISTANCES = ("affine", "sanp", "mean", "subspace", "logeuclid", "cholesky", "manifold")
DEFAULT_POOL = (*DISTANCES, "dmk")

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


@dataclass(frozen=True)
class Bandwidth:
    """The σ² of K = exp(−D/σ²)."""

    factor: float = parameter(2.0, "σ² as a multiple of the mean distance between sample sets.", low=1e-6)

    def fit(self, distances: Floats, noise: float) -> float:
        """σ² for (n, n) distances; infinite, for a constant kernel, if their mean is no more than `noise`."""
        between = distances[~np.eye(len(distances), dtype=bool)]
        mean = float(between.mean(dtype=np.float64)) if between.size else 0.0
        return self.factor * mean if mean > max(noise, float(np.finfo(np.float32).tiny)) else np.inf


def resolve(names: str | Iterable[str], features: Iterable[str]) -> list[tuple[str, str]]:
    """The distinct (feature, kernel) pairs that ``subspace`` (on every feature) or ``hog/subspace`` mean.

    They come by feature, and within a feature in the order given.
    """
    features = list(features)
    pairs = []
    for name in split_list(names):
        feature, slash, kernel = name.rpartition("/")
        KERNELS[kernel]
        if slash and feature not in features:
            raise InputError(
                f"There is no feature '{feature}' for kernel '{name}'; {suggest(feature, features)}"
            )
        pairs += [(each, kernel) for each in ([feature] if slash else features)]
    if not pairs:
        raise InputError(f"The list of kernels is empty; choose from {', '.join(KERNELS.names())}.")
    return sorted(dict.fromkeys(pairs), key=lambda pair: features.index(pair[0]))


def unfitted_kernels(
    widths: Mapping[str, int], names: str | Iterable[str], settings: Settings
) -> list[FeatureKernel]:
    """The named kernels with their settings, but nothing of the gallery: enough to state their cost."""
    return [
        FeatureKernel(f"{feature}/{kernel}", feature, settings.build(kernel, KERNELS[kernel]))
        for feature, kernel in resolve(names, widths)
    ]


@dataclass(frozen=True, eq=False)
class Pool:
    """Kernels with all that they take from a gallery, which is fixed before any tile is computed."""

    kernels: Sequence[FeatureKernel]
    sample: Indices
    """The positions of the sets that they were fitted on."""
    settings: Settings

    @classmethod
    def fit(
        cls,
        source: KernelSource,
        names: str | Iterable[str],
        settings: Settings,
        seed: int,
        labels: Indices | None = None,
    ) -> "Pool":
        """Draw the sample and fit the named kernels.

        With `labels` they are for a model, so wide features are projected. The same sets in any order give
        the same kernels, bit for bit.
        """
        if labels is None:
            sample = unlabelled_sample(source, settings, seed)
        else:
            sample = learning_sample(source.digests, labels, settings, seed)
        kernels = _fit_kernels(source, names, sample, settings, seed, project=labels is not None)
        return cls(kernels, sample, settings)

    def compare(
        self, source: KernelSource, sets: Chosen | None = None
    ) -> tuple[list[Floats], list[float | None]]:
        """Each kernel's raw values between `sets`, by default the sample, and its σ²: None for a match kernel."""
        sets, rule = self.sample if sets is None else sets, self.settings.build("bandwidth", Bandwidth)
        matrices = source.matrices(self.kernels, sets, sets, "Comparing the sample")
        squares: list[Floats] = [matrix[np.arange(len(sets))] for matrix in matrices]
        bandwidths: list[float | None] = [None] * len(squares)
        loaded = None
        for i, each in enumerate(self.kernels):
            if each.kernel.is_distance:
                if each.input_key != loaded:
                    loaded, frames = each.input_key, each.project(source.sets(each.feature, sets))
                bandwidths[i] = rule.fit(squares[i], each.kernel.noise(frames))
        return squares, bandwidths


def _fit_kernels(
    source: KernelSource,
    names: str | Iterable[str],
    sample: Indices,
    settings: Settings,
    seed: int,
    project: bool,
) -> list[FeatureKernel]:
    projection = settings.build("projection", Projection)
    pool = unfitted_kernels(source.widths, names, settings)
    fitted = []
    for feature, width in source.widths.items():
        kernels = [each for each in pool if each.feature == feature]
        narrow = project and width > projection.width
        if any(narrow or each.kernel.needs_fit for each in kernels):
            by_digest = np.argsort([source.digests[i] for i in sample], kind="stable")
            sets = source.sets(feature, sample[by_digest])
            directions = projection.fit(sets.frames, seed) if narrow else None
            for i, each in enumerate(kernels):
                kernels[i] = each = replace(each, projection=directions)
                if each.kernel.needs_fit:
                    kernels[i] = replace(each, kernel=each.kernel.fit(each.project(sets), seed))
        fitted += kernels
    return fitted


def per_anchor(kernels: Iterable[FeatureKernel]) -> list[FeatureKernel]:
    """Fitted kernels, with each ``hog/dmk`` replaced by its anchor kernels ``hog/anchor1``, …"""
    split = []
    for each in kernels:
        if hasattr(each.kernel, "per_anchor"):
            parts = enumerate(each.kernel.per_anchor(), start=1)
            split += [replace(each, name=f"{each.feature}/anchor{i}", kernel=part) for i, part in parts]
        else:
            split.append(each)
    return split
