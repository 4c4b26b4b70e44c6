"""A slow, plain EM, a row and a component at a time: the oracle for the fast one."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from support import matrices

from gmm_em import Mixture


def log_joint(X, mixture, labels=None):
    """log(weight * density of the observed cells), (n, K)."""
    table = np.tile(np.log(mixture.weights), (len(X), 1))
    patterns, which = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    for k, (mean, covariance) in enumerate(zip(mixture.means, matrices(mixture), strict=True)):
        for index, seen in enumerate(patterns):
            if seen.any():
                marginal = multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
                table[which == index, k] += marginal.logpdf(X[which == index][:, seen])
        if labels is not None:
            table[(labels >= 0) & (labels != k), k] = -np.inf
    return table


def posterior(X, mixture, labels=None):
    """Responsibilities (n, K) and log-densities (n,)."""
    table = log_joint(X, mixture, labels)
    scores = logsumexp(table, axis=1)
    return np.exp(table - scores[:, None]), scores


def completed(row, mean, covariance):
    """The row's mean and covariance under one component, given its observed cells."""
    gap, seen = np.isnan(row), ~np.isnan(row)
    filled, doubt = row.copy(), np.zeros_like(covariance)
    if gap.any():
        slopes = covariance[np.ix_(gap, seen)] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
        filled[gap] = mean[gap] + slopes @ (row[seen] - mean[seen])
        doubt[np.ix_(gap, gap)] = (covariance[gap] - slopes @ covariance[seen])[:, gap]
    return filled, doubt


def moments(X, mixture, weights=None, labels=None):
    """Each component's count, mean and scatter matrix, and the log-likelihood."""
    weights = np.ones(len(X)) if weights is None else weights
    shares, scores = posterior(X, mixture, labels)
    counts, means, scatters = [], [], []
    for k, covariance in enumerate(matrices(mixture)):
        r = shares[:, k] * weights
        pairs = [completed(row, mixture.means[k], covariance) for row in X]
        rows, doubts = map(np.array, zip(*pairs, strict=True))
        counts.append(r.sum())
        means.append(r @ rows / r.sum() if r.any() else mixture.means[k])
        scatters.append((rows - means[-1]).T * r @ (rows - means[-1]) + np.tensordot(r, doubts, 1))
    return np.array(counts), np.array(means), np.array(scatters), weights @ scores


def step(X, mixture, weights=None, labels=None):
    """The next mixture, of the same type."""
    counts, means, scatters, _ = moments(X, mixture, weights, labels)
    full = scatters / counts[:, None, None]
    covariances = {
        "full": full,
        "tied": scatters.sum(axis=0) / counts.sum(),
        "diag": full.diagonal(0, 1, 2),
        "spherical": full.diagonal(0, 1, 2).mean(axis=1),
    }[mixture.covariance_type]
    return Mixture(counts / counts.sum(), means, covariances, mixture.covariance_type)


def imputed(X, mixture):
    shares, _ = posterior(X, mixture)
    components = list(zip(mixture.means, matrices(mixture), strict=True))
    rows = [[completed(row, *component)[0] for component in components] for row in X]
    return np.einsum("nk,nkd->nd", shares, rows)
