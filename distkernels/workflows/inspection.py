"""Commands that only read: `info` and `verify`."""

from collections.abc import Iterator
from typing import Any

from distkernels.errors import IntegrityError
from distkernels.locations import Location
from distkernels.store import markers
from distkernels.store.bundles import Bundle
from distkernels.store.generations import Generation, Series
from distkernels.store.gram_output import GramOutput
from distkernels.store.roster import Roster
from distkernels.workflows.opening import Path
from distkernels.workflows.results import Info, Verified

_FAULTS_SHOWN = 20


def info(path: Path) -> Info:
    location = Location.of(path)
    kind = markers.expect(location, "store", "index", "gram")
    if kind == "gram":
        facts, nodes = GramOutput(location).describe()
        shapes = {name: node["shape"] for name, node in nodes.items() if len(node.get("shape", ())) == 2}
        return Info(kind, **facts, generation=1, details={"arrays": shapes})
    series = Series(location, kind)

    def describe(head: Generation) -> Info:
        manifest, roster = head.manifest, Roster.from_state(head.manifest["roster"]).composed()
        history = [
            {"generation": each.number, "command": each.command, "created": each.created}
            for each in series.available()
        ]
        details = (_of_store if kind == "store" else _of_index)(manifest) | {"generations": history}
        return Info(kind, len(roster), len(roster.classes), manifest["widths"], head.number, details)

    return series.read(describe)


def _of_store(manifest: Bundle) -> dict[str, Any]:
    return {
        "frames": int(manifest["places"][:, 2].sum()),
        "unlabelled": manifest["roster", "labels"].count(""),
        "segments": len(manifest["segments"]),
    }


def _of_index(manifest: Bundle) -> dict[str, Any]:
    recipe = manifest["recipe"]
    return {
        "store": manifest["store"],
        **{name: recipe[name] for name in ("method", "classifier", "seed", "settings")},
        "landmarks": len(manifest["landmark_sizes"]),
        "new_since_learning": int(manifest["is_new"].sum()),
        "weights": dict(manifest["model", "learned", "pool"]),
    }


def verify(path: Path) -> Verified:
    """Read every file of every generation that has not been collected. Any fault is an `IntegrityError`."""
    location = Location.of(path)
    kind = markers.expect(location, "store", "index", "gram")
    if kind == "gram":
        numbers, faults = [1], list(GramOutput(location).faults())
    else:
        series = Series(location, kind)
        head = series.head()
        generations = {each.number: each for each in (*series.available(), head)}
        numbers, faults = list(generations), list(_faults(series, list(generations.values())))
    if faults:
        more = [f"And {len(faults) - _FAULTS_SHOWN:,} more."] * (len(faults) > _FAULTS_SHOWN)
        raise IntegrityError("\n".join([*faults[:_FAULTS_SHOWN], *more]))
    return Verified(kind, numbers)


def _faults(series: Series, generations: list[Generation]) -> Iterator[str]:
    yield from series.ref_faults()
    checked: set[Bundle] = set()
    for generation in reversed(generations):
        faults = list(generation.manifest.faults())
        for bundle in [] if faults else generation.manifest.references:
            if bundle not in checked:
                checked.add(bundle)
                faults += bundle.faults()
        if faults and (generation.is_available or series.head() == generation):  # else `gc` has just taken it
            yield from (f"Generation {generation.number}: {fault}" for fault in faults)
