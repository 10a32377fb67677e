import inspect
import re

import numpy as np
import pytest

import distkernels as dk
from distkernels.commands import COMMANDS
from tests.galleries import QUICK, ingest_gallery, make_gallery


@pytest.fixture
def paths(client, tmp_path):
    ingest_gallery(client, tmp_path / "store", 3, 3)
    client.fit(tmp_path / "store", tmp_path / "index", kernels=QUICK)
    return tmp_path / "store", tmp_path / "index"


def test_methods_take_the_options_that_commands_share(client, paths):
    store, index = paths
    sets, labels, names = make_gallery(3, 3)
    shared = {"seed": 1, "workers": 0, "scheduler": None, "device": "cpu"}
    assert client.ingest(sets, store, labels=labels, names=names, **shared).unchanged == 9
    assert client.classify(index, sets, **shared).labels == labels


def test_one_call_may_say_where_it_runs(paths, tmp_path):
    with dk.Client(workers=2, jobs=tmp_path / "jobs") as client:
        client.reindex(paths[1], workers=0)
        client.submit("reindex", paths[1], workers=0).result()
        assert [record.place for record in client.jobs()] == [{"workers": 0}] * 2


@pytest.mark.parametrize("detach", [False, True])
def test_a_mistyped_option_is_refused_before_a_job_exists(tmp_path, detach):
    with dk.Client(jobs=tmp_path / "jobs") as client:
        with pytest.raises(dk.InputError, match="did you mean 'max_kernels'"):
            client.fit("store", "index", max_kernel=2, detach=detach)
        with pytest.raises(dk.InputError, match="did you mean 'prune'"):
            client.reindex("index", source="photos", prun=True, detach=detach)
        assert not client.jobs()


def test_arrays_in_place_of_a_store_leave_no_record_to_block_an_erasure(paths, tmp_path):
    with dk.Client(jobs=tmp_path / "jobs") as client:
        with pytest.raises(dk.InputError, match="takes a path as its store, not this list"):
            client.fit(*make_gallery(3, 3)[:2])
        assert not client.jobs()
        assert client.gc(paths[0], keep=1).kept == [1]


def test_editors_see_the_public_names():
    declared = re.findall(r"\b(\w+) as \1\b", inspect.getsource(dk))
    assert sorted(declared) == dk.__all__ and all(getattr(dk, name) for name in declared)


def test_a_number_is_no_scheduler():
    with pytest.raises(dk.InputError, match="workers=4"):
        dk.Client(4)
    with pytest.raises(dk.InputError, match="a dask client or a dask cluster, not this list"):
        dk.Client(["tls://scheduler:8786"])


@pytest.mark.parametrize("classifier", ["klda", "svm"])
def test_under_tied_scores_the_label_leads_the_ranking_and_the_probabilities(client, tmp_path, classifier):
    """Classes a and b are made of the same sets."""
    twins, others = np.reshape(np.array(make_gallery(2, 3)[0], object), (3, 2)).T
    sets, labels = [*twins, *twins, *others], list("bbbaaaccc")
    client.ingest(sets, tmp_path / "store", labels=labels)
    client.fit(tmp_path / "store", tmp_path / "index", kernels=QUICK, classifier=classifier)
    result = client.classify(tmp_path / "index", list(twins), top=3)
    assert result.labels == [each["top"][0]["label"] for each in result.predictions]
    model = dk.SKLClassifier(kernels=QUICK, classifier=classifier).fit(sets, labels)
    likeliest = model.classes_[model.predict_proba(list(twins)).argmax(axis=1)]
    assert list(likeliest) == list(model.predict(list(twins))) == result.labels
    if classifier == "klda":
        assert all(each["top"][0]["score"] == each["top"][1]["score"] for each in result.predictions)
        assert result.labels == ["a"] * 3


def test_every_command_names_an_empty_store(client, paths, tmp_path):
    store, index = paths
    client.remove(store, make_gallery(3, 3)[2])
    for call in (
        ("gram", store, tmp_path / "gram"),
        ("evaluate", store),
        ("classify", index, store),
        ("reindex", index),
    ):
        with pytest.raises(dk.InputError, match="is empty"):
            client.run(*call)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_method_shows_the_options_of_its_command_line(command):
    from typer.main import get_command

    from distkernels.cli import app

    signature = inspect.signature(getattr(dk.Client, command))
    of_the_command = {each.name for each in get_command(app).commands[command].params} - {"json", "debug"}
    assert of_the_command <= signature.parameters.keys()
    assert all(each.kind != each.VAR_KEYWORD for each in signature.parameters.values())
    assert COMMANDS[command].result.rpartition(":")[2] in str(signature.return_annotation)
