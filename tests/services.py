"""Real processes and servers for tests: the command line, a dask cluster, and S3. All listen on loopback."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

PATIENCE = 120
"""Seconds. Tests wait on conditions, so this is reached only by one that fails."""


def until(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def kill(process):
    """`kill -9` for a process and all that it has started."""
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


class Command(psutil.Popen):
    """`distkernels ...`, running in a session of its own, as under a terminal."""

    def __init__(self, *arguments, **options):
        super().__init__(
            [sys.executable, "-m", "distkernels", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )

    def __exit__(self, *exception):
        if self.poll() is None:
            kill(self)
        return super().__exit__(*exception)

    def finish(self, status=0):
        """Its standard output and error, once it has ended with this status."""
        output, messages = self.communicate(timeout=PATIENCE)
        assert self.returncode == status, messages
        assert "Traceback" not in messages and "distributed." not in messages, messages
        return output, messages


def run(*arguments, status=0, **options):
    with Command(*arguments, **options) as command:
        return command.finish(status)


def ask(*arguments, status=0):
    """What a command prints with --json."""
    return json.loads(run(*arguments, "--json", status=status)[0])


class DaskCluster:
    """`dask scheduler` and `dask worker` processes, over TLS if there are `certificates`."""

    def __init__(self, folder, certificates=None, port=0):
        self.folder, self.certificates, self.workers = Path(folder), certificates, []
        self.folder.mkdir(exist_ok=True)
        file = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", port, "--scheduler-file", file)
        self.address = json.loads(until(lambda: file.exists() and _whole(file.read_text())))["address"]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in [*self.workers, self.scheduler]:
            kill(process)
            process.wait()

    def add_workers(self, n_workers, *options, **environment):
        options += (self.address, "--no-nanny", "--nthreads", "1", "--local-directory", self.folder)
        added = [self._start("worker", *options, **environment) for _ in range(n_workers)]
        self.workers += added
        until(lambda: all("Registered to" in worker.log.read_text() for worker in added))
        return self

    def _start(self, role, *options, **environment):
        options += ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        if self.certificates:
            options += ("--protocol", "tls", "--tls-ca-file", self.certificates / "ca.pem")
            options += ("--tls-cert", self.certificates / f"{role}.pem")
            options += ("--tls-key", self.certificates / f"{role}.key")
        log = self.folder / f"{role}-{len(self.workers)}-{time.monotonic_ns()}.log"
        with log.open("w") as output:
            process = psutil.Popen(
                [sys.executable, "-m", "dask", role, *map(str, options)],
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **environment},
                cwd=self.folder,
                stdout=output,
                stderr=output,
            )
        process.log = log
        return process


def _whole(text):
    return text.endswith("}") and text


class S3:
    """moto, which answers with an error whenever `trouble(method, path)` gives an HTTP status."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app

        self._moto, self._turn = create_backend_app("s3"), threading.Lock()
        self.trouble, self.n_errors = lambda method, path: None, 0
        self.before = lambda request: None
        """Sees each request first, and may change it or hold it up."""

    def __call__(self, request, respond):
        self.before(request)
        with self._turn:  # moto is not made for threads
            if not (status := self.trouble(request["REQUEST_METHOD"], request["PATH_INFO"])):
                return self._moto(request, respond)
            self.n_errors += 1
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        code = {403: "AccessDenied", 500: "InternalError", 501: "NotImplemented", 503: "SlowDown"}[status]
        message = f"Refused: {request.get('HTTP_AUTHORIZATION')}"  # as some servers quote the request
        respond(f"{status} {code}", [("Content-Type", "application/xml")])
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body.encode()]


@contextmanager
def s3_server(monkeypatch):
    """A server with the bucket ``s3://bucket``, which this process and those that it starts will use."""
    import s3fs
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3()
    server = make_server("127.0.0.1", 0, s3, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        s3fs.S3FileSystem().call_s3("create_bucket", Bucket="bucket")
        yield s3
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        server.shutdown()
        server.server_close()


def press_ctrl_c(command):
    """A terminal signals the whole process group."""
    os.killpg(command.pid, signal.SIGINT)
