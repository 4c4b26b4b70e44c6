"""How many threads to use, and running work on them in a fixed order."""

import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, reduce
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_SMALL_MATRIX = 24  # BLAS starts no threads for matrices of up to this many columns.

_controller = cache(ThreadpoolController)
_cpu_count = cache(joblib.cpu_count)
_process = os.getpid()
_helpers: ContextVar[ThreadPoolExecutor | None] = ContextVar("helpers", default=None)


def thread_count() -> int:
    """The cores that this process may use, within the limits set on BLAS and OpenMP.

    OMP_NUM_THREADS, threadpoolctl and joblib's workers all act through those limits.
    """
    if (serial := _serial_blas.get(os.getpid())) and serial.inside:  # That limit is our own.
        return serial.n_threads
    return min([_cpu_count(), *(pool.num_threads for pool in _controller().lib_controllers)])


@contextmanager
def shared_helpers() -> Iterator[ThreadPoolExecutor]:
    """Let all the passes inside share their threads, which end here so that a fork finds none."""
    if helpers := _helpers.get():
        yield helpers
        return
    with ThreadPoolExecutor(max(thread_count() - 1, 1)) as helpers:
        token = _helpers.set(helpers)
        try:
            yield helpers
        finally:
            _helpers.reset(token)


def ordered_sum(function: Callable[[Item], Result], items: Sequence[Item]) -> Result:
    """The function's results, found on several threads and added in the items' order."""
    n_threads = min(thread_count(), len(items)) if len(items) > 1 else 1
    if n_threads == 1:
        return reduce(operator.add, map(function, items))
    task = _OrderedSum(function, items, n_threads)
    with shared_helpers() as helpers:
        shifts = [helpers.submit(task.work) for _ in range(n_threads - 1)]
        task.work()  # A caller that only waited would compete for a core at each wake-up.
        for shift in shifts:
            if not shift.cancel():
                shift.result()
    return task.total


def for_each(function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Call the function on every item, on several threads."""
    ordered_sum(lambda item: function(item) is None, items)


class _OrderedSum:
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], most_held: int):
        self.function, self.todo, self.most_held = function, enumerate(items), most_held
        self.total: Any = None
        self.n_added = 0
        self.held: dict[int, Any] = {}  # Results that came before their turn.
        self.turn = threading.Condition()
        self.has_failed = False

    def work(self) -> None:
        try:
            while job := self._next_job():
                self._add(job[0], self.function(job[1]))
        except BaseException:
            with self.turn:
                self.has_failed = True
                self.turn.notify_all()
            raise

    def _next_job(self) -> tuple[int, Any] | None:
        with self.turn:
            while len(self.held) > self.most_held and not self.has_failed:
                self.turn.wait()
            return None if self.has_failed else next(self.todo, None)

    def _add(self, index: int, result: Any) -> None:
        with self.turn:
            self.held[index] = result
            while self.n_added in self.held:
                result = self.held.pop(self.n_added)
                self.total = self.total + result if self.n_added else result
                self.n_added += 1
            self.turn.notify_all()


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
