"""How good, and how quick, the default fit is beside GaussianMixture's.

python benchmarks/defaults.py [optima] [bic] [large] [--seeds 5]
"""

import argparse
import warnings

import numpy as np
from common import TYPES, geometric_mean, print_header, print_machine, print_row, timed
from datasets import BUNDLED, R_TABLES, real, simulated
from sklearn.mixture import GaussianMixture
from sklearn.utils.parallel import Parallel, delayed

from gmm_em import EMGaussianMixture

COUNTS = (2, 3, 5, 10, 30)
in_parallel = Parallel(
    n_jobs=-1
)  # A thread for each fit, which is the peer's best on small tables.


def tables():
    found = {name: real(name) for name in (*BUNDLED, *R_TABLES) if name != "diamonds"}
    rng = np.random.default_rng(0)
    lattice = np.indices((5, 6)).reshape(2, -1).T * 6.0
    sizes = np.repeat([0, 1, 2, 3, 4], [1000, 300, 100, 60, 40])
    return found | {
        "lattice of 30": lattice[rng.integers(30, size=1500)] + rng.normal(size=(1500, 2)),
        "uneven sizes": rng.normal(size=(5, 4))[sizes] * 4 + rng.normal(size=(1500, 4)),
        "cigars": rng.normal(size=(1000, 2)) * [10, 0.1] + np.outer(np.arange(1000) % 5, [0, 1]),
        "overlapping": simulated(3000, 6, 10),
    }


def cases(seeds):
    for name, X in tables().items():
        for n_components in COUNTS:
            # The peer's ten starts take minutes on digits at large K.
            if len(X) >= 10 * n_components and (name != "digits" or n_components <= 5):
                for kind in TYPES:
                    for seed in range(seeds):
                        yield (
                            name,
                            X,
                            {
                                "n_components": n_components,
                                "covariance_type": kind,
                                "random_state": seed,
                            },
                        )


def rests_on_floor(model):
    """Whether a covariance is within 1 % of its floor in some direction."""
    floor = model._stream["floor"] if isinstance(model, EMGaussianMixture) else np.array([1e-6])
    if model.covariance_type == "spherical":
        return model.covariances_.min() < 1.01 * floor.min()
    if model.covariance_type == "diag":
        return (model.covariances_ < 1.01 * floor).any()
    return np.linalg.eigvalsh(model.covariances_ / np.sqrt(np.outer(floor, floor))).min() < 1.01


def split(X, seed):
    """Training rows, and held-out rows jittered within the step of each gridded column."""
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(X), [len(X) * 3 // 4])
    for column, held_out in zip(X.T, test.T, strict=True):
        levels = np.unique(column)
        if 5 <= len(levels) < 0.9 * len(column):
            held_out += np.diff(levels).min() * rng.uniform(-0.5, 0.5, len(test))
    varies = np.ptp(train, axis=0) > 0
    return train[:, varies], test[:, varies]


def measure(model, X):
    """(seconds, training score, whether it rests on its floor)."""
    return timed(model.fit, X)[0], model.score(X), rests_on_floor(model)


def held_out_score(model, X):
    train, test = split(X, model.random_state)
    return model.fit(train).score(test)


def compare(X, options):
    """Our gains over the peer's default and its best of ten, and the ratios of the times."""
    ours = EMGaussianMixture(**options)
    EMGaussianMixture(2, covariance_type=ours.covariance_type).fit(X[:40, :2])  # Loads kernels.
    time, score, rests = measure(ours, X)
    held_out, found = None, []
    for n_init in 1, 10:
        peer = GaussianMixture(n_init=n_init, **options)
        peer_time, peer_score, peer_rests = measure(peer, X)
        gain = score - peer_score
        if rests or peer_rests:
            held_out = held_out_score(ours, X) if held_out is None else held_out
            gain = held_out - held_out_score(peer, X)
        found.append((gain, rests or peer_rests, time / peer_time))
    return found


def summarise(name, results):
    (gains, floored, times), (best_gains, _, best_times) = np.moveaxis(results, 0, -1)
    is_low, floored = gains < -0.01, floored > 0
    print_row(
        name,
        len(gains),
        f"{np.mean(best_gains >= -1e-3):.0%}",
        f"{np.sum(is_low & ~floored)} of {np.sum(~floored)}",
        f"{np.sum(is_low & floored)} of {np.sum(floored)}",
        geometric_mean(times),
        geometric_mean(best_times),
    )


SUMMARY = (
    "data",
    "fits",
    "as good as n_init=10",
    "0.01 below the default, on training rows",
    "on held-out rows",
    "time / default",
    "time / n_init=10",
)


def optima(seeds):
    results, everything = {}, list(cases(seeds))
    found = in_parallel(delayed(compare)(X, options) for _, X, options in everything)
    for (name, _, _), comparison in zip(everything, found, strict=True):
        results.setdefault(name, []).append(comparison)
    print_header(*SUMMARY)
    for name, found in results.items():
        summarise(name, np.array(found))
    summarise("all", np.concatenate(list(results.values())))


def choose_by_bic(n, seed):
    """Whether each library finds the true K, and our gain on held-out rows."""
    d, true_count = np.random.default_rng([n, seed]).integers(1, 6, size=2)
    X, held_out = np.split(simulated(n + 2000, d, true_count, 7, [n, seed]), [n])
    ours, theirs = (
        min((make(k, random_state=seed).fit(X) for k in range(1, 9)), key=lambda m: m.bic(X))
        for make in (EMGaussianMixture, GaussianMixture)
    )
    hits = ours.n_components == true_count, theirs.n_components == true_count
    return *hits, ours.score(held_out) - theirs.score(held_out)


def bic(seeds):
    print_header("rows", "mixtures", "true K: ours", "peer's", "held-out gain: median", "mean")
    for n in 100, 300, 1000:
        found = in_parallel(delayed(choose_by_bic)(n, seed) for seed in range(20 * seeds))
        ours, theirs, gains = np.transpose(found)
        averages = f"{np.median(gains):+.0e}", f"{gains.mean():+.4f}"
        print_row(n, len(gains), int(ours.sum()), int(theirs.sum()), *averages)


def large(seeds):
    data = {
        "diamonds": (real("diamonds"), 8),
        "pixels": (real("pixels"), 8),
        "patches": (real("patches"), 8),
        "50k x 4, separated": (simulated(50_000, 4, 5, 12), 5),
        "100k x 10, overlapping": (simulated(100_000, 10, 10), 10),
        "200k x 16, separated": (simulated(200_000, 16, 16, 15), 16),
        "1M x 2, overlapping": (simulated(1_000_000, 2, 4, 4), 4),
    }
    print_header("data", "K", "type", "seconds", "peer's", "speed-up", "gain per row", "passes")
    ratios = []
    for name, (X, n_components) in data.items():
        for kind in TYPES:
            runs = []
            for seed in range(min(seeds, 2)):
                options = {
                    "n_components": n_components,
                    "covariance_type": kind,
                    "random_state": seed,
                }
                ours = EMGaussianMixture(**options)
                times, scores, _ = zip(
                    measure(ours, X), measure(GaussianMixture(**options), X), strict=True
                )
                runs.append((*times, scores[0] - scores[1], ours.n_iter_))
            time, peer_time, gain, passes = np.mean(runs, axis=0)
            ratios.append((len(X), peer_time / time))
            print_row(
                name, n_components, kind, time, peer_time, peer_time / time, f"{gain:+.4f}", passes
            )
    for least in 50_000, 100_000:
        mean = geometric_mean([ratio for n, ratio in ratios if n >= least])
        print(f"\nGeometric mean speed-up from {least:,} rows: {mean:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["optima", "bic", "large"])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for kind in TYPES:  # Compile first.
        for X in real("iris"), simulated(5000, 40, 8, 100):
            EMGaussianMixture(8, covariance_type=kind).fit(X)
    for part in arguments.parts:
        {"optima": optima, "bic": bic, "large": large}[part](arguments.seeds)
