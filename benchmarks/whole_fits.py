"""Whole default fits beside GaussianMixture's default, with each one's held-out likelihood.

    python benchmarks/whole_fits.py [large] [many] [narrow] [small] [wide] [small_grid] [grid]
                                    [stopping] [patches]

The peer is timed on one thread and on all, and its quicker time counts. Simulated shapes are drawn
afresh from the seed. "held-out" is our log-likelihood per held-out row less the peer's.
"""

import argparse
import warnings
from importlib.util import find_spec
from itertools import cycle, islice, product

import numpy as np
from common import TYPES, best_time, geometric_mean, print_header, print_machine, print_row, timed
from datasets import real, simulated
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits
lazy from vamm import Gaussian

from gmm_em import EMGaussianMixture, Mixture, compile_kernels

HELD_OUT = 0.2
FRESH_ROWS = 200_000  # Enough to show a difference of 1e-3 a row.
LONG_FIT = 30  # Seconds. Such a fit is mostly matrix products, and is not tried on one thread.
SMALL_TABLES = {
    "faithful": 2, "iris": 3, "wine": 3, "crabs": 4, "penguins": 3, "quakes": 5, "olive": 9,
    "breast_cancer": 2, "Boston": 4, "xclara": 3, "digits": 10,
}  # fmt: skip


def drawn(rng, count, rows, columns, components, n_fresh=None):
    """Log-uniform shapes of each covariance type in turn, with overlapping or separate groups."""
    for kind in islice(cycle(TYPES), count):
        ends = np.log([rows, columns, components]).T
        n, d, k = np.rint(np.exp(rng.uniform(*ends))).astype(int)
        separation, seed = rng.choice([3, 6, 12]), rng.integers(2**16)
        yield (
            f"simulated, {separation} apart",
            kind,
            simulated(n + (n_fresh or n // 4), d, k, separation, seed),
            k,
        )


def jittered(name, rng):
    """Whole-number pixels would let a density gain without limit from their ties."""
    X = real(name)
    return X + rng.uniform(-0.5, 0.5, X.shape)


def large(rng):
    yield "pixels", "full", jittered("pixels", rng), 8
    yield "patches", "diag", jittered("patches", rng), 32
    yield "patches", "full", jittered("patches", rng), 8
    yield "diamonds", "full", real("diamonds"), 6
    yield from drawn(rng, 12, (5e4, 1e6), (2, 32), (3, 24))


def many(rng):
    for k in 256, 1000:
        yield "colour patches", "diag", jittered("colour patches", rng), k
    yield "pixels", "full", jittered("pixels", rng)[::3], 200
    yield "simulated, 300 apart", "full", simulated(125_000, 2, 300, 300, rng.integers(2**16)), 300
    for kind, d, k in ("diag", 12, 250), ("spherical", 4, 500):
        yield "simulated, 15 apart", kind, simulated(125_000, d, k, 15, rng.integers(2**16)), k


def narrow(rng):
    yield "lognormal", "full", rng.lognormal(0, 0.7, (1_250_000, 1)), 10
    yield from drawn(rng, 5, (1e6, 3e6), (1, 3), (2, 12))


def small(rng):
    yield from ((name, "full", real(name), k) for name, k in SMALL_TABLES.items())
    yield from drawn(rng, 16, (100, 5000), (1, 16), (2, 10))


def wide(rng):
    for n, d, k in (800, 200, 6), (300, 384, 5), (80, 768, 4), (200, 1536, 3):
        yield (
            "simulated, 12 apart",
            "full",
            simulated(int(n * 1.25), d, k, 12, rng.integers(2**16)),
            k,
        )


def peer_time(fit, X):
    times = []
    for limit in None, 1:
        with threadpool_limits(limit):
            times.append(best_time(fit, X, budget=0.3, least=1))
        if times[0] > LONG_FIT:
            break
    return min(times)


def compare(part, problems, rng):
    print_header(part, "shape", "s", "passes", "x sooner", "held-out")
    ratios, gains = [], []
    for name, kind, X, k in problems:
        held_out, X = np.split(rng.permutation(X), [int(HELD_OUT * len(X))])
        ours, peer = (
            m(k, covariance_type=kind, random_state=0) for m in (EMGaussianMixture, GaussianMixture)
        )
        seconds = best_time(ours.fit, X, budget=0.3, least=1 if k > 200 else 2)
        ratios.append(peer_time(peer.fit, X) / seconds)
        gains.append(ours.score(held_out) - peer.score(held_out))
        shape = f"{kind} {len(X):,} x {X.shape[1]}, K={k}"
        print_row(name, shape, seconds, ours.n_iter_, ratios[-1], f"{gains[-1]:+.4f}")
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}.", end=" ")
    print(f"Held-out more than 1e-3 lower: {np.sum(np.less(gains, -1e-3))} of {len(gains)}.")


def searched(title, tables, all_jobs):
    print_header(title, "shape", "n_jobs", "s", "x sooner", "held-out")
    ratios = []
    for (name, X), n_jobs in product(tables, all_jobs):
        ours, peer = (
            GridSearchCV(make(random_state=0), {"n_components": range(1, 9)}, n_jobs=n_jobs)
            for make in (EMGaussianMixture, GaussianMixture)
        )
        seconds = best_time(ours.fit, X, budget=0)
        ratios.append(peer_time(peer.fit, X) / seconds)
        gain = f"{ours.best_score_ - peer.best_score_:+.3f}"
        print_row(name, f"{len(X):,} x {X.shape[1]}", n_jobs, seconds, ratios[-1], gain)
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}.")


def small_grid(rng):
    names = "iris", "faithful", "wine", "crabs", "quakes", "olive", "breast_cancer", "xclara"
    tables = [(name, rng.permutation(real(name))) for name in names]
    tables += [(name, X) for name, _, X, _ in drawn(rng, 4, (200, 4000), (2, 12), (2, 6))]
    searched("GridSearchCV, K = 1 to 8", tables, [1])


def grid(rng):
    tables = [("diamonds", rng.permutation(real("diamonds"))[:9000])]
    tables += [("pixels", rng.permutation(jittered("pixels", rng))[:30_000])]
    tables += [(name, X) for name, _, X, _ in drawn(rng, 3, (9000, 40_000), (2, 12), (2, 6))]
    searched("GridSearchCV, K = 1 to 8", tables, [1, 2])


def patches(rng):
    """How the time grows with K, beside vamm (Salwig et al. 2025) if that is installed."""
    print_header("50,000 x 108, diag", "s", "held-out", "vamm: s", "held-out")
    held_out, X = np.split(rng.permutation(jittered("colour patches", rng)), [12_500])
    for k in 100, 256, 1000:
        ours = EMGaussianMixture(k, covariance_type="diag", random_state=0)
        figures = [best_time(ours.fit, X, budget=0), ours.score(held_out)]
        if find_spec("vamm"):
            peers = [Gaussian(k, X.shape[1], "diagonal") for _ in range(2)]
            figures.append(min(timed(peer.fit, X, rng=0)[0] for peer in peers))
            prior, means, variances = (getattr(peers[0], n) for n in ("prior", "means", "variance"))
            found = Mixture(
                prior[prior > 0] / prior.sum(), means[prior > 0], variances[prior > 0], "diag"
            )
            figures.append(found.logpdf(held_out).mean())
        print_row(f"K={k}", *(f"{figure:.2f}" for figure in figures))


def stopping(rng):
    """How far a default fit stops from where a thousand more passes would take it."""
    print_header("components", "fits", "training within 1e-4", "held-out within 1e-3", "passes")
    for name, n_spare in ("as many as the groups", 0), ("1 to 5 spare", 5):
        found = []
        for _, kind, X, k in drawn(rng, 100, (2000, 100_000), (1, 12), (2, 6), FRESH_ROWS):
            held_out, X = np.split(X, [FRESH_ROWS])
            k += n_spare and rng.integers(1, 1 + n_spare)
            model = EMGaussianMixture(k, covariance_type=kind, random_state=0).fit(X)
            n_iter, before = model.n_iter_, [model.score(X), model.score(held_out)]
            model.set_params(warm_start=True, tol=1e-10, accelerate=True).fit(X)
            lost = np.subtract([model.score(X), model.score(held_out)], before)
            found.append([*(lost < [1e-4, 1e-3]), n_iter])
        print_row(name, len(found), *np.mean(found, axis=0))


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (large, many, narrow, small, wide, small_grid, grid, stopping, patches)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    compile_kernels()
    for name in arguments.parts:
        rng = np.random.default_rng(arguments.seed)
        if problems := parts[name](rng):
            compare(name, problems, rng)
