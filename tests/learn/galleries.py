"""Small galleries for the tests of the model pipeline."""

import numpy as np

from distkernels.matrices.memory import MemorySource
from distkernels.sets import Sets
from distkernels.store.selection import Selection

QUICK = "mean,subspace,logeuclid"


def make_sets(labels, seed=0, width=12, spread=0.7, frames=(4, 9)):
    """Ragged sets. A class has its own centre and directions, the same under every seed."""
    random = np.random.default_rng(seed)
    sets = []
    for label in labels:
        own = np.random.default_rng([7, int(label)])
        centre, directions = own.normal(size=width), own.normal(size=(2, width))
        n = random.integers(*frames)
        offset = centre + spread * random.normal(size=width)
        values = offset + random.normal(size=(n, 2)) @ directions + spread * random.normal(size=(n, width))
        sets.append(values.astype(np.float32))
    return sets


def source_of(sets, run=None):
    return MemorySource(Selection.in_memory({"vectors": Sets.from_arrays(sets)}), run)


def raw_rows(model, gallery, probes):
    """What `Model.score` takes: each kernel between the probes and the model's landmarks."""
    rows = len(gallery) + np.arange(len(probes))
    return source_of([*gallery, *probes]).matrices(model.learned.kernels, rows, model.landmarks, "")
