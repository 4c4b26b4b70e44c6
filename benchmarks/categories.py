"""Categorical columns, beside StepMix and beside GaussianMixture on one-hot columns.

python benchmarks/categories.py [same] [speed] [groups]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import best_time, print_header, print_machine, print_row, seconds_per_iteration, timed
from labelled import CLASSIC, FURTHER, UNSEEN, labelled_table
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale
from stepmix.stepmix import StepMix

from gmm_em import EMGaussianMixture

# StepMix's plain EM. Its "continuous" columns are our "diag", with this much added to a variance.
PLAIN = {"covariance_type": "diag", "reg_covar": 1e-6, "tol": 0, "init_params": "random"}
SEEDS = range(3)


def simulated_table(n, n_numeric, n_categorical, n_levels, n_components):
    """Numeric columns and then categorical ones, all independent within a component."""
    rng = np.random.default_rng(0)
    owners = rng.choice(n_components, n, p=rng.dirichlet(np.full(n_components, 10)))
    columns, names = {}, [f"level {i:02}" for i in range(n_levels)]
    for j in range(n_numeric):
        means, deviations = rng.normal(size=n_components), rng.uniform(0.7, 1.3, n_components)
        columns[f"number {j}"] = rng.normal(means[owners], deviations[owners])
    for j in range(n_categorical):
        chances = rng.dirichlet(np.ones(n_levels), n_components)
        codes = rng.multinomial(1, chances[owners]).argmax(axis=1)
        columns[f"text {j}"] = pd.Categorical.from_codes(codes, names)
    return pd.DataFrame(columns)


def numbers_and_text(table):
    numbers = table.select_dtypes(["number", "bool"])
    return numbers.astype(float), table.drop(columns=numbers.columns)


def for_stepmix(table):
    """The array that StepMix takes for a table, and a function that makes its estimator."""
    numbers, text = numbers_and_text(table)
    codes = text.apply(lambda column: column.factorize(sort=True)[0])
    measurement = {
        name: {"model": model, "n_columns": columns.shape[1]}
        for name, model, columns in (
            ("numbers", "continuous", numbers),
            ("text", "categorical", codes),
        )
        if columns.shape[1]
    }

    def make(n_components, random_state=0, **options):
        options |= {"measurement": measurement, "random_state": random_state, "progress_bar": 0}
        return StepMix(n_components, **options)

    return np.column_stack([numbers, codes]).astype(float), make


def attributes_of(peer):
    """StepMix's parameters, under our names."""
    parts = peer.get_parameters()["measurement"]
    chances = parts["text"]["pis"]
    n_columns = chances.shape[1] // parts["text"]["max_n_outcomes"]
    found = {"weights_": peer.weights_, "category_probabilities_": np.hsplit(chances, n_columns)}
    if numbers := parts.get("numbers"):
        found |= {"means_": numbers["means"], "covariances_": numbers["covariances"]}
        found["precisions_cholesky_"] = numbers["precisions_cholesky"]
    return found


def describe(shape):
    return "{:,} x ({} + {} of {} levels), K = {}".format(*shape)


def same():
    """The largest differences 100 iterations on, from where StepMix's first iteration ends."""
    names = "weights_", "category_probabilities_", "means_", "covariances_"
    print_header("rows x (numeric + categorical)", *names, "predict_proba", "score")
    for shape in (500, 0, 6, 2, 2), (5000, 0, 10, 4, 4), (500, 2, 2, 3, 3), (5000, 6, 5, 8, 5):
        table, n_components = simulated_table(*shape), shape[-1]
        X, make = for_stepmix(table)
        start, peer = (make(n_components, max_iter=n, abs_tol=0).fit(X) for n in (1, 101))
        ours = EMGaussianMixture(n_components, max_iter=1, warm_start=True, **PLAIN).fit(table)
        for name, value in attributes_of(start).items():
            setattr(ours, name, value)
        ours.set_params(max_iter=100).fit(table)
        theirs = attributes_of(peer)
        pairs = [(getattr(ours, name), theirs.get(name)) for name in names]
        pairs += (
            (ours.predict_proba(table), peer.predict_proba(X)),
            (ours.score(table), peer.score(X)),
        )
        gaps = ("" if b is None else f"{np.abs(np.subtract(a, b)).max():.0e}" for a, b in pairs)
        print_row(describe(shape), *gaps)


def speed():
    """An iteration of plain EM, and a whole default fit. StepMix's columns are coded beforehand."""
    EMGaussianMixture(2).fit(simulated_table(100, 2, 2, 2, 2))  # Compile first.
    print_header(
        "rows x (numeric + categorical)",
        *("ms an iteration", "StepMix's", "speed-up"),
        *("seconds a fit", "StepMix's", "speed-up"),
        "log-likelihood less StepMix's",
    )
    for shape in (
        (10_000, 0, 10, 2, 3),
        (10_000, 0, 20, 5, 6),
        (10_000, 4, 4, 4, 4),
        (10_000, 16, 3, 10, 8),
        (100_000, 0, 12, 4, 4),
        (100_000, 6, 4, 4, 4),
    ):
        table, n_components = simulated_table(*shape), shape[-1]
        X, make = for_stepmix(table)
        plain, peer_plain = (
            partial(EMGaussianMixture, n_components, **PLAIN),
            partial(make, n_components, abs_tol=0),
        )
        step = 1e3 * seconds_per_iteration(plain, table, 2, 102, budget=0.3)
        peer_step = 1e3 * seconds_per_iteration(peer_plain, X, 2, 12, budget=0.3)
        ours = EMGaussianMixture(n_components, covariance_type="diag", random_state=0)
        time, (peer_time, peer) = best_time(ours.fit, table), timed(make(n_components).fit, X)
        gain = len(X) * (ours.score(table) - peer.score(X))
        times = step, peer_step, peer_step / step, time, peer_time, peer_time / time
        print_row(describe(shape), *times, f"{gain:+.1f}")


def mixed_tables(entries):
    """Those with both kinds of column, once the text that nearly names its row is left out."""
    for entry in entries:
        if ":" in entry:
            name, table, truth = labelled_table(entry, with_text=True)
            numbers, text = numbers_and_text(table)
            text = text.loc[:, text.nunique().between(2, min(1000, len(text) / 2))].astype(str)
            if numbers.shape[1] and text.shape[1]:
                yield name, numbers, text, truth


def recovered(make, X, truth):
    """The mean over the seeds; NaN if a fit fails."""
    try:
        fits = [make(len(set(truth)), random_state=seed).fit(X) for seed in SEEDS]
    except ValueError, np.linalg.LinAlgError:
        return np.nan
    return np.mean([adjusted_rand_score(truth, fit.predict(X)) for fit in fits])


def groups():
    """The adjusted Rand index at the true K. Each contestant has its default settings."""
    found = []
    for title, entries in ("classic", CLASSIC), ("further", FURTHER), ("unseen", UNSEEN):
        print_header(
            title,
            "rows x (numeric + categorical)",
            *("ours", "StepMix", "GaussianMixture, one-hot", "and standardised"),
            "ours without the text",
        )
        first = len(found)
        for name, numbers, text, truth in mixed_tables(entries):
            table = numbers.join(text)
            coded, make_peer = for_stepmix(table)
            one_hot = pd.get_dummies(table).to_numpy(float)
            contestants = (
                (EMGaussianMixture, table),
                (make_peer, coded),
                (GaussianMixture, one_hot),
                (GaussianMixture, scale(one_hot)),
                (EMGaussianMixture, numbers),
            )
            found.append([recovered(make, X, truth) for make, X in contestants])
            shape = f"{len(table):,} x ({numbers.shape[1]} + {text.shape[1]})"
            print_row(name, shape, *(f"{index:.3f}" for index in found[-1]))
        print_means("mean of", found[first:])
    print_means("mean of all", found)


def print_means(title, indices):
    print_row(f"{title} {len(indices)}", "", *(f"{mean:.3f}" for mean in np.mean(indices, axis=0)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (same, speed, groups)}
    warnings.simplefilter("ignore")
    print_machine()
    for part in sys.argv[1:] or parts:
        parts[part]()
