"""One name in every Unicode form, and removals that hold."""

import numpy as np
import pytest

import distkernels as dk
from tests.galleries import make_set

COMPOSED, DECOMPOSED = "Jos\u00e9", "Jose\u0301"
BOTH_WAYS = pytest.mark.parametrize(("one", "other"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])


def save(root, label, kind, numbers):
    (root / label).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        np.save(root / label / f"{number}.npy", make_set(kind, number))


@BOTH_WAYS
def test_two_forms_of_a_label_are_one_class(client, tmp_path, one, other):
    source, store = tmp_path / "source", tmp_path / "store"
    for label, kind, numbers in ((one, 0, [0, 1]), (other, 0, [2, 3]), ("Kim", 1, [0, 1])):
        save(source, label, kind, numbers)
    client.ingest(source, store)
    assert client.info(store).classes == 2
    client.fit(store, tmp_path / "index", kernels="mean")
    result = client.classify(tmp_path / "index", source)
    assert result.accuracy == 1 and set(result.labels) == {COMPOSED, "Kim"}
    assert client.ingest(source, tmp_path / "others", exclude=[other]).sets == 2
    assert client.remove(store, label=other).removed == 4


@BOTH_WAYS
def test_a_renamed_folder_changes_nothing_and_brings_nothing_back(client, tmp_path, one, other):
    source, store = tmp_path / "source", tmp_path / "store"
    save(source, one, 0, range(3))
    client.ingest(source, store)
    assert client.remove(store, f"{other}/0").removed == 1
    (source / one).rename(source / other)
    result = client.ingest(source, store, prune=True)
    assert (result.unchanged, result.barred, result.generation) == (2, 1, 2)


def test_rows_in_two_forms_are_one_set(client, tmp_path):
    (tmp_path / "t.csv").write_text(f"set,x,y\n{COMPOSED},1,2\nKim,5,1\n{DECOMPOSED},3,7\n", encoding="utf-8")
    assert client.ingest(tmp_path / "t.csv", tmp_path / "store").sets == 2


def test_a_removed_label_stays_out_until_it_is_readmitted(client, tmp_path):
    source, store, index = (tmp_path / name for name in ("source", "store", "index"))
    for kind, label in enumerate(["alice", "bob", "carol"]):
        save(source, label, kind, range(2))
    client.ingest(source, store)
    client.fit(store, index, kernels="mean")
    client.remove(store, label="alice")
    save(source, "alice", 0, [7])
    assert client.reindex(index, source=source).ingested["barred"] == 3
    assert dk.open_index(index).classes == ["bob", "carol"]
    assert client.remove(store, label="alice").removed == 0
    assert client.ingest(source, store, readmit=True).added == 3
    save(source, "alice", 0, [8])
    assert client.ingest(source, store).added == 1


@BOTH_WAYS
def test_a_set_without_a_name_is_one_set_in_both_forms(client, tmp_path, one, other):
    store, sets = tmp_path / "store", [make_set(0, 0)]
    client.ingest(sets, store, labels=[one])
    assert client.ingest(sets, store, labels=[other]).unchanged == 1
    client.remove(store, client.ingest(sets, store, labels=[one], dry_run=True).found[0]["set"])
    assert client.ingest(sets, store, labels=[other]).barred == 1


def test_a_label_whose_sets_have_left_can_be_removed_and_takes_sets_corrected_to_it(client, tmp_path):
    store, sets = tmp_path / "store", [make_set(0, number) for number in range(3)]
    client.ingest(sets, store, labels=["alice", "bob", "bob"], names=["a", "b", "x"])
    client.remove(store, "a")
    assert client.remove(store, label="alice").removed == 0
    result = client.ingest(sets, store, labels=["alice", "bob", "alice"], names=["a2", "b", "x"])
    assert (result.sets, result.removed, result.barred) == (1, 1, 2)
