"""Completing a start of which the user gives a part."""

from functools import partial

import numpy as np

from gmm_em._backends import passes
from gmm_em._backends.records import BEST, FitError
from gmm_em._data.subsample import Subsample
from gmm_em._distribution import scoring
from gmm_em._distribution.parameters import Parameters, standing_alone
from gmm_em._engine.run import Run
from gmm_em._engine.stopping import ROUGH_MARGIN, NearOptimum
from gmm_em._models.degeneracy import find_twins
from gmm_em._models.gaussian import GaussianModel
from gmm_em._models.given import Given
from gmm_em._runtime.arrays import Array
from gmm_em._starts.partitions import (
    K_MEANS_ROUNDS,
    SEED_TRIES,
    assignment,
    first_parameters,
    k_means,
    partition_statistics,
    soft_statistics,
)
from gmm_em._starts.request import StartRequest

_FEWEST_ROWS = 2  # A mean that is nearest to fewer starts wide, and finds its rows in EM.
_TRIAL_STEPS = 30  # Enough to tell two ways of parting twins apart.


def around_given_means(request: StartRequest) -> Parameters:
    """Give each mean the rows that are nearest to it."""
    subsample, given = request.subsample, request.given
    owners = _nearest_means(request)
    twins = find_twins(np.asarray(given.means), given.covariances, request.model.geometry)
    if not twins or len(subsample.classes):
        return _from_owners(request, owners, given)

    # Twins would stay twins. They may differ in width or, if they can move, in place.
    starts = [_from_owners(request, _dealt(request, owners, twins, by_place=False), given)]
    if not (isinstance(request.model, GaussianModel) and request.model.fixed.means):
        apart = _dealt(request, owners, twins, by_place=True)
        starts.append(_from_owners(request, apart, given._replace(means=None)))
    return max(starts, key=partial(_objective_from, request))


def _objective_from(request: StartRequest, start: Parameters) -> float:
    model, start = request.beginning(start)[:2]
    run = Run(request.subsample.source, model, model.blurred(start), accelerate=True)
    try:
        return run.finish(NearOptimum(ROUGH_MARGIN), _TRIAL_STEPS).objective
    except FitError:
        return -np.inf


def matched_to_given(found: Parameters, given: Given, subsample: Subsample) -> Parameters:
    """Order found components to suit given weights or covariances, and put those in."""
    n_components = len(found.weights)
    misfit = np.zeros((n_components, n_components))  # Expected log-loss of [given, found].
    if given.weights is not None:
        misfit -= np.outer(np.log(given.weights), found.weights)
    if given.covariances is not None and not found.geometry.is_shared:
        wanted = standing_alone(given.covariances, found.geometry, found.means.shape[1])
        scatter = passes.expect(subsample.source, found.densities).squares / subsample.weights.sum()
        precisions = np.broadcast_to(wanted.precisions, scatter.shape)
        traces = np.einsum(
            "gi,fi->gf", *(a.reshape(n_components, -1) for a in (precisions, scatter))
        )
        misfit += traces / 2 - np.outer(wanted.densities.offsets, found.weights)
    misfit[subsample.classes] = np.inf  # Those keep their numbers.
    misfit[subsample.classes, subsample.classes] = 0
    return given.over(found.take(assignment(misfit)))


def _nearest_means(request: StartRequest) -> Array:
    subsample, (_, means, covariances) = request.subsample, request.given
    assert means is not None
    if covariances is not None:
        even = Parameters.of(
            np.ones(request.n_components), means, covariances, request.model.geometry
        )
        return scoring.evaluate(subsample.source, even.densities, BEST)
    no_draws = np.empty((0, SEED_TRIES))
    owners = k_means(
        subsample.standardised, subsample.weights, subsample.standardise(means), no_draws, 1
    )
    labels = subsample.block.labels
    return owners if labels is None else np.where(labels >= 0, labels, owners)


def _dealt(request: StartRequest, owners: Array, twins: list[Array], by_place: bool) -> Array:
    """Deal each set of twins' rows out among them, by place or by distance from their mean."""
    subsample, owners, means = request.subsample, owners.copy(), np.asarray(request.given.means)
    for group in twins:
        if len(own := np.flatnonzero(np.isin(owners, group))) == 0:
            continue
        points = subsample.standardised[own] - subsample.standardise(means[group[0]])
        if by_place:
            draws = request.legacy_generator.random((len(group), SEED_TRIES))
            turns = k_means(points, subsample.weights[own], points[:0], draws, K_MEANS_ROUNDS)
        else:
            turns = np.square(points).sum(axis=1).argsort().argsort() * len(group) // len(own)
        owners[own] = group[turns]
    return owners


def _from_owners(request: StartRequest, owners: Array, given: Given) -> Parameters:
    n_components, block = request.n_components, request.subsample.filled_block
    statistics = partition_statistics(
        block._replace(labels=owners), n_components, request.model.geometry
    )
    if (is_idle := np.bincount(owners, minlength=n_components) < _FEWEST_ROWS).any():
        everything = (np.full(len(owners), idle / n_components) for idle in is_idle)
        statistics = soft_statistics(block, everything, request.model.geometry) + statistics
        statistics = statistics.centred(statistics.centres)
    return first_parameters(statistics, request.holding(given), request.lost_variances)
