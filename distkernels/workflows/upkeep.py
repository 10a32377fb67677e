"""Commands that change a series without computing kernels: `remove`, `rollback` and `gc`."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from distkernels.errors import ConflictError, InputError, IntegrityError, StorageError
from distkernels.locations import Location
from distkernels.sets import nfc
from distkernels.settings import suggest
from distkernels.store import leases
from distkernels.store.bundles import Depot, State
from distkernels.store.catalog import SEGMENT_BYTES, Catalog, bar, bars, label_bar
from distkernels.store.collection import collect, collect_unfinished, is_collecting
from distkernels.store.generations import Generation, Series
from distkernels.workflows.opening import Path, log
from distkernels.workflows.results import Freed, Removed, RolledBack

KEEP = 3


def remove(store: Path, names: Iterable[str | int] = (), *, label: str | int | None = None) -> Removed:
    """Take sets out of a store, by name or by label, and keep `ingest` from bringing them back."""
    series, named = Series.open(Location.of(store), "store"), {nfc(str(name)) for name in names}
    label = None if label is None else nfc(str(label))
    if not named and label is None:
        raise InputError("Say which sets to remove: give their names, or --label.")

    def attempt(depot: Depot) -> Removed:
        head = series.head()
        old = Catalog.load(head.manifest)
        for name in sorted(named.difference(old.roster.names)):
            if old.barred.isdisjoint(bars(name)):
                raise InputError(
                    f"There is no set '{name}' in {series.location}; {suggest(name, old.roster.names)}"
                )
        label_bars = set() if label is None else {label_bar(str(label))}
        if not label_bars <= old.barred and label not in old.roster.labels:
            known = map(str, old.roster.classes)
            raise InputError(
                f"No set in {series.location} has the label '{label}'; {suggest(str(label), known)}"
            )
        gone = {
            r.name for r in old.records if nfc(r.name) in named or (label is not None and r.label == label)
        }
        new = replace(
            old,
            records=[r for r in old.records if r.name not in gone],
            barred=old.barred.union(map(bar, map(nfc, gone)), label_bars),
        )
        if gone:
            new = replace(new, readings=_without_names(old.readings, gone))
            head = series.publish(depot, head, depot.put("catalog", new.state()), "remove")
        to_erase = [
            "distkernels reindex INDEX --relearn",
            f"distkernels gc {shlex.quote(series.location.url)} --keep 1",
            "distkernels gc INDEX --keep 1",
        ]
        return Removed(len(gone), len(new.records), head.number, to_erase)

    with series.lease() as depot:
        return series.update(lambda _: attempt(depot))


def _without_names(readings: Mapping[str, State], names: set[str]) -> dict[str, State]:
    """Remembered reading options, less any `exclude` of just these sets, which being barred makes needless."""
    kept = {
        source: {
            **options,
            "exclude": [each for each in options["exclude"] if nfc(each).strip("/") not in names],
        }
        if "exclude" in options
        else options
        for source, options in readings.items()
    }
    texts = [
        each for options in kept.values() for each in (*options.get("exclude", ()), options.get("labels", ""))
    ]
    if any(name.rpartition("/")[2] in nfc(text) for text in texts for name in names):
        log.warning(
            "The store remembers an --exclude or --labels that mentions a removed set; to erase that too, ingest "
            "its source once without it."
        )
    return kept


def rollback(path: Path, *, to: int | None = None) -> RolledBack:
    """Publish an earlier generation again: by default the one before the present content."""
    series = Series.open(Location.of(path), "store", "index")
    with series.lease(oldest=0) as depot:
        if is_collecting(series):
            raise ConflictError(f"`gc` is at work on {series.location}; roll back when it has ended.")
        head, available = series.head(), series.available()
        if to is None:
            choices = [each for each in available if each.origin < head.origin]
        else:
            origin = series.generation(to).origin if to in series.numbers() else None
            choices = [each for each in available if each.origin == origin]
        if not choices:
            wanted = "earlier generation" if to is None else f"generation {to}"
            numbers = ", ".join(str(each.number) for each in available)
            raise InputError(f"{series.location} has no {wanted} to return to; it has kept {numbers}.")
        target = choices[-1]
        if target.origin != head.origin:
            if fault := next(target.manifest.deep_faults(), None):
                raise IntegrityError(
                    f"Generation {target.number} is not whole, so nothing was changed. {fault}"
                )
            head = series.publish(depot, head, target.manifest, "rollback", target.origin)
    return RolledBack(head.number, target.origin)


def gc(path: Path, *, keep: int = KEEP) -> Freed:
    """Free what the last `keep` generations do not need, after merging a store's small or thinned segments."""
    series = Series.open(Location.of(path), "store", "index")
    if keep < 1:
        raise InputError(f"--keep must be at least 1, not {keep}.")
    # Freeing comes first, since merging needs room. What stopped jobs have left is worth keeping for their next
    # attempt, except in an erasure or on a full disk.
    collected, rewritten = collect(series, keep), 0
    n_bytes = collected.n_bytes
    if keep == 1 or collected.was_full:
        n_bytes += collect_unfinished(series)
    if series.kind == "store":
        try:
            with series.lease() as depot:
                rewritten = series.update(lambda _: _compact(series, depot, series.head(), erase=keep == 1))
        except StorageError as error:
            if not leases.is_disk_full(error):
                raise
            n_bytes += collect_unfinished(series)
            if keep == 1:
                raise
            log.warning("There is no room to merge the store's small segments; run `gc` again when there is.")
    if rewritten:
        collected = collect(series, keep)
        n_bytes += collected.n_bytes
    kept, spared = (
        [each.number for each in generations] for generations in (collected.kept, collected.spared)
    )
    return Freed(kept[-1], kept, spared, n_bytes, rewritten)


def _compact(series: Series, depot: Depot, head: Generation, *, erase: bool) -> int:
    """Publish the same sets in fewer, fuller segments. With `erase`, no frame of any other set stays."""
    catalog = Catalog.load(head.manifest)
    frame_bytes = 4 * sum(catalog.widths.values())
    used: Counter[object] = Counter()
    for frames in {record.frames for record in catalog.records}:
        used[frames.segment] += frames.size
    segments = head.manifest["segments"]
    thinned = {
        each for each in segments if used[each] < (1 if erase else 0.75) * each["_sets", "offsets"][-1]
    }
    small = {each for each in segments if used[each] * frame_bytes < SEGMENT_BYTES / 8}
    doomed = thinned | (small if len(small | thinned) > 1 else set())
    if not doomed:
        return 0
    manifest = depot.put("catalog", catalog.moved_out_of(doomed, depot).state())
    series.publish(depot, head, manifest, "gc", head.origin)
    return len(doomed)
