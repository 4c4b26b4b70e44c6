"""How many threads to use, and running work on them in a fixed order."""

import ctypes
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial, reduce
from queue import Empty, SimpleQueue
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

LARGE_MATRIX = 48  # With this many columns, each matrix is worth a thread of its own.
_JOBS_AHEAD = 3  # For each thread. Few jobs are out at a time, so few results are held.
_SMALL_MATRIX = 24  # BLAS starts no threads for matrices of up to this many columns.
_LONGEST_UNINTERRUPTED = 3e8  # Nanoseconds.
_POLL = 0.2  # Seconds.

_controller = cache(ThreadpoolController)
_cpu_count = cache(joblib.cpu_count)
_process = os.getpid()
_local = threading.local()


def thread_count() -> int:
    """The cores that this process may use, within the limits set on BLAS and OpenMP.

    OMP_NUM_THREADS, threadpoolctl and joblib's workers all act through those limits.
    """
    if (before := _blas.n_threads_before) is not None:  # The limit on BLAS is our own.
        return before
    return min([_cpu_count(), *(pool.num_threads for pool in _controller().lib_controllers)])


class _Helpers:
    """Threads that take jobs from one queue.

    ThreadPoolExecutor would do, but Ctrl-C can leave its locks held. SimpleQueue's are in C.
    """

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.threads: list[threading.Thread] = []

    def start(self, count: int) -> None:
        while len(self.threads) < count:
            self.threads.append(threading.Thread(target=self._serve, daemon=True))
            self.threads[-1].start()

    def stop(self) -> None:
        for _ in self.threads:
            self.jobs.put(None)
        for thread in filter(threading.Thread.is_alive, self.threads):
            thread.join()

    def _serve(self) -> None:
        _local.is_helper = True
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
        helpers.stop()


def ordered_reduce[Item, Value](
    function: Callable[[Item], Value],
    items: Sequence[Item],
    combine: Callable[[Any, Any], Any] = operator.add,
) -> Value:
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

    def in_order(helpers: _Helpers) -> Iterator[Value]:
        ahead, early = _JOBS_AHEAD * n_threads, {}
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
            helpers.start(n_threads - 1)
            return reduce(combine, in_order(helpers))
        finally:
            is_over = True


def for_each[Item](function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Call the function on every item, on several threads."""
    ordered_reduce(function, items, combine=lambda *_: None)


class _BlasLimit:
    """BLAS's thread count belongs to the whole process, so one thread at a time may lower it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.n_threads_before: int | None = None
        self.owner: int | None = None

    @contextmanager
    def serial(self) -> Iterator[None]:
        with self.lock:
            if self.n_threads_before is not None:  # This thread is inside already.
                yield
                return
            try:
                self.n_threads_before, self.owner = thread_count(), threading.get_ident()
                with _controller().limit(limits=1, user_api="blas"):
                    yield
            finally:
                self.n_threads_before = self.owner = None


_blas = _BlasLimit()
if hasattr(os, "register_at_fork"):  # A fork may copy a held lock.
    os.register_at_fork(after_in_child=partial(_BlasLimit.__init__, _blas))


def serial_blas(n_columns: float = float("inf")) -> AbstractContextManager[None]:
    """Keep BLAS on one thread: more would change the last bits, then spin against ours.

    A helper thread relies on its caller for that.
    """
    if n_columns <= _SMALL_MATRIX or hasattr(_local, "is_helper"):
        return nullcontext()
    return _blas.serial()


def interruptibly[Value](function: Callable[[], Value], nanoseconds: float) -> Value:
    """Let Ctrl-C through while a function spends about this long in native calls.

    It runs in a thread of its own, which is left to end when its current call does.
    """
    if nanoseconds < _LONGEST_UNINTERRUPTED:
        return function()
    outcome: Future[Value] = Future()
    n_threads = thread_count()
    is_serial = hasattr(_local, "is_helper") or _blas.owner == threading.get_ident()

    def run() -> None:
        if is_serial:  # It must not wait for the limit that its caller holds.
            _local.is_helper = True
        try:  # OpenMP's limit is each thread's own.
            with _controller().select(user_api="openmp").limit(limits=n_threads):
                outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        while not wait([outcome], _POLL).done:  # One long wait could begin just after a signal.
            pass
        return outcome.result()
    finally:
        if not outcome.done():
            identity, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, stop)


def fork_safe_openmp() -> AbstractContextManager[Any]:
    """Keep OpenMP on one thread in a forked child, where GNU's would wait for ever."""
    if os.getpid() == _process:
        return nullcontext()
    return _controller().select(user_api="openmp").limit(limits=1)
