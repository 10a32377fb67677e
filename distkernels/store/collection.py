"""Deleting what the kept generations do not need, while other jobs run.

Only files that were listed, and whose whole path is that of a group's file, are ever deleted.
"""

from dataclasses import dataclass

from distkernels.store import groups, leases
from distkernels.store.generations import Generation, VersionedStore


@dataclass(frozen=True)
class Collected:
    kept: list[Generation]
    spared: list[Generation]
    """Those that stay only because a running job holds them."""
    n_bytes: int
    was_full: bool
    """Whether the disk had no room for a lease."""


def collect(versions: VersionedStore, keep: int) -> Collected:
    """Keep the last `keep` distinct generations, and whatever a job may be reading or writing."""
    with versions.lease(writes=False, collecting=True) as own:
        # The order matters. A job whose lease is not seen starts from `head` or later, or has published
        # before the generations are listed.
        head, was_full = versions.head(), own.lease.read() == b""
        held = [terms.oldest for terms in leases.live(versions.location, besides=own.lease)]
        oldest = min([own.base, *(number for number in held if number is not None)])
        available = versions.available()

        newest_of: dict[int, Generation] = {}
        for generation in reversed(available):
            newest_of.setdefault(generation.origin, generation)
        kept = list(newest_of.values())[:keep][::-1]
        spared = [each for each in available if each.number >= oldest and each not in kept]
        needed = {
            group
            for each in (head, *kept, *spared)  # a head that has lost its manifest is damaged, not collected
            for group in (each.manifest, *each.manifest.references)
        }
        garbage = {
            group: files
            for group, files in groups.listed(versions.objects).items()
            if group.base < oldest and group not in needed
        }
        manifests = {each.manifest for each in available}
        # Manifests go first, so that no generation is available with parts missing.
        for group in sorted(garbage, key=lambda each: each not in manifests):
            leases.require(own.lease)
            groups.delete(group, garbage[group])
    return Collected(kept, spared, sum(sum(files.values()) for files in garbage.values()), was_full)


def collect_unfinished(versions: VersionedStore) -> int:
    """Delete what stopped jobs have left for their next attempt, unless a job is at work. Returns the bytes."""
    with versions.alone() as lease:
        if lease is None:
            return 0
        left = groups.listed(versions.objects, versions.head().number)
        for group, files in left.items():
            leases.require(lease)
            groups.delete(group, files)
    return sum(sum(files.values()) for files in left.values())


def is_collecting(versions: VersionedStore) -> bool:
    return any(terms.collecting for terms in leases.live(versions.location))
