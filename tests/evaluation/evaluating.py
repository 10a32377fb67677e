"""Small stores for the tests of evaluation."""

import numpy as np

from distkernels.ingest.command import ingest
from distkernels.runtime.executors import Runtime


def made_up(n_classes, per_class, *, noise=1.0, frames=(8, 14), width=12, seed=0):
    """Sets whose class shows in their mean and in the directions of their spread, and their class numbers."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    means, spreads = world.normal(size=(n_classes, width)), world.normal(size=(n_classes, 2, width))
    codes = np.repeat(np.arange(n_classes), per_class)
    sets = []
    for code, n in zip(codes, rng.integers(*frames, len(codes)), strict=True):
        clean = means[code] + rng.normal(size=(n, 2)) @ spreads[code]
        sets.append((clean + noise * rng.normal(size=(n, width))).astype(np.float32))
    return sets, codes.tolist()


def stored(path, sets, labels, **options):
    options.setdefault("names", [f"s{i:04}" for i in range(len(sets))])
    ingest(Runtime(), sets, path, labels=labels, **options)
    return path
