"""Long work as a sequence of short jobs, which gives threads, a progress bar and a prompt Ctrl-C.

Kernels release the GIL, so plain threads run them in parallel. A pool lasts for one call.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from cantortrie._core.checks import check_integer

Job = TypeVar("Job")
Result = TypeVar("Result")

# One pass over fewer rows than this is too short to repay the start of a pool.
_ROWS_FOR_THREADS = 2**16
_SECONDS_UNSHOWN = 2  # A shorter wait needs no explanation.

_this_thread = threading.local()  # Its `is_worker` is set in the threads of a pool.


@dataclass(frozen=True)
class Workers:
    """How to run jobs: scikit-learn's ``n_jobs``, and whether to show progress.

    Jobs that a job starts run in its own thread, so no more than ``n_jobs`` threads work at once.
    """

    n_jobs: int | None = None
    verbose: Any = False

    def __post_init__(self) -> None:
        # A negative number counts back from all the processors, and no machine has 2**16.
        if self.n_jobs is not None and check_integer(self.n_jobs, "n_jobs", -(2**16)) == 0:
            raise ValueError("n_jobs must not be 0: use None or 1 for one thread, and -1 for all")

    @property
    def n_threads(self) -> int:
        """The number of threads that ``n_jobs`` stands for, or 1 inside a pool."""
        from joblib import effective_n_jobs

        return 1 if hasattr(_this_thread, "is_worker") else int(effective_n_jobs(self.n_jobs))

    def map(
        self, work: Callable[[Job], Result], jobs: Sequence[Job], title: str
    ) -> Iterator[Result]:
        """Yield the result of each job, in order. Only a few results are held at any time."""
        results = self._in_threads(work, jobs) if len(jobs) > 1 else map(work, jobs)
        return self._with_progress(results, len(jobs), title)

    def each(self, steps: Sequence[Job], title: str) -> Iterator[Job]:
        """Yield steps that must be taken one after another, and show the progress."""
        return self._with_progress(iter(steps), len(steps), title)

    def run(self, work: Callable[[Job], object], jobs: Sequence[Job], title: str) -> None:
        """Run jobs that store their own results."""
        for _ in self.map(work, jobs, title):
            pass

    def _with_progress(self, results: Iterator[Result], total: int, title: str) -> Iterator[Result]:
        if not self.verbose:
            return results
        from tqdm.auto import tqdm

        return cast(Iterator[Result], iter(tqdm(results, desc=title, total=total)))

    def _in_threads(self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        from concurrent.futures import Future, ThreadPoolExecutor

        n_threads = min(self.n_threads, len(jobs))
        if n_threads == 1:
            yield from map(work, jobs)
            return
        # Unlike joblib's, this pool can wait for a slow consumer, and does not poll for results.
        pool = ThreadPoolExecutor(n_threads, initializer=_mark_as_worker)
        pending: deque[Future[Result]] = deque()
        try:
            for job in jobs:
                pending.append(pool.submit(work, job))
                # With one job running and one queued for each thread, none of them is left idle.
                if len(pending) > 2 * n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:  # After an error or Ctrl-C, only the jobs that have started are finished.
            pool.shutdown(cancel_futures=True)


ALONE = Workers(1)


@contextmanager
def progress(total: int, title: str, verbose: bool | None) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a progress bar, for work that is no list of jobs.

    If ``verbose`` is None, the bar shows only on a terminal, and only once the work proves long.
    """
    if not (verbose or (verbose is None and sys.stderr and sys.stderr.isatty())):
        yield lambda n_done: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, total=total, delay=0 if verbose else _SECONDS_UNSHOWN) as bar:
        yield bar.update


def _mark_as_worker() -> None:
    _this_thread.is_worker = True


def workers_for_rows(workers: Workers, n_rows: int) -> Workers:
    """Return the workers for single passes over some rows, which are too brief to show progress."""
    return replace(workers, verbose=False) if n_rows >= _ROWS_FOR_THREADS else ALONE


def spans(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into consecutive slices of at most ``size``."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
