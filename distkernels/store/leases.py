"""Leases: expiring files that say that a job is at work on a store, an index or a gram output.

A lease is in force while ``leases/<id>.json`` exists. That file is written once, so a revoked lease cannot come
back; its holder extends it in ``<id>.renewed``. A job always writes its own lease before it lists the others', so
of two jobs at least one sees the other.
"""

import errno
import json
import random
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

from distkernels import processes
from distkernels.errors import StorageError
from distkernels.locations import Location

FOLDER = "leases"
LIFETIME_SECONDS = 180.0
_FILE = re.compile(r"([0-9a-f]{32})\.(?:json|renewed)")


@dataclass(frozen=True)
class Terms:
    """What a lease asks of other jobs."""

    oldest: int | None = None
    """`gc` must keep this generation, all later ones, and what jobs that started from them have written."""
    collecting: bool = False
    """Old generations are being deleted, so none may be rolled back to."""
    exclusive: bool = False
    """The holder is publishing, or deleting unfinished work. No other job does either, or begins, meanwhile."""
    job: str | None = None
    """In a gram output, a digest of the matrices that are being written."""


_ON_A_FULL_DISK = Terms(oldest=0, collecting=True, exclusive=True)
"""What an empty lease file means. A full disk has room for one, and `gc` writes it there."""


@contextmanager
def hold(location: Location, terms: Terms) -> Iterator[Location]:
    """Keep a lease with these terms alive during the block. Yields its file."""
    name, ended = uuid.uuid4().hex, threading.Event()
    file, renewal = (location / f"{FOLDER}/{name}.{suffix}" for suffix in ("json", "renewed"))

    def renew() -> None:
        while not ended.wait(LIFETIME_SECONDS / 9):
            with suppress(StorageError):  # the next renewal may get through
                renewal.write(json.dumps({"expires": time.time() + LIFETIME_SECONDS}).encode(), durable=False)

    holder = {"expires": time.time() + LIFETIME_SECONDS, "process": processes.identity()}
    try:
        file.write(json.dumps(asdict(terms) | holder).encode(), durable=False)
    except StorageError as error:
        if not (terms.collecting and is_disk_full(error)):
            raise
        file.write(b"", durable=False)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield file
    finally:
        ended.set()
        renewer.join()
        try:
            file.remove()
            renewal.remove()
        except StorageError:  # some credentials may write but not delete; failing this too, it expires
            with suppress(StorageError):
                file.write(b'{"expires": 0}', durable=False)


@contextmanager
def hold_exclusive(location: Location, terms: Terms) -> Iterator[Location]:
    """Wait until no other exclusive lease is in force, and hold one. This needs no put-if-absent."""
    pause = 0.01
    while True:
        with hold(location, terms) as file:
            if not any(other.exclusive for other in live(location, besides=file, revoke=False)):
                yield file
                return
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, 1.0)


def wait_for_exclusive(location: Location) -> None:
    """Return once no exclusive lease is in force."""
    while any(terms.exclusive for terms in live(location, revoke=False)):
        time.sleep(0.05)


def live(location: Location, besides: Location | None = None, *, revoke: bool = True) -> list[Terms]:
    """The terms of the leases in force.

    With `revoke`, those that have expired, or whose process has died on this host, are deleted, so that a stalled
    job cannot publish. The folder is then listed again, in case that job had just begun to.
    """
    folder, found, revoked = location / FOLDER, [], []
    for name in {match[1] for match in map(_FILE.fullmatch, folder.names(folders=False)) if match}:
        if (file := folder / f"{name}.json") == besides:
            continue
        if terms := _terms_in_force(file, folder / f"{name}.renewed"):
            found.append(terms)
        else:
            revoked += [f"{name}.json", f"{name}.renewed"]
    if not (revoke and revoked):
        return found
    folder.remove_many(revoked)
    return live(location, besides)


def require(lease: Location) -> None:
    if lease.read() is None:
        raise StorageError(
            f"The job's lease {lease} is not there: the job has ended or stalled, or this worker does not see the "
            "driver's storage. Use a path that all workers share, and run the command again."
        )


def is_disk_full(error: StorageError) -> bool:
    return getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def _terms_in_force(file: Location, renewal: Location) -> Terms | None:
    data = file.read()
    if data is None:
        return None
    stored = _parsed(data) or asdict(_ON_A_FULL_DISK) | {"expires": file.modified() + LIFETIME_SECONDS}
    has_expired = stored["expires"] < time.time() and _parsed(renewal.read()).get("expires", 0) < time.time()
    if has_expired or processes.is_known_dead(stored.get("process")):
        return None
    return Terms(**{name: stored[name] for name in asdict(Terms()).keys() & stored.keys()})


def _parsed(data: bytes | None) -> dict[str, Any]:
    """A file that is cut short, as by a power cut, counts as an empty one."""
    try:
        return json.loads(data or b"{}")
    except ValueError:
        return {}
