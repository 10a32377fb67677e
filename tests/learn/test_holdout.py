import numpy as np
import pytest
from hypothesis import given, strategies as st

from distkernels.learn.holdout import HoldOut


def plan(labels, groups=None, digests=None, **options):
    labels = np.asarray(labels)
    digests = [str(each) for each in (range(len(labels)) if digests is None else digests)]
    return HoldOut(**options).plan(digests, labels, groups, 0)


@given(st.integers(0, 999), st.integers(2, 30), st.sampled_from([0, 2, 5, 40]), st.sampled_from([12, 1000]))
def test_folds_leak_nothing(seed, n_classes, n_groups, limit):
    random = np.random.default_rng(seed)
    labels = random.integers(n_classes, size=60)
    groups = random.integers(n_groups, size=60).astype(str) if n_groups else None
    folds = plan(labels, groups, sets=limit)
    assert any(len(fold.genuine) for fold in folds)
    for fold in folds:
        rest = fold.kept(60)
        assert np.isin([*fold.genuine, *fold.strangers], fold.removed).all()
        assert np.isin(labels[fold.genuine], labels[rest]).all()
        assert not np.isin(labels[fold.strangers], labels[rest]).any()
        assert max(len(fold.genuine), len(fold.strangers)) <= limit
        if n_groups:
            has_classmates = np.bincount(labels)[labels[rest]] > 1
            assert not np.isin(groups[fold.genuine], groups[rest[has_classmates]]).any()


def test_a_small_gallery_tries_every_set_once_in_each_role():
    labels = np.repeat(np.arange(6), [1, 2, 2, 3, 7, 11])
    folds = plan(labels)
    for role, first in (
        ("genuine", 1),
        ("strangers", 0),
    ):  # the first set has no classmate to be matched with
        assert sorted(np.concatenate([getattr(fold, role) for fold in folds])) == list(range(first, 26))
    assert all(len(set(labels[fold.kept(26)])) == 6 for fold in folds if len(fold.genuine))


def test_copies_of_a_set_are_held_out_together():
    for fold in plan(np.arange(40) // 2 % 4, digests=np.arange(40) // 2):
        np.testing.assert_array_equal(fold.removed[::2] + 1, fold.removed[1::2])


def test_sets_without_a_group_are_not_one_group():
    folds = plan(np.arange(20) % 2, [None, None, "", ""] * 5)
    assert [len(fold.genuine) for fold in folds] == [4] * 5


@pytest.mark.parametrize(
    "folds", [plan([0, 1]), plan([0, 0, 1, 1], ["a"] * 4), plan([0, 0, 1, 1], list("aabb"))]
)
def test_some_galleries_have_nothing_to_hold_out(folds):
    assert folds == []


def test_a_large_gallery_has_one_stable_hold_out():
    [before], [after] = (plan(np.arange(g) % 4000) for g in (20_000, 20_200))
    assert 900 < len(before.genuine) <= 1000
    assert len(before.strangers) == 1000
    assert np.isin(after.removed, before.removed).mean() > 0.9
