"""Making one generation of an index, for `fit` and `reindex`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distkernels.engine.landmarks import LandmarkBlock, cut_blocks, represent_block
from distkernels.engine.matrices import estimate
from distkernels.engine.plan import Estimate
from distkernels.engine.run import Run
from distkernels.engine.stored import StoredSupplier
from distkernels.engine.tiles import cost_of
from distkernels.learn import pipeline
from distkernels.learn.draws import learning_sample
from distkernels.learn.model import Learned
from distkernels.learn.pool import resolve, unfitted_kernels
from distkernels.learn.recipe import Recipe
from distkernels.learn.supplier import FeatureKernel
from distkernels.locations import Location
from distkernels.progress import duration
from distkernels.sets import Indices, digest
from distkernels.store import bundles
from distkernels.store.bundles import Bundle, Depot
from distkernels.store.catalog import Catalog
from distkernels.store.mosaics import Mosaic
from distkernels.store.roster import Roster
from distkernels.store.selection import Selection
from distkernels.workflows.opening import log
from distkernels.workflows.results import DryRun, Fitted

_LONG_SECONDS = 3600


@dataclass(frozen=True)
class Build:
    """A gallery, and how to index it."""

    run: Run
    store: Location
    catalog: Catalog
    labels: Indices
    recipe: Recipe

    @classmethod
    def checked(cls, run: Run, store: Location, catalog: Catalog, recipe: Recipe) -> "Build":
        labels = catalog.roster.class_codes(store)
        pipeline.check_gallery(labels, recipe)
        resolve(recipe.pool_names, catalog.widths)
        return cls(run, store, catalog, labels, recipe)

    def write(self, depot: Depot, previous: Bundle | None, *, learn: bool) -> tuple[Bundle, Fitted]:
        """The manifest of a generation that reuses what it can of `previous`, and a result that lacks its number.

        Without `learn`, it keeps the weights and landmarks of `previous`. What is damaged there is made again.
        """
        started, roster = time.monotonic(), self.catalog.roster
        if learn and previous and any(previous.faults()):
            previous = None
        broken = bundles.damaged(previous.references) if previous else set()
        if broken:
            log.warning("The index has damaged files, which are made again.")
        inherited = [Mosaic.from_state(state) for state in previous["mosaics"]] if previous else []
        inherited = [
            m for m in inherited if broken.isdisjoint(each.bundle for row in m.pieces for each in row)
        ]
        supplier = StoredSupplier(
            self.catalog.selection, self.run, roster.digests, depot, inherited, scrub=learn
        )
        if learn or previous is None:
            learned, is_new = pipeline.learn(supplier, self.labels, self.recipe), np.zeros(len(roster), bool)
            landmarks = pipeline.choose_landmarks(supplier, self.labels, self.recipe)
            self._announce(learned, landmarks)
        else:
            learned, is_new = learned_of(previous), new_since_learning(previous, roster)
            landmarks = pipeline.choose_landmarks(
                supplier, self.labels, self.recipe, _survivors(previous, roster)
            )
        model = pipeline.train(supplier, self.labels, learned, landmarks, self.recipe, roster.groups)
        state = {
            "store": self.store.url,
            "recipe": self.recipe.state(),
            "features": self.catalog.features.state(),
            "widths": self.catalog.widths,
            "roster": roster.state(),
            "is_new": is_new,
            "model": model.state(),
            "landmarks": _write_landmarks(supplier, learned.kernels, landmarks, previous, broken),
            "landmark_sizes": supplier.sizes[landmarks],
            "mosaics": [mosaic.state() for mosaic in supplier.mosaics],
        }
        manifest = depot.put("index", state)
        bundles.mend(broken, manifest.references)
        counts: dict[str, Any] = {
            "pairs_computed": supplier.pairs_computed,
            "pairs_reused": supplier.pairs_reused,
        }
        return manifest, replace(
            describe(manifest), **counts, seconds=time.monotonic() - started, learned=learn
        )

    def preview(self, previous: Bundle | None, *, learn: bool) -> DryRun:
        """An upper bound: until weights are learned, any kernel of the pool may be needed."""
        sets, recipe, roster = self.catalog.selection, self.recipe, self.catalog.roster
        landmarks = None if len(sets) <= recipe.landmarks else sets.take(slice(recipe.landmarks))
        if previous and not learn:
            known = set(Roster.from_state(previous["roster"]).digests)
            new = np.flatnonzero([each not in known for each in roster.digests])
            kernels = learned_of(previous).kernels
            cost = estimate(kernels, sets.take(new), landmarks or sets, self.run) if len(new) else Estimate()
            return DryRun.of(cost, self.run.executor.slots, "Refitting the classifier comes on top.")
        pool = unfitted_kernels(sets.widths, recipe.pool_names, recipe.settings)
        sample = learning_sample(roster.digests, self.labels, recipe.settings, recipe.seed)
        cost, note = estimate(pool, sets.take(sample), None, self.run), ""
        if len(sample) < len(sets):
            each = sorted(
                (estimate([k], sets, landmarks, self.run) for k in pool), key=lambda one: -one.seconds
            )
            cost = sum(each[: recipe.max_kernels], cost)
            note = "At most: only the kernels that get a weight are computed for the whole gallery."
        return DryRun.of(cost, self.run.executor.slots, note)

    def _announce(self, learned: Learned, landmarks: Indices) -> None:
        sets = self.catalog.selection
        if len(sets) == len(
            learning_sample(self.catalog.roster.digests, self.labels, self.recipe.settings, 0)
        ):
            return
        columns = None if len(landmarks) == len(sets) else sets.take(landmarks)
        seconds = [
            estimate([k], sets, columns, self.run).seconds / self.run.executor.slots for k in learned.kernels
        ]
        log.info("Kernels for the whole gallery, about %s in all:", duration(sum(seconds)))
        for kernel, weight, each in zip(learned.kernels, learned.weights, seconds, strict=True):
            log.info("  %s, weight %.3f: %s", kernel.name, weight, duration(each))
        if sum(seconds) > _LONG_SECONDS:
            log.warning(
                "To shorten this, cap the count with --max-kernels, or name cheap ones with --kernels."
            )


def describe(manifest: Bundle) -> Fitted:
    """An index as the result of a job that had nothing to do."""
    roster, landmarks = Roster.from_state(manifest["roster"]), manifest["model", "landmarks"]
    weights = dict(manifest["model", "learned", "pool"])
    return Fitted(0, 0, 0.0, 0, weights, len(roster), len(roster.classes), len(landmarks), learned=False)


def learned_of(manifest: Bundle) -> Learned:
    return Learned.from_state(manifest["model", "learned"])


def new_since_learning(manifest: Bundle, roster: Roster) -> np.ndarray:
    """(g,) whether each set has come since the index last learned its weights."""
    seen = {
        each for each, new in zip(manifest["roster", "digests"], manifest["is_new"], strict=True) if not new
    }
    return np.array([each not in seen for each in roster.digests])


def _survivors(manifest: Bundle, roster: Roster) -> list[int]:
    """Where the index's landmarks are now, in order, less those that have left."""
    places: dict[str, list[int]] = {}
    for position, each in enumerate(roster.digests):
        places.setdefault(each, []).append(position)
    digests = manifest["roster", "digests"]
    return [places[digests[i]].pop(0) for i in manifest["model", "landmarks"] if places.get(digests[i])]


def _store_block(depot: Depot, device: str, task: tuple[str, FeatureKernel, Selection]) -> Bundle:
    key, kernel, sets = task
    return depot.put(key, represent_block(kernel, sets, device))


def _write_landmarks(
    supplier: StoredSupplier,
    kernels: Sequence[FeatureKernel],
    landmarks: Indices,
    previous: Bundle | None,
    broken: set[Bundle],
) -> list[list[dict[str, Any]]]:
    """For each kernel, its blocks of represented landmarks. Those that exist are not made again."""
    run, stored = supplier.run, dict(supplier.finished)
    stored |= {
        block["key"]: block["arrays"]
        for blocks in (previous["landmarks"] if previous else ())
        for block in blocks
        if block["arrays"] not in broken
    }
    sets, digests = supplier.selection.take(landmarks), supplier.digests_of(landmarks)
    layout: list[list[tuple[str, float]]] = []
    tasks, seconds = [], []
    for kernel in kernels:
        set_seconds = cost_of(kernel, sets).set_seconds
        layout.append([])
        for block, n_bytes in cut_blocks(kernel, sets):
            key = digest("landmarks", kernel.key, *digests[block])
            layout[-1].append((key, n_bytes))
            if key not in stored:
                tasks.append((key, kernel, sets.take(block)))
                seconds.append(float(set_seconds[block].sum()) + 0.01)
    writer = partial(_store_block, supplier.depot, run.device)
    written = run.executor.map(writer, tasks, "Storing landmarks", seconds)
    stored |= {task[0]: bundle for task, bundle in zip(tasks, written, strict=True)}
    return [[vars(LandmarkBlock(key, n_bytes, stored[key])) for key, n_bytes in blocks] for blocks in layout]
