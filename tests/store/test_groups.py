from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given, strategies as st

from distkernels import IntegrityError, StorageError
from distkernels.locations import Location
from distkernels.store import arrays
from distkernels.store.groups import GroupWriter, StoredGroup

TEXTS = ["007", "7", "Zoë", "a/b", "NA", "=1+1", "<b>", "", " x\0"]


@pytest.fixture
def writer(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 100)
    (tmp_path / "lease").write_text("{}")
    return GroupWriter(Location.of(tmp_path / "objects"), 0, Location.of(tmp_path / "lease"))


def reopened(group):
    return StoredGroup(group.objects, group.name)


def test_a_state_comes_back_whole(writer):
    other = writer.keep(np.zeros((3, 2), np.float32))
    values = {
        "f": np.arange(77.0).reshape(11, 7),
        "b": np.array([True, False]),
        "e": np.empty((0, 4)),
        "n": np.empty((3, 0)),
    }
    state = {
        "arrays": values,
        "texts": arrays.text_array(TEXTS),
        "plain": [1, None, {"a": 2.5}],
        "other": other,
    }
    group = reopened(writer.put("key", state))
    for name, expected in values.items():
        np.testing.assert_array_equal(group["arrays", name], expected, strict=True)
    assert (group["texts"], group["plain"], group.references) == (TEXTS, state["plain"], [other])
    np.testing.assert_array_equal(group["other"], np.zeros((3, 2)))
    assert not list(group.faults())


def test_zarr_itself_reads_a_group(writer):
    values = np.arange(77, dtype=np.float32).reshape(11, 7)
    group = zarr.open_group(
        writer.put("key", {"x": values, "t": arrays.text_array(TEXTS * 30)}).folder.url, mode="r"
    )
    np.testing.assert_array_equal(group["x"][:], values)
    assert group["t"][:].tolist() == TEXTS * 30


@given(rows=st.lists(st.integers(0, 22), max_size=30))
def test_any_rows_can_be_read_with_the_last_partial_chunk(writer, rows):
    values = np.arange(23 * 5, dtype=np.float32).reshape(23, 5)
    np.testing.assert_array_equal(writer.keep(values).rows("values", np.array(rows, int)), values[rows])


def test_every_lost_or_flipped_file_is_named(writer):
    group = writer.keep(np.arange(60, dtype=np.float32).reshape(30, 2))
    files = [path for path in Path(group.folder.url).rglob("*") if path.is_file()]
    assert len(files) == 5
    for path in files:
        content = path.read_bytes()
        for damaged in (None, b"", content[:-5], bytes([content[0] ^ 1]) + content[1:]):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            assert str(path) in "".join(reopened(group).faults())
            if path.parts[-2:] != ("values", "zarr.json"):  # which only plain Zarr readers use
                with pytest.raises(IntegrityError, match=str(path)):
                    np.asarray(reopened(group))
        path.write_bytes(content)


def test_a_sound_chunk_in_the_wrong_place_is_an_error(writer):
    group = writer.keep(np.arange(60, dtype=np.float32).reshape(30, 2))
    (group.folder / "values/c/1/0").write((group.folder / "values/c/0/0").read())
    with pytest.raises(IntegrityError, match="c/1/0 is damaged"):
        np.asarray(group)


def test_writers_of_one_key_never_share_files_unless_they_agree(writer):
    first, same, other = (writer.put("key", {"values": np.full(3, value)}) for value in (1.0, 1.0, 2.0))
    assert first == same != other
    assert np.asarray(first).tolist() == [1, 1, 1]


def test_a_group_without_its_last_file_is_not_finished(writer):
    whole, torn = writer.put("a", {"x": np.ones(2)}), writer.put("b", {"x": np.ones(2)})
    (torn.folder / "zarr.json").remove()
    assert writer.finished() == {"a": whole}


def test_nothing_is_written_without_the_lease(writer):
    writer.lease.remove()
    with pytest.raises(StorageError, match="lease"):
        writer.keep(np.ones(2))
    assert not writer.objects.exists()
