"""Time and peak memory per EM iteration, from the same start, beside other libraries.

    python benchmarks/iteration.py [listed] [single] [random] [real] [--peers] [--chart FILE]

It fails if our fit and scikit-learn's disagree. With --peers it also times whichever of
pomegranate, torchgmm, gmmx, Armadillo and mclust are installed.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import TYPES, best_time, geometric_mean, print_header, print_machine, print_row
from contestants import available
from datasets import real, simulated
lazy import matplotlib.pyplot as plt

PEERS = ("pomegranate", "torchgmm", "gmmx", "armadillo", "mclust")
MEMORY_CAP = 16 * 2**30
# Freed memory stays in the process. Fresh pages can be ten times slower on a virtual machine,
# which would flatter us against libraries with large temporaries.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(MEMORY_CAP)}
LISTED = [
    ("full", 1_000_000, 2, 8),
    ("full", 200_000, 16, 16),
    ("full", 50_000, 64, 16),
    ("full", 10_000, 256, 8),
    ("diag", 200_000, 39, 64),
    ("diag", 100_000, 128, 256),
    ("tied", 200_000, 16, 16),
    ("spherical", 500_000, 8, 16),
]
SEPARATED = [LISTED[1], LISTED[2], LISTED[5]]


def made(kind, n, d, k, dtype="float64", is_separated=False):
    name = (
        f"{kind} {n:,} x {d}, K={k}"
        + ", separated" * is_separated
        + ", float32" * (dtype == "float32")
    )
    return name, kind, simulated(n, d, k, 30 if is_separated else 3).astype(dtype), k


def random_shapes(seed):
    """Log-uniform sizes, less those that would take scikit-learn over a second an iteration."""
    rng, count = np.random.default_rng(seed), 0
    while count < 30:
        n, d, k = np.exp(rng.uniform(np.log([100, 1, 1]), np.log([3e6, 513, 513]))).astype(int)
        kind = TYPES[count % 4]
        work = (
            n * k * (40 + (8 * d + d * d / 12 if kind in ("full", "tied") else d / 4)) + 10 * n * d
        )
        if work < 1e9 and n >= k * (3 * d if kind == "full" else 10) and n > 3 * d:
            count += 1
            yield made(kind, n, d, k, rng.choice(["float64", "float32"]), bool(rng.integers(2)))


def problems(part, seed):
    if part == "listed":
        return (made(*shape) for shape in [*LISTED, *((*s, "float64", True) for s in SEPARATED)])
    if part == "single":
        return (made(*shape, "float32") for shape in LISTED)
    if part == "random":
        return random_shapes(seed)
    chosen = (
        ("pixels", "full", 16),
        ("patches", "full", 16),
        ("digits", "diag", 10),
        ("iris", "full", 3),
    )
    return ((f"{name}, {kind}, K={k}", kind, real(name), k) for name, kind, k in chosen)


def run_apart(name, path, time_cap):
    """A contestant's figures, or None if it failed or passed a cap."""

    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    command = [sys.executable, Path(__file__).with_name("contestants.py"), name, path]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(
        command, preexec_fn=cap_memory, env=os.environ | KEEP_MEMORY, **options
    ) as process:
        try:
            output = process.communicate(timeout=time_cap)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return None
    found = json.loads(output.splitlines()[-1]) if process.returncode == 0 else None
    return found if found and found["seconds"] > 0 else None


def compare(name, kind, X, k, path, arguments, product_rate):
    """Print a row, and return our speed-ups and whether the fits agree."""
    rng = np.random.default_rng(0)
    means = (X[rng.choice(len(X), k, replace=False)] + X.mean(axis=0)) / 2
    np.savez(path, X=X, kind=kind, means=means, variance=X.var(axis=0, dtype=float).mean())
    ours, theirs = (run_apart(library, path, 600) for library in ("gmm_em", "sklearn"))
    if ours is None:
        sys.exit(f"Our fit failed on {name}.")
    times, failed = ({"scikit-learn": theirs["seconds"]}, []) if theirs else ({}, ["scikit-learn"])
    for peer in () if arguments.peers is None else arguments.peers or PEERS:
        if available(peer, kind, X.dtype.name):
            if found := run_apart(peer, path, arguments.time_cap):
                times[peer] = found["seconds"]
            else:
                failed.append(peer)

    time, (n, d) = ours["seconds"], X.shape
    fastest = min(times, key=times.get, default="none")
    speed_ups = [times.get(peer, np.nan) / time for peer in ("scikit-learn", fastest)]
    share = f"{2 * n * k * d * (d + 1) / time / product_rate:.0%}" if kind == "full" else ""
    memory = f"{ours['megabytes']:.0f} / {theirs['megabytes'] if theirs else np.nan:.0f}"
    rival = f"{speed_ups[1]:.1f} ({fastest})"
    print_row(name, time * 1e3, speed_ups[0], rival, share, memory, ", ".join(failed))
    error = np.abs(np.subtract(ours["means"], theirs["means"])).max() if theirs else 0
    return speed_ups, error <= (1e-8 if X.dtype == np.float64 else 1e-2) * np.abs(X).max()


def draw_chart(speed_ups, path):
    figure, ax = plt.subplots(figsize=(8, 1 + 0.45 * len(speed_ups)), layout="constrained")
    places, values = np.arange(len(speed_ups)), np.array(list(speed_ups.values()))
    labels = ["scikit-learn", "the fastest other library"][: 1 + (np.ptp(values, axis=1) > 0).any()]
    height = 0.8 / len(labels)
    for column, label in enumerate(labels):
        middles = places + height * (column + 0.5) - 0.4
        bars = ax.barh(middles, values[:, column], height, label=f"over {label}")
        ax.bar_label(bars, fmt="%.0fx", padding=2, fontsize="small")
    ax.set_yticks(places, speed_ups)
    ax.set(xlabel="speed-up per EM iteration")
    ax.invert_yaxis()
    ax.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["listed"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="all of them if none is named")
    parser.add_argument("--time-cap", type=float, default=40, help="seconds for each peer")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    parser.add_argument("--chart", help="where to draw the first part")
    arguments = parser.parse_args()

    print_machine()
    square = np.ones((2000, 2000))
    product_rate = 2 * 2000**3 / best_time(np.matmul, square, square)
    print(f"Matrix product: {product_rate / 1e9:.0f} GFLOP/s in float64")
    disagreements = []
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts:
            print_header(
                part, "ms", "x scikit-learn", "x fastest peer", "of product rate",
                "MB, ours / scikit-learn", "failed or capped",
            )  # fmt: skip
            speed_ups = {}
            for problem in problems(part, arguments.seed):
                path = Path(folder, "problem.npz")
                speed_ups[problem[0]], agrees = compare(*problem, path, arguments, product_rate)
                disagreements += [] if agrees else [problem[0]]
            over_sklearn, over_fastest = np.array(list(speed_ups.values())).T
            mean = geometric_mean(over_sklearn[~np.isnan(over_sklearn)])
            print(f"\nGeometric mean over scikit-learn: {mean:.1f}.", end=" ")
            print(f"Least over the fastest peer: {np.nanmin(over_fastest):.1f}.")
            if arguments.chart and part == arguments.parts[0]:
                draw_chart(speed_ups, arguments.chart)
    if disagreements:
        sys.exit(f"The fits disagree on: {disagreements}")


if __name__ == "__main__":
    main()
