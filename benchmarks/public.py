"""The public data sets, ready for many fits on parts of them.

ETH-80 is by B. Leibe and B. Schiele (2003); the traffic signs (GTSRB) by J. Stallkamp, M. Schlipsing,
J. Salmen and C. Igel (2011). `DISTKERNELS_TEST_DATA` names the folder that holds them.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from distkernels.features import FeatureSet
from distkernels.learn.model import Model
from distkernels.learn.pool import DISTANCES, unfitted_kernels
from distkernels.matrices.memory import MemorySource
from distkernels.readers import extract, scan
from distkernels.sets import Floats, Indices, Sets
from distkernels.settings import Settings
from distkernels.store.selection import Selection

SOURCES = {"ETH-80": "eth80", "GTSRB": "gtsrb-tracks.npz"}


class PublicData:
    """One data set under the default features, with the seven distances between all its sets."""

    def __init__(self, name: str) -> None:
        if "DISTKERNELS_TEST_DATA" not in os.environ:
            raise SystemExit(f"Set DISTKERNELS_TEST_DATA to the folder that holds {SOURCES[name]}.")
        entries = scan(Path(os.environ["DISTKERNELS_TEST_DATA"], SOURCES[name])).entries
        features = FeatureSet.for_pictures()
        found = list(extract(entries, features))
        sets = {feature: Sets.stack([each[feature] for each in found]) for feature in features.names}
        self.labels = np.unique([entry.label for entry in entries], return_inverse=True)[1]
        self.everyone = MemorySource(Selection.in_memory(sets))
        positions = np.arange(len(entries))
        self.everyone.matrices(
            unfitted_kernels(self.everyone.widths, DISTANCES, Settings()), positions, positions, ""
        )

    def source(self, gallery: Indices) -> MemorySource:
        return self.everyone.subset(gallery)

    def raw(self, model: Model, gallery: Indices, probes: Indices) -> Sequence[Floats]:
        """What `Model.score` takes for `probes`, for a model fitted on `gallery`."""
        return self.everyone.matrices(model.learned.kernels, probes, gallery[model.landmarks], "")
