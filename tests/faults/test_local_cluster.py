"""Who can enter a local cluster, and what becomes of one when its process forks."""

import os
import socket
import ssl
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import distkernels as dk
from distkernels.runtime import local, nodes
from distkernels.runtime.tls import temporary_credentials
from tests.gates import N_PAIRS
from tests.services import PATIENCE, is_gone, kill, until


def children():
    return set(psutil.Process().children(recursive=True))


def listening(processes):
    return {each.laddr for p in processes for each in p.net_connections() if each.status == "LISTEN"}


def answer(address, context=None, request=b""):
    """The first bytes that a port gives. dask greets whomever it has let in."""
    with (
        socket.create_connection(address, timeout=PATIENCE) as plain,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) if context else plain as line,
    ):
        line.sendall(request)
        return line.recv(4096)
    return b""


def trusting(context):
    """An outsider does not care who the server is, so any refusal is the server's."""
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def test_only_the_holder_of_its_credentials_enters_a_local_cluster(store, records, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    others, ports_before = children(), listening([psutil.Process()])
    with dk.Client(workers=2) as client:
        client.gram(store, tmp_path / "out.zarr", kernels="mean")
        workers, security = children() - others, client._executor.client.security
        ports = listening([psutil.Process(), *workers]) - ports_before
        assert [port.ip for port in ports] == ["127.0.0.1"] * 3

        ours = security.get_connection_args("client")["ssl_context"]
        another_clusters = nodes.security(temporary_credentials()).get_connection_args("client")[
            "ssl_context"
        ]
        for port in ports:
            assert b"pickle-protocol" in answer(port, ours)
            assert not answer(port, trusting(another_clusters))
            assert not answer(port, trusting(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)))
            assert (
                len(answer(port, request=b"GET /sitemap.json HTTP/1.0\r\n\r\n")) <= 7
            )  # a TLS alert at most
        assert client.gram(store, tmp_path / "again.zarr", kernels="mean").pairs_computed == N_PAIRS

        (scratch,) = temporary.iterdir()
        assert scratch.stat().st_mode & 0o077 == 0
        assert not [path for path in sys.path if path.startswith(str(scratch))]
        files = [file for folder in (scratch, records) for file in folder.rglob("*") if file.is_file()]
        visible = [*(file.read_text() for file in files), *(f"{w.cmdline()} {w.environ()}" for w in workers)]
        for key in (security.tls_client_key, security.tls_worker_key, security.tls_scheduler_key):
            assert not any(key.splitlines()[2] in text for text in visible)
    assert not list(temporary.iterdir())


def test_a_device_given_to_one_call_spreads_the_workers_over_the_cards(store, tmp_path, monkeypatch):
    def look_at_the_workers(device):
        cards.update(each.environ()["CUDA_VISIBLE_DEVICES"] for each in children() - others)
        raise dk.InputError("There is no card here.")

    cards, others = set(), children()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(local, "device_memory", look_at_the_workers)
    with dk.Client(workers=2) as client, pytest.raises(dk.InputError, match="no card"):
        client.gram(store, tmp_path / "out.zarr", device="cuda")
    assert cards == {"3", "5"}


FORKING = """
import os, sys
import distkernels as dk

store, folder = sys.argv[1:]
with dk.Client(workers=1) as client:
    client.gram(store, f"{folder}/before.zarr", kernels="mean")
    if not os.fork():
        for each in (client, dk.Client(workers=1)):
            try:
                each.gram(store, f"{folder}/child.zarr", kernels="mean")
            except dk.ClusterError as error:
                print(error)
        print(client.gram(store, f"{folder}/child.zarr", kernels="mean", workers=0).pairs_computed)
        sys.exit()
    print("exit", os.wait()[1])
    print(client.gram(store, f"{folder}/after.zarr", kernels="mean").pairs_computed, flush=True)
    if not os.fork():
        print("forked", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_is_refused_and_leaves_its_parents_cluster_alone(store, tmp_path):
    command = [sys.executable, "-c", FORKING, store, tmp_path]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        family = [parent]
        try:
            lines = [parent.stdout.readline().strip() for _ in range(6)]
            family += parent.children()
            assert all("was forked" in line and "'spawn'" in line for line in lines[:2])
            assert lines[2:] == [str(N_PAIRS), "exit 0", str(N_PAIRS), "forked"]
            (worker,) = [each for each in family if "distkernels.runtime.worker" in each.cmdline()]
            assert Path(worker.cmdline()[-1]).is_dir()
            parent.kill()
            until(lambda: is_gone(worker))  # though the second child lives on
        finally:
            for each in family:
                kill(each)
