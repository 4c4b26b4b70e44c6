"""Timing and printing, for all the benchmarks."""

import os
import platform
import time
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


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_row(*cells):
    """A line of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) and cell < 1000 else
             f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells)  # fmt: skip
    print("|", " | ".join(texts), "|", flush=True)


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
