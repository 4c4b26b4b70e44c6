"""How many threads to use, and running work on them in a fixed order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_SMALL_MATRIX = 24  # BLAS starts no threads for matrices of up to this many columns.

_controller = cache(ThreadpoolController)
_cpu_count = cache(joblib.cpu_count)
_process = os.getpid()


def thread_count() -> int:
    """The cores that this process may use, within the limits set on BLAS and OpenMP.

    OMP_NUM_THREADS, threadpoolctl and joblib's workers all act through those limits.
    """
    if (serial := _serial_blas.get(os.getpid())) and serial.inside:  # That limit is our own.
        return serial.n_threads
    return min([_cpu_count(), *(pool.num_threads for pool in _controller().lib_controllers)])


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like ``map``, on threads that end with the call, so that a fork finds none."""
    n_threads = min(thread_count(), len(items)) if len(items) > 1 else 1
    if n_threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(n_threads)
    pending: deque[Future[Result]] = deque()  # Bounded, and with it the results in memory.
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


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
