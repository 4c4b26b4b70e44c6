"""Time and peak memory, at 1x and 10x the rows, for data beyond memory.

python benchmarks/scale.py [paths] [online] [cluster]      (needs 5 GB of disk and 10 GB of memory)
"""

import multiprocessing
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
from common import TYPES, peak_memory, print_header, print_machine, print_row, timed
from dask import delayed
from datasets import simulated
from distributed import Client, LocalCluster

from gmm_em import EMGaussianMixture

D, BATCH = 16, 200_000


def write_rows(path, n, k):
    rows = np.lib.format.open_memmap(path, "w+", np.float64, (n, D))
    batch, rng = simulated(BATCH, D, k, 6), np.random.default_rng(0)
    for first in range(0, n, BATCH):
        rows[first : first + BATCH] = batch + 0.3 * rng.standard_normal(batch.shape)
    rows.flush()


def read_batch(path, first):
    return np.array(np.load(path, mmap_mode="r")[first : first + BATCH])


def run_path(name, path):
    """A default fit in a fresh process: seconds, passes, and MB beyond labels_."""
    rows, model = np.load(path, mmap_mode="r"), EMGaussianMixture(8, random_state=0)
    EMGaussianMixture(8).fit(rows[:20_000])  # Loads the kernels.
    rows = np.array(rows) if name == "in memory" else rows

    def batches():
        return (read_batch(path, first) for first in range(0, len(rows), BATCH))

    run = {
        "fit_batches": lambda: model.fit_batches(batches),
        "partial_fit": lambda: [model.partial_fit(batch) for batch in batches()],
        "Dask, threads": lambda: model.fit(
            da.concatenate(
                [
                    da.from_delayed(delayed(read_batch)(path, first), (BATCH, D), float)
                    for first in range(0, len(rows), BATCH)
                ]
            )
        ),
    }.get(name, lambda: model.fit(rows))
    with peak_memory() as memory:
        seconds = timed(run)[0]
    labels = model.labels_.nbytes / 2**20 if hasattr(model, "labels_") else 0
    return seconds, 1 if name == "partial_fit" else model.n_iter_, round(memory[0] - labels)


def paths():
    print_header("default fit, d = 16, K = 8", "GB", "seconds", "passes", "MB beyond labels_")
    context = multiprocessing.get_context("spawn")
    for n in 3_200_000, 32_000_000:
        with tempfile.TemporaryDirectory() as folder:
            write_rows(path := Path(folder, "rows.npy"), n, 8)
            for name in "in memory", "memory map", "fit_batches", "partial_fit", "Dask, threads":
                with ProcessPoolExecutor(1, context) as pool:
                    print_row(name, n * D * 8 / 1e9, *pool.submit(run_path, name, path).result())


def online():
    print_header("a million rows, batches of 1,000", "loss per row beside fit", "seconds")
    for d, k, separation in (2, 4, 4), (8, 8, 4), (16, 8, 8):
        X = simulated(1_000_000, d, k, separation)
        for kind in TYPES:
            full, model = (EMGaussianMixture(k, covariance_type=kind, random_state=0) for _ in "ab")
            seconds = sum(timed(model.partial_fit, batch)[0] for batch in np.split(X, 1000))
            print_row(
                f"{kind}, d = {d}, K = {k}", f"{full.fit(X).score(X) - model.score(X):.4f}", seconds
            )


def cluster():
    def iteration(rows):
        model = EMGaussianMixture(16, init_params=start, tol=0, reg_covar=1e-6, max_iter=5)
        steps = model.iter_fit(rows)
        return min(timed(next, steps)[0] for _ in range(4))

    batch = simulated(500_000, D, 16)
    start = EMGaussianMixture(16, init_params="spread", max_iter=0).fit(batch).mixture_
    print_header("an iteration, d = 16, K = 16", "in memory", "two workers", "ratio")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1") as local, Client(local):
        for copies in 4, 40:
            alone = iteration(np.tile(batch, (copies, 1)))
            rows = da.tile(da.from_array(batch, batch.shape), (copies, 1)).map_blocks(np.copy)
            together = iteration(rows.persist())
            print_row(f"{len(rows):,} rows", alone, together, together / alone)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine()
    parts = {part.__name__: part for part in (paths, online, cluster)}
    for part in sys.argv[1:] or parts:
        parts[part]()
