"""Jobs that start jobs of their own."""

import threading

import numpy as np
import pytest

from cantortrie._core.jobs import Workers


def test_nested_jobs_stay_within_n_jobs_and_pass_on_errors():
    workers, free, threads = Workers(2), threading.Semaphore(2), set()

    def divide(job):
        assert free.acquire(blocking=False)
        threads.add(threading.get_ident())
        np.sort(np.arange(50_000) % 7)
        free.release()
        return 6 // job

    def nested(*batches):
        return list(workers.map(lambda jobs: list(workers.map(divide, jobs, "")), batches, ""))

    assert nested([1, 2, 3, 6], [6, 3, 2, 1]) == [[6, 3, 2, 1], [1, 2, 3, 6]]
    assert len(threads) <= 2
    with pytest.raises(ZeroDivisionError):
        nested([1, 0, 1], [1] * 50)
    assert workers.n_threads == 2
