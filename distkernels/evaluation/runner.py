"""Every method on one split."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from distkernels.errors import InputError
from distkernels.evaluation.method import FittedMethod, Gallery, Method, Probes
from distkernels.evaluation.metrics import Trials
from distkernels.evaluation.splits import Population, Split
from distkernels.evaluation.summary import KernelPicture, Outcome
from distkernels.learn.options import FitOptions
from distkernels.learn.pool import Pool
from distkernels.matrices.memory import MemoryMatrix, MemorySource
from distkernels.runtime.executors import Runtime, Threads
from distkernels.sets import Indices
from distkernels.store.selection import Selection

BLOCK_PAIRS = 1 << 22
"""Probes times gallery sets that are scored at once."""
_PICTURED_CLASSES, _PICTURED_SETS = 20, 10


@dataclass
class SplitResult:
    """The outcome of each method on one split."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """Why a method could not be fitted."""
    pairs_computed: int = 0

    def checked(self, optional: Collection[str]) -> "SplitResult":
        """Raises if a named method failed. The driver calls this in the splits' order, so the first is reported."""
        for name in self.failures.keys() - optional:
            raise InputError(self.failures[name])
        return self


@dataclass(frozen=True, eq=False)
class SplitRunner:
    """Fits and scores the methods on any split. It is sent to each worker once."""

    selection: Selection
    population: Population
    methods: Mapping[str, Method]
    optional: Collection[str]
    """Methods that the user did not name, and whose failure therefore stops nothing."""
    pictured: Collection[str]
    """Methods whose kernel on the first split is kept for a picture."""
    options: FitOptions
    shared: Sequence[MemoryMatrix]
    """Values that depend on no gallery, and so serve every split."""
    device: str

    @property
    def kernel_names(self) -> list[str]:
        return [name for method in self.methods.values() for name in method.kernel_names]

    def __call__(self, task: tuple[int, Split]) -> SplitResult:
        return self.run(*task, Runtime(Threads(1), self.device))

    def run(self, number: int, split: Split, runtime: Runtime) -> SplitResult:
        """Fit on the gallery alone, then score the probes in blocks. `runtime` computes what is not shared."""
        result, seconds = SplitResult(), dict.fromkeys(self.methods, 0.0)
        source = self._source(runtime)
        gallery = self._gallery(source.subset(split.gallery), split.gallery)
        fitted: dict[str, FittedMethod] = {}
        for name, method in self.methods.items():
            try:
                with _timed(seconds, name):
                    fitted[name] = method.fit(gallery, method.select(gallery.pool.kernels))
            except InputError as error:
                result.failures[name] = f"Method {name} failed on split {number + 1}. {error}"
                if name not in self.optional:
                    return result
        pictures = {
            name: self._picture(source, split, fitted[name])
            for name in fitted
            if number == 0 and name in self.pictured
        }
        result.pairs_computed = source.pairs.computed

        trials: dict[str, list[Trials]] = {name: [] for name in fitted}
        step = max(1, BLOCK_PAIRS // len(split.gallery))
        for probes in np.split(split.probes, range(step, len(split.probes), step)):
            source = self._source(runtime)  # a new one, so that the last block's values are freed
            for name, model in fitted.items():
                with _timed(seconds, name):
                    answers = model.answer(Probes(source, probes, split.gallery))
                trials[name].append(
                    Trials.of(answers, self.population.classes, number, split.gallery, probes)
                )
            result.pairs_computed += source.pairs.computed
        for name, model in fitted.items():
            result.outcomes[name] = Outcome(
                Trials.join(trials[name]), dict(model.weights), seconds[name], pictures.get(name)
            )
        return result

    def _source(self, runtime: Runtime) -> MemorySource:
        return MemorySource(self.selection, runtime, self.population.digests, self.shared)

    def _gallery(self, source: MemorySource, sets: Indices) -> Gallery:
        labels = np.unique(self.population.classes[sets], return_inverse=True)[1]
        if self.kernel_names:
            pool = Pool.fit(source, self.kernel_names, self.options.settings, self.options.seed, labels)
        else:
            pool = Pool([], np.empty(0, np.int64), self.options.settings)
        return Gallery(source, labels, [self.population.groups[i] for i in sets], pool)

    def _picture(self, source: MemorySource, split: Split, model: FittedMethod) -> KernelPicture:
        """A few sets of each of a few classes, spread evenly over all classes."""
        classes, landmarks = self.population.classes, split.gallery[model.landmarks]
        present = np.unique(classes[landmarks])
        tried = np.intersect1d(present, classes[split.probes])
        present = tried if len(tried) >= _PICTURED_CLASSES else present
        shown = np.unique(present[np.linspace(0, len(present) - 1, _PICTURED_CLASSES).round().astype(int)])

        def few(sets: Indices) -> Indices:
            return np.concatenate([np.flatnonzero(classes[sets] == code)[:_PICTURED_SETS] for code in shown])

        columns = few(landmarks)
        rows = np.concatenate([landmarks[columns], split.probes[few(split.probes)]])
        values = model.closeness(Probes(source, rows, split.gallery))[:, columns]
        return KernelPicture(values, rows, landmarks[columns])


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] += time.perf_counter() - start
