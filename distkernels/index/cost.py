"""What a fit will take, at most, for `fit --dry-run` and for `evaluate` alike."""

from collections.abc import Sequence

from distkernels.learn.source import FeatureKernel
from distkernels.matrices.plan import Estimate
from distkernels.matrices.requests import estimate
from distkernels.runtime.executors import Runtime
from distkernels.store.selection import Selection

_START_SECONDS = 0.03
_KERNEL_FIT_SECONDS = 0.08
"""Finding the anchors or the whitening of one feature."""
_CUBIC_SECONDS = 3e-10
"""For each kernel of the pool, times the cube of the sets in the sample."""
PRODUCT_SECONDS = 6e-11
"""One term of the classifier's matrix products."""


def against_landmarks(
    kernel: FeatureKernel, gallery: Selection, n_landmarks: int, runtime: Runtime
) -> Estimate:
    landmarks = None if n_landmarks >= len(gallery) else gallery.take(slice(n_landmarks))
    return estimate([kernel], gallery, landmarks, runtime)


def kernel_cost(
    pool: Sequence[FeatureKernel],
    gallery: Selection,
    sample: Selection,
    n_landmarks: int,
    max_kernels: int | None,
    runtime: Runtime,
) -> Estimate:
    """The whole pool on the sample, plus the `max_kernels` slowest kernels between gallery and landmarks."""
    n_fitted = len({each.feature for each in pool if each.needs_fit})
    cost = estimate(pool, sample, None, runtime) + Estimate(seconds=_KERNEL_FIT_SECONDS * n_fitted)
    if len(sample) == len(gallery):
        return cost
    each = [against_landmarks(kernel, gallery, n_landmarks, runtime) for kernel in pool]
    return sum(sorted(each, key=lambda one: -one.seconds)[:max_kernels], cost)


def learning_seconds(n_kernels: int, n_sample: int, n_sets: int, n_landmarks: int) -> float:
    """Learning weights and training the classifier, once the kernels are computed."""
    return (
        _START_SECONDS + _CUBIC_SECONDS * n_kernels * n_sample**3 + PRODUCT_SECONDS * n_sets * n_landmarks**2
    )
