"""One generation of a store: which sets it holds, what they are called and where their frames lie."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from distkernels.features import FeatureSet
from distkernels.sets import Sets, digest, runs
from distkernels.store.arrays import text_array
from distkernels.store.bundles import Bundle, Depot, State
from distkernels.store.roster import Roster
from distkernels.store.selection import Selection, frame_digests

SEGMENT_BYTES = 64 * 2**20


class Frames(NamedTuple):
    """Where one set's frames lie."""

    segment: Bundle
    start: int
    size: int
    digest: str


class Record(NamedTuple):
    name: str
    label: str | None
    group: str | None
    fingerprint: str
    """Of the source's content, by which `ingest` knows that it need not decode it again."""
    frames: Frames


@dataclass(frozen=True, eq=False)
class Catalog:
    features: FeatureSet
    widths: Mapping[str, int] = field(default_factory=dict)
    records: Sequence[Record] = ()
    integer_labels: bool = False
    barred: frozenset[str] = frozenset()
    """`bar` of each name, and `label_bar` of each label, that `remove` took out."""
    readings: Mapping[str, State] = field(default_factory=dict)
    """By the digest of a source's URL, the options with which it was last read."""

    @cached_property
    def roster(self) -> Roster:
        return Roster(
            [record.name for record in self.records],
            [record.label for record in self.records],
            [record.group for record in self.records],
            [record.frames.digest for record in self.records],
            self.integer_labels,
        )

    @cached_property
    def selection(self) -> Selection:
        homes: dict[Bundle, int] = {}
        places = [
            (homes.setdefault(frames.segment, len(homes)), frames.start, frames.size)
            for *_, frames in self.records
        ]
        return Selection(self.widths, list(homes), *np.array(places, np.int64).reshape(-1, 3).T)

    def moved_out_of(self, segments: Collection[Bundle], depot: Depot) -> Self:
        """The same sets, with the frames that lie in `segments` copied into new, full ones."""
        moving = {r.fingerprint: i for i, r in enumerate(self.records) if r.frames.segment in segments}
        prints, sets = list(moving), self.selection.take(np.array(list(moving.values()), np.int64))
        moved: dict[str, Frames] = {}
        for run in runs(sets.sizes * 4 * sum(self.widths.values()), SEGMENT_BYTES):
            features = {feature: sets.take(run).load(feature) for feature in self.widths}
            moved |= read_segment(write_segment(depot, digest(*prints[run]), features, prints[run]))[1]
        return replace(
            self, records=[r._replace(frames=moved.get(r.fingerprint, r.frames)) for r in self.records]
        )

    def state(self) -> State:
        selection = self.selection
        return {
            "features": self.features.state(),
            "widths": self.widths,
            "roster": self.roster.state(),
            "fingerprints": text_array([record.fingerprint for record in self.records]),
            "segments": selection.segments,
            "places": np.stack([selection.homes, selection.starts, selection.sizes], axis=1),
            "barred": text_array(sorted(self.barred)),
            "readings": self.readings,
        }

    @classmethod
    def load(cls, manifest: Bundle) -> Self:
        state = manifest.state()
        roster, segments = Roster.from_state(state["roster"]).composed(), state["segments"]
        frames = (
            Frames(segments[home], start, size, content)
            for (home, start, size), content in zip(state["places"].tolist(), roster.digests, strict=True)
        )
        records = list(map(Record, roster.names, roster.labels, roster.groups, state["fingerprints"], frames))
        features = FeatureSet.from_state(state["features"])
        barred = frozenset(state["barred"])
        return cls(features, state["widths"], records, roster.integer_labels, barred, state["readings"])


def bar(name: str) -> str:
    """What a store remembers of a removed set: enough to know its name again, but not the name."""
    return digest("barred", name)


def bars(name: str, spelling: str | None = None) -> set[str]:
    """Those under which a set may have been removed. Format 1 kept names as their source spelled them."""
    return set(map(bar, {name, spelling or name, unicodedata.normalize("NFD", name)}))


def label_bar(label: str) -> str:
    return digest("barred label", label)


def write_segment(
    depot: Depot, key: str, features: Mapping[str, Sets], fingerprints: Sequence[str]
) -> Bundle:
    """Store sets' frames. A segment holds no names or labels, so that changing those leaves it as it is."""
    contents = {
        "offsets": next(iter(features.values())).offsets,
        "widths": {feature: sets.width for feature, sets in features.items()},
        "digests": text_array(frame_digests(features)),
        "fingerprints": text_array(fingerprints),
    }
    return depot.put(key, {"_sets": contents} | {feature: sets.frames for feature, sets in features.items()})


def read_segment(segment: Bundle) -> tuple[Mapping[str, int], dict[str, Frames]]:
    """The width of each feature, and the sets by fingerprint."""
    contents = segment["_sets"]
    offsets = contents["offsets"].tolist()
    return contents["widths"], {
        fingerprint: Frames(segment, offsets[i], offsets[i + 1] - offsets[i], contents["digests"][i])
        for i, fingerprint in enumerate(contents["fingerprints"])
    }
