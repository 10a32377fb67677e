import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from distkernels import InputError, IntegrityError, StorageError
from distkernels.locations import Location
from distkernels.store import leases
from distkernels.store.collection import collect
from distkernels.store.generations import VersionedStore


def publish(location, value):
    with VersionedStore.writing(location, "store") as (versions, writer):
        manifest = writer.put("m", {"block": writer.keep(np.array([value]))})
        return versions.update(lambda head: versions.publish(writer, head, manifest, "test"))


def value_of(generation):
    return int(np.asarray(generation.manifest["block"])[0])


@pytest.fixture(params=["disk", "memory"])
def location(request, tmp_path):
    return Location.of(tmp_path / "s" if request.param == "disk" else f"memory://{tmp_path.name}/s")


def test_racing_writers_all_land(tmp_path):
    location = Location.of(tmp_path / "s")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda value: publish(location, value), range(6)))
    assert sorted(map(value_of, VersionedStore.open(location, "store").available())) == list(range(6))


def test_collecting_keeps_the_last_generations_and_all_refs(location):
    for value in range(4):
        publish(location, value)
    versions = VersionedStore.open(location, "store")
    assert collect(versions, 2).n_bytes > 0
    assert [value_of(each) for each in versions.available()] == [2, 3]
    assert versions.numbers() == [1, 2, 3, 4]
    assert collect(versions, 2).n_bytes == 0


def test_a_lease_spares_its_generation_and_its_unpublished_work(location):
    first, versions = publish(location, 1), VersionedStore(location, "store")
    with versions.lease() as writer:
        unpublished = writer.keep(np.array([9]))
        publish(location, 2)
        assert collect(versions, 1).spared == [first]
        assert writer.finished()["block"].folder.exists() and not list(unpublished.faults())
    collect(versions, 1)
    assert not first.is_available and not unpublished.folder.exists()


def test_a_job_that_stalls_past_its_lease_cannot_publish(location):
    head, versions = publish(location, 1), VersionedStore(location, "store")
    with versions.lease() as writer:
        manifest = writer.put("m", {})
        writer.lease.write(json.dumps(json.loads(writer.lease.read()) | {"expires": 0}).encode())
        assert leases.live(location) == []
        with pytest.raises(StorageError, match="ended or stalled"):
            versions.publish(writer, head, manifest, "test")


def test_a_reader_whose_generation_is_collected_starts_again(location):
    publish(location, 1)
    versions, seen = VersionedStore(location, "store"), []

    def read(generation):
        seen.append(generation.number)
        if generation.number == 1:
            publish(location, 2)
            collect(versions, 1)
        return value_of(generation)

    assert (versions.read(read), seen) == (2, [1, 2])


def test_an_unknown_format_is_refused_by_name(location):
    publish(location, 1)
    (location / "distkernels.json").write(b'{"kind": "store", "format": 99}')
    with pytest.raises(InputError, match="format version 99"):
        VersionedStore.open(location, "store")


def test_a_head_that_has_lost_its_manifest_stops_collecting(location):
    publish(location, 1)
    (publish(location, 2).manifest.folder / "zarr.json").remove()
    versions = VersionedStore(location, "store")
    before = versions.objects.files()
    with pytest.raises(IntegrityError, match=r"zarr\.json is missing"):
        collect(versions, 1)
    assert versions.objects.files() == before


def test_a_collector_that_another_overtakes_keeps_what_the_new_head_needs(location, monkeypatch):
    first, versions, numbers = publish(location, 1), VersionedStore(location, "store"), VersionedStore.numbers

    def overtaken(self):
        monkeypatch.undo()
        listed = numbers(self)
        with versions.lease() as writer:
            versions.publish(writer, first, writer.put("m", {"block": first.manifest["block"]}), "test")
        collect(versions, 1)
        return [each for each in map(self.generation, listed) if each.is_available]

    monkeypatch.setattr(VersionedStore, "available", overtaken)
    collect(versions, 1)
    assert value_of(versions.head()) == 1


def test_clutter_among_the_leases_is_passed_over(location):
    publish(location, 1)
    for name in (".DS_Store", "._0a1b.json"):
        (location / f"leases/{name}").write(b"\0\5\x16\7\xff")
    assert leases.live(location) == []
