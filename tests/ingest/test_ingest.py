import os

import numpy as np
import pytest
from PIL import Image

from distkernels import InputError
from distkernels.ingest import decoding
from tests.galleries import ingest_gallery, make_gallery, make_set, snapshot


def counts(result):
    return result.added, result.replaced, result.removed, result.unchanged, result.decoded


def save(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (24, 24), np.uint8)).save(path)


@pytest.fixture
def photos(tmp_path):
    for number in range(12):
        for frame in range(3):
            save(tmp_path / f"photos/c{number % 2}/s{number}/{frame}.pgm", [number, frame])
    return tmp_path / "photos"


def test_an_unchanged_source_writes_nothing(client, photos, tmp_path):
    assert counts(client.ingest(photos, tmp_path / "s")) == (12, 0, 0, 0, 12)
    before, again = snapshot(tmp_path / "s"), client.ingest(photos, tmp_path / "s")
    assert (counts(again), again.generation) == ((0, 0, 0, 12, 0), 1)
    assert snapshot(tmp_path / "s") == before


def test_a_picture_overwritten_with_the_same_size_and_date_is_seen(client, photos, tmp_path):
    client.ingest(photos, tmp_path / "s")
    path = photos / "c0/s0/1.pgm"
    before = path.stat()
    save(path, 99)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert counts(client.ingest(photos, tmp_path / "s")) == (0, 1, 0, 11, 1)


def test_a_changed_reading_option_recomputes(client, photos, tmp_path):
    client.ingest(photos, tmp_path / "s")
    result = client.ingest(photos, tmp_path / "s", max_frames=2)
    assert (counts(result), result.frames) == ((0, 12, 0, 0, 12), 24)


def test_a_set_moved_to_another_class_is_not_decoded(client, photos, tmp_path):
    client.ingest(photos, tmp_path / "s")
    (photos / "c0/s0").rename(photos / "c1/s0")
    assert counts(client.ingest(photos, tmp_path / "s", prune=True)) == (1, 0, 1, 11, 0)


def test_a_store_keeps_its_features(client, photos, tmp_path):
    client.ingest(photos, tmp_path / "s", features="hog,pixels", set={"pixels.size": "8"})
    save(photos / "c0/new/0.pgm", 5)
    assert client.ingest(photos, tmp_path / "s", features="pixels,hog").added == 1
    assert client.info(tmp_path / "s").features == {"hog": 496, "pixels": 64}
    for other in ({"features": "lbp"}, {"set": {"hog.cell": 8}}):
        with pytest.raises(InputError, match="keeps the features it was made with"):
            client.ingest(photos, tmp_path / "s", **other)


def test_one_bad_file_changes_nothing_unless_skipped(client, photos, tmp_path):
    client.ingest(photos, tmp_path / "s")
    before = snapshot(tmp_path / "s")
    bad = photos / "c1/s1/0.pgm"
    bad.write_bytes(bad.read_bytes()[:40])
    for store in ("s", "new"):
        with pytest.raises(InputError, match=r"s1/0\.pgm"):
            client.ingest(photos, tmp_path / store)
    assert snapshot(tmp_path / "s") == before and not (tmp_path / "new").exists()
    result = client.ingest(photos, tmp_path / "new", skip_bad=True)
    assert (result.frames, len(result.left_out)) == (35, 1)


@pytest.mark.parametrize(
    ("bad", "message"), [(np.ones((3, 5)), "'x' has 5 features"), (np.full((3, 12), np.nan), "'x' has NaN")]
)
def test_a_bad_array_leaves_the_store_as_it_was(client, tmp_path, bad, message):
    ingest_gallery(client, tmp_path / "s")
    with pytest.raises(InputError, match=message):
        client.ingest([bad], tmp_path / "s", names=["x"])
    assert client.info(tmp_path / "s").generation == 1


def test_prune_refuses_a_source_that_has_shrunk(client, tmp_path):
    sets, labels, names = ingest_gallery(client, tmp_path / "s")

    def prune(n, **options):
        return client.ingest(
            sets[:n], tmp_path / "s", labels=labels[:n], names=names[:n], prune=True, **options
        )

    assert prune(18).removed == 2
    for too_little in (None, 7, "40%", 0.4):
        with pytest.raises(InputError, match=r"would remove 8 of the store's 18 sets.*--max-removed 8"):
            prune(10, max_removed=too_little)
    assert prune(10, max_removed="45%").sets == 10
    sets = [frames[:2] for frames in sets]
    with pytest.raises(InputError, match="cut to under half"):
        prune(10)


def test_a_removed_set_stays_out_until_readmitted(client, tmp_path):
    sets, labels, names = ingest_gallery(client, tmp_path / "s")
    assert client.remove(tmp_path / "s", ["c0/s0"], label="c1").removed == 6
    again = client.ingest(sets, tmp_path / "s", labels=labels, names=names)
    assert (again.sets, again.barred) == (14, 6)
    assert client.ingest(sets, tmp_path / "s", labels=labels, names=names, readmit=True).added == 6
    with pytest.raises(InputError, match="did you mean 'c0/s1'"):
        client.remove(tmp_path / "s", "c0/s1x")


def test_a_source_without_labels_takes_none_away(client, tmp_path):
    sets, _, names = ingest_gallery(client, tmp_path / "s")
    assert client.ingest(sets, tmp_path / "s", names=names).unchanged == 20
    assert client.info(tmp_path / "s").classes == 4


def test_nameless_sets_never_replace_others(client, tmp_path):
    client.ingest([make_set(0, 0)], tmp_path / "s")
    assert client.ingest([make_set(0, 1)], tmp_path / "s").sets == 2


def test_an_interrupted_ingest_decodes_only_the_rest(client, tmp_path, monkeypatch):
    sets, _, names = make_gallery()
    write = decoding.write_segment

    def write_then_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(decoding, "write_segment", write_then_stop)
        with pytest.raises(KeyboardInterrupt):
            client.ingest(sets[:8], tmp_path / "s", names=names[:8])
    assert counts(client.ingest(sets, tmp_path / "s", names=names)) == (20, 0, 0, 0, 12)


def test_a_dry_run_lists_the_sets_and_writes_nothing(client, photos, tmp_path):
    (photos / "Thumbs.db").write_text("")
    preview = client.ingest(photos, tmp_path / "s", dry_run=True)
    assert (preview.added, preview.found[0]["set"], sum(preview.skipped.values())) == (12, "c0/s0", 1)
    assert not (tmp_path / "s").exists()


def test_bad_input_leaves_the_users_empty_folder(client, tmp_path):
    (tmp_path / "s").mkdir()
    with pytest.raises(InputError, match="NaN"):
        client.ingest([np.full((3, 12), np.nan)], tmp_path / "s")
    assert list((tmp_path / "s").iterdir()) == []


def test_sets_named_by_integers_are_removed_by_them(client, tmp_path):
    client.ingest(make_gallery()[0], tmp_path / "s", names=range(20))
    assert client.remove(tmp_path / "s", np.array([7, 8])).sets == 18
