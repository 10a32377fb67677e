from types import SimpleNamespace

import numpy as np
from hypothesis import given, strategies as st

from distkernels.learn.draws import learning_sample, unlabelled_sample
from distkernels.learn.options import FitOptions
from distkernels.learn.pipeline import choose_landmarks
from distkernels.settings import Settings


def gallery_of(digests):
    return SimpleNamespace(digests=[str(each) for each in digests], sizes=np.ones(len(digests), int))


def sample_sizes(class_sizes):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    sample = learning_sample(gallery_of(range(len(labels))).digests, labels, Settings(), 0)
    return np.bincount(labels[sample], minlength=len(class_sizes))


def test_the_learning_sample_takes_a_few_sets_of_many_classes():
    assert sample_sizes([500, 100]).tolist() == [500, 100]
    assert sample_sizes([900, 900, 50]).tolist() == [200, 200, 50]
    assert np.bincount(sample_sizes([5] * 400)).tolist() == [250, 0, 0, 0, 150]
    mostly_single = sample_sizes([1] * 900 + [3] * 100)
    assert (mostly_single[900:] == 3).all()
    assert mostly_single.sum() == 600


def test_large_classes_are_not_favoured():
    taken = sample_sizes([4, 100] * 300) > 0
    assert 55 < taken[::2].sum() < 95


def test_the_unlabelled_sample_goes_by_digest():
    digests = np.random.default_rng(0).permutation(2000)
    sample = unlabelled_sample(gallery_of(range(2000)), Settings(), 0)
    assert len(sample) == 600
    assert set(digests[unlabelled_sample(gallery_of(digests), Settings(), 0)]) == set(sample)
    assert len(set(unlabelled_sample(gallery_of(range(2000)), Settings(), 1)) & set(sample)) < 250
    assert len(set(unlabelled_sample(gallery_of(range(2020)), Settings(), 0)) & set(sample)) > 580


@given(st.lists(st.integers(1, 12), min_size=2, max_size=9), st.integers(2, 40), st.integers(0, 99))
def test_landmarks_go_round_the_classes(sizes, limit, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    gallery, options = gallery_of(range(len(labels))), FitOptions(landmarks=limit, seed=seed)
    landmarks = choose_landmarks(gallery, labels, options)
    assert len(set(landmarks)) == len(landmarks) == min(limit, len(labels))
    counts = np.bincount(labels[landmarks], minlength=len(sizes))
    assert ((counts == sizes) | (counts >= counts.max() - 1)).all()
    np.testing.assert_array_equal(
        choose_landmarks(gallery, labels, options, landmarks[::-1]), landmarks[::-1]
    )
