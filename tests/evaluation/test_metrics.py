import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from distkernels.evaluation.metrics import Answers, Roc, Trials, thin


def judged(class_scores, truth, split=0, first=0, **calibrated):
    """Trials against a gallery of one set in each class; the probes are numbered on from it."""
    scores = np.asarray(class_scores, float)
    gallery = np.arange(scores.shape[1])
    classes = np.concatenate([gallery, np.zeros(first, int), truth])
    probes = len(gallery) + first + np.arange(len(truth))
    return Trials.of(Answers(scores, scores, **calibrated), classes, split, gallery, probes)


@given(seed=st.integers(0, 999), decimals=st.sampled_from([0, 1, 9]))
def test_figures_match_scikit_learn(seed, decimals):
    rng = np.random.default_rng(seed)
    classes = np.concatenate([np.arange(12) % 4, np.arange(20) % 4])
    gallery, probes = np.arange(12), np.arange(12, 32)
    relevant = classes[probes, None] == classes[gallery]
    set_scores = (rng.normal(size=(20, 12)) + relevant).round(decimals)
    scores = set_scores.reshape(20, 3, 4).max(axis=1)
    trials = Trials.of(Answers(scores, set_scores), classes, 0, gallery, probes)
    truth, predicted = classes[probes], scores.argmax(axis=1)

    assert trials.accuracies == pytest.approx([metrics.accuracy_score(truth, predicted)])
    assert trials.per_class(4)[1] == pytest.approx(metrics.recall_score(truth, predicted, average=None))
    tops = [metrics.top_k_accuracy_score(3 - truth, scores[:, ::-1], k=k) for k in (1, 2, 3)]
    assert trials.cmc(4) == pytest.approx([*tops, 1])
    precision = metrics.average_precision_score(relevant, set_scores, average="samples")
    assert trials.mean(trials.precision) == pytest.approx(precision)
    assert trials.verification().area == pytest.approx(
        metrics.roc_auc_score(np.eye(4)[truth].ravel(), scores.ravel())
    )
    confusion = np.zeros((4, 4), int)
    confusion[*trials.confusion().T[:2]] = trials.confusion()[:, 2]
    assert (confusion == metrics.confusion_matrix(truth, predicted)).all()
    assert (set_scores[np.arange(20), trials.nearest] == trials.top).all()
    assert (classes[trials.nearest] == predicted).all()


def test_equal_error_rates_of_known_distributions():
    rng = np.random.default_rng(0)
    impostors = thin(rng.normal(size=2_000_000))
    assert len(impostors) < 1_200
    assert Roc.of(rng.normal(2, 1, 50_000), *impostors.T).equal_error == pytest.approx(0.1587, abs=0.004)
    assert Roc.of(np.full(9, 50.0), *impostors.T).equal_error == 0
    assert Roc.of(np.zeros(9), *thin(np.zeros(500)).T).equal_error == 0.5


@given(n=st.integers(1, 50_000))
def test_thinned_scores_keep_every_tail_within_one_percent(n):
    scores = np.random.default_rng(n).normal(size=n)
    values, counts = thin(scores).T
    assert counts.sum() == n
    for threshold in np.sort(scores)[::-1][np.geomspace(1, n, 30).astype(int) - 1]:
        assert counts[values >= threshold].sum() == pytest.approx((scores >= threshold).sum(), rel=0.01)


def test_splits_count_alike_whatever_their_size():
    trials = Trials.join([judged([[1, 0]], [0]), judged([[1, 0]] * 4, [0, 1, 1, 1], split=1)])
    assert trials.accuracies.tolist() == [1, 0.25]
    assert trials.cmc(2) == pytest.approx([0.625, 1])


@pytest.mark.parametrize("right", [0, 31, 40])
def test_the_interval_is_wilsons_and_repeating_the_same_probes_does_not_narrow_it(right):
    truth = [0] * right + [1] * (40 - right)
    expected = tuple(binomtest(right, 40).proportion_ci(method="wilson"))
    for repeats in (1, 30):
        trials = Trials.join([judged([[1, 0]] * 40, truth, split) for split in range(repeats)])
        assert trials.interval(np.arange(42)) == pytest.approx(expected, abs=1e-6)


def test_groups_that_fail_together_count_once():
    trials = judged([[1, 0]] * 40, [0] * 32 + [1] * 8)
    units = np.concatenate([[10, 11], np.arange(40) // 4])
    assert trials.interval(units) == pytest.approx(tuple(binomtest(8, 10).proportion_ci(method="wilson")))


def test_strangers_are_judged_apart_from_the_accuracy():
    scores = [[0.9, 0], [0, 0.8], [0.3, 0], [0.5, 0], [0, 0.1]]
    trials = judged(scores, [0, 0, 0, 2, 2], known=np.array([1, 1, 0, 1, -1], np.int8))
    assert trials.accuracies == pytest.approx([2 / 3])
    assert trials.mean(trials.answered(1)) == pytest.approx(2 / 3)
    assert trials.mean(trials.confidence) is None
    assert trials.open_set() == pytest.approx(
        {
            "strangers_known": 0.5,
            "strangers_unsure": 0,
            "strangers_flagged": 0.5,
            "auc": 5 / 6,
            "identified_at_10pct": 1 / 3,
        }
    )
    assert judged(scores[:3], [0, 0, 0]).open_set() is None
