"""The bootstrap and the test for K: whether they keep their promises, and their speed.

python benchmarks/inference.py [coverage] [size] [speed] [--simulations N] [--resamples N]

The last part needs R with mclust.
"""

import argparse
import subprocess
import tempfile
import warnings
from typing import NamedTuple

import numpy as np
from common import best_time, print_header, print_machine, print_row
from datasets import real, simulated
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from gmm_em import EMGaussianMixture, bootstrap, likelihood_ratio_test


class Truth(NamedTuple):
    weights: list
    means: list
    covariances: list

    def draw(self, n, rng):
        owners = rng.choice(len(self.weights), n, p=self.weights)
        means, roots = np.array(self.means)[owners], np.linalg.cholesky(self.covariances)[owners]
        return means + np.einsum("nij,nj->ni", roots, rng.normal(size=means.shape))

    def estimator(self, rng):
        return EMGaussianMixture(len(self.weights), random_state=rng)

    def describe(self, n):
        return f"{n:,} x {len(self.means[0])}, K = {len(self.means)}"


def correlated(d, correlation, variance=1.0):
    return variance * (np.full((d, d), correlation) + (1 - correlation) * np.eye(d))


def normal(d):
    return Truth([1.0], [np.zeros(d)], [correlated(d, 0.5)])


def pair(d, distance, share=0.4):
    """Two components of different shapes, whose means differ in the first column."""
    shapes = [correlated(d, 0.4), correlated(d, -0.2, 1.5)]
    return Truth([share, 1 - share], [np.zeros(d), distance * np.eye(d)[0]], shapes)


TRIPLE = Truth(
    [0.5, 0.3, 0.2],
    [[0, 0, 0], [4, 0, 1], [0, 4, -1]],
    [correlated(3, 0.0), correlated(3, 0.6, 2.0), correlated(3, -0.3, 0.5)],
)


def percentage(shares):
    """The mean over independent simulations, and its standard error."""
    return f"{100 * np.mean(shares):.1f} ± {100 * np.std(shares, ddof=1) / len(shares) ** 0.5:.1f}"


def covered(truth, n, n_resamples, rng):
    """Whether each weight, mean and distinct covariance lies in its interval; and the failures."""
    X = truth.draw(n, rng)
    model = truth.estimator(rng).fit(X)
    result = bootstrap(model, X, n_resamples, random_state=rng)
    order = linear_sum_assignment(cdist(truth.means, model.means_, "sqeuclidean"))[1]
    weights, means, covariances = (
        (low[order] <= true) & (true <= high[order])
        for true, low, high in zip(truth, *result.confidence_interval(), strict=False)
    )
    rows, columns = np.triu_indices(X.shape[1])
    return weights, means.ravel(), covariances[:, rows, columns].ravel(), result.n_failed


def coverage(n_simulations=500, n_resamples=199):
    """How often a 95 % interval holds the true value, in the mean over parameters of a kind."""
    print(f"\n{n_simulations} simulations of {n_resamples} resamples; % ± standard error")
    print_header(
        "mixture", "rows", "weights", "means", "covariances", "lowest one", "failed refits"
    )
    cases = (
        ("apart", pair(2, 6), 200),
        ("apart", pair(1, 5), 500),
        ("overlapping", pair(2, 3), 500),
        ("a tenth and the rest", pair(2, 5, 0.1), 500),
        ("three shapes", TRIPLE, 1000),
    )
    for case, (name, truth, n) in enumerate(cases):
        generators = (np.random.default_rng([case, seed]) for seed in range(n_simulations))
        found = (covered(truth, n, n_resamples, rng) for rng in generators)
        *kinds, failures = zip(*found, strict=True)
        shares = (percentage(np.mean(hits, axis=1)) for hits in kinds)
        lowest = 100 * np.hstack(kinds).mean(axis=0).min()
        print_row(name, truth.describe(n), *shares, f"{lowest:.1f}", sum(failures))


def size(n_simulations=1000, n_resamples=19):
    """How often a true K is rejected. A p-value can be 0.05 if 20 divides n_resamples + 1."""
    print(f"\n{n_simulations} simulations of {n_resamples} resamples; % ± standard error")
    print_header("rows", "rejected at 0.05", "at 0.25", "at 0.5", "failed resamples")
    cases = (normal(1), 200), (normal(3), 200), (pair(1, 4), 200), (pair(3, 4), 300)
    found = {}
    for case, (truth, n) in enumerate(cases):
        generators = (np.random.default_rng([case, seed]) for seed in range(n_simulations))
        found[case] = [
            likelihood_ratio_test(
                truth.estimator(rng), truth.draw(n, rng), n_resamples, random_state=rng
            )
            for rng in generators
        ]
        print_rejections(truth.describe(n), found[case])
    print_rejections("all", [result for results in found.values() for result in results])


def print_rejections(name, results):
    pvalues = np.array([result.pvalue for result in results])
    shares = (percentage(pvalues <= level) for level in (0.05, 0.25, 0.5))
    print_row(name, *shares, sum(result.n_failed for result in results))


# Given a file, a model, K and the number of resamples, it prints seconds and a figure for each.
MCLUST = """
suppressMessages(library(mclust)); set.seed(0); given <- commandArgs(TRUE)
X <- as.matrix(read.table(given[1])); model <- given[2]; n <- as.integer(given[4])
fit <- Mclust(X, as.integer(given[3]), model, verbose=FALSE)
best <- function(call) {
  times <- c()
  while (sum(times) < 0.5) times <- c(times, system.time(found <<- call())[["elapsed"]])
  min(times)
}
seconds <- best(function() MclustBootstrap(fit, n, verbose=FALSE))
cat(seconds, mean(summary(found, what="se")$mean), "")
seconds <- best(function() mclustBootstrapLRT(X, model, n, maxG=1, verbose=FALSE))
cat(seconds, found$obs)
"""


def mclust(X, *arguments):
    with tempfile.NamedTemporaryFile("w") as file:
        np.savetxt(file.name, X)
        output = subprocess.check_output(["Rscript", "-e", MCLUST, file.name, *map(str, arguments)])
    return map(float, output.split())


def speed(n_resamples=99):
    """In one process. mclust's test always starts from one component, so both test 1 against 2."""
    print(f"\n{n_resamples} resamples")
    print_header(
        "table",
        "model",
        *("bootstrap: seconds", "mclust's", "speed-up", "standard error of a mean", "mclust's"),
        *("test: seconds", "mclust's", "speed-up", "statistic", "mclust's"),
    )
    for name, X, kind, n_components in (
        ("faithful", real("faithful"), "VVV", 2),
        ("faithful", real("faithful"), "EEE", 3),
        ("simulated", simulated(1000, 2, 2, 4), "VVV", 2),
        ("quakes", real("quakes")[:, :4], "VVV", 4),
        ("xclara", real("xclara"), "VVV", 3),
        ("simulated", simulated(5000, 5, 3, 5), "VVI", 3),
    ):
        model = EMGaussianMixture(n_components, covariance_type=kind, random_state=0).fit(X)
        row = ["{}, {:,} x {}".format(name, *X.shape), f"{kind}, {n_components}"]
        peer_time, peer_error, peer_test_time, peer_statistic = mclust(
            X, kind, n_components, n_resamples
        )
        time, result = time_and_result(bootstrap, model, X, n_resamples)
        row += time, peer_time, peer_time / time, result.standard_error.means.mean(), peer_error
        null = EMGaussianMixture(1, covariance_type=kind)
        time, result = time_and_result(likelihood_ratio_test, null, X, n_resamples)
        row += time, peer_test_time, peer_test_time / time, result.statistic, peer_statistic
        print_row(*row)


def time_and_result(function, *arguments):
    result = function(*arguments, random_state=0)  # Which also compiles.
    return best_time(function, *arguments, least=1, budget=0.5, random_state=0), result


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, size, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--simulations", type=int, dest="n_simulations")
    parser.add_argument("--resamples", type=int, dest="n_resamples")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in arguments.parts:
        names = ["n_resamples"] if part == "speed" else ["n_simulations", "n_resamples"]
        parts[part](**{name: value for name in names if (value := getattr(arguments, name))})
