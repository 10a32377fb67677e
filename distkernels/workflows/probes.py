"""Probes, from a store or a source, and the answers for a batch of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from distkernels.engine.plan import MIB
from distkernels.engine.run import Run
from distkernels.engine.scoring import Scorer
from distkernels.errors import InputError
from distkernels.features import FeatureSet
from distkernels.locations import Location
from distkernels.readers import Entry
from distkernels.sets import Floats, Indices
from distkernels.store import markers
from distkernels.store.selection import Selection
from distkernels.workflows.decoding import Decoder, decoding_costs, require_widths, stack, widths_of
from distkernels.workflows.opening import (
    announce,
    first_flag,
    is_path,
    open_store,
    require_features,
    scan_source,
)
from distkernels.workflows.predictions import predictions_of

_BATCH_BYTES = 64 * MIB
_BATCH_SETS = 1024


class Loaded(NamedTuple):
    names: Sequence[str]
    labels: Sequence[str | None]
    sets: Selection | None
    left_out: Sequence[str] = ()


@dataclass(frozen=True)
class StoredProbes:
    names: Sequence[str]
    labels: Sequence[str | None]
    sets: Selection

    @property
    def sizes(self) -> Indices:
        return self.sets.sizes

    @property
    def seconds(self) -> Floats:
        return 1e-5 * self.sizes

    def take(self, run: slice) -> Self:
        return type(self)(self.names[run], self.labels[run], self.sets.take(run))

    def load(self, widths: Mapping[str, int], device: str) -> Loaded:
        return Loaded(self.names, self.labels, self.sets)


@dataclass(frozen=True)
class SourceProbes:
    entries: Sequence[Entry]
    features: FeatureSet
    skip_bad: bool

    @property
    def sizes(self) -> Indices:
        return np.array([max(1, entry.n_frames) for entry in self.entries])

    @property
    def seconds(self) -> Floats:
        return decoding_costs(self.entries, self.features)[0]

    def take(self, run: slice) -> Self:
        return replace(self, entries=self.entries[run])

    def load(self, widths: Mapping[str, int], device: str) -> Loaded:
        left_out: list[str] = []
        found = dict(Decoder(self.features, device, self.skip_bad).read(self.entries, left_out))
        entries = [self.entries[i] for i in found]
        for entry, each in zip(entries, found.values(), strict=True):
            require_widths(entry.name, widths_of(each), "the index", widths)
        sets = Selection.in_memory(stack(list(found.values()))) if found else None
        return Loaded([entry.name for entry in entries], [entry.label for entry in entries], sets, left_out)


Probes = StoredProbes | SourceProbes


@contextmanager
def open_probes(run: Run, source: Any, scorer: Scorer, reading: Mapping[str, Any]) -> Iterator[Probes]:
    """The probes in a store, or in anything that `ingest` reads with the options `reading`."""
    features = scorer.used_features
    if is_path(source) and markers.kind_of(Location.of(source)):
        if option := first_flag(reading):
            raise InputError(f"{source} is a store already; leave out {option}.")
        with open_store(run, source) as catalog:
            require_features(source, catalog, features, scorer.widths, features.names)
            yield StoredProbes(catalog.roster.names, catalog.roster.labels, catalog.selection)
    else:
        listing, options = scan_source(run, source, reading, features, probes=True)
        announce(listing)
        yield SourceProbes(listing.entries, features, options.skip_bad)


def batch_shares(probes: Probes, scorer: Scorer) -> Floats:
    """How much of one batch each probe fills."""
    width = sum(scorer.widths[name] for name in scorer.used_features.names)
    return np.maximum(4.0 * width * probes.sizes / _BATCH_BYTES, 1 / _BATCH_SETS)


@dataclass(frozen=True)
class Question:
    """What to say about each probe."""

    top: int = 1
    nearest: int = 3
    false_reject: float | None = None
    false_accept: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.top < 1 or self.nearest < 0:
            raise InputError(
                f"--top must be at least 1 and --nearest at least 0, not {self.top} and {self.nearest}."
            )

    def settled(self, scorer: Scorer) -> Self:
        """This question, with any rate turned into the `threshold` from which a probe is `known`."""
        least = scorer.model.threshold(self.false_reject, self.false_accept, self.threshold)
        return replace(self, false_reject=None, false_accept=None, threshold=least)

    def answer(self, scorer: Scorer, probes: Probes) -> tuple[list[dict[str, Any]], Sequence[str]]:
        """Once `settled`: the predictions for one batch, and why any probe or frame was left out."""
        names, labels, sets, left_out = probes.load(scorer.widths, scorer.device)
        if sets is None:
            return [], left_out
        scores = scorer.model.score(scorer.landmarks.raw(sets), self.top, self.nearest, self.threshold)
        return predictions_of(scores, scorer.roster, scorer.classes, names, labels), left_out
