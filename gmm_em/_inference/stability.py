"""Whether each component comes back when resamples are fitted afresh (Hennig 2007)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gmm_em._data.in_memory import DerivedSource
from gmm_em._inference.report import Parts, Report
from gmm_em._inference.resampling import Resampling, resampled
from gmm_em._runtime.arrays import Array

_STABLE, _DOUBTFUL = 0.85, 0.6  # Hennig's guide to the mean overlap.

#: Fits some rows from a fresh start with this seed, and gives each one's component.
type Clusterer = Callable[[DerivedSource, int], Array]


@dataclass(frozen=True, repr=False)
class Stability(Report):
    """What `stability` found.

    Attributes
    ----------
    jaccard : array of shape (K,)
        For each component, its rows' mean overlap with the most alike component of a refit: from
        0 to 1, or NaN if it has no row.
    sizes : array of shape (K,)
    n_resamples : int
    """

    jaccard: Array
    sizes: Array
    n_resamples: int

    def _parts(self) -> Parts:
        verdicts = np.select(
            [self.jaccard >= _STABLE, self.jaccard >= _DOUBTFUL, self.jaccard >= 0],
            ["stable", "doubtful", "unstable"],
            "empty",
        )
        table = [["component", "size", "Jaccard", ""]] + [
            [str(k), f"{self.sizes[k]:,.0f}", f"{self.jaccard[k]:.2f}", verdict]
            for k, verdict in enumerate(verdicts.tolist())
        ]
        below = "Every component comes back."
        if shaky := np.flatnonzero(self.jaccard < _STABLE).tolist():
            below = f"Do not trust component(s) {shaky}: refits divide their rows in other ways."
        return [f"Stability over {self.n_resamples} resamples, each fitted afresh"], table, [below]


def run_stability(
    source: DerivedSource, owners: Array, count: int, cluster: Clusterer, resampling: Resampling
) -> Stability:
    """``owners`` gives each row's component among so many, or -1 for noise."""
    overlaps = np.array(resampling.run(partial(_best_overlaps, source, owners, count, cluster)))
    n_drawn = np.isfinite(overlaps).sum(axis=0)
    jaccard = np.nansum(overlaps, axis=0) / np.where(n_drawn, n_drawn, np.nan)
    sizes = np.bincount(owners + 1, source.weights, count + 1)[1:]
    return Stability(jaccard, sizes, resampling.n_resamples)


def _best_overlaps(
    source: DerivedSource, owners: Array, count: int, cluster: Clusterer, rng: np.random.Generator
) -> Array:
    """Among the rows that were drawn. A refit that fails has found no component again."""
    weights = resampled(source.weights, source.totals, rng)
    resample, owners = source.changed(weights=weights).take(weights > 0), owners[weights > 0]
    try:
        found = cluster(resample, int(rng.integers(2**32)))
    except ValueError:  # These rows lack a column, or are too few.
        found = np.full(len(owners), -1)
    np.add.at(shared := np.zeros((count + 1, count + 1)), (owners, found), resample.weights)
    sizes = shared.sum(axis=1)[:-1, None]
    unions = np.where(sizes > 0, sizes, np.nan) + shared.sum(axis=0)[:-1] - shared[:-1, :-1]
    return (shared[:-1, :-1] / unions).max(axis=1)
