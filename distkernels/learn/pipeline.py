"""The model pipeline: learn weights on a sample, choose landmarks, train and calibrate a classifier.

`labels` is always the (g,) integer class code of each of the source's sets.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from distkernels.errors import InputError
from distkernels.learn.calibration import Calibration
from distkernels.learn.conditioning import Conditioning, as_kernel
from distkernels.learn.draws import class_sizes, hash_ranks, round_robin
from distkernels.learn.holdout import HoldOut
from distkernels.learn.model import LearnedKernel, Model
from distkernels.learn.nearest import Neighbours
from distkernels.learn.options import FitOptions
from distkernels.learn.pool import Pool
from distkernels.learn.source import KernelSource
from distkernels.learn.training import Trainer
from distkernels.learn.trials import fit_and_calibrate
from distkernels.learn.weights import Skl, alignment_weights, distinct, equal_weights
from distkernels.parts import SetParts
from distkernels.sets import Floats, Indices, Mask

Groups = Sequence[str | None] | None

_ALIKE = (
    "The sets cannot be told apart: every kernel is constant over the gallery. "
    "Check that they are not copies of one set, or choose other kernels or features."
)


def check_classes(labels: Indices) -> None:
    if not len(labels):
        raise InputError("The gallery is empty; give it labelled sets of at least two classes.")
    if labels.min() == labels.max():
        raise InputError("The gallery has only one class; give it sets of at least two classes.")


def check_gallery(labels: Indices, options: FitOptions) -> None:
    """Refuse, before any work, a gallery that `options` cannot fit."""
    check_classes(labels)
    if options.classifier == "svm" and len(labels) > options.landmarks:
        raise InputError(
            f"The svm classifier needs every set to be a landmark, but there are {len(labels):,} sets and "
            f"{options.landmarks:,} landmarks; fit with --classifier klda, or --landmarks {len(labels)}."
        )


def learn(
    source: KernelSource, labels: Indices, options: FitOptions, pool: Pool | None = None
) -> LearnedKernel:
    """Fit the pool on the learning sample, unless it is given as `pool`, and weigh its kernels."""
    check_gallery(labels, options)
    if len(set(source.digests)) == 1:
        raise InputError(_ALIKE)
    pool = pool or Pool.fit(source, options.pool_names, options.settings, options.seed, labels)
    pool, sample = replace(pool, kernels=options.weighed(pool.kernels)), SetParts.of(pool.sample)
    kernels, learning = pool.kernels, pool
    alone = (class_sizes(labels)[pool.sample] == 1) & (source.sizes[pool.sample] > 1)
    if alone.any() and (options.method != "average" or options.max_kernels is not None):
        sample = SetParts.of(pool.sample[~alone]) + SetParts.halves(pool.sample[alone])
        learning = pool.whitened_by(source, sample)  # or else two halves would be whitened towards each other
    raw, sigmas = learning.compare(source, sample)

    def weights_of(usable: Mask, method: str = options.method) -> Floats:
        at, weights = np.flatnonzero(usable).tolist(), np.zeros(len(kernels))
        clip = [kernels[i].kernel.is_indefinite for i in at]
        weights[at] = weigh(
            [raw[i] for i in at],
            [sigmas[i] for i in at],
            clip,
            labels[sample.positions],
            replace(options, method=method),
        )
        return weights

    abstains = np.array([bool(each.least_frames) for each in kernels])
    weights = weights_of(np.ones(len(kernels), bool))
    if not weights.any():
        raise InputError(_ALIKE)
    for_short = weights_of(~abstains) if weights[abstains].any() else np.zeros(len(kernels))
    if for_short.any() and options.method == "skl" and options.max_kernels is None:
        # These were learned on whole sets. A few frames say less, and gain from every kernel that can judge them.
        for_short = (for_short + weights_of(~abstains, "average")) / 2
    chosen = np.flatnonzero(weights + for_short).tolist()
    if stale := [i for i in chosen if sigmas[i] is not None and learning.kernels[i] is not kernels[i]]:
        for i, sigma in zip(
            stale, replace(pool, kernels=[kernels[i] for i in stale]).compare(source)[1], strict=True
        ):
            sigmas[i] = sigma
    return LearnedKernel(
        tuple(kernels[i] for i in chosen),
        tuple(sigmas[i] for i in chosen),
        tuple(weights[chosen].tolist()),
        {each.name: float(weight) for each, weight in zip(kernels, weights, strict=True)},
        tuple(for_short[chosen].tolist()) if for_short.any() else None,
    )


def weigh(
    raw: Sequence[Floats],
    sigmas: Sequence[float | None],
    clip: Sequence[bool],
    labels: Indices,
    options: FitOptions,
) -> Floats:
    """(R,) weights that sum to 1, from each kernel's raw (n, n) values between the sets of the sample.

    All are 0 if every kernel is constant.
    """
    conditioning = options.settings.build("conditioning", Conditioning)
    kernels = np.empty((len(raw), len(labels), len(labels)))
    for kernel, square, sigma, is_indefinite in zip(kernels, raw, sigmas, clip, strict=True):
        kernel[:] = conditioning.fit(square, sigma, is_indefinite)(square)
    usable = distinct(kernels)
    if not len(usable):
        return np.zeros(len(raw))
    kernels = kernels[usable]
    onehot = (labels[:, None] == np.unique(labels)).astype(np.float64)
    limit, skl = options.max_kernels or len(usable), options.settings.build("skl", Skl)

    found = None
    if len(usable) > 1 and onehot.shape[1] < len(labels):
        if options.method == "skl":
            found = skl.weights(kernels, onehot, limit)
        elif options.method == "dmk":
            found = alignment_weights(kernels, onehot, limit)
        elif options.method == "skl-printed":
            plain = np.array([as_kernel(raw[i], sigmas[i]) for i in usable], dtype=np.float64)
            found = skl.printed_weights(plain, onehot, limit)
    weights = np.zeros(len(raw))
    weights[usable] = equal_weights(kernels, onehot, limit) if found is None else found
    return weights


def choose_landmarks(
    source: KernelSource, labels: Indices, options: FitOptions, kept: ArrayLike = ()
) -> Indices:
    """The earlier landmarks `kept`, in order, then new ones for the vacancies, ascending."""
    kept = np.asarray(kept, dtype=np.int64)[: options.landmarks]
    new = round_robin(labels, hash_ranks(source.digests, options.seed), kept)[: options.landmarks - len(kept)]
    return np.concatenate([kept, np.sort(new)])


def train(
    source: KernelSource,
    labels: Indices,
    learned: LearnedKernel,
    landmarks: Indices,
    options: FitOptions,
    groups: Groups = None,
    calibrate: bool = True,
) -> Model:
    """Fit the classifier on the unified kernel between all sets and the landmarks."""
    check_gallery(labels, options)
    matrices = source.matrices(learned.kernels, np.arange(len(labels)), landmarks, "Comparing with landmarks")
    trainer = Trainer(source, labels, learned, landmarks, options, matrices)
    if not trainer.weightings:
        raise InputError(_ALIKE)
    if calibrate:
        rules = options.settings.build("calibration", HoldOut)
        heads, calibration = fit_and_calibrate(
            trainer, rules.plan(source.digests, labels, groups, options.seed), rules
        )
    else:
        heads, calibration = trainer.fit([])[0], Calibration()
    neighbours = Neighbours.fit(source, trainer.weightings[-1][1], landmarks)
    return Model(
        learned,
        landmarks,
        len(labels),
        np.unique(labels),
        heads,
        trainer.has_long_set(),
        neighbours,
        calibration,
    )


def fit_model(
    source: KernelSource,
    labels: Indices,
    options: FitOptions,
    groups: Groups = None,
    calibrate: bool = True,
    pool: Pool | None = None,
) -> Model:
    """`learn`, `choose_landmarks` and `train`."""
    learned = learn(source, labels, options, pool)
    landmarks = choose_landmarks(source, labels, options)
    return train(source, labels, learned, landmarks, options, groups, calibrate)
