"""The generations of a store or an index. Each is published by writing one new file, its *ref*."""

import json
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

from distkernels.errors import ConflictError, InputError, IntegrityError, StorageError
from distkernels.locations import Location
from distkernels.store import arrays, groups, leases, markers
from distkernels.store.groups import GroupWriter, StoredGroup
from distkernels.store.leases import Terms

T = TypeVar("T")

_WORTH_RESUMING_BYTES = 2**28
_REF = re.compile(r"[0-9]{8}\.json")
_NEWEST = "newest.json"
"""A copy of the newest ref, so that losing that ref does not bring back the generation before."""


@dataclass(frozen=True)
class Generation:
    number: int
    origin: int
    """The generation in which this content first appeared. It is an earlier one if the sets are the same."""
    manifest: StoredGroup
    command: str
    created: str

    @property
    def is_available(self) -> bool:
        """False once `gc` has collected it."""
        return (self.manifest.folder / "zarr.json").read() is not None


@dataclass(frozen=True)
class VersionedStore:
    location: Location
    kind: str

    @classmethod
    def open(cls, location: Location, *kinds: str) -> Self:
        return cls(location, markers.expect(location, *kinds))

    @property
    def objects(self) -> Location:
        return self.location / "objects"

    def numbers(self) -> list[int]:
        """The number of every generation ever published, in order."""
        copied = self._copy_of_newest()
        return sorted({*self._numbers_of_refs(), *([copied["generation"]] if copied else [])})

    def generation(self, number: int) -> Generation:
        where = self._ref(number)
        data = where.read()
        ref = self._copy_of_newest() if data is None else markers.unseal(data, where)
        if not ref or ref.get("generation", number) != number:
            raise IntegrityError(f"{where} is missing; restore it from a backup.")
        manifest = StoredGroup(self.objects, ref["manifest"])
        return Generation(number, ref["origin"], manifest, ref["command"], ref["created"])

    def newest(self) -> Generation | None:
        numbers = self.numbers()
        return self.generation(numbers[-1]) if numbers else None

    def head(self) -> Generation:
        """The newest generation, which must exist."""
        if newest := self.newest():
            return newest
        raise InputError(
            f"The {self.kind} {self.location} is unfinished; run the command that began it again."
        )

    def available(self) -> list[Generation]:
        """The generations that have not been collected, oldest first."""
        return [found for found in map(self.generation, self.numbers()) if found.is_available]

    def ref_faults(self) -> Iterator[str]:
        """Describe each ref that is missing."""
        numbers, copy = self.numbers(), self.location / _NEWEST
        if data := copy.read():
            markers.unseal(data, copy)
        for number in sorted(set(range(1, numbers[-1] + 1)) - set(self._numbers_of_refs())):
            remedy = f"copy {copy} there" if number in numbers else "restore it from a backup"
            yield f"The ref of generation {number} is missing from {self._ref(number)}; {remedy}."

    def read(self, action: Callable[[Generation], T]) -> T:
        """Run `action` on the newest generation, and again on a newer one if `gc` takes it away meanwhile."""
        while True:
            head = self.head()
            try:
                return action(head)
            except IntegrityError:
                if head.is_available or self.head() == head:
                    raise

    @contextmanager
    def reading(self) -> Iterator[Generation]:
        """The newest generation, which `gc` spares during the block, unless this place is read-only."""
        with ExitStack() as stack:
            with suppress(StorageError):
                stack.enter_context(self.lease(writes=False))
            head = self.head()
            try:
                yield head
            except IntegrityError as error:
                if head.is_available or self.head() == head:
                    raise
                raise ConflictError(
                    f"`gc` freed what this job was reading in {self.location}; run it again."
                ) from error

    @contextmanager
    def lease(
        self, oldest: int | None = None, *, writes: bool = True, collecting: bool = False
    ) -> Iterator[GroupWriter]:
        """Protect from `gc` generation `oldest` (by default the newest), all later ones, and what is written."""
        while True:
            base = max(self.numbers(), default=0)
            with leases.hold(self.location, Terms(base if oldest is None else oldest, collecting)) as lease:
                if writes:  # unfinished work, which this job might take up, may be being deleted
                    leases.wait_for_exclusive(self.location)
                if base == max(self.numbers(), default=0):  # else a `gc` may have missed the lease
                    yield GroupWriter(self.objects, base, lease)
                    return

    @contextmanager
    def alone(self) -> Iterator[Location | None]:
        """Yields a lease during which no other job begins, or None if one is at work here already."""
        with leases.hold(self.location, Terms(collecting=True, exclusive=True)) as lease:
            yield None if leases.live(self.location, besides=lease) else lease

    @classmethod
    @contextmanager
    def writing(cls, location: Location, kind: str) -> Iterator[tuple[Self, GroupWriter]]:
        """Create or open a store or an index, under a lease. After bad input a new one is deleted, unless large."""
        versions, had_folder = cls(location, kind), location.exists()
        markers.is_vacant(location, kind)
        created = False
        try:
            with versions.lease() as writer:
                if created := markers.claim(location, kind):
                    (location / "zarr.json").write(json.dumps(arrays.GROUP).encode())
                versions.copy_newest_ref()
                yield versions, writer
        except InputError:
            if created:
                versions._discard()
                if not had_folder:
                    location.remove_if_empty()
            raise

    def publish(
        self,
        writer: GroupWriter,
        after: Generation | None,
        manifest: StoredGroup,
        command: str,
        origin: int | None = None,
    ) -> Generation:
        """Make `manifest` the generation that follows `after`, unless another writer has done so first."""
        number = after.number + 1 if after else 1
        ref = {
            "generation": number,
            "manifest": manifest.name,
            "origin": origin or number,
            "command": command,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "id": uuid.uuid4().hex,
        }
        with leases.hold_exclusive(self.location, Terms(writer.base, exclusive=True)):
            leases.require(writer.lease)
            markers.raise_format(self.location)
            if copied := self._copy_of_newest():  # in case its ref is lost
                self._ref(copied["generation"]).create(markers.seal(copied))
            if not self._ref(number).create(markers.seal(ref)):
                raise ConflictError(
                    f"Other jobs keep changing {self.location}; nothing is lost, so run this one again."
                )
            with suppress(StorageError):  # the generation is published
                (self.location / _NEWEST).write(markers.seal(ref))
        return self.generation(number)

    def copy_newest_ref(self) -> None:
        """Make the copy of the newest ref if there is none, as in format 1."""
        if not self._copy_of_newest() and (numbers := self._numbers_of_refs()):
            ref = markers.unseal(self._ref(numbers[-1]).read() or b"", self._ref(numbers[-1]))
            with suppress(StorageError):
                (self.location / _NEWEST).write(markers.seal({"generation": numbers[-1], **ref}))

    def update(self, attempt: Callable[[Generation | None], T]) -> T:
        """Run `attempt`, which publishes after the newest generation, again whenever it loses a race."""
        for _ in range(10):
            with suppress(ConflictError):
                return attempt(self.newest())
        return attempt(self.newest())

    def _ref(self, number: int) -> Location:
        return self.location / f"refs/{number:08d}.json"

    def _numbers_of_refs(self) -> list[int]:
        names = (self.location / "refs").names(folders=False)
        return [int(name[:8]) for name in names if _REF.fullmatch(name)]

    def _copy_of_newest(self) -> dict[str, Any] | None:
        """None if it is missing or damaged: the refs themselves decide then."""
        with suppress(IntegrityError):
            return markers.unseal((self.location / _NEWEST).read() or b"", self.location / _NEWEST)
        return None

    def _discard(self) -> None:
        """Delete everything, unless there is a generation, a running job, or enough work to be worth resuming."""
        with self.alone() as lease:
            written = groups.listed(self.objects)
            n_bytes = sum(sum(files.values()) for files in written.values())
            if lease is None or self.numbers() or n_bytes >= _WORTH_RESUMING_BYTES:
                return
            for group, files in written.items():
                groups.delete(group, files)
            self.objects.remove_if_empty()
            for name in ("zarr.json", markers.MARKER):
                (self.location / name).remove()
        (self.location / leases.FOLDER).remove_if_empty()
