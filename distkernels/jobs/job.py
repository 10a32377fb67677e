"""A job, as anyone who sees its record can follow it."""

import json
import math
import re
import time
from collections.abc import Callable
from typing import Any

from distkernels import errors
from distkernels.commands import COMMANDS
from distkernels.errors import JobError
from distkernels.jobs.records import LOST_SECONDS, RESULT, JobRecord, JobRecords

_CANCEL_SECONDS = LOST_SECONDS + 10
"""After this long, a driver that has died shows as lost."""


class Job:
    """A handle on one job. It needs no cluster, and outlives the `Client` that gave it."""

    def __init__(self, records: JobRecords, id: str) -> None:
        self._records, self.id = records, id

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def status(self) -> str:
        """``queued``, ``running``, ``done``, ``failed``, ``cancelled`` or ``lost``."""
        return self.record().state

    def record(self) -> JobRecord:
        """Its settings, state, progress, timings and error."""
        return self._records.read(self.id)

    def logs(self) -> list[str]:
        """The lines of all its attempts."""
        folder = self._records.root / self._records.stored(self.id).job
        attempts = sorted(int(name[:-4]) for name in folder.names() if re.fullmatch(r"[0-9]+\.log", name))
        logs = folder.read_many([f"{attempt}.log" for attempt in attempts])
        return [line for log in logs for line in (log or b"").decode().splitlines()]

    def wait(
        self, timeout: float | None = None, watch: Callable[[JobRecord], None] | None = None
    ) -> JobRecord:
        """Its record once it has ended, or as it is after `timeout` seconds. `watch` gets the earlier ones."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        pause, longest = 0.02, 0.25 if self._records.root.is_local else 2.0
        while (record := self.record()).is_active and time.monotonic() < deadline:
            if watch:
                watch(record)
            time.sleep(max(0.0, min(pause, deadline - time.monotonic())))
            pause = min(1.5 * pause, longest)
        return record

    def result(self, timeout: float | None = None) -> Any:
        """Wait, then return what the client's method would have, or raise its error."""
        record = self.wait(timeout)
        if record.is_active:
            raise TimeoutError(f"Job {self.id} is still {record.state}.")
        require_done(record)
        fields = self.stored_result()
        if fields is None:
            reason = "`gc` has erased it" if record.erased else "it was large, and went to the caller"
            raise JobError(f"Job {self.id} is done, but its result is not on record: {reason}.")
        return COMMANDS[record.command].result_from(fields)

    def stored_result(self) -> dict[str, Any] | None:
        """The result as JSON, if it is on record."""
        data = (self._records.root / f"{self.id}/{RESULT}").read()
        return json.loads(data) if data else None

    def cancel(self, timeout: float = _CANCEL_SECONDS) -> str:
        """Ask the job to stop, wait for that, and return its state. What it has finished is kept."""
        deadline = time.monotonic() + timeout
        while (record := self.record()).state in ("queued", "running", "lost"):
            if not self._records.is_cancelled(record):  # dask may have begun a further attempt
                self._records.put(self._records.file(record, "cancel"), "cancel\n")
            elif record.state == "lost" or time.monotonic() > deadline:
                break
            else:
                self.wait(1)
        return record.state


def require_done(record: JobRecord) -> None:
    """Raise the error with which a job has ended, or say that it has not ended."""
    if record.is_active:
        raise JobError(f"Job {record.job} is still {record.state}.")
    if record.state == "failed":
        kind = getattr(errors, record.error_type or "", JobError)
        raise kind(f"Job {record.job} failed: {record.error}")
    if record.state in ("cancelled", "lost"):
        what = "was cancelled" if record.state == "cancelled" else "has lost its driver"
        raise JobError(f"Job {record.job} {what}. {record.advice}")
