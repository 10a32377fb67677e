import numpy as np
import pytest
from hypothesis import given, strategies as st

from distkernels.errors import InputError
from distkernels.evaluation.splits import Population, SplitProtocol
from distkernels.sets import digest

PROTOCOLS = [
    SplitProtocol(repeats=3),
    SplitProtocol(gallery_per_class=2, repeats=3),
    SplitProtocol(gallery_fraction=0.7, repeats=3),
    SplitProtocol(folds=3, repeats=2),
    SplitProtocol(leave_one_out=True),
    SplitProtocol(gallery_per_class=2, repeats=3, open_set=0.3),
    SplitProtocol(folds=2, open_set=0.3),
]


def population(sizes, groups=None, digests=None):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    names = [str(i) for i in range(len(classes))]
    return Population(classes, names, digests or names, groups or [None] * len(classes))


def counts(people, sets):
    return np.bincount(people.classes[sets], minlength=people.classes.max() + 1).tolist()


def test_sets_per_class_leaves_small_classes_a_probe_and_enrols_lone_sets():
    people = population([10, 6, 5, 2, 1])
    splits = SplitProtocol(gallery_per_class=5, repeats=20).splits(people, 0)
    assert len({tuple(split.gallery) for split in splits}) == 20
    for split in splits:
        assert counts(people, split.gallery) == [5, 5, 4, 1, 1]
        assert counts(people, split.probes) == [5, 1, 1, 1, 0]


def test_the_default_is_ten_even_splits():
    people = population([10, 4])
    assert [counts(people, split.gallery) for split in SplitProtocol().splits(people, 0)] == [[5, 2]] * 10


def test_a_fraction_leaves_each_class_on_both_sides():
    people = population([10, 2])
    for fraction, expected in [(0.01, [1, 1]), (0.7, [7, 1]), (0.99, [9, 1])]:
        assert (
            counts(people, SplitProtocol(gallery_fraction=fraction).splits(people, 0)[0].gallery) == expected
        )


def test_folds_are_stratified_and_try_each_set_once():
    people = population([6, 9, 3, 1])
    splits = SplitProtocol(folds=3).splits(people, 0)
    assert [counts(people, split.probes) for split in splits] == [[2, 3, 1, 0]] * 3
    assert sorted(np.concatenate([split.probes for split in splits])) == list(range(18))


def test_leave_one_out_leaves_out_sets_or_whole_groups():
    splits = SplitProtocol(leave_one_out=True).splits(population([2, 3]), 0)
    assert sorted(split.probes.tolist() for split in splits) == [[0], [1], [2], [3], [4]]
    splits = SplitProtocol(leave_one_out=True).splits(population([3, 3], list("abcabc")), 0)
    assert sorted(sorted(split.probes) for split in splits) == [[0, 3], [1, 4], [2, 5]]


def test_an_open_set_leaves_out_other_classes_each_time_and_tries_all_their_sets():
    people = population([4] * 9)
    left_out = set()
    for split in SplitProtocol(open_set=1 / 3).splits(people, 0):
        assert sorted(counts(people, split.gallery)) == [0] * 3 + [2] * 6
        assert sorted(counts(people, split.probes)) == [2] * 6 + [4] * 3
        left_out.add(tuple(counts(people, split.gallery)))
    assert len(left_out) > 5


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=str)
@given(seed=st.integers(0, 999), across=st.booleans())
def test_groups_and_copies_stay_on_one_side_whatever_the_order(protocol, seed, across):
    rng = np.random.default_rng(seed)
    classes = np.repeat(np.arange(6), 16)
    groups = np.array([f"{'' if across else code}:{rng.integers(6)}" for code in classes])
    groups[::5] = ""
    digests = np.array([digest(str(i)) for i in range(len(classes))])
    names = digests.copy()
    digests[5] = digests[1]
    splits = protocol.splits(Population(classes, names, digests, groups), seed)
    order = rng.permutation(len(classes))
    reordered = protocol.splits(Population(classes[order], names[order], digests[order], groups[order]), seed)
    for split, other in zip(splits, reordered, strict=True):
        assert set(groups[split.gallery]) & set(groups[split.probes]) <= {""}
        assert not set(digests[split.gallery]) & set(digests[split.probes])
        assert digests[split.gallery].tolist() == digests[order][other.gallery].tolist()
        assert digests[split.probes].tolist() == digests[order][other.probes].tolist()
        assert np.bincount(classes[split.gallery]).max() <= (protocol.gallery_per_class or 16)


def test_every_camera_takes_its_turn_though_one_class_was_seen_by_one_only():
    people = population([3, 3, 1], list("abcabca"))
    splits = SplitProtocol(gallery_per_class=1, repeats=20).splits(people, 0)
    assert {people.groups[split.gallery[0]] for split in splits} == set("abc")


def test_more_repeats_keep_the_earlier_splits_and_another_seed_does_not():
    people = population([10, 10])
    few, many, other = (
        [split.gallery.tolist() for split in SplitProtocol(repeats=n).splits(people, seed)]
        for n, seed in [(3, 0), (5, 0), (3, 1)]
    )
    assert few == many[:3] != other


@pytest.mark.parametrize(
    ("options", "people", "message"),
    [
        ({"gallery_per_class": 0}, None, "--gallery-per-class must be a whole number from 1"),
        ({"repeats": 2.5}, None, "--repeats must be a whole number"),
        ({"gallery_fraction": 50}, None, "between 0 and 1"),
        ({"open_set": float("nan")}, None, "between 0 and 1"),
        ({"folds": 3, "gallery_per_class": 2}, None, "give one of them"),
        ({"leave_one_out": True, "repeats": 3}, None, "drop --repeats"),
        ({}, population([5]), "at least two classes"),
        ({}, population([1, 1, 1]), "each class has one set"),
        ({}, population([2, 2], list("aabb")), "each class is one group"),
        ({}, population([2, 2], digests=["same"] * 4), "copies of one set"),
        ({"gallery_per_class": 4}, population([4, 3]), "Ask for at most 3"),
        ({"folds": 8}, population([4, 3]), "the 7 sets or groups"),
        ({"open_set": 0.5}, population([4, 3]), "fewer than two of the 2 classes"),
        ({"repeats": 10**9}, population([4, 3]), "past the limit"),
        ({"leave_one_out": True}, population([2, 1], list("aba")), "cannot be split"),
    ],
)
def test_what_cannot_be_split_is_refused_with_the_cause(options, people, message):
    with pytest.raises(InputError, match=message):
        SplitProtocol(**options).splits(people, 0)
