import numpy as np
import pytest
from scipy.io import savemat

import distkernels as dk
from distkernels.readers import packed, scan
from distkernels.rounding import check_rounding
from tests.evaluation.evaluating import made_up
from tests.reference.datasets import vowels

SETS, LABELS = made_up(2, 4, frames=(40, 41), width=3)
SETS = np.array(SETS, np.float64)
NOISE = np.random.default_rng(0).normal(size=SETS.shape[:2])
EACH_SET = np.arange(len(SETS))[:, None]
MESSAGE = r"Rounding to float32 would spoil column .*Subtract that offset"


def with_column(values):
    sets = SETS.copy()
    sets[..., 1] = values
    return sets


def saved(kind, sets, folder):
    path, frames = folder / f"source.{kind}", np.concatenate(sets)
    names = np.repeat([f"s{i}" for i in range(len(sets))], sets.shape[1])
    if kind == "npz":
        np.savez(path, frames=frames, offsets=sets.shape[1] * np.arange(len(sets) + 1))
    elif kind == "mat":
        cells = np.empty(len(sets), object)
        cells[:] = [each[: 40 - i].T for i, each in enumerate(sets)]
        savemat(path, {"sets": cells})
    elif kind == "folder":
        path.mkdir(exist_ok=True)
        for i, each in enumerate(sets):
            np.save(path / f"{i}.npy", each)
    else:
        table = pytest.importorskip("pandas").DataFrame(frames, columns=list("xyz")).assign(set=names)
        table.to_csv(path, index=False) if kind == "csv" else table.to_parquet(path)
    return path


@pytest.mark.parametrize("kind", ["npz", "large npz", "mat", "folder", "csv", "parquet"])
def test_every_source_names_its_file_and_the_column(kind, tmp_path, monkeypatch):
    if kind == "large npz":
        kind = "npz"
        monkeypatch.setattr(packed, "LOADED_BYTES", 0)
    assert len(scan(saved(kind, with_column(NOISE + 1e4), tmp_path)).entries) == len(SETS)
    with pytest.raises(dk.InputError, match=rf"column (1|'y') of \S*source.{kind}: .*steps of 1\. Subtract"):
        scan(saved(kind, with_column(NOISE + 1e7), tmp_path))


@pytest.mark.parametrize(
    "sets",
    [
        with_column(NOISE + 1e7),
        with_column(NOISE - 1e9),
        with_column(NOISE + 1e9)[:, :1],
        with_column(EACH_SET + 1e9),
        (10 * SETS).astype(np.int64) + 10**10,
        [SETS[0].astype(np.float32) + np.float32(1e7), *SETS[1:] + 1e7],
    ],
)
def test_a_gallery_that_loses_a_column_is_refused(sets, client, tmp_path):
    for call in (
        lambda: dk.SKLClassifier().fit(sets, LABELS),
        lambda: dk.pairwise_distances(iter(sets[:1]), iter(sets[1:]), metric="mean"),
        lambda: client.ingest(sets, tmp_path / "store"),
    ):
        with pytest.raises(dk.InputError, match=MESSAGE):
            call()


@pytest.mark.parametrize(
    "sets",
    [
        with_column(1e9 + 0.1),
        with_column(1e7 + 0.1 + 1000.3 * EACH_SET),
        with_column(1e7 + NOISE.round()),
        with_column(1e4 + NOISE)[:, :1],
        with_column(123.4 + 1e-12 * NOISE),
        with_column(1e7 * (1 + 1e-12 * NOISE)),
        with_column(1 - 3e-8 * np.abs(NOISE)),
        with_column(np.where(EACH_SET == 0, 1 - 3e-8 * np.abs(NOISE), 0.3)),
        with_column(1.7e9 + 86400 * EACH_SET + NOISE),
        (SETS + 1e7).astype(np.float32),
        np.array([[[10000.0]], [[10001.0]]]),
        51.5 + 0.01 * EACH_SET[..., None] + 1e-5 * SETS,
    ],
)
def test_sets_that_lose_nothing_material_pass_together_and_alone(sets):
    for some in sets, sets[:1]:
        check_rounding(some, whole=True)
        scan(some)


def test_pictures_of_several_sizes_are_not_judged():
    check_rounding([[np.ones((4, 4)), np.ones((5, 6))]] * 2, whole=True)


def test_probes_and_additions_are_refused_only_if_most_columns_are_lost(client, tmp_path):
    sets, store, index = with_column(1.7e9 + 86400 * EACH_SET + NOISE), tmp_path / "s", tmp_path / "i"
    client.ingest(sets, store, labels=LABELS)
    client.fit(store, index, kernels="mean")
    for call in (
        dk.SKLClassifier(kernels="mean").fit(sets, LABELS).predict,
        dk.open_index(index).classify,
        lambda more: client.ingest(more, store),
    ):
        call(with_column(1.7e9 + NOISE)[:2])
        with pytest.raises(dk.InputError, match=MESSAGE):
            call(SETS[:1] + 1e7)


def test_vowels_with_an_offset_give_the_clean_result_or_a_message(public_data):
    sets = [frames.astype(np.float64) for frames in vowels(public_data, 3)]
    labels = np.arange(len(sets)) // 10

    def predicted(offset):
        moved = [frames + offset for frames in sets]
        return dk.SKLClassifier(kernels="mean,logeuclid").fit(moved[::2], labels[::2]).predict(moved[1::2])

    assert np.array_equal(predicted(1e4), predicted(0))
    for offset in 1e7, 1e9:
        with pytest.raises(dk.InputError, match=MESSAGE):
            predicted(offset)
