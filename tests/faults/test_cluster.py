"""Faults of a cluster of `dask scheduler` and `dask worker` processes."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import psutil
import pytest

import distkernels as dk
from distkernels.runtime.executors import host_memory
from distkernels.runtime.tls import make_certificates
from tests.gates import N_PAIRS, matrix
from tests.services import Command, DaskCluster, ask, kill, run, until


@pytest.fixture
def cluster(installed, tmp_path):
    with DaskCluster(tmp_path / "cluster") as cluster:
        yield cluster


def test_a_detached_driver_runs_on_the_cluster_and_survives_its_worker(
    cluster, client, gate, store, undisturbed, tmp_path
):
    cluster.add_workers(2)
    out = tmp_path / "out.zarr"
    job = client.job(
        ask("gram", store, out, *gate.arguments, "--scheduler", cluster.address, "--detach")["job"]
    )
    gate.waiting(2)  # so the driver has given up its slot
    first = job.record().process["pid"]
    assert first in [worker.pid for worker in cluster.workers]
    psutil.Process(first).kill()
    gate.open()
    assert job.result().pairs_computed < N_PAIRS
    assert job.record().attempt == 2 and job.record().process["pid"] != first
    assert np.array_equal(matrix(out), undisturbed)


def test_a_worker_that_is_drained_hands_its_driver_on(cluster, gate, store, undisturbed, tmp_path):
    cluster.add_workers(1)
    with dk.Client(cluster.address) as client:
        job = client.submit("gram", store, tmp_path / "out.zarr", **gate.options)
    gate.waiting()
    cluster.add_workers(1).workers[0].terminate()
    until(lambda: "Stopping worker" in cluster.workers[0].log.read_text())
    gate.open()
    job.result()
    assert job.record().attempt == 2
    assert np.array_equal(matrix(tmp_path / "out.zarr"), undisturbed)


def test_a_killed_scheduler_is_a_clear_error_and_the_job_resumes_elsewhere(
    cluster, client, gate, store, tmp_path
):
    cluster.add_workers(1)
    index = tmp_path / "index.zarr"
    client.fit(store, index, kernels="mean")
    before = client.classify(index, store)
    with Command("fit", store, index, *gate.arguments, "--scheduler", cluster.address) as driver:
        gate.waiting()
        cluster.scheduler.kill()
        assert driver.finish(status=1)[1].startswith("Error: The scheduler has gone")
    (failed,) = client.jobs(state="failed")
    assert client.classify(index, store) == before

    gate.open()
    assert client.resume(failed.job).result().pairs_reused > 0
    client.fit(store, tmp_path / "afresh.zarr", kernels="gated")
    expected = client.classify(tmp_path / "afresh.zarr", store)
    resumed = client.classify(index, store)
    assert resumed.labels == expected.labels and np.allclose(resumed.scores, expected.scores, atol=1e-4)


def test_a_cluster_that_cannot_run_the_job_says_why(cluster, gate, store, tmp_path, monkeypatch):
    def refusal(store=store, **options):
        with dk.Client(cluster.address, **options) as client, pytest.raises(dk.ClusterError) as caught:
            client.gram(store, tmp_path / "out.zarr", kernels="mean", detach="jobs" in options)
        return str(caught.value)

    with monkeypatch.context() as patch:
        patch.setenv("DISTKERNELS_PATIENCE", "2")
        assert "has no workers" in refusal()

    cluster.add_workers(1)
    dk.Client(workers=0).ingest(store.parent / "sets.npz", "memory://unshared/store.zarr")
    assert "cannot see memory://unshared/store.zarr" in refusal("memory://unshared/store.zarr")
    assert "must see the job records" in refusal(jobs="memory://unshared/jobs")

    for number, (code, expected) in enumerate(
        [
            ("__version__ = '0.0.1'", "runs distkernels 0.0.1"),
            ("raise ImportError", "does not have distkernels"),
        ]
    ):
        (tmp_path / f"site{number}").mkdir()
        (tmp_path / f"site{number}/distkernels.py").write_text(code)
        cluster.add_workers(1, PYTHONPATH=str(tmp_path / f"site{number}"))
        assert expected in refusal()
        kill(cluster.workers[-1])


def test_losing_every_worker_is_an_error_rather_than_a_wait(cluster, gate, store, tmp_path, monkeypatch):
    cluster.add_workers(1)
    monkeypatch.setenv("DISTKERNELS_PATIENCE", "1")
    with Command(
        "gram", store, tmp_path / "out.zarr", *gate.arguments, "--scheduler", cluster.address
    ) as driver:
        gate.waiting()[0].kill()
        assert "lost all its workers" in driver.finish(status=1)[1]


@pytest.mark.parametrize("listens", [False, True])
def test_a_port_with_no_scheduler_behind_it(store, tmp_path, monkeypatch, listens):
    monkeypatch.setenv("DISTKERNELS_PATIENCE", "1")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        messages = run("fit", store, tmp_path / "index.zarr", "--scheduler", address, status=1)[1]
    assert messages.startswith(f"Error: Cannot reach the scheduler {address}") and messages.count("\n") == 1
    assert not (tmp_path / "index.zarr").exists()


def test_a_client_outlives_a_restart_of_its_scheduler(cluster, store, tmp_path):
    with dk.Client(cluster.add_workers(1).address) as client:
        client.gram(store, tmp_path / "before.zarr", kernels="mean")
        cluster.scheduler.kill()
        cluster.scheduler.wait()
        with DaskCluster(tmp_path / "again", port=cluster.address.rpartition(":")[2]) as again:
            again.add_workers(1)
            assert client.gram(store, tmp_path / "after.zarr", kernels="mean").pairs_computed == N_PAIRS


def test_a_dask_client_stays_its_owners_and_others_can_cancel_its_job(cluster, gate, store, tmp_path):
    with distributed.Client(cluster.add_workers(1).address, set_as_default=False) as own:
        with dk.Client(own) as client, ThreadPoolExecutor() as pool:
            running = pool.submit(client.gram, store, tmp_path / "out.zarr", **gate.options)
            gate.waiting()
            (record,) = client.jobs()
            assert client.job(record.job).cancel() == "cancelled"
            with pytest.raises(dk.JobError, match="was cancelled"):
                running.result()
        assert own.status == "running" and record.place == {"scheduler": cluster.address}


def test_certificates_given_to_one_call_go_with_the_clients_scheduler(store, tmp_path):
    make_certificates(tmp_path / "tls", days=1)
    with DaskCluster(tmp_path / "cluster", tmp_path / "tls") as cluster, dk.Client(cluster.address) as client:
        cluster.add_workers(1)
        client.gram(store, tmp_path / "out.zarr", kernels="mean", tls=tmp_path / "tls")
        assert client.jobs()[0].place == {"scheduler": cluster.address, "tls": str(tmp_path / "tls")}


def test_an_adaptive_cluster_grows_from_none_with_the_backlog_and_shrinks_again(
    gate, store, undisturbed, tmp_path
):
    with (
        distributed.LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path,
            scheduler_kwargs={"local_directory": tmp_path},
            security=True,
        ) as cluster,
        dk.Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        adaptive = cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1, target_duration="1us")
        job = pool.submit(client.gram, store, tmp_path / "out.zarr", **gate.options)
        try:
            until(lambda: job.done() or list(gate.folder.glob("waiting-*")))
            until(lambda: job.done() or cluster.sync(adaptive.target) > 2)  # more than its worker has in hand
        finally:
            gate.open()
        job.result()
        until(lambda: not cluster.plan)
        assert [entry["status"] for _, entry in adaptive.log].count("up") == 1
        assert client.jobs()[0].place == {"scheduler": cluster.scheduler_address}
        client.close()
        assert cluster.status.name == "running"
    assert np.array_equal(matrix(tmp_path / "out.zarr"), undisturbed)
    with pytest.raises(dk.ClusterError, match="give one that is running"):
        dk.Client(cluster).gram(store, tmp_path / "late.zarr")


def test_plans_stay_under_the_memory_at_which_dask_pauses_a_worker(cluster, store, tmp_path):
    cluster.add_workers(1, "--memory-limit", "4GiB", DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE="0.09")
    with dk.Client(cluster.address) as client:
        with pytest.raises(dk.InputError, match=r"on a worker, which has 0\.4"):
            client.gram(store, tmp_path / "out.zarr", kernels="mean")
        with distributed.Client(cluster.address, set_as_default=False) as own:
            assert own.submit(host_memory).result() == 0.09 * 2**32  # by which `classify` sizes its caches


def pause(cluster, worker):
    """Lower the worker's limit to what it is using, so that dask's own monitor pauses it."""

    def lower(dask_worker):
        if os.getpid() == pid:
            dask_worker.memory_manager.memory_limit = psutil.Process().memory_info().rss
        return os.getpid()

    pid = worker.pid
    with distributed.Client(cluster.address, set_as_default=False) as own:
        (address,) = [at for at, its in own.run(lower).items() if its == pid]
        until(lambda: own.scheduler_info(n_workers=-1)["workers"][address]["status"] == "paused")


def test_a_paused_worker_hands_its_tasks_on_and_a_paused_cluster_is_an_error(
    cluster, gate, store, undisturbed, tmp_path, monkeypatch
):
    def gram_pausing(worker, n_waiting, out):
        job = pool.submit(client.gram, store, tmp_path / out, **gate.options)
        try:
            until(lambda: job.done() or len(list(gate.folder.glob("waiting-*"))) == n_waiting)
            pause(cluster, worker)
        finally:
            gate.open()
        return job

    first, second = cluster.add_workers(2).workers
    with dk.Client(cluster.address) as client, ThreadPoolExecutor() as pool:
        gram_pausing(first, 2, "out.zarr").result()
        assert np.array_equal(matrix(tmp_path / "out.zarr"), undisturbed)

        kill(first)
        for file in gate.folder.iterdir():
            file.unlink()
        monkeypatch.setenv("DISTKERNELS_PATIENCE", "1")
        with pytest.raises(dk.ClusterError, match=r"has paused .* larger --memory-limit"):
            gram_pausing(second, 1, "during.zarr").result()
        with pytest.raises(dk.ClusterError, match="has paused"):
            client.gram(store, tmp_path / "before.zarr", kernels="mean")
