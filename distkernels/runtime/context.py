"""Where and how one job computes."""

from dataclasses import dataclass, field

from distkernels.runtime.executors import Executor, Threads


@dataclass(frozen=True)
class Runtime:
    executor: Executor = field(default_factory=Threads)
    device: str = "cpu"
    dry_run: bool = False
    """Whether workflows only estimate the job."""
