"""The public data sets, ready for many fits on parts of them.

`DISTKERNELS_TEST_DATA` names the folder that holds them. docs/accuracy.md says what each is, and who made it.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from distkernels.features import FeatureSet
from distkernels.learn.model import Model
from distkernels.matrices.memory import MemorySource
from distkernels.readers import extract, scan
from distkernels.sets import Floats, Indices, Sets
from distkernels.store.selection import Selection

PICTURES = {
    "ETH-80": "eth80",
    "GTSRB": "gtsrb-tracks.npz",
    "Omniglot": "omniglot.npz",
    "Yale B": "yale-lightings.npz",
}
FILES = PICTURES | {
    "GTSRB, DINOv2": "gtsrb-dinov2.npz",
    "Vowels": "vowels/test.csv",
    "Spoken digits": "spoken-digits.npz",
    "Bird songs": "bird-songs.npz",
}


class PublicData:
    """One data set, with its features computed once: for pictures, `features` or else the default ones."""

    def __init__(self, name: str, features: str | None = None) -> None:
        if "DISTKERNELS_TEST_DATA" not in os.environ:
            raise SystemExit(f"Set DISTKERNELS_TEST_DATA to the folder that holds {FILES[name]}.")
        entries = scan(Path(os.environ["DISTKERNELS_TEST_DATA"], FILES[name])).entries
        chosen = FeatureSet.for_pictures(features) if name in PICTURES else FeatureSet.for_vectors()
        found = list(extract(entries, chosen))
        self.sets = {feature: Sets.stack([each[feature] for each in found]) for feature in chosen.names}
        self.labels = np.unique([entry.label for entry in entries], return_inverse=True)[1]
        self.everyone = MemorySource(Selection.in_memory(self.sets))

    def source(self, gallery: Indices) -> MemorySource:
        return self.everyone.subset(gallery)

    def raw(self, model: Model, gallery: Indices, probes: Indices) -> Sequence[Floats]:
        """What `Model.score` takes for `probes`, for a model fitted on `gallery`."""
        return self.everyone.matrices(model.learned.kernels, probes, gallery[model.landmarks], "")
