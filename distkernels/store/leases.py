"""Leases: expiring files that say that a job is at work on a store, an index or a gram output.

A lease is in force while ``leases/<id>.json`` exists, or for an exclusive one ``<id>.lock``. That file is written
once, so a revoked lease cannot come back; its holder extends it in ``<id>.renewed``. A job always writes its own
lease before it lists the others', so of two jobs at least one sees the other.
"""

import errno
import itertools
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
from distkernels.progress import log

FOLDER = "leases"
LIFETIME_SECONDS = 180.0
_FILE = re.compile(r"[0-9a-f]{32}\.(json|lock|renewed)")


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


@contextmanager
def hold(location: Location, terms: Terms) -> Iterator[Location]:
    """Keep a lease with these terms alive during the block. Yields its file."""
    file = location / f"{FOLDER}/{uuid.uuid4().hex}.{'lock' if terms.exclusive else 'json'}"
    renewal, ended = _renewal_of(file), threading.Event()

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
        file.write(b"", durable=False)  # a full disk has room for an empty file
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
    for _ in _attempts(location):
        with hold(location, terms) as file:
            if not _is_locked(location, besides=file):
                yield file
                return


def wait_for_exclusive(location: Location) -> None:
    """Return once no exclusive lease is in force."""
    for _ in _attempts(location):
        if not _is_locked(location):
            return


def live(location: Location, besides: Location | None = None) -> list[Terms]:
    """The terms of the leases in force.

    Those that have expired, or whose process has died on this host, are deleted, so that a stalled job cannot
    publish. The folder is then listed again, in case that job had just begun to.
    """
    files = _files(location, besides)
    found = {
        file: terms
        for file in files
        if not file.url.endswith(".renewed") and (terms := _terms_in_force(file))
    }
    ended = set(files) - {*found, *map(_renewal_of, [*found, *filter(None, [besides])])}
    for file in sorted(ended, key=str):
        file.remove()
    return live(location, besides) if ended else list(found.values())


def require(lease: Location) -> None:
    if lease.read() is None:
        raise StorageError(
            f"The job's lease {lease} is not there: the job has ended or stalled, or this worker does not see the "
            "driver's storage. Use a path that all workers share, and run the command again."
        )


def is_disk_full(error: StorageError) -> bool:
    return getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def _files(location: Location, besides: Location | None) -> list[Location]:
    names = filter(_FILE.fullmatch, (location / FOLDER).names(folders=False))
    return [file for name in names if (file := location / f"{FOLDER}/{name}") != besides]


def _renewal_of(file: Location) -> Location:
    return Location(f"{file.url.rpartition('.')[0]}.renewed")


def _is_locked(location: Location, besides: Location | None = None) -> bool:
    return any(_terms_in_force(file) for file in _files(location, besides) if file.url.endswith(".lock"))


def _attempts(location: Location) -> Iterator[None]:
    """Yields for ever, with random pauses that grow to a second."""
    for attempt in itertools.count():
        yield
        if attempt == 12:
            log.info("Waiting for another job's lock on %s, for %.0f s at most.", location, LIFETIME_SECONDS)
        time.sleep(random.uniform(0, 0.01 * 2 ** min(attempt, 7)))


def _terms_in_force(file: Location) -> Terms | None:
    stored = _read(file)
    if stored["expires"] < time.time() and (
        not file.modified() or _read(_renewal_of(file))["expires"] < time.time()
    ):
        return None
    if processes.is_known_dead(stored.get("process")):
        return None
    return Terms(**{name: stored[name] for name in asdict(Terms()).keys() & stored.keys()})


def _read(file: Location) -> dict[str, Any]:
    """A file that is empty, cut short or private to another user asks for everything, until it is old."""
    try:
        return json.loads(file.read() or b"")
    except (ValueError, StorageError) as error:
        if isinstance(error, StorageError) and not isinstance(error.__cause__, PermissionError):
            raise
    return {"oldest": 0, "collecting": True, "expires": file.modified() + LIFETIME_SECONDS}
