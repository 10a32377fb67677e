"""What the kernels are timed against: the bare matrix product, the NumPy reference and pyRiemann.

The last two would take hours on a whole job. Their work on sets and their work on pairs are each timed on
the job's first sets, and scaled by the job's numbers of sets and pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pyriemann.geometry.base import logm
from pyriemann.geometry.distance import pairwise_distance

from benchmarks.measure import cpu_seconds
from tests.reference import kernels as reference


@dataclass(frozen=True)
class Job:
    """A gallery against itself, or against probes."""

    gallery: list[np.ndarray]
    probes: list[np.ndarray] | None = None
    period: int = 1
    """The sets' sizes repeat after this many, so that such a run is a fair sample."""

    @property
    def sets(self) -> list[np.ndarray]:
        return self.gallery + (self.probes or [])

    @property
    def n_pairs(self) -> float:
        """One triangle, if the matrix is symmetric."""
        return len(self.gallery) * (len(self.probes) if self.probes else (len(self.gallery) + 1) / 2)


def product_seconds(flops: float, width: int) -> float:
    """The time for this much arithmetic, at the rate of one large float32 product."""
    a, b = np.random.default_rng(0).random((2, 2048, width), np.float32)
    out = np.empty((len(a), len(b)), np.float32)
    return flops / (2 * out.size * width) * cpu_seconds(lambda: np.matmul(a, b.T, out=out), 0.5)


def numpy_seconds(name: str, job: Job, anchors: np.ndarray, budget: float) -> float:
    """The reference's time. `dmk` is timed on one anchor, and scaled by their number."""
    if name in reference.PAIRWISE:
        represent, distance = reference.PAIRWISE[name]
        return _scaled(job, represent, partial(reference.compare, distance), budget)
    if name == "smk":
        return _scaled(job, np.asarray, reference.match, budget)
    around = partial(reference.residuals, anchor=anchors[0].astype(float), neighbors=10)
    return len(anchors) * _scaled(job, around, reference.match, budget)


def pyriemann_seconds(name: str, job: Job, budget: float) -> float:
    """`pairwise_distance` on the same regularised covariances. Making them is not counted."""
    if name == "riemann":
        few = np.array(reference.each(partial(reference.covariance, ridge=1e-3), job.gallery[:100]))
        few = few[: max(4, 2**18 // few[0].size)]
        call = partial(pairwise_distance, few, metric=name, squared=True)
        return job.n_pairs * cpu_seconds(call, budget) / (len(few) * (len(few) + 1) / 2)
    ridge, metric = {"logeuclid": (1e-3, "euclid"), "cholesky": (1e-2, "chol")}[name]
    few = np.array(reference.each(partial(reference.covariance, ridge=ridge), job.gallery[:4]))
    if name == "cholesky":
        call = partial(pairwise_distance, few[:2], few[2:], metric=metric, squared=True)
        return job.n_pairs * cpu_seconds(call, budget) / 4
    # Its logeuclid is `logm` of each matrix, and then "euclid": one product, whose time depends on shapes alone.
    g = min(len(job.gallery), 1000, 2**26 // few[0].size)
    rows = np.resize(few, (min(g, len(job.probes or job.gallery)), *few.shape[1:]))
    columns = np.resize(few, (g, *few.shape[1:])) if job.probes else None
    product = cpu_seconds(partial(pairwise_distance, rows, columns, metric=metric, squared=True), budget)
    share = len(rows) * g / (len(job.probes or job.gallery) * len(job.gallery))
    return len(job.sets) * cpu_seconds(partial(logm, few), budget) / len(few) + product / share


def _scaled(job: Job, represent: Callable[..., Any], compare: Callable[..., Any], budget: float) -> float:
    sets, made, spent = job.sets, [], 0.0
    while len(made) < 2 * job.period or (
        spent < budget / 2 and len(made) + job.period <= min(len(sets), 200)
    ):
        run = sets[len(made) : len(made) + job.period]
        spent += cpu_seconds(lambda run=run: made.extend(reference.each(represent, run)), 0)
    return spent / len(made) * len(sets) + job.n_pairs * _pair_seconds(compare, made, job.period, budget)


def _pair_seconds(compare: Callable[..., Any], made: Sequence[Any], period: int, budget: float) -> float:
    """On ever larger blocks of distinct sets, less what a call costs whatever its rows."""
    m = period
    while True:
        rows, columns = made[:m], made[m : 5 * m if m > period else 2 * m]
        spent = cpu_seconds(partial(compare, rows, columns), 0) - cpu_seconds(
            partial(compare, [], columns), 0
        )
        if spent > budget / 4 or 4 * m > len(made):
            return spent / (len(rows) * len(columns))
        m *= 2
