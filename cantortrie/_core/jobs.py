"""Long work as short jobs, which gives threads, a progress bar and a prompt Ctrl-C."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from cantortrie._core.checks import check_integer

Job = TypeVar("Job")
Result = TypeVar("Result")
Other = TypeVar("Other")


class _Turns:
    """Lets jobs start jobs of their own, while no more than some threads work at any time."""

    _local = threading.local()

    def __init__(self, n_threads: int) -> None:
        self.n_threads, self.is_over = n_threads, False
        self._free = threading.Semaphore(n_threads)

    @classmethod
    def of_this_job(cls) -> "_Turns | None":
        """Return the turns that this thread takes, if it is doing a job."""
        return getattr(cls._local, "turns", None)

    def take(self, work: Callable[[Job], Result], job: Job) -> Result:
        """Do a job in one of the pool's threads."""
        with self._free:
            if self.is_over:
                raise InterruptedError("the work that this job belongs to has ended")
            self._local.turns = self
            return work(job)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Give up a job's turn while it waits."""
        self._free.release()
        try:
            yield
        finally:
            self._free.acquire()


@dataclass(frozen=True)
class Workers:
    """How to run jobs: scikit-learn's ``n_jobs``, and whether to show progress."""

    n_jobs: int | None = None
    verbose: Any = False

    def __post_init__(self) -> None:
        if self.n_jobs is not None and check_integer(self.n_jobs, "n_jobs", -(2**16)) == 0:
            raise ValueError("n_jobs must not be 0: use None or 1 for one thread, and -1 for all")

    @property
    def n_threads(self) -> int:
        """The threads that ``n_jobs`` stands for."""
        from joblib import effective_n_jobs

        if self.n_jobs is None and (outer := _Turns.of_this_job()):
            return outer.n_threads  # A job's thread does not see joblib's configuration.
        return int(effective_n_jobs(self.n_jobs))

    def map(
        self, work: Callable[[Job], Result], jobs: Sequence[Job], title: str
    ) -> Iterator[Result]:
        """Yield the result of each job, in order. Few results wait to be taken at any time."""
        results = self._threaded(work, jobs) if len(jobs) > 1 else map(work, jobs)
        return self._shown(results, len(jobs), title)

    def both(
        self, first: Callable[[], Result], second: Callable[[], Other]
    ) -> tuple[Result, Other]:
        """Do two things side by side, unless their progress bars would garble each other."""
        workers = ALONE if self.verbose else self
        one, other = workers.map(lambda work: work(), [first, second], "")
        return cast(Result, one), cast(Other, other)

    def each(self, steps: Sequence[Job], title: str) -> Iterator[Job]:
        """Yield steps that must be taken in turn, and show the progress."""
        return self._shown(iter(steps), len(steps), title)

    def run(self, work: Callable[[Job], object], jobs: Sequence[Job], title: str) -> None:
        """Do jobs that write their own results."""
        for _ in self.map(work, jobs, title):
            pass

    def _shown(self, results: Iterator[Result], total: int, title: str) -> Iterator[Result]:
        if not self.verbose:
            return results
        from tqdm.auto import tqdm

        return cast(Iterator[Result], iter(tqdm(results, desc=title, total=total)))

    def _threaded(self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        from collections import deque
        from concurrent.futures import Future, ThreadPoolExecutor

        n_threads = min(self.n_threads, len(jobs))
        if n_threads == 1:
            yield from map(work, jobs)
            return
        # Unlike joblib's, this pool can wait for a slow consumer, and does not poll for results.
        pool = ThreadPoolExecutor(n_threads)
        waiting: deque[Future[Result]] = deque()
        outer = _Turns.of_this_job()
        turns, idle = outer or _Turns(self.n_threads), outer.lent if outer else nullcontext

        def next_result() -> Result:
            with idle():
                return waiting.popleft().result()

        try:
            for job in jobs:
                waiting.append(pool.submit(turns.take, work, job))
                if len(waiting) > 2 * n_threads:
                    yield next_result()
            while waiting:
                yield next_result()
        finally:
            if not outer:
                turns.is_over = True
            with idle():
                pool.shutdown(cancel_futures=True)


ALONE = Workers(1)


def spans(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into consecutive slices of at most ``size``."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
