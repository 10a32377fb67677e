"""A kernel that needs spread does not decide a set that has none."""

import numpy as np
import pytest

import distkernels as dk
from tests.galleries import score_table

RANDOM = np.random.default_rng(0)
PLANES = RANDOM.normal(size=(4, 2, 10))


def make(labels, n_frames):
    """Classes spread in planes of their own, so `logeuclid` gets the weight; their means differ a little."""
    noise = 0.3 * RANDOM.normal(size=(len(labels), n_frames, 10))
    return list(
        RANDOM.normal(size=(len(labels), n_frames, 2)) @ PLANES[labels] + np.eye(10)[labels, None] + noise
    )


LABELS, TRIED = np.arange(32) % 4, np.arange(200) % 4
GALLERY, SNAPSHOT, SINGLES = make(LABELS, 12), RANDOM.normal(size=(1, 10)) + 2, make(TRIED, 1)


@pytest.mark.parametrize("classifier", ["klda", "svm"])
@pytest.mark.parametrize("copies", [1, 20])
def test_a_snapshot_takes_only_the_probes_that_are_like_it(classifier, copies):
    gallery = [*GALLERY, np.repeat(SNAPSHOT, copies, axis=0)]
    model = dk.SKLClassifier(classifier=classifier).fit(gallery, [*LABELS, 4])
    assert model.weights_["vectors/mild-logeuclid"] > 0.3
    found = model.predict([np.repeat(each, copies, axis=0) for each in SINGLES])
    assert np.mean(found == TRIED) > 0.6 and np.mean(found == 4) < 0.05
    assert model.predict([SNAPSHOT, SNAPSHOT + 0.1 * RANDOM.normal(size=(12, 10))]).tolist() == [4, 4]


def test_an_index_answers_short_probes_as_the_estimator_does(client, tmp_path):
    gallery, labels, probes = [*GALLERY, SNAPSHOT], [*LABELS, 4], [*SINGLES[:8], *make(TRIED[:8], 9)]
    client.ingest(gallery, tmp_path / "store", labels=labels)
    client.fit(tmp_path / "store", tmp_path / "index")
    expected = dk.SKLClassifier().fit(gallery, labels).decision_function(probes)
    np.testing.assert_allclose(
        score_table(client.classify(tmp_path / "index", probes, top=5)), expected, atol=1e-3
    )
