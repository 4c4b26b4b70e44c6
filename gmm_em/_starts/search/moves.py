"""The one move out of a poor optimum: add some components, and merge as many."""

import numpy as np
from scipy.special import entr

from gmm_em._backends.records import LOG_ROOT_2PI
from gmm_em._models.borrowing import borrowed_counts
from gmm_em._runtime.arrays import Array
from gmm_em._starts.search.additions import Additions
from gmm_em._starts.search.points import Points
from gmm_em._starts.search.trials import Trial

ROUND = 3  # Steps, after which a trial can be judged.
_LAST_RESORT = 1e3  # Per row: more than any merger loses.


def moved(trial: Trial, additions: Additions, is_spared: bool) -> Trial | None:
    """None if the mergers only undo the additions. A first addition that ``is_spared`` stays."""
    n_components, (parents, children) = len(trial.means), additions
    if is_spared:
        parents, children = parents[:1], np.where(children == 0, 0, -1)
    forced = np.where(children >= 0, n_components + children, -1)
    grown = trial.changed(np.concatenate([np.arange(n_components), parents]), forced)
    if grown.climb(ROUND).score == -np.inf:
        return None
    shrunk, places = merged(grown, n_components, n_components if is_spared else -1)
    return None if not is_spared and (places[n_components:] == places[parents]).all() else shrunk


def merged(trial: Trial, n_kept: int, spared: int = -1) -> tuple[Trial, Array]:
    """Merge the pairs that lose least. Also return where each component has gone."""
    places = np.arange(len(trial.means))
    while True:
        n_components, owners = len(trial.means), trial.owners
        firsts, seconds, losses = _losses(trial)
        if spared >= 0:
            losses += _LAST_RESORT * ((firsts == places[spared]) | (seconds == places[spared]))
        targets, is_merged = np.arange(n_components + 1), np.zeros(n_components + 1, bool)
        for pair in losses.argsort(kind="stable")[: n_components - n_kept]:
            gone, kept = firsts[pair], seconds[pair]
            if not (is_merged[gone] or is_merged[kept]):
                targets[gone], is_merged[gone], is_merged[kept] = kept, True, True
        lineage = np.flatnonzero(targets == np.arange(n_components + 1))[:-1]
        if len(trial.points.subsample.classes):
            lineage = _with_numbers_kept(lineage)
        numbers = np.full(n_components + 1, -1)
        numbers[lineage] = np.arange(len(lineage))
        numbers = numbers[targets]
        trial = trial.changed(lineage, np.where(is_merged, numbers, -1).take(owners))
        places = numbers[places]
        if len(lineage) == n_kept:
            return trial, places
        trial.climb(1)


def _with_numbers_kept(lineage: Array) -> Array:
    """Components with labelled rows must keep their numbers, so the last ones fill any gaps."""
    ordered = np.arange(len(lineage))
    ordered[np.setdiff1d(ordered, lineage)] = lineage[lineage >= len(lineage)]
    return ordered


def _losses(trial: Trial) -> tuple[Array, Array, Array]:
    """Pairs of neighbours, and what is lost per row if the first joins the second."""
    points, n_components = trial.points, len(trial.means)
    weights, owners, n_outcomes = trial.weights, trial.owners, n_components + 1
    # Each component may join the runner-up of any of its rows, or the heaviest.
    is_pair = np.zeros((n_outcomes, n_outcomes), bool)
    is_pair[owners, trial.runners_up] = is_pair[:, weights[:n_components].argmax()] = True
    # The lighter of a pair is the one that goes. One with labelled rows never does.
    ranks = weights[:n_components].argsort(kind="stable").argsort()
    ranks[points.subsample.classes] = n_outcomes
    a, b = ((is_pair | is_pair.T)[:-1, :-1] & (ranks[:, None] < ranks)).nonzero()

    geometry = points.geometry
    totals = weights[a] + weights[b]
    apart = trial.means[a] - trial.means[b]
    share = geometry.per_matrix(weights[a] / totals)
    covariances = share * trial.covariances[a] + (1 - share) * (
        trial.covariances[b] + share * geometry.outer(apart)
    )
    offsets = (
        np.log(totals) - geometry.log_determinants(covariances) / 2 - apart.shape[1] * LOG_ROOT_2PI
    )
    losses = weights[a] * (trial.offsets[a] - offsets) + weights[b] * (trial.offsets[b] - offsets)
    if trial.level_roots.shape[1] > 1:
        levels = trial.level_roots**points.power
        of_a, of_b = weights[a, None] * levels[a], weights[b, None] * levels[b]
        entropies = weights * entr(levels).sum(axis=1)
        losses += (
            totals * entr((of_a + of_b) / totals[:, None]).sum(axis=1) - entropies[a] - entropies[b]
        )

    # With heavy tails, it may lose less to leave a few far rows to their runners-up.
    left = np.bincount(owners, points.weights * trial.leads, n_outcomes) / points.total
    losses = np.minimum(losses, left[a] + 1e-3 * np.abs(losses))
    by_chance, joint = _chance_gains(points, weights), _chance_gains(points, totals)
    return a, b, losses - (by_chance[a] + by_chance[b] - joint) / points.total


def _chance_gains(points: Points, weights: Array) -> Array:
    """What components of these weights gain by fitting the subsample's own quirks.

    Other rows will not share that. It is less for a shape that is mostly borrowed.
    """
    model, d, rows = points.model.covariance_model, points.rows.shape[1], weights * points.total
    if points.subsample.is_everything or "V" not in model.letters:
        return np.zeros(len(weights))
    own = rows / (rows + borrowed_counts(model, rows, d)[0])
    return own * (model.n_parameters(2, d) - model.n_parameters(1, d))


def has_spare(trial: Trial) -> bool:
    """Whether some component gains less than AIC would charge for it."""
    points, n_components = trial.points, len(trial.means)
    if n_components <= max(len(points.subsample.classes), 1):
        return False
    whole = trial.as_gaussian().climb(ROUND)  # Heavy tails would gain from halving any group.
    if whole.score == -np.inf:
        return False
    fewer = merged(whole, n_components - 1)[0].climb(ROUND)
    n_parameters = points.model.count_parameters(n_components, points.rows.shape[1])
    return whole.score - fewer.score < n_parameters / n_components
