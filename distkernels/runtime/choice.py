"""From the user's options to an executor."""

from typing import TYPE_CHECKING

from distkernels.errors import InputError
from distkernels.locations import PathLike
from distkernels.runtime.cluster import Cluster, Scheduler
from distkernels.runtime.executors import Executor, Threads
from distkernels.runtime.local import Automatic, LocalCluster

if TYPE_CHECKING:
    import distributed


def choose_executor(
    scheduler: "Scheduler | None" = None,
    workers: int | None = None,
    device: str = "cpu",
    tls: "PathLike | distributed.Security | None" = None,
) -> Executor:
    """Nothing is started or connected until there is work for it."""
    if isinstance(scheduler, int):
        raise InputError(
            f"A scheduler is an address; for a local cluster, write Client(workers={scheduler})."
        )
    if scheduler is not None and not _is_scheduler(scheduler):
        raise InputError(
            f"A scheduler is an address, a dask client or a dask cluster, not this {type(scheduler).__name__}."
        )
    if scheduler is not None and workers is not None:
        raise InputError("--scheduler and --workers each say where to compute; give one of them.")
    if tls is not None and (not isinstance(scheduler, str) or scheduler.startswith("tcp://")):
        raise InputError(
            "--tls is for a scheduler's address that begins with tls://; give one, or leave it out."
        )
    if isinstance(scheduler, str) and "@" in scheduler:
        raise InputError("A scheduler takes no user name or password; give its host and port, and --tls.")
    if scheduler is not None:
        return Cluster(scheduler, tls)
    if workers is None:
        return Automatic() if device == "cpu" else Threads()
    if workers < 0:
        raise InputError(f"--workers must be 0 or more, not {workers}.")
    return LocalCluster(workers, device) if workers else Threads()


def _is_scheduler(given: object) -> bool:
    if isinstance(given, str):
        return True
    import distributed

    return isinstance(given, distributed.Client) or hasattr(given, "scheduler_address")
