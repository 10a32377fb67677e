"""Jobs that share one process."""

import threading
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import ThreadpoolController

from distkernels.runtime.executors import Threads
from tests.services import PATIENCE


def blas_limits():
    return {each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()}


def test_jobs_that_overlap_leave_the_blas_limit_as_it_was():
    """The first to begin is the first to end, and each thread outlives its job."""
    slots, limits = Threads().slots, blas_limits()
    begun, may_end = ([threading.Event(), threading.Event()] for _ in range(2))

    def job(i):
        def task(_):
            begun[i].set()
            may_end[i].wait(PATIENCE)
            return blas_limits()

        return list(Threads(2).map(task, [0, 1], "Waiting"))

    with ThreadPoolExecutor(2) as pool:
        jobs = []
        for i in range(2):
            jobs.append(pool.submit(job, i))
            begun[i].wait(PATIENCE)
        slots_meanwhile = Threads().slots
        seen = []
        for i in range(2):
            may_end[i].set()
            seen += jobs[i].result()
        assert seen == [{1}] * 4
        assert blas_limits() == limits and slots_meanwhile == Threads().slots == slots
