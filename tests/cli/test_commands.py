import json
import subprocess
import sys

import numpy as np
import pytest

from tests.galleries import QUICK, make_gallery


def distkernels(*words, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "distkernels", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done


def as_json(*words):
    return json.loads(distkernels(*words, "--json").stdout)


def pack(path, sets, labels, names):
    offsets = np.cumsum([0, *map(len, sets)])
    np.savez(path, frames=np.concatenate(sets), offsets=offsets, labels=labels, names=names)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    sets, labels, names = make_gallery()
    pack(folder / "gallery.npz", sets, labels, ["[red]\x1b[2J", *names[1:]])
    pack(folder / "probes.npz", *make_gallery(per_class=1, first=9))
    distkernels("ingest", folder / "gallery.npz", folder / "store")
    distkernels("fit", folder / "store", folder / "index", "--kernels", QUICK)
    return folder


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "distkernels", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and "classify" in done.stdout
    assert not loaded & {
        "numpy",
        "scipy",
        "numba",
        "zarr",
        "dask",
        "distributed",
        "sklearn",
        "fsspec",
        "torch",
    }


def test_classifying_loads_neither_dask_nor_scikit_learn_nor_torch(folder):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "distkernels",
        "classify",
        folder / "index",
        folder / "probes.npz",
    ]
    loaded = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "numpy" in loaded and not loaded & {"distributed", "sklearn", "torch"}


def test_json_has_the_documented_keys(folder):
    store, index = folder / "store", folder / "index"
    computed = {"pairs_computed", "pairs_reused", "seconds"}
    ingested = as_json("ingest", folder / "gallery.npz", store)
    assert ingested.keys() >= {"sets", "frames", "added", "replaced", "removed", "unchanged", "generation"}
    assert as_json("gram", store, folder / "gram", "--kernels", "mean").keys() >= computed
    assert as_json("reindex", index).keys() >= computed | {"generation", "weights"}
    described = as_json("info", index)
    assert (
        described.items()
        >= {"kind": "index", "sets": 20, "classes": 4, "features": {"vectors": 12}, "generation": 1}.items()
    )
    assert sum(described["weights"].values()) == pytest.approx(1)
    answer = as_json("classify", index, folder / "probes.npz", "--top", 2)
    assert answer["accuracy"] == 1
    assert answer["predictions"][0].keys() >= {"set", "label", "score", "confidence", "known", "top"}
    assert [entry.keys() for entry in answer["predictions"][0]["top"]] == [{"label", "score"}] * 2


def test_a_repeated_list_adds_up(folder):
    words = ("--kernels", "mean,subspace", "--kernels", "logeuclid")
    arrays = as_json("gram", folder / "store", folder / "three", *words)["arrays"]
    assert set(arrays) == {"vectors/mean", "vectors/subspace", "vectors/logeuclid"}


def test_awkward_labels_stay_distinct_in_json(tmp_path):
    sets, _, names = make_gallery(7, 2)
    labels = ["007", "7", "Zoë", "a/b", "NA", "=1+1", "<b>"] * 2
    distkernels("ingest", pack(tmp_path / "sets.npz", sets, labels, names), tmp_path / "store")
    distkernels("fit", tmp_path / "store", tmp_path / "index", "--kernels", QUICK)
    predictions = as_json("classify", tmp_path / "index", tmp_path / "store")["predictions"]
    assert [each["label"] for each in predictions] == labels


def test_names_reach_the_terminal_as_text(folder):
    printed = distkernels("classify", folder / "index", folder / "store").stdout
    assert "[red]\\x1b[2J" in printed and "\x1b" not in printed


def test_the_table_counts_its_answers_and_marks_mistakes(folder, tmp_path):
    sets, labels, names = make_gallery(per_class=1, first=9)
    probes = pack(
        tmp_path / "p.npz", [*sets, 1000 + sets[0]], [labels[1], *labels[1:], "other"], [*names, "far"]
    )
    known = [each["known"] for each in as_json("classify", folder / "index", probes)["predictions"]]
    lines = distkernels("classify", folder / "index", probes).stdout.splitlines()
    assert [f"is {labels[1]}" in line for line in lines[1:5]] == [True, False, False, False]
    assert (
        known[-1] is False
        and lines[6] == f"{known.count(True)} known, {known.count(None)} unsure, 1 stranger."
    )


def test_a_dry_run_prints_the_plan_and_writes_nothing(folder):
    printed = distkernels("fit", folder / "store", folder / "planned", "--dry-run", "--workers", 2).stdout
    assert [line.split()[0] for line in printed.splitlines()] == [
        "pairs",
        "tasks",
        "memory",
        "storage",
        "time",
    ]
    assert "630" in printed and not (folder / "planned").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["info", "{}/nowhere"], "nowhere does not exist"),
        (["fit", "{}/index", "{}/other"], "is an index; give a store"),
        (["fit", "{}/store", "{}/other", "--set", "dmk.anchor=5"], "did you mean 'dmk.anchors'"),
        (["gram", "{}/store", "{}/other", "--kernels", "hog/mean"], "no feature 'hog'"),
        (
            ["gram", "{}/store", "{}/other", "--workers", "1", "--scheduler", "tcp://127.0.0.1:1"],
            "give one of them",
        ),
        (["classify", "{}/index", "{}/store", "--top", "0"], "--top must be at least 1"),
        (["classify", "{}/index", "{}/store", "--set", "svm.c=1"], "give --set to `fit`"),
        (["remove", "{}/store", "--label", "c1", "--label", "c2"], "takes one label"),
        (["gc", "{}/store", "--keep", "0"], "--keep must be at least 1"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(folder, words, message):
    done = distkernels(*(word.format(folder) for word in words), status=2)
    assert message in done.stderr and "Traceback" not in done.stderr and not done.stdout


def test_debug_shows_the_traceback(folder):
    assert "Traceback" in distkernels("info", folder / "nowhere", "--debug", status=2).stderr


def test_upkeep_commands_say_what_they_did(tmp_path, folder):
    store = tmp_path / "store"
    assert "Added 20" in distkernels("ingest", folder / "gallery.npz", store).stdout
    assert "--relearn" in distkernels("remove", store, "c1/s1", "--label", "c2").stdout
    assert "content of generation 1" in distkernels("rollback", store).stdout
    assert "Generations kept: 3" in distkernels("gc", store, "--keep", 1).stdout
    assert "vectors 12" in distkernels("info", store).stdout
    assert "sound" in distkernels("verify", store).stdout


def test_the_learned_weights_matter_in_the_demo():
    result = as_json("demo")
    assert result["accuracy"] >= result["accuracy_with_equal_weights"] + 0.05
    assert result["accuracy"] > 0.7 and 0 in result["weights"].values()
