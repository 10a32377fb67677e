"""Default answers on public data; docs/accuracy.md credits its makers."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import distkernels as dk
from distkernels.features import FeatureSet
from tests.reference import datasets


@pytest.fixture(scope="module")
def objects(public_data):
    """ETH-80's 80 objects as (41, 128, 128) pictures, and their classes."""
    return [np.array(views) for views in datasets.eth80_pictures(public_data)], np.arange(80) // 10


@pytest.fixture(scope="module")
def vowels(public_data):
    """270 utterances, and their speakers."""
    return datasets.vowels(public_data), np.arange(270) // 30


def test_single_pictures_are_classified_about_as_well_as_by_frame_lda(objects):
    (sets, labels), random, accuracies = objects, np.random.default_rng(0), []
    frames = np.hstack(
        [each.frames for each in FeatureSet.for_pictures("pixels,hog,lbp").of_arrays(sets).values()]
    )
    frames = frames.reshape(80, 41, -1)
    for _ in range(4):
        order = np.arange(0, 80, 10) + random.permuted(np.tile(np.arange(10), (8, 1)), axis=1).T
        enrolled, tried = order[:5].ravel(), order[5:].ravel()
        singles, truth = np.concatenate([sets[i][::3, None] for i in tried]), np.repeat(labels[tried], 14)
        gallery = [sets[i] for i in enrolled]
        plain = dk.SKLClassifier().fit(gallery, labels[enrolled])
        with_snapshot = dk.SKLClassifier().fit([*gallery, sets[tried[0]][:1, ::-1]], [*labels[enrolled], 8])
        assert with_snapshot.predict([np.zeros((1, 128, 128), np.uint8)])[0] != 8
        rival = LinearDiscriminantAnalysis("lsqr", 0.1).fit(
            np.vstack(frames[enrolled]), np.repeat(labels[enrolled], 41)
        )
        accuracies.append(
            [
                rival.score(np.vstack(frames[tried, ::3]), truth),
                plain.score(singles, truth),
                with_snapshot.score(singles, truth),
                plain.score([sets[i][::14] for i in tried], labels[tried]),
            ]
        )
    lda, *single_pictures, three_pictures = np.mean(accuracies, axis=0)
    assert min(single_pictures) > lda - 0.03 and three_pictures > max(single_pictures)


@pytest.mark.parametrize(("units", "offset"), [([1e6] + [1] * 11, 0), (np.logspace(0, 4, 12), 0), (1, 1e4)])
def test_units_and_offsets_of_columns_do_not_matter(vowels, units, offset):
    def accuracy(sets):
        return dk.SKLClassifier().fit(sets[::2], vowels[1][::2]).score(sets[1::2], vowels[1][1::2])

    clean = accuracy(vowels[0])
    assert clean > 0.96
    assert accuracy([each.astype(float) * units + offset for each in vowels[0]]) == pytest.approx(
        clean, abs=0.01
    )
