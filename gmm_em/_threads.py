"""How many threads to use, and running work on them in a fixed order."""

import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial, reduce
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_SMALL_MATRIX = 24  # BLAS starts no threads for matrices of up to this many columns.

_controller = cache(ThreadpoolController)
_cpu_count = cache(joblib.cpu_count)
_process = os.getpid()
_local = threading.local()


def thread_count() -> int:
    """The cores that this process may use, within the limits set on BLAS and OpenMP.

    OMP_NUM_THREADS, threadpoolctl and joblib's workers all act through those limits.
    """
    if (serial := _serial_blas.get(os.getpid())) and serial.inside:  # That limit is our own.
        return serial.n_threads
    return min([_cpu_count(), *(pool.num_threads for pool in _controller().lib_controllers)])


class _Helpers:
    """Threads that take jobs from one queue.

    ThreadPoolExecutor would do, but Ctrl-C can leave its locks held. SimpleQueue's are in C.
    """

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.threads: list[threading.Thread] = []

    def hire(self, count: int) -> None:
        while len(self.threads) < count:
            self.threads.append(threading.Thread(target=self._serve, daemon=True))
            self.threads[-1].start()

    def dismiss(self) -> None:
        for _ in self.threads:
            self.jobs.put(None)
        for thread in filter(threading.Thread.is_alive, self.threads):
            thread.join()

    def _serve(self) -> None:
        for job in iter(self.jobs.get, None):
            job()


@contextmanager
def shared_helpers() -> Iterator[_Helpers]:
    """Let all the passes inside share their threads, which end here so that a fork finds none."""
    if helpers := getattr(_local, "helpers", None):
        yield helpers
        return
    helpers = _Helpers()
    try:
        _local.helpers = helpers
        yield helpers
    finally:
        _local.helpers = None
        helpers.dismiss()


def ordered_reduce(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    combine: Callable[[Any, Any], Any] = operator.add,
) -> Result:
    """The function's results, found on several threads and combined in the items' order."""
    n_threads = min(thread_count(), len(items)) if len(items) > 1 else 1
    if n_threads == 1:
        return reduce(combine, map(function, items))
    outcomes: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
    is_over = False

    def job(index: int) -> None:
        try:
            outcomes.put((index, None if is_over else function(items[index]), None))
        except BaseException as error:
            outcomes.put((index, None, error))

    def in_order(helpers: _Helpers) -> Iterator[Result]:
        ahead, early = 3 * n_threads, {}  # Few jobs are out at a time, so few results are held.
        for index in range(min(ahead, len(items))):
            helpers.jobs.put(partial(job, index))
        for turn in range(len(items)):
            while turn not in early:
                # A caller that only waited would compete for a core at each wake-up.
                with suppress(Empty):
                    while outcomes.empty() and (own_job := helpers.jobs.get_nowait()):
                        own_job()
                index, result, error = outcomes.get()
                if error:
                    raise error
                early[index] = result
            if turn + ahead < len(items):
                helpers.jobs.put(partial(job, turn + ahead))
            yield early.pop(turn)

    with shared_helpers() as helpers:
        try:
            helpers.hire(n_threads - 1)
            return reduce(combine, in_order(helpers))
        finally:
            is_over = True


def for_each(function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Call the function on every item, on several threads."""
    ordered_reduce(function, items, combine=lambda *_: None)


class _SerialBlas:
    """One BLAS thread for as long as any thread is inside.

    Overlapping ``threadpool_limits`` blocks would leave the wrong limit behind.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.inside = 0
        self.n_threads = 1
        self.limit: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if self.inside == 0:
                self.n_threads = thread_count()
                self.limit = _controller().limit(limits=1, user_api="blas")
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if self.inside == 0:
                self.limit.restore_original_limits()


_serial_blas: dict[int, _SerialBlas] = {}  # By process, since a fork may copy a held lock.


def serial_blas(n_columns: float = float("inf")) -> AbstractContextManager[None]:
    """Keep BLAS on one thread: more would change the last bits, then spin against ours."""
    if n_columns <= _SMALL_MATRIX:
        return nullcontext()
    return _serial_blas.setdefault(os.getpid(), _SerialBlas())


def fork_safe_openmp() -> AbstractContextManager[Any]:
    """Keep OpenMP on one thread in a forked child, where GNU's would wait for ever."""
    if os.getpid() == _process:
        return nullcontext()
    return _controller().select(user_api="openmp").limit(limits=1)
