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
    with VersionedStore.writing(location, "store") as (series, depot):
        manifest = depot.put("m", {"block": depot.keep(np.array([value]))})
        return series.update(lambda head: series.publish(depot, head, manifest, "test"))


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
    series = VersionedStore.open(location, "store")
    assert collect(series, 2).n_bytes > 0
    assert [value_of(each) for each in series.available()] == [2, 3]
    assert series.numbers() == [1, 2, 3, 4]
    assert collect(series, 2).n_bytes == 0


def test_a_lease_spares_its_generation_and_its_unpublished_work(location):
    first, series = publish(location, 1), VersionedStore(location, "store")
    with series.lease() as depot:
        unpublished = depot.keep(np.array([9]))
        publish(location, 2)
        assert collect(series, 1).spared == [first]
        assert depot.finished()["block"].folder.exists() and not list(unpublished.faults())
    collect(series, 1)
    assert not first.is_available and not unpublished.folder.exists()


def test_a_job_that_stalls_past_its_lease_cannot_publish(location):
    head, series = publish(location, 1), VersionedStore(location, "store")
    with series.lease() as depot:
        manifest = depot.put("m", {})
        depot.lease.write(json.dumps(json.loads(depot.lease.read()) | {"expires": 0}).encode())
        assert leases.live(location) == []
        with pytest.raises(StorageError, match="ended or stalled"):
            series.publish(depot, head, manifest, "test")


def test_a_reader_whose_generation_is_collected_starts_again(location):
    publish(location, 1)
    series, seen = VersionedStore(location, "store"), []

    def read(generation):
        seen.append(generation.number)
        if generation.number == 1:
            publish(location, 2)
            collect(series, 1)
        return value_of(generation)

    assert (series.read(read), seen) == (2, [1, 2])


def test_an_unknown_format_is_refused_by_name(location):
    publish(location, 1)
    (location / "distkernels.json").write(b'{"kind": "store", "format": 99}')
    with pytest.raises(InputError, match="format version 99"):
        VersionedStore.open(location, "store")


def test_a_head_that_has_lost_its_manifest_stops_collecting(location):
    publish(location, 1)
    (publish(location, 2).manifest.folder / "zarr.json").remove()
    series = VersionedStore(location, "store")
    before = series.objects.files()
    with pytest.raises(IntegrityError, match=r"zarr\.json is missing"):
        collect(series, 1)
    assert series.objects.files() == before


def test_a_collector_that_another_overtakes_keeps_what_the_new_head_needs(location, monkeypatch):
    first, series, numbers = publish(location, 1), VersionedStore(location, "store"), VersionedStore.numbers

    def overtaken(self):
        monkeypatch.undo()
        listed = numbers(self)
        with series.lease() as depot:
            series.publish(depot, first, depot.put("m", {"block": first.manifest["block"]}), "test")
        collect(series, 1)
        return [each for each in map(self.generation, listed) if each.is_available]

    monkeypatch.setattr(VersionedStore, "available", overtaken)
    collect(series, 1)
    assert value_of(series.head()) == 1


def test_clutter_among_the_leases_is_passed_over(location):
    publish(location, 1)
    for name in (".DS_Store", "._0a1b.json"):
        (location / f"leases/{name}").write(b"\0\5\x16\7\xff")
    assert leases.live(location) == []
