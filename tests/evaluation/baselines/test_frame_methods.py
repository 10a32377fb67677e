import csv

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import cosine_similarity

from distkernels.errors import InputError
from distkernels.evaluation.baselines import frames
from distkernels.evaluation.command import evaluate
from distkernels.evaluation.method import Gallery, Probes
from distkernels.matrices.memory import MemorySource
from distkernels.runtime.executors import Runtime
from distkernels.sets import Sets
from distkernels.store.selection import Selection
from tests.evaluation.evaluating import made_up, stored


def answers(method, gallery, labels, probes):
    """The sets' first five values are one feature, and the rest another."""
    parts = {"a": slice(5), "b": slice(5, None)}
    features = {name: Sets.stack([X[:, part] for X in gallery + probes]) for name, part in parts.items()}
    source, enrolled = MemorySource(Selection.in_memory(features)), np.arange(len(gallery))
    fitted = method.fit(Gallery(source.subset(enrolled), np.array(labels), None, None), [])
    return fitted.answer(Probes(source, len(gallery) + np.arange(len(probes)), enrolled))


@pytest.mark.filterwarnings("ignore:Only one sample")
@pytest.mark.parametrize(
    ("n_classes", "sizes", "width"), [(4, (2, 30), 12), (2, (2, 9), 12), (5, (1, 2), 40), (20, (1, 5), 8)]
)
def test_frame_lda_ranks_classes_as_the_script_does(n_classes, sizes, width, monkeypatch):
    monkeypatch.setattr(frames, "_RUN_VALUES", 200)
    gallery, labels = made_up(n_classes, 4, noise=3, frames=sizes, width=width)
    gallery, labels = [gallery[0][:1], *gallery[4:]], labels[3:]  # the first class has one frame
    probes = made_up(n_classes, 20, noise=3, frames=sizes, width=width, seed=1)[0]
    lda = LinearDiscriminantAnalysis("lsqr", 0.1, priors=np.full(n_classes, 1 / n_classes))
    lda.fit(np.concatenate(gallery, dtype=float), np.repeat(labels, list(map(len, gallery))))
    sums = np.array([lda.decision_function(X.astype(float)).sum(axis=0) for X in probes])
    sums = np.column_stack([0 * sums, sums]) if n_classes == 2 else sums

    scores = answers(frames.FrameLda(), gallery, labels, probes).class_scores
    assert np.array_equal(scores.argsort(axis=1), sums.argsort(axis=1))
    ours = -0.5 * scores**2 * [[len(X)] for X in probes]
    assert ours - ours[:, :1] == pytest.approx(sums - sums[:, :1], abs=1e-6)


def test_frame_lda_takes_the_nearest_frame_where_no_class_has_two():
    gallery = list(np.eye(8, dtype=np.float32)[:3, None])
    found = answers(frames.FrameLda(), gallery, [0, 1, 2], [gallery[2] + 0.1, gallery[0] - 0.1])
    assert found.class_scores.argmax(axis=1).tolist() == [2, 0]


def test_mean_cosine_scores_a_class_as_its_nearest_mean():
    (gallery, labels), probes = made_up(3, 4, frames=(1, 9)), made_up(3, 2, seed=1)[0]
    probes.append(0 * probes[0])
    cosines = cosine_similarity(*([X.mean(axis=0) for X in sets] for sets in (probes, gallery)))
    found = answers(frames.MeanCosine(), gallery, labels, probes)
    assert found.set_scores == pytest.approx(cosines, abs=1e-6)
    assert found.class_scores == pytest.approx(cosines.reshape(-1, 3, 4).max(axis=2), abs=1e-6)


def test_a_report_and_a_dry_run_need_no_kernel(tmp_path):
    store, options = stored(tmp_path / "s", *made_up(3, 4)), {"method": "frame-lda,mean-cosine", "repeats": 2}
    planned = evaluate(Runtime(dry_run=True), store, **options)
    assert planned.pairs == 0 < planned.seconds
    assert evaluate(Runtime(), store, report=tmp_path / "r.html", **options).pairs_computed == 0
    page = (tmp_path / "r.html").read_text()
    assert page.count("<h2>Gram matrix") == 2 and "Kernels and their weights" not in page


def test_frames_too_wide_are_refused_if_the_method_was_named(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_WIDTH", 11)
    store = stored(tmp_path / "s", *made_up(2, 4))
    with pytest.raises(InputError, match=r"frame-lda cannot run.*takes at most 11 values a frame, not 12"):
        evaluate(Runtime(dry_run=True), store, method="frame-lda")
    assert "frame-lda" not in evaluate(Runtime(), store, method="all", repeats=1).methods


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("protocol", [{"leave_one_out": True}, {"open_set": 0.25, "repeats": 3}])
def test_balanced_accuracy_is_that_of_scikit_learn(tmp_path, protocol):
    sets, labels = made_up(4, 12, noise=6)
    store = stored(tmp_path / "s", sets[9:-8], labels[9:-8])
    result = evaluate(Runtime(), store, method="mean-cosine", splits_output=tmp_path / "s.csv", **protocol)
    with open(tmp_path / "s.csv", encoding="utf-8-sig") as file:
        tried = [(row["label"], row["mean-cosine"]) for row in csv.DictReader(file) if row["side"] == "probe"]
    [row] = result.rows()
    assert row["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(*zip(*tried, strict=True)))
    assert row["balanced_accuracy"] != pytest.approx(row["accuracy"])
