import csv
import json

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist

from distkernels.errors import InputError
from distkernels.evaluation import plan as evaluate_plan, runner as evaluate_split
from distkernels.evaluation.command import evaluate
from distkernels.evaluation.named_methods import ALL
from distkernels.kernels.match import Dmk
from distkernels.learn.options import FitOptions
from distkernels.learn.pipeline import fit_model
from distkernels.learn.projection import Projection
from distkernels.matrices.memory import MemorySource
from distkernels.parts import SetParts
from distkernels.runtime.executors import Runtime, Threads
from distkernels.sets import Sets
from distkernels.store.selection import Selection
from tests.evaluation.evaluating import made_up, stored
from tests.reference.kernels import pairwise

SETS, LABELS = made_up(4, 6, noise=2.5)
QUICK = {"kernels": "mean,subspace,logeuclid", "repeats": 3}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("evaluate") / "store.zarr", SETS, LABELS)


def read(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def sides(rows, split, side):
    return [int(row["set"][1:]) for row in rows if (row["split"], row["side"]) == (str(split), side)]


def figures(result):
    keys = "accuracy", "mean_average_precision", "equal_error_rate", "confidence", "known"
    return pytest.approx([row[key] for row in result.rows() for key in keys], abs=1e-3)


def test_every_method_finds_plain_classes(tmp_path):
    result = evaluate(
        Runtime(), stored(tmp_path / "s", *made_up(3, 6, noise=0.1, width=30)), method="all", repeats=2
    )
    assert list(result.methods) == ALL
    for name, found in json.loads(json.dumps(result.to_dict(), allow_nan=False))["methods"].items():
        assert found["accuracy"] >= 0.85, name
        assert found["accuracy"] == pytest.approx(np.mean(found["splits"])) == found["cmc"][0]
        assert found["interval"][0] < found["accuracy"] <= found["interval"][1]
    assert sum(result.methods["dmk"]["weights"].values()) == pytest.approx(1)
    assert [row["label"] for row in result.methods["skl"]["per_class"]] == [0, 1, 2]
    assert list(result.to_pandas()["method"]) == ALL
    assert "<td>mkldr</td>" in result._repr_html_()


def test_shuffled_labels_score_at_chance_under_every_method(tmp_path):
    store = stored(tmp_path / "s", *made_up(5, 16, noise=0.3, frames=(5, 8)))
    options = {"method": "all", "folds": 2, "shuffle_labels": True, "settings": ["mkldr.rounds=3"]}
    results = [evaluate(Runtime(), store, seed=seed, **options) for seed in range(2)]
    for name in ALL:
        assert np.mean([result.methods[name]["accuracy"] for result in results]) == pytest.approx(
            0.2, abs=0.12
        ), name


@pytest.mark.parametrize(
    ("method", "classifier", "per_class", "settings"),
    [
        ("skl", "klda", 3, {}),
        ("dmk", "svm", 3, {}),
        ("skl", "klda", 1, {}),
        ("skl", "klda", 3, {"projection.width": 6}),
    ],
)
def test_a_split_gives_what_fitting_on_its_gallery_alone_gives(
    store, tmp_path, method, classifier, per_class, settings
):
    options = {"method": method, "classifier": classifier, "settings": settings}
    result = evaluate(
        Runtime(), store, gallery_per_class=per_class, repeats=2, splits_output=tmp_path / "s.csv", **options
    )
    rows, confidences = read(tmp_path / "s.csv"), []
    for split in (1, 2):
        gallery, probes = sides(rows, split, "gallery"), sides(rows, split, "probe")
        batches = [{"vectors": Sets.stack([SETS[i] for i in part])} for part in (gallery, probes)]
        model = fit_model(
            MemorySource(Selection.in_memory(batches[0])), np.take(LABELS, gallery), FitOptions(**options)
        )
        both, asked = MemorySource(Selection.in_memory(*batches)), len(gallery) + np.arange(len(probes))
        traits = model.calibration.extent.traits_in(both, SetParts.of(asked))
        scores = model.score(both.matrices(model.learned.kernels, asked, model.landmarks, ""), traits=traits)
        given = [int(row[method]) for row in rows if (row["split"], row["side"]) == (str(split), "probe")]
        assert given == scores.best.tolist()
        assert result.methods[method]["splits"][split - 1] == pytest.approx(
            np.mean(scores.best == np.take(LABELS, probes))
        )
        confidences.append(scores.confidence.mean())
    assert result.methods[method]["confidence"] == pytest.approx(np.mean(confidences), abs=2e-3)


def test_comparison_methods_match_their_plain_forms(store, tmp_path):
    evaluate(Runtime(), store, method="ahisd,sanp,mmd,cdl,gda", repeats=1, splits_output=tmp_path / "s.csv")
    rows = read(tmp_path / "s.csv")
    gallery, probes = sides(rows, 1, "gallery"), sides(rows, 1, "probe")
    labels, g = np.take(LABELS, gallery), len(gallery)
    V, H = (labels[:, None] == labels) / 3, np.eye(g) - 1 / g
    distances = {
        method: pairwise(kernel, [SETS[i] for i in probes], [SETS[i] for i in gallery])
        for method, kernel in [("ahisd", "affine"), ("sanp", "sanp"), ("mmd", "manifold")]
    }

    covariances = [np.cov(X.T) for X in SETS]
    logs = np.array([linalg.logm(C + 1e-3 * np.trace(C) * np.eye(12)).ravel() for C in covariances])
    K = logs @ logs[gallery].T
    C = H @ K[gallery] @ H
    A = linalg.eigh(C @ V @ C, C @ C + 0.01 * np.eye(g))[1][:, -3:]
    A /= np.sqrt(np.diag(A.T @ K[gallery] @ A))
    distances["cdl"] = cdist(K[probes] @ A, K[gallery] @ A)

    bases = [np.linalg.svd(X.astype(float))[2][:4] for X in SETS]
    K = np.array([[np.square(Y @ bases[j].T).sum() for j in gallery] for Y in bases])
    S = K[gallery] @ (np.eye(g) - V) @ K[gallery]
    A = linalg.eigh(K[gallery] @ (V - 1 / g) @ K[gallery], S + 1e-3 * np.trace(S) / g * np.eye(g))[1][:, -3:]
    distances["gda"] = cdist(K[probes] @ A, K[gallery] @ A)

    for method, D in distances.items():
        assert [int(row[method]) for row in rows if row["side"] == "probe"] == labels[
            D.argmin(axis=1)
        ].tolist(), method


def test_chisd_breaks_ties_between_meeting_hulls_by_their_means(tmp_path):
    sets = [np.array([[centre - 9.0], [centre + 9.0]]) for centre in (0, 0.1, 0.2, 3, 3.1, 3.2)]
    result = evaluate(
        Runtime(), stored(tmp_path / "s", sets, list("aaabbb")), method="chisd", leave_one_out=True
    )
    assert result.methods["chisd"]["splits"] == [1] * 6


def test_each_distance_is_computed_once_however_many_splits_and_methods(store):
    result = evaluate(Runtime(), store, method="skl,average,gda,subspace", **QUICK | {"repeats": 9})
    assert result.pairs_computed == 4 * 24 * 25 // 2  # `subspace` abstains in a pool, and not by itself
    with_halves = evaluate(Runtime(), store, gallery_per_class=1, kernels="mean,subspace", repeats=30)
    assert with_halves.pairs_computed <= 2 * 72 * 73 // 2


def test_anchors_and_projections_see_the_gallery_alone_and_once_a_split(store, tmp_path, monkeypatch):
    seen, fit_anchors, fit_projection = [], Dmk.fit, Projection.fit
    monkeypatch.setattr(
        Dmk, "fit", lambda self, sets, seed: seen.append(len(sets)) or fit_anchors(self, sets, seed)
    )
    monkeypatch.setattr(
        Projection, "fit", lambda self, X, seed: seen.append(X.sum()) or fit_projection(self, X, seed)
    )
    options = {"kernels": "mean,dmk", "settings": ["projection.width=6"], "splits_output": tmp_path / "s.csv"}
    evaluate(Runtime(Threads(1)), store, method="skl,dmk,average", repeats=2, **options)
    totals = [
        sum(SETS[i].sum() for i in sides(read(tmp_path / "s.csv"), split, "gallery")) for split in (1, 2)
    ]
    assert seen == pytest.approx([totals[0], 12, totals[1], 12], abs=1e-2)


def test_order_threads_table_and_blocks_do_not_change_the_figures(store, tmp_path, monkeypatch):
    options = {"method": "skl,cdl,ahisd", **QUICK}
    expected = evaluate(Runtime(Threads(1)), store, **options)
    backwards = stored(tmp_path / "s", SETS[::-1], LABELS[::-1], names=[f"s{i:04}" for i in range(24)][::-1])
    assert figures(evaluate(Runtime(Threads(2)), backwards, **options)).expected == figures(expected)
    monkeypatch.setattr(evaluate_plan, "MAX_SHARED_BYTES", 0)
    monkeypatch.setattr(evaluate_plan, "MAX_TASK_BYTES", 0)
    monkeypatch.setattr(evaluate_split, "BLOCK_PAIRS", 5)
    apart = evaluate(Runtime(), store, **options)
    assert apart.pairs_computed > expected.pairs_computed
    assert figures(apart).expected == figures(expected)


def test_fixed_probes_with_strangers_and_a_leak(tmp_path):
    sets, labels = made_up(4, 4, noise=0.2)
    gallery = stored(tmp_path / "g", sets[4:], labels[4:])
    new, new_labels = made_up(4, 2, noise=0.2, seed=1)
    probes = stored(tmp_path / "p", [*new, sets[5]], [*map(str, new_labels), "1"])
    result = evaluate(Runtime(), gallery, probes=probes, kernels="mean,subspace")
    found = result.methods["skl"]
    assert (found["splits"], found["std"]) == ([1], 0)
    assert [(row["label"], row["trials"]) for row in found["per_class"]] == [(1, 3), (2, 2), (3, 2)]
    assert found["open_set"]["auc"] > 0.8
    assert "copy or their own group in the gallery: 1" in result.notes[0]
    assert "up to 2 a split" in result.notes[1]

    with pytest.raises(InputError, match="has 5 values in 'vectors'"):
        evaluate(Runtime(), gallery, probes=stored(tmp_path / "narrow", *made_up(2, 1, width=5)))
    with pytest.raises(InputError, match="No probe has a label of the gallery"):
        evaluate(Runtime(), gallery, probes=stored(tmp_path / "other", new[:2], ["x", "y"]))
    with pytest.raises(InputError, match="has no label"):
        evaluate(Runtime(), gallery, probes=stored(tmp_path / "bare", new[:2], None))


def test_an_open_set_run_follows_the_threshold(tmp_path):
    store = stored(tmp_path / "s", *made_up(9, 8, noise=0.5))
    options = {"method": "average,ahisd", "open_set": 1 / 3, **QUICK}
    usual, strict = evaluate(Runtime(), store, **options), evaluate(Runtime(), store, threshold=99, **options)
    assert (
        usual.methods["average"]["known"] > 0.85
        and usual.methods["average"]["open_set"]["strangers_flagged"] > 0.6
    )
    assert (
        strict.methods["average"]["known"],
        strict.methods["average"]["open_set"]["strangers_flagged"],
    ) == (0, 1)
    assert usual.methods["ahisd"]["open_set"]["strangers_flagged"] is None


def test_groups_stop_a_leak(tmp_path):
    """Each take is filmed twice, and the labels mean nothing: only meeting the other film can beat chance."""
    sets, takes = made_up(40, 2, noise=0.1)
    labels, options = [take % 4 for take in takes], {"method": "ahisd", "folds": 10}
    assert (
        evaluate(Runtime(), stored(tmp_path / "a", sets, labels), **options).methods["ahisd"]["accuracy"]
        > 0.8
    )
    grouped = stored(tmp_path / "b", sets, labels, groups=[f"take {take}" for take in takes])
    assert evaluate(Runtime(), grouped, **options).methods["ahisd"]["accuracy"] < 0.45


def test_a_method_that_cannot_be_fitted_stops_the_job_only_if_it_was_named(tmp_path):
    store = stored(tmp_path / "s", *made_up(3, 4, frames=(1, 2)))
    result = evaluate(Runtime(), store, method="all", repeats=1, report=tmp_path / "r.html")
    assert set(ALL) - set(result.methods) == {"cdl", "logeuclid", "cholesky"}
    assert result.kernels["vectors/logeuclid"] is None and len(result.notes) == 3
    with pytest.raises(InputError, match=r"Method cdl failed on split 1.*told apart"):
        evaluate(Runtime(), store, method="mean,cdl")


def test_tables_keep_labels_distinct_and_never_as_formulas(tmp_path):
    sets, codes = made_up(5, 2, noise=0.01, frames=(60, 61))
    store = stored(tmp_path / "s", sets, [["007", "7", "=1+1", "NA", "Zoë"][code] for code in codes])
    for _ in range(2):
        evaluate(
            Runtime(),
            store,
            method="gda",
            repeats=1,
            output=tmp_path / "o.csv",
            splits_output=tmp_path / "s.csv",
        )
    rows = read(tmp_path / "s.csv")
    assert sorted(row["gda"] for row in rows if row["side"] == "probe") == ["'=1+1", "007", "7", "NA", "Zoë"]
    assert [(row["method"], row["accuracy"]) for row in read(tmp_path / "o.csv")] == [("gda", "1.0")]


@pytest.mark.parametrize("option", ["report", "output", "splits_output"])
def test_other_files_are_not_overwritten(store, tmp_path, option):
    (tmp_path / "mine").write_text("<!doctype html>\nmine")
    with pytest.raises(InputError, match="will not be overwritten"):
        evaluate(Runtime(), store, **{option: tmp_path / "mine"})
    assert (tmp_path / "mine").read_text() == "<!doctype html>\nmine"


def test_a_dry_run_counts_the_pairs_and_writes_nothing(store, tmp_path):
    options = {"method": "average,dmk", "kernels": "mean,dmk", "repeats": 4, "settings": ["dmk.anchors=3"]}
    planned = evaluate(Runtime(dry_run=True), store, output=tmp_path / "o.csv", **options)
    most_saved = 4 * 3 * 12 * 12  # probes are not compared under an anchor of weight 0
    assert 0 <= planned.pairs - evaluate(Runtime(), store, **options).pairs_computed <= most_saved
    assert planned.seconds > 0 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "skl,mkdlr"}, "no method 'mkdlr'; did you mean 'mkldr'"),
        ({"method": " "}, "list of methods is empty"),
        ({"method": "hog/subspace"}, "no feature 'hog'"),
        ({"features": "hog"}, "no feature 'hog'"),
        ({"settings": ["mkldr.round=3"]}, "did you mean 'mkldr.rounds'"),
        ({"false_accept": 5}, "between 0 and 1"),
        ({"probes": "elsewhere", "folds": 3}, "--probes makes the whole store the gallery"),
        ({"classifier": "svm", "landmarks": 5}, "Method skl cannot run.*landmark"),
        ({"output": "same.csv", "splits_output": "same.csv"}, "two outputs"),
    ],
)
def test_bad_options_are_refused_before_any_work(store, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(Runtime(dry_run=True), store, **options)


def test_a_gallery_too_large_to_hold_is_refused_with_the_remedy(store, monkeypatch):
    monkeypatch.setattr(evaluate_plan, "MAX_SPLIT_BYTES", 1000)
    with pytest.raises(InputError, match=r"past the limit.*--landmarks"):
        evaluate(Runtime(), store)
