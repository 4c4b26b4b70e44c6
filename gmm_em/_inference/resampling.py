"""Running many resamples, with the same result for any number of processes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from gmm_em._data.sources import RowTotals
from gmm_em._engine.reporting import progress_bar
from gmm_em._runtime.arrays import Array, default_errstate
from gmm_em._runtime.threads import shared_helpers

_TASKS_PER_JOB = 8  # Enough to keep the processes level, and to move a progress bar.


class Resampling(NamedTuple):
    n_resamples: int
    seed: int
    n_jobs: int | None
    shows_bar: bool

    def run[Value](self, function: Callable[[np.random.Generator], Value]) -> list[Value]:
        """The function's results. Each resample has a generator of its own."""
        n_jobs = effective_n_jobs(self.n_jobs)
        n_tasks = (
            self.n_resamples if n_jobs == 1 else min(n_jobs * _TASKS_PER_JOB, self.n_resamples)
        )
        shares = np.array_split(np.arange(self.n_resamples), n_tasks)
        task = partial(_run_share, function, self.seed)
        tasks = (
            map(task, shares)
            if n_jobs == 1
            else Parallel(n_jobs, return_as="generator")(map(delayed(task), shares))
        )
        results: list[Value] = []
        with shared_helpers(), progress_bar(self.shows_bar, total=self.n_resamples) as bar:
            for share in tasks:
                results += share
                bar.update(len(share))
        return results


@default_errstate
def _run_share[Value](
    function: Callable[[np.random.Generator], Value], seed: int, indices: Array
) -> list[Value]:
    return [function(np.random.default_rng([seed, index])) for index in indices]


def resampled(weights: Array, totals: RowTotals, rng: np.random.Generator) -> Array:
    """The rows' weights in one bootstrap resample."""
    n = len(weights)
    if not totals.has_whole_weights:
        return weights * rng.multinomial(totals.n_rows, (weights > 0) / totals.n_rows)
    if totals.weight == totals.n_rows == n:
        return np.bincount(rng.integers(n, size=n), minlength=n).astype(np.float64)
    return rng.multinomial(int(totals.weight), weights / totals.weight).astype(np.float64)
