"""Disks that fill up, lose chunks or flip bits, and writers that race."""

import resource
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import distkernels as dk
from tests.gates import write_sets
from tests.services import Command, run


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 2 MiB, mounted in a namespace of its own."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=2m disk "$0" && echo mounted && read _'
    if not shutil.which("unshare"):
        pytest.skip("there is no `unshare` to mount a small disk with")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script, tmp_path / "disk"], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a small disk")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def test_a_full_disk_costs_nothing_that_was_published(small_disk, store, tmp_path):
    gallery, index, more = small_disk / "store.zarr", small_disk / "index.zarr", tmp_path / "more.npz"
    with dk.Client(workers=0, jobs=small_disk / "jobs") as client:
        client.ingest(store.parent / "sets.npz", gallery)
        client.fit(gallery, index, kernels="mean")
        before = client.classify(index, store)
        write_sets(more, 8, seed=1)
        filler = small_disk / "filler"
        with suppress(OSError):
            filler.write_bytes(bytes(2**21))
        failures = 0
        while True:  # with ever more room, the disk fills at each step of the job in turn
            try:
                client.reindex(index, source=more)
                break
            except dk.StorageError as error:
                assert "No space left" in str(error) and str(small_disk) in str(error)
            failures += 1
            client.verify(gallery)
            assert client.verify(index).generations == [1]
            assert client.classify(index, store) == before
            with filler.open("r+b") as file:
                file.truncate(filler.stat().st_size - 2**15)
        assert failures > 3
        client.fit(store, tmp_path / "index.zarr", kernels="mean")
        client.ingest(store.parent / "sets.npz", tmp_path / "store.zarr")
        client.reindex(tmp_path / "index.zarr", store=tmp_path / "store.zarr", source=more)
        expected = client.classify(tmp_path / "index.zarr", store)
        assert client.classify(index, store).predictions == expected.predictions


def test_a_worker_that_cannot_write_fails_the_job_clearly(client, store, tmp_path):
    def quota():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))

    gallery, more = (
        shutil.copytree(store, tmp_path / "store.zarr"),
        write_sets(tmp_path / "more.npz", 2000, seed=1),
    )
    messages = run("ingest", more, gallery, "--workers", 1, status=1, preexec_fn=quota)[1]
    assert f"Cannot write {gallery}" in messages
    assert client.verify(gallery).generations == [1]
    assert client.resume(client.jobs()[0].job).result().sets == 2032


def flip(chunk):
    data = bytearray(chunk.read_bytes())
    data[len(data) // 2] ^= 4
    chunk.write_bytes(data)


@pytest.mark.parametrize(("harm", "word"), [(flip, "damaged"), (Path.unlink, "missing")])
def test_a_harmed_chunk_is_named_by_the_worker_that_reads_it(cluster_client, store, tmp_path, harm, word):
    gallery = shutil.copytree(store, tmp_path / "store.zarr")
    (chunk,) = gallery.glob("objects/*/*/vectors/c/0/0")
    harm(chunk)
    with pytest.raises(dk.IntegrityError, match=f"{chunk} is {word}"):
        cluster_client.fit(gallery, tmp_path / "index.zarr", kernels="mean")
    assert f"{chunk} is {word}" in run("verify", gallery, status=1)[1]


@pytest.mark.parametrize("harm", [flip, Path.unlink])
def test_no_harmed_chunk_of_an_index_becomes_a_number(client, store, tmp_path, harm):
    index = tmp_path / "index.zarr"
    client.fit(store, index, kernels="mean")
    expected, n_noticed = client.classify(index, store), 0
    for chunk in [
        file for file in index.rglob("*") if file.is_file() and "c" in file.relative_to(index).parts
    ]:
        content = chunk.read_bytes()
        harm(chunk)
        with pytest.raises(dk.IntegrityError, match=str(chunk)):
            client.verify(index)
        try:
            assert client.classify(index, store) == expected
        except dk.IntegrityError as error:
            assert str(chunk) in str(error)
            n_noticed += 1
        chunk.write_bytes(content)
    assert n_noticed


def test_two_writers_at_once_both_land(client, tmp_path):
    sources = [write_sets(tmp_path / f"{seed}.npz", seed=seed) for seed in (1, 2)]
    gallery = tmp_path / "store.zarr"
    with Command("ingest", sources[0], gallery) as first, Command("ingest", sources[1], gallery) as second:
        first.finish()
        second.finish()
    assert (client.info(gallery).sets, client.verify(gallery).generations) == (64, [1, 2])


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while filler.write(bytes(512)):
            pass
    assert shutil.disk_usage(disk).free == 0


@pytest.mark.parametrize("keep", [1, 2])
def test_gc_frees_a_full_disk(client, small_disk, tmp_path, keep):
    gallery, index = small_disk / "store.zarr", small_disk / "index.zarr"
    for seed in range(3):
        client.ingest(write_sets(tmp_path / "sets.npz", seed=seed), gallery, prune=True, max_removed="100%")
        client.fit(gallery, index, kernels="mean")
    for path in (gallery, index):
        fill(small_disk)
        freed = client.gc(path, keep=keep)
        assert freed.bytes_freed > 0 and shutil.disk_usage(small_disk).free > 0
        assert client.verify(path).generations == freed.kept


def test_gc_frees_what_a_job_left_when_it_filled_the_disk(client, small_disk, tmp_path):
    gallery = small_disk / "store.zarr"
    client.ingest(write_sets(tmp_path / "sets.npz"), gallery)
    with pytest.raises(dk.StorageError, match="No space left"):
        client.ingest(list(np.random.default_rng(0).normal(size=(40, 2000, 8))), gallery)
    fill(small_disk)
    assert client.gc(gallery).bytes_freed > 2**19
    assert client.verify(gallery).generations == [1]


def chunks_of(folder):
    return [file for file in folder.rglob("*") if file.is_file() and "c" in file.relative_to(folder).parts]


@pytest.mark.parametrize("command", ["fit", "relearn", "reindex"])
@pytest.mark.parametrize("harm", [flip, Path.unlink])
def test_a_damaged_tile_or_landmark_block_is_made_again(client, store, tmp_path, command, harm):
    whole = tmp_path / "whole.zarr"
    client.fit(store, whole, kernels="mean")
    expected = client.classify(whole, store).predictions
    chunks = [chunk for chunk in chunks_of(whole) if "/index-" not in str(chunk)]
    assert len(chunks) > 1
    for i, chunk in enumerate(chunks):
        index = shutil.copytree(whole, tmp_path / f"{i}.zarr")
        harm(index / chunk.relative_to(whole))
        if command == "fit":
            client.fit(store, index, kernels="mean")
        else:
            client.reindex(index, relearn=command == "relearn")
        assert client.verify(index).generations == [1, 2]
        assert client.classify(index, store).predictions == expected


def test_fit_replaces_an_index_whose_manifest_is_damaged_and_rollback_refuses_it(client, store, tmp_path):
    index = tmp_path / "index.zarr"
    client.fit(store, index, kernels="mean")
    flip(next(chunk for chunk in chunks_of(index) if "/index-" in str(chunk)))
    client.fit(store, index, kernels="mean")
    with pytest.raises(dk.IntegrityError, match="Generation 1 is not whole"):
        client.rollback(index)
    client.gc(index, keep=1)
    assert client.verify(index).generations == [2]


def test_ingest_reads_again_what_is_damaged_in_the_store(client, store, tmp_path):
    gallery = shutil.copytree(store, tmp_path / "store.zarr")
    flip(*gallery.glob("objects/*/*/vectors/c/0/0"))
    result = client.ingest(store.parent / "sets.npz", gallery)
    assert (result.decoded, result.unchanged) == (32, 32)
    assert client.verify(gallery).generations == [1, 2]


def test_a_job_does_not_take_up_damaged_work(client, store, tmp_path):
    index = tmp_path / "index.zarr"
    client.fit(store, index, kernels="mean")
    for ref in (index / "refs/00000001.json", index / "newest.json"):  # as if it had been killed at the end
        ref.unlink()
    for chunk in chunks_of(index):
        flip(chunk)
    client.fit(store, index, kernels="mean")
    assert client.verify(index).generations == [1]


def test_two_sources_mend_the_segment_that_they_share(client, tmp_path, caplog):
    gallery, sources = (
        tmp_path / "store.zarr",
        [write_sets(tmp_path / f"{seed}.npz", seed=seed) for seed in (1, 2)],
    )
    for source in sources:
        client.ingest(source, gallery)
    client.gc(gallery, keep=1)
    flip(*gallery.glob("objects/*/*/vectors/c/0/0"))
    for source in sources:
        client.ingest(source, gallery)
    assert caplog.text.count("also hold 32 other sets") == 1
    assert client.gc(gallery, keep=1).kept == client.verify(gallery).generations


def test_gram_computes_a_damaged_chunk_again(client, store, tmp_path):
    client.gram(store, tmp_path / "out", kernels="smk")
    flip(tmp_path / "out/vectors/smk/c/0/0")
    assert client.gram(store, tmp_path / "out", kernels="smk").pairs_computed > 0
    client.verify(tmp_path / "out")
