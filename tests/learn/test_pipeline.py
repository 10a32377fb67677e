import json
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from distkernels.errors import InputError
from distkernels.index.stored_model import decode, encode
from distkernels.learn import training
from distkernels.learn.draws import learning_sample
from distkernels.learn.model import Model
from distkernels.learn.options import CLASSIFIERS, METHODS, FitOptions
from distkernels.learn.pipeline import choose_landmarks, fit_model, learn, train
from distkernels.runtime.executors import Runtime, Threads
from tests.learn.galleries import QUICK, make_sets, raw_rows, source_of

both_classifiers = pytest.mark.parametrize("classifier", CLASSIFIERS)


def classify(gallery, labels, probes, fit_options, run=None, **options):
    model = fit_model(source_of(gallery, run), np.asarray(labels), fit_options)
    return model, model.score(raw_rows(model, gallery, probes), **options)


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from(list(METHODS)), st.sampled_from([("klda", 9), ("svm", 99)]))
def test_the_order_of_sets_and_the_executor_do_not_matter(seed, method, choice):
    labels = np.append(np.arange(30) % 5, [5, 6])
    sets, probes = make_sets(labels, seed, spread=1.2), make_sets(range(7), seed + 1)
    fit_options = FitOptions(
        method, choice[0], "mean,affine,dmk", None, choice[1], settings={"sample.sets": 22}
    )
    order = np.random.default_rng(seed).permutation(32)
    first, expected = classify(sets, labels, probes, fit_options)
    second, found = classify(
        [sets[i] for i in order], labels[order], probes, fit_options, Runtime(Threads(2))
    )
    assert [each.key for each in first.learned.kernels] == [each.key for each in second.learned.kernels]
    assert set(first.landmarks) == set(order[second.landmarks])
    np.testing.assert_allclose(found.table, expected.table, atol=1e-3)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-3)
    assert second.calibration.threshold() == pytest.approx(first.calibration.threshold(), abs=1e-3)


@both_classifiers
def test_a_probe_scores_the_same_alone_and_in_a_batch(classifier):
    labels = np.arange(40) % 5
    sets, probes = make_sets(labels), make_sets(range(8), seed=1)
    model, batch = classify(sets, labels, probes, FitOptions("average", classifier))
    for i, probe in enumerate(probes):
        alone = model.score(raw_rows(model, sets, [probe]))
        np.testing.assert_allclose(alone.table[0], batch.table[i], atol=1e-4)
        assert alone.best[0] == batch.best[i]


@both_classifiers
def test_state_is_plain_data_that_scores_the_same(classifier):
    labels = np.arange(20) % 4
    sets, arrays = make_sets(labels), []
    model, expected = classify(sets, labels, sets, FitOptions("average", classifier, "affine,dmk"), nearest=2)

    def put(value):
        assert value.dtype.kind in "bfi"
        assert value.ndim > 0
        arrays.append(value.copy())
        return {"array": len(arrays) - 1}

    text = json.dumps(encode(model), default=put, allow_nan=False, sort_keys=True)
    again = decode(Model, json.loads(text, object_hook=lambda d: arrays[d["array"]] if "array" in d else d))
    found = again.score(raw_rows(again, sets, sets), nearest=2)
    for name in ("table", "nearest", "confidence", "known"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    assert list(again.learned.pool.items()) == list(model.learned.pool.items())


def test_scoring_imports_neither_scikit_learn_nor_scipy_stats():
    labels = np.arange(12) % 3
    sets = make_sets(labels)
    models = [
        fit_model(source_of(sets), labels, FitOptions(classifier=name, kernels="mean"))
        for name in CLASSIFIERS
    ]
    script = (
        "import pickle, sys; import distkernels.learn.pipeline; models, raw = pickle.load(sys.stdin.buffer); "
        "[model.score(raw, 2, 2).confidence for model in models]; "
        "sys.exit(any(name in sys.modules for name in ('sklearn', 'scipy.stats')))"
    )
    given = pickle.dumps((models, raw_rows(models[0], sets, sets)))
    subprocess.run([sys.executable, "-c", script], input=given, check=True)


@pytest.mark.parametrize("width", [1, 3, 12])
@pytest.mark.parametrize("method", METHODS)
def test_degenerate_sets_are_enrolled_and_classified(method, width):
    random = np.random.default_rng(width)
    with_zero = np.vstack([np.zeros(width), 3 + random.normal(size=(4, width))])
    sets = [*make_sets([0, 0, 1, 1], width=width), np.zeros((3, width)), with_zero]
    sets += [random.normal(size=(1, width)), np.tile(random.normal(size=width), (5, 1)) - 2]
    sets += [random.normal(size=(2, width)) - 5]
    _, scores = classify(sets, [0, 0, 1, 1, 2, 3, 4, 5, 6], sets, FitOptions(method))
    assert np.isfinite(scores.table).all()
    assert np.isfinite(scores.confidence).all()
    if width == 12:
        np.testing.assert_array_equal(scores.best, [0, 0, 1, 1, 2, 3, 4, 5, 6])


@both_classifiers
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_classes", "frames"), [(2, (4, 9)), (9, (4, 9)), (9, (1, 2))])
def test_one_set_in_every_class(method, classifier, n_classes, frames):
    labels = np.arange(n_classes)
    sets = make_sets(labels, frames=frames)
    _, scores = classify(sets, labels, sets, FitOptions(method, classifier))
    np.testing.assert_array_equal(scores.best, labels)
    np.testing.assert_array_equal(scores.probabilities().argmax(axis=1), labels)
    assert (scores.confidence is None) == (n_classes == 2)  # neither class can be held out


def test_halves_teach_the_weights_of_a_gallery_of_single_sets():
    """Only the mean tells these sets apart."""
    random = np.random.default_rng(0)
    sets = [3 * random.normal(size=6) + random.normal(size=(12, 6)) for _ in range(30)]
    pool = learn(source_of(sets), np.arange(30), FitOptions(kernels="cholesky,mean")).pool
    assert pool["vectors/mean"] > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_copies(method):
    one, other = make_sets([0, 1])
    model, scores = classify([one] * 4 + [other], [0, 0, 0, 0, 1], [one, other], FitOptions(method))
    assert all(sigma is None or 0 < sigma < np.inf for sigma in model.learned.bandwidths)
    np.testing.assert_array_equal(scores.best, [0, 1])
    with pytest.raises(InputError, match="cannot be told apart"):
        fit_model(source_of([one] * 4), np.arange(4), FitOptions(method))


def test_rounding_does_not_pass_for_signal():
    """The same frames in other orders."""
    random = np.random.default_rng(0)
    frames = 100 + random.normal(size=(20, 30))
    sets = [random.permutation(frames) for _ in range(6)]
    with pytest.raises(InputError, match="cannot be told apart"):
        fit_model(source_of(sets), np.arange(6) % 2, FitOptions())


@pytest.mark.parametrize(
    ("labels", "fit_options", "message"),
    [
        ([3, 3, 3], FitOptions(), "only one class"),
        ([0, 1, 0], FitOptions(classifier="svm", landmarks=2), "--classifier klda, or --landmarks 3"),
    ],
)
def test_galleries_that_cannot_be_fitted(labels, fit_options, message):
    with pytest.raises(InputError, match=message):
        fit_model(source_of(make_sets(labels)), np.array(labels), fit_options)


@both_classifiers
@pytest.mark.parametrize("kernel", ["sanp", "affine", "manifold"])
def test_indefinite_kernels(kernel, classifier):
    labels = np.arange(40) % 4
    sets = make_sets(labels, spread=0.4)
    model, scores = classify(
        sets, labels, make_sets(labels, 1, spread=0.4), FitOptions("skl", classifier, kernel)
    )
    assert np.mean(scores.best == labels) > 0.85
    assert np.linalg.eigvalsh(model.unify(raw_rows(model, sets, sets)))[0] > -1e-4


@pytest.mark.parametrize("method", METHODS)
def test_shuffled_labels_score_at_chance(method):
    labels = np.arange(300) % 4
    sets, shuffled = make_sets(labels), np.random.default_rng(0).permutation(labels)
    _, scores = classify(sets[:60], shuffled[:60], sets[60:], FitOptions(method, kernels=f"{QUICK},dmk"))
    assert 0.15 < np.mean(scores.best == shuffled[60:]) < 0.35
    assert scores.confidence.mean() < 0.5


def test_two_overlapping_classes_score_like_nearest_neighbours():
    random, labels = np.random.default_rng(0), np.arange(500) % 2
    centres = random.normal(size=(500, 2)) + 1.5 * labels[:, None]
    sets = centres[:, None] + 0.1 * random.normal(size=(500, 4, 2))
    _, scores = classify(sets[:100], labels[:100], sets[100:], FitOptions())
    nearest = np.linalg.norm(centres[100:, None] - centres[:100], axis=2).argmin(axis=1)
    assert np.mean(scores.best == labels[100:]) > np.mean(labels[nearest] == labels[100:]) - 0.05


@both_classifiers
def test_one_set_under_two_labels(classifier):
    labels = np.append(np.arange(12) % 3, [4, 3])
    sets = make_sets(labels[:13])
    sets.append(sets[-1])
    _, scores = classify(sets, labels, sets, FitOptions(classifier=classifier, kernels=QUICK), top=6)
    assert scores.ranking.shape == (14, 5)
    np.testing.assert_array_equal(scores.best[:12], labels[:12])
    np.testing.assert_array_equal(scores.probabilities().argmax(axis=1), scores.best)
    np.testing.assert_allclose(scores.probabilities().max(axis=1), scores.confidence, rtol=1e-5)
    assert set(scores.ranking[12, :2]) == {3, 4}
    if classifier == "klda":
        np.testing.assert_array_equal(scores.ranking[12:, :2], [[3, 4], [3, 4]])


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 0, 1, 1, 2, 2]])
def test_classes_made_of_the_same_sets_tie(labels):
    sets = make_sets([0, 1]) * (len(labels) // 2)
    _, scores = classify(sets, labels, sets, FitOptions(kernels=QUICK))
    assert not scores.table.any()
    assert not scores.best.any()


def test_retraining_keeps_landmarks_and_knows_new_classes():
    labels = np.append(np.arange(40) % 4, [4, 4, 4])
    sets, fit_options = make_sets(labels), FitOptions(kernels=QUICK, landmarks=12)
    before = fit_model(source_of(sets[:40]), labels[:40], fit_options)
    kept = before.landmarks[::-1][:10]
    landmarks = choose_landmarks(source_of(sets), labels, fit_options, kept)
    np.testing.assert_array_equal(landmarks[:10], kept)
    np.testing.assert_array_equal(labels[landmarks[10:]][-1], 4)
    after = train(source_of(sets), labels, before.learned, landmarks, fit_options)
    np.testing.assert_array_equal(after.score(raw_rows(after, sets, sets[40:])).best, 4)


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_any_small_gallery_fits_or_is_refused(seed):
    """Any mix of class sizes, copies, groups, single frames and limits, on the paths of large galleries too."""
    random = np.random.default_rng(seed)
    g = random.integers(2, 30)
    labels = random.integers(random.integers(2, 20), size=g)
    made = make_sets(labels, seed, width=3, frames=(1, 4))
    sets = [made[i] for i in np.where(random.random(g) < 0.2, 0, np.arange(g))]
    groups = [None, random.choice(["", "a", "b", "c"], size=g)][random.integers(2)]
    limits = {"calibration.sets": random.choice([2, 6, 99]), "sample.sets": random.choice([4, 99])}
    classifier, landmarks = [("klda", 2), ("klda", 5), ("klda", 99), ("svm", 99)][random.integers(4)]
    fit_options = FitOptions(
        str(random.choice(list(METHODS))), classifier, "mean,affine,smk", None, landmarks, 0, limits
    )
    try:
        with mock.patch.object(training, "_DOWNDATE_SETS", 0), np.errstate(invalid="raise", divide="raise"):
            model = fit_model(source_of(sets), labels, fit_options, groups)
    except InputError:
        chosen = choose_landmarks(source_of(sets), labels, fit_options)
        sample = learning_sample(source_of(sets).digests, labels, fit_options.settings, 0)
        assert (
            any(len({sets[i].tobytes() for i in part}) == 1 for part in (chosen, sample))
            or len(set(labels)) == 1
        )
        return
    scores = model.score(raw_rows(model, sets, sets), top=3, nearest=3)
    assert np.isfinite(scores.table).all()
    assert np.isfinite(
        [value for each in model.calibration.limits for value in (*each.genuine, *each.strangers)]
    ).all()
    np.testing.assert_array_equal(model.classes[scores.probabilities().argmax(axis=1)], scores.best)
