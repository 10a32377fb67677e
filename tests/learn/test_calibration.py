import numpy as np
import pytest

from distkernels.errors import InputError
from distkernels.learn import training
from distkernels.learn.calibration import Calibration, FoldScores, KnownRule
from distkernels.learn.holdout import HoldOut
from distkernels.learn.options import FitOptions
from distkernels.learn.pipeline import fit_model
from distkernels.learn.softmax import softmax
from tests.learn.galleries import make_sets, raw_rows, source_of

NINETEEN = Calibration(5.0, np.arange(1.0, 20), np.arange(1.0, 20), 0.05)


@pytest.mark.parametrize(
    ("classifier", "n_sets", "n_classes", "landmarks", "limit"),
    [
        ("klda", 300, 30, 4096, 1000),
        ("svm", 300, 30, 4096, 1000),
        ("klda", 300, 30, 100, 1000),
        ("klda", 1500, 150, 150, 300),
        ("klda", 3000, 1000, 200, 300),
    ],
)
def test_rates_and_confidence_hold_on_new_probes(
    monkeypatch, classifier, n_sets, n_classes, landmarks, limit
):
    monkeypatch.setattr(training, "_DOWNDATE_SETS", 0)
    labels, tried = np.arange(n_sets) % n_classes, np.arange(400) % n_classes
    sets = make_sets(labels)
    options = FitOptions(
        "average", classifier, "mean,subspace", None, landmarks, settings={"calibration.sets": limit}
    )
    model = fit_model(source_of(sets), labels, options)
    genuine, strangers = (
        raw_rows(model, sets, make_sets(each, 1)) for each in (tried, n_classes + np.arange(400))
    )
    scores = model.score(genuine)
    assert 0.88 <= scores.known.mean() <= 0.995
    assert abs(scores.confidence.mean() - np.mean(scores.best == tried)) < 0.07
    assert (
        0.65
        < model.score(genuine, threshold=model.threshold(KnownRule(false_reject=0.25))).known.mean()
        < 0.9
    )
    assert (
        0.08
        < model.score(strangers, threshold=model.threshold(KnownRule(false_accept=0.2))).known.mean()
        < 0.33
    )


@pytest.mark.parametrize("classifier", ["klda", "svm"])
def test_one_set_a_class_accepts_new_sets_and_flags_most_strangers(classifier):
    labels = np.arange(30)
    sets, genuine, strangers = (make_sets(labels + 30 * (i == 2), i, frames=(20, 30)) for i in range(3))
    model = fit_model(source_of(sets), labels, FitOptions("skl", classifier, "mean,subspace,logeuclid"))
    assert model.score(raw_rows(model, sets, genuine)).known.mean() > 0.88
    assert model.score(raw_rows(model, sets, strangers)).known.mean() < 0.5


def test_tau_is_that_of_the_scores_that_drew_the_labels():
    random = np.random.default_rng(0)
    trials = []
    for n_classes in (3, 6):
        scores = random.normal(size=(2000, n_classes)) / 5
        truth = (softmax(scores, 8).cumsum(axis=1) > random.random((2000, 1))).argmax(axis=1)
        trials.append(FoldScores(scores, truth, np.zeros(2000, bool), np.empty(0)))
    assert Calibration.of(trials, HoldOut()).tau == pytest.approx(8, rel=0.06)


def test_a_few_right_answers_do_not_give_certainty():
    tau = Calibration.of(
        [FoldScores(np.tile([1.0, 0.0], (8, 1)), np.zeros(8, int), np.zeros(8, bool), np.empty(0))], HoldOut()
    ).tau
    assert softmax(np.array([1.0, 0.0]), tau)[0] == pytest.approx(9 / 10)


def test_thresholds_follow_the_ranks_of_held_out_scores():
    assert NINETEEN.threshold() == pytest.approx(1)
    assert NINETEEN.threshold(KnownRule(false_reject=0.25)) == 5
    assert 15 < NINETEEN.threshold(KnownRule(false_accept=0.25)) < 15.001
    assert NINETEEN.threshold(KnownRule(threshold=0)) == 0


def test_a_rate_finer_than_the_hold_out_is_reported(caplog):
    assert 19 < NINETEEN.threshold(KnownRule(false_accept=0.001)) < 19.001
    assert "lowest false-accept rate within reach is 0.05" in caplog.text


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"false_reject": 0.1, "threshold": 0.5}, "one of --false-reject and --threshold"),
        ({"false_accept": 5}, "between 0 and 1"),
        ({"threshold": np.nan}, "not a number"),
        ({"false_accept": 0.1}, "three classes"),
        ({"false_reject": 0.1}, "no calibration"),
    ],
)
def test_rules_that_cannot_be_met(rule, message):
    with pytest.raises(InputError, match=message):
        Calibration.of([], HoldOut()).threshold(KnownRule(**rule))
