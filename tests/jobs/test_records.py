import json
import logging
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import distkernels as dk
from distkernels.errors import redacted
from distkernels.jobs import recorder, retention
from distkernels.jobs.records import JobRecords
from distkernels.progress import Progress
from tests.gates import N_PAIRS, write_sets
from tests.services import PATIENCE


def test_a_call_leaves_a_record_with_absolute_paths(client, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = client.fit(store, "index.zarr", kernels=("mean",), seed=np.int64(3))
    (record,) = client.jobs()
    assert (record.command, record.state, record.error) == ("fit", "done", None)
    paths = {"store": str(store), "index": str(tmp_path / "index.zarr")}
    assert record.settings == paths | {"kernels": ["mean"], "seed": 3, "device": "cpu"}
    assert record.summary["pairs_computed"] == fitted.pairs_computed >= N_PAIRS
    assert 0 < sum(record.timings.values()) <= record.seconds + 0.01
    assert client.job(record.job).result() == fitted


@pytest.mark.parametrize("command", ["ingest", "gram", "classify", "evaluate", "reindex"])
def test_every_result_comes_back_from_its_record(client, store, tmp_path, command):
    index = tmp_path / "index.zarr"
    client.fit(store, index, kernels="mean")
    paths, options = {
        "ingest": ((store.parent / "sets.npz", tmp_path / "new.zarr"), {}),
        "gram": ((store, tmp_path / "gram.zarr"), {"kernels": "mean"}),
        "classify": ((index, store), {"top": 2}),
        "evaluate": ((store,), {"kernels": "mean", "repeats": 2}),
        "reindex": ((index,), {"source": store.parent / "sets.npz"}),
    }[command]
    result = client.run(command, *paths, **options)
    restored = client.job(client.jobs(limit=1)[0].job).result()
    assert type(restored) is type(result)
    assert restored.to_dict() == json.loads(json.dumps(result.to_dict()))


def test_a_dry_run_is_no_job(client, store, tmp_path, records):
    assert client.fit(store, tmp_path / "index.zarr", kernels="mean", dry_run=True, detach=True).pairs
    assert not records.exists()


def test_a_failure_is_recorded_and_raised_again(client, tmp_path):
    with pytest.raises(dk.InputError, match="does not exist"):
        client.fit(tmp_path / "absent.zarr", tmp_path / "index.zarr")
    (record,) = client.jobs(state="failed")
    job = client.job(record.job)
    assert "absent.zarr does not exist" in record.error
    assert any(record.error in line for line in job.logs())
    with pytest.raises(dk.InputError, match=f"Job {job.id} failed.*does not exist"):
        job.result()


def test_a_failed_job_can_be_resumed_once_its_cause_is_mended(client, tmp_path):
    with pytest.raises(dk.InputError):
        client.ingest(tmp_path / "sets.npz", tmp_path / "store.zarr")
    write_sets(tmp_path / "sets.npz")
    job = client.resume(client.jobs()[0].job)
    assert (job.result().added, job.record().attempt, job.record().error) == (32, 2, None)
    assert client.resume(job.id).record().attempt == 2


def test_arrays_and_their_names_stay_out(client, tmp_path, records):
    sets = [np.full((2, 3), 1234.5), np.full((2, 4), 1234.5)]
    client.ingest(sets[:1], tmp_path / "store.zarr", names=["Zoë"], labels=["guest"])
    written = b"".join(file.read_bytes() for file in records.rglob("*.*"))
    assert not any(text in written for text in (b"1234.5", b"Zo", b"guest"))
    with pytest.raises(dk.InputError):
        client.ingest(sets, tmp_path / "store.zarr")
    with pytest.raises(dk.InputError, match="does not hold its 'source'"):
        client.resume(client.jobs()[0].job)
    with pytest.raises(dk.InputError, match="ingest the arrays first"):
        client.submit("ingest", sets, tmp_path / "store.zarr")


def test_records_are_private(client, store, tmp_path, records):
    client.gram(store, tmp_path / "gram.zarr", kernels="mean")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [records, *records.rglob("*")]}
    assert modes == {0o600, 0o700}


def test_a_foreground_job_needs_no_state_folder(store, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.delenv("DISTKERNELS_JOBS")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with dk.Client(workers=0) as client:
        assert client.fit(store, tmp_path / "index.zarr", kernels="mean").generation == 1
        assert "has no record" in caplog.text
        assert client.gc(tmp_path / "index.zarr", keep=1).kept == [1]
        with pytest.raises(dk.StorageError):
            client.submit("reindex", tmp_path / "index.zarr")


def test_each_log_has_its_own_messages_and_the_program_sees_no_more_than_before(tmp_path, caplog):
    together = threading.Barrier(3)

    class Talker(Progress):
        def start(self, stage, total):
            together.wait(PATIENCE)
            logging.getLogger("distkernels").info("I am %s.", threading.current_thread().name)

    def ingest(name):
        threading.current_thread().name = name
        with dk.Client(workers=0, progress=Talker()) as client:
            client.ingest(write_sets(tmp_path / f"{name}.npz"), tmp_path / name)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(ingest, "abc"))
    assert not caplog.records
    assert logging.getLogger("distkernels").level == logging.NOTSET
    client = dk.Client(workers=0)
    logs = {record.settings["store"][-1]: "".join(client.job(record.job).logs()) for record in client.jobs()}
    for name in "abc":
        assert {each for each in "abc" if f"I am {each}." in logs[name]} == {name}


def test_a_silent_driver_on_another_host_is_lost(client, store, tmp_path, records):
    client.gram(store, tmp_path / "gram.zarr", kernels="mean")
    (done,) = client.jobs()
    running = replace(done, state="running", ended=None, process=done.process | {"host": "elsewhere"})
    for silence, state in ((30, "running"), (90, "lost")):
        heartbeat = (datetime.now(UTC) - timedelta(seconds=silence)).isoformat()
        JobRecords.at(records).save(replace(running, heartbeat=heartbeat))
        assert client.job(done.job).status() == state
    with pytest.raises(dk.JobError, match="lost its driver"):
        client.job(done.job).result()
    assert client.job(done.job).cancel() == "cancelled"


def test_a_loop_evicts_its_own_records_and_nothing_else(client, store, tmp_path, records, monkeypatch):
    monkeypatch.setattr(retention, "KEEP", 10)
    with pytest.raises(dk.InputError):
        client.reindex(tmp_path / "absent.zarr")
    (records / "notes.txt").write_text("mine")
    for _ in range(25):
        client.ingest(store.parent / "sets.npz", tmp_path / "store.zarr")
    assert 10 <= len(client.jobs()) <= 11
    assert client.jobs()[-1].state == "failed"
    assert (records / "notes.txt").exists()


def test_a_large_result_of_a_foreground_job_is_not_kept(client, store, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "_FOREGROUND_RESULT_BYTES", 1000)
    client.fit(store, tmp_path / "index.zarr", kernels="mean")
    result = client.classify(tmp_path / "index.zarr", store)
    job = client.job(client.jobs()[0].job)
    assert job.record().summary["accuracy"] == result.accuracy
    with pytest.raises(dk.JobError, match="went to the caller"):
        job.result()


def test_a_damaged_record_is_named_and_spoils_no_listing(client, store, tmp_path, records):
    for _ in range(2):
        client.gram(store, tmp_path / "gram.zarr", kernels="mean")
    newer, older = client.jobs()
    (records / older.job / "1.json").write_text("")
    assert client.jobs() == [newer]
    with pytest.raises(dk.IntegrityError, match=older.job):
        client.job(older.job)


@pytest.mark.parametrize("id", ["", "..", "../store.zarr", "20270101-000000-00000000"])
def test_an_unknown_job_is_bad_input(client, id):
    with pytest.raises(dk.InputError, match="There is no job"):
        client.job(id)


def test_bad_submissions_are_refused_at_once(client, records):
    with pytest.raises(dk.InputError, match="did you mean 'reindex'"):
        client.submit("reindx", "index.zarr")
    with pytest.raises(dk.InputError, match="takes store and index"):
        client.submit("fit", "store.zarr")
    with pytest.raises(dk.InputError, match="put those in the environment") as caught:
        client.submit("reindex", "s3://name:hunter2hunter2@bucket/index.zarr")
    assert "hunter2" not in str(caught.value)
    assert not records.exists()


def test_secrets_are_cut_from_messages():
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    text = f"{secret} at http://me:pw@127.0.0.1/a with Credential=AKID/1, Signature=00ff for s3://bucket/a@b"
    assert (
        redacted(text)
        == "*** at http://***@127.0.0.1/a with Credential=***, Signature=*** for s3://bucket/a@b"
    )
