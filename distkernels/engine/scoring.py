"""One generation of an index, loaded: from probes' frames to their scores."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from distkernels.engine.cache import Cache
from distkernels.engine.landmarks import LandmarkBlock, Landmarks
from distkernels.engine.plan import PROCESS_BYTES, Estimate
from distkernels.engine.run import Run
from distkernels.engine.tiles import width_of
from distkernels.features import FeatureSet
from distkernels.learn.model import Model
from distkernels.learn.supplier import FeatureKernel
from distkernels.sets import Floats, Indices, nfc
from distkernels.store.bundles import Bundle
from distkernels.store.roster import Roster


class Scorer:
    """An index needs no store. If `resident`, it needs its own storage no longer than this constructor runs."""

    def __init__(self, manifest: Bundle, device: str = "cpu", *, resident: bool = False) -> None:
        self.device = device
        self.features = FeatureSet.from_state(manifest["features"])
        self.widths: Mapping[str, int] = manifest["widths"]
        stored = Roster.from_state(manifest["roster"])
        self.roster = stored.composed()
        self.classes = [nfc(label) if isinstance(label, str) else label for label in stored.classes]
        """The label of each class code. The codes follow the stored spellings, which may sort otherwise."""
        if len(self.classes) > len(self.roster.classes):
            logging.getLogger("distkernels").warning(
                "This index has one label in two Unicode forms as two classes; `reindex` makes them one."
            )
        model, landmarks = manifest["model"], manifest["landmarks"]
        self.model = Model.from_state(_fetched(model, np.asarray) if resident else model)
        landmarks = _fetched(landmarks, Bundle.state) if resident else landmarks
        blocks = [[LandmarkBlock(**block) for block in each] for each in landmarks]
        self.landmarks = Landmarks(self.kernels, blocks, device, resident)
        self.landmark_sizes: Indices = manifest["landmark_sizes"]

    @property
    def kernels(self) -> Sequence[FeatureKernel]:
        return self.model.learned.kernels

    @property
    def used_features(self) -> FeatureSet:
        return self.features.only(kernel.feature for kernel in self.kernels)

    def seconds(self, sizes: Indices) -> Floats:
        """The time to score each of some probes, on one core."""
        model = self.model
        total = np.full(len(sizes), 2e-11 * model.n_sets * min(len(model.classes), len(model.landmarks)))
        for kernel in self.kernels:
            width = width_of(kernel, self.widths)
            probes, landmarks = (
                kernel.kernel.cost(sizes, width),
                kernel.kernel.cost(self.landmark_sizes, width),
            )
            total += probes.set_seconds + probes.pair_load * landmarks.pair_load.sum()
        return total

    def estimate(self, n_probes: int, n_tasks: int, seconds: float) -> Estimate:
        pairs = n_probes * len(self.landmark_sizes) * len(self.kernels)
        return Estimate(pairs, n_tasks, float(seconds), PROCESS_BYTES + self.landmarks.peak_bytes)


_SCORERS = Cache()


def shared_scorer(manifest: Bundle, device: str) -> Scorer:
    """The scorer that all tasks in this process share."""
    return _SCORERS.get((manifest.folder.url, device), lambda: Scorer(manifest, device), 1, 2)


@contextmanager
def sharing_scorer(run: Run, manifest: Bundle) -> Iterator[Scorer]:
    """A scorer for the driver to plan with. Afterwards no process holds the index."""
    try:
        yield shared_scorer(manifest, "cpu")
    finally:
        _release(manifest)
        run.executor.everywhere(_release, manifest)


def _release(manifest: Bundle) -> None:
    _SCORERS.drop(manifest.folder.url)


def _fetched(node: Any, fetch: Any) -> Any:
    """A state with each bundle replaced by what `fetch` reads from it."""
    match node:
        case Bundle():
            return fetch(node)
        case dict():
            return {key: _fetched(value, fetch) for key, value in node.items()}
        case list():
            return [_fetched(value, fetch) for value in node]
    return node
