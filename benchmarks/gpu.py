"""An iteration on a GPU, beside GaussianMixture under array_api_dispatch on the same device.

    python benchmarks/gpu.py [--library torch|cupy] [--device cuda] [--shrink 1]

`--device cpu --shrink 1000` tries the command itself, and the array pass, without a GPU.
The last column is our compiled pass on the same rows in host memory.
"""

import argparse
import os
import warnings
from importlib import import_module

os.environ["SCIPY_ARRAY_API"] = "1"

import numpy as np
import sklearn
from common import print_header, print_row, timed
from contestants import start_covariances
from datasets import simulated
from sklearn.mixture import GaussianMixture

from gmm_em import EMGaussianMixture
from gmm_em._data import tables

SHAPES = [
    ("full", 10**7, 4, 8),
    ("full", 10**7, 16, 32),
    ("full", 10**6, 128, 64),
    ("tied", 10**7, 32, 32),
    ("diag", 10**7, 64, 1024),
]


def extra_memory(xp, device, run):
    """The peak of the device memory that the call takes, in MB."""
    if device == "cpu":
        run()
        return np.nan
    if xp.__name__ == "torch":
        xp.cuda.reset_peak_memory_stats()
        before = xp.cuda.memory_allocated()
        run()
        return (xp.cuda.max_memory_allocated() - before) / 2**20
    pool = xp.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    run()
    return (pool.total_bytes() - before) / 2**20


def measure(xp, device, make, X, options):
    """(seconds per iteration, MB), or NaN if the device has too little memory."""

    def run(n):
        return float(make(max_iter=n, **options).fit(X).lower_bound_)  # Waits for the device.

    try:
        memory = extra_memory(xp, device, lambda: run(6))  # Which also compiles.
        return (timed(run, 6)[0] - timed(run, 1)[0]) / 5, memory
    except MemoryError, getattr(xp, "OutOfMemoryError", MemoryError):
        return np.nan, np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", default="torch", choices=["torch", "cupy"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divides the number of rows")
    arguments = parser.parse_args()
    xp, device = import_module(arguments.library), arguments.device
    where = {"device": device} if arguments.library == "torch" else {}
    if device == "cpu":
        tables._DLPACK_HOST = ()  # Or the tensor would take the compiled pass.

    print_header("shape", "dtype", "ms", "peer's", "speed-up", "extra MB", "peer's", "host: ms")
    for kind, n, d, k in SHAPES:
        n //= arguments.shrink
        rows = np.resize(simulated(min(n, 10**6), d, k), (n, d))
        precisions = start_covariances(kind, k, d, 1.0)
        start = {
            "weights_init": np.full(k, 1 / k),
            "means_init": rows[:k] / 4,
            "precisions_init": precisions,
        }
        options = {
            "n_components": k,
            "covariance_type": kind,
            "tol": 0,
            "reg_covar": 1e-2,
            "init_params": "random",
        }
        for dtype in "float32", "float64":
            X = xp.asarray(rows.astype(dtype), **where)
            ours = measure(xp, device, EMGaussianMixture, X, options | start)
            placed = {
                name: xp.asarray(value.astype(dtype), **where) for name, value in start.items()
            }
            with sklearn.config_context(array_api_dispatch=True):
                theirs = measure(xp, device, GaussianMixture, X, options | placed)
            on_host = measure(xp, "cpu", EMGaussianMixture, rows.astype(dtype), options | start)
            times = ours[0] * 1e3, theirs[0] * 1e3, theirs[0] / ours[0]
            print_row(
                f"{kind} {n:,} x {d}, K={k}", dtype, *times, ours[1], theirs[1], on_host[0] * 1e3
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
