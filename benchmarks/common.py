"""Timing and printing, for all the benchmarks."""

import ctypes
import os
import platform
import threading
import time
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np

TYPES = ("full", "tied", "diag", "spherical")


def timed(function, *args, **kwargs):
    """(seconds, result) of one call."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def best_time(function, *args, budget=1.0, least=2, **kwargs):
    """The shortest of at least `least` calls, and of as many as fit in `budget` seconds."""
    time.sleep(0.15)  # Lets the BLAS threads of the previous contestant stop spinning.
    times = []
    while len(times) < least or sum(times) < budget:
        times.append(timed(function, *args, **kwargs)[0])
    return min(times)


def seconds_per_iteration(make, X, few, many, **timing):
    """The difference of a short run and a longer one, which leaves out reading and the start."""
    fits = (make(max_iter=count, random_state=0).fit for count in (few, many))
    short, long = (best_time(fit, X, **timing) for fit in fits)
    return (long - short) / (many - few)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_row(*cells):
    """A line of a Markdown table."""
    print("|", " | ".join(map(_text, cells)), "|", flush=True)


def _text(cell):
    if isinstance(cell, float):
        return f"{cell:.3g}" if cell < 999 else f"{cell:,.0f}"
    return str(cell)


def print_header(*names):
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def print_machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    vectors = [word for word in ("avx2", "avx512f") if any(word in line for line in lines)]
    packages = ", ".join(f"{p} {version(p)}" for p in ("scikit-learn", "numpy", "numba"))
    print(f"{name} {vectors}, {os.cpu_count()} cores; {packages}")


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


@contextmanager
def peak_memory():
    """Yields a list that gets the block's peak private memory, in MB over that at its start.

    Linux only. Pages of a mapped file do not count.
    """
    ctypes.CDLL(None).malloc_trim(0)  # Or freed memory would be reused unseen.
    before, readings, done = _megabytes("RssAnon"), [], threading.Event()

    def watch():
        while not done.wait(0.005):
            readings.append(_megabytes("RssAnon"))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield (peak := [])
    finally:
        done.set()
        watcher.join()
    peak.append(max(_megabytes("RssAnon"), *readings, before) - before)
