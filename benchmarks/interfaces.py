"""Speed through each method and each kind of input.

python benchmarks/interfaces.py [methods] [small] [inputs] [gaps] [scaling] [startup]
"""

import compileall
import os
import subprocess
import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
from common import (
    TYPES,
    best_time,
    geometric_mean,
    peak_memory,
    print_header,
    print_machine,
    print_row,
    timed,
)
from datasets import real, simulated
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import gmm_em
from gmm_em import EMGaussianMixture

SHAPES = [
    ("full", 1_000_000, 2, 8),
    ("full", 100_000, 16, 16),
    ("full", 100_000, 128, 4),
    ("tied", 100_000, 32, 8),
    ("diag", 100_000, 64, 64),
    ("diag", 300_000, 5, 2),
    ("spherical", 500_000, 8, 16),
    ("spherical", 100_000, 200, 20),
]


def rough_model(X, k, kind):
    options = {"covariance_type": kind, "init_params": "spread", "tol": 0, "max_iter": 1}
    return EMGaussianMixture(k, **options).fit(X)


def iteration_time(X, start, **fit_arguments):
    model = EMGaussianMixture(len(start.weights), covariance_type=start.covariance_type)
    model.set_params(init_params=start, tol=0, reg_covar=1e-6, max_iter=10)
    return best_time(model.fit, X, budget=0.7, least=3, **fit_arguments) / 10


def methods():
    names = "predict", "predict_proba", "score_samples", "score", "bic", "sample"
    print_header("speed-up", *names, "MB beyond predict_proba's output")
    table = []
    for kind, n, d, k in SHAPES:
        ours = rough_model(X := simulated(n, d, k), k, kind)
        table.append([])
        for name in names:
            argument = n if name == "sample" else X
            times = [
                best_time(getattr(m, name), argument, budget=0.2) for m in (ours, ours.to_sklearn())
            ]
            table[-1].append(times[1] / times[0])
        with peak_memory() as memory:
            output = ours.predict_proba(X)
        print_row(
            f"{kind} {n:,} x {d}, K={k}", *table[-1], round(memory[0] - output.nbytes / 2**20)
        )
    print_row("geometric mean", *map(geometric_mean, np.transpose(table)), "")


def small():
    iris, wide = real("iris"), simulated(3000, 256, 8)
    frame = pd.DataFrame(iris, columns=list("abcd"))
    print_header("small work", "microseconds", "speed-up")
    for kind in TYPES:
        peer = GaussianMixture(3, covariance_type=kind, init_params="random", tol=0, max_iter=300)
        ours, theirs = (
            best_time(m.fit, iris, budget=0.3)
            for m in (EMGaussianMixture(**peer.get_params()), peer)
        )
        print_row(f"an iteration on iris, {kind}", ours / 300 * 1e6, theirs / ours)
    for name, X, k, method in [
        ("predict, a row of iris", iris, 3, "predict"),
        ("the same from a DataFrame", frame, 3, "predict"),
        ("predict_proba, a row at d = 256", wide, 8, "predict_proba"),
        ("sample, one row", iris, 3, "sample"),
    ]:
        model, argument = rough_model(X, k, "full"), 1 if method == "sample" else X[:1]
        ours, theirs = (
            best_time(getattr(m, method), argument, budget=0.2) for m in (model, model.to_sklearn())
        )
        print_row(name, ours * 1e6, theirs / ours)


def inputs():
    forms = {
        "DataFrame": pd.DataFrame,
        "Fortran": np.asfortranarray,
        "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        "int32": lambda X: X.astype(np.int32),
        "float32": lambda X: X.astype(np.float32),
    }
    print_header("time over a clean array's", *forms, "weights", "10 % missing")
    for kind, n, d, k in [SHAPES[0], *((kind, 100_000, 16, 8) for kind in TYPES), SHAPES[4]]:
        X, rng = (simulated(n, d, k) * 100).round(), np.random.default_rng(0)
        start = rough_model(X, k, kind).mixture_
        clean = iteration_time(X, start)
        times = [iteration_time(form(X), start) for form in forms.values()]
        times.append(iteration_time(X, start, sample_weight=rng.exponential(size=n)))
        times.append(iteration_time(np.where(rng.random(X.shape) < 0.1, np.nan, X), start))
        clean = min(clean, iteration_time(X, start))
        print_row(f"{kind} {n:,} x {d}, K={k}", *(f"{time / clean:.2f}" for time in times))


def gaps():
    print_header("a default fit with gaps", "seconds", "over the same table filled")
    for n, d, k, share in (227, 48, 2, 0.3), (227, 48, 4, 0.3), (40_000, 12, 250, 0.002):
        X = simulated(n, d, k, 15)
        holed = np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)
        model = EMGaussianMixture(k, covariance_type="full" if k < 100 else "diag", random_state=0)
        seconds, filled = (best_time(model.fit, rows, budget=0.3) for rows in (holed, X))
        print_row(f"{n:,} x {d}, K={k}, {share:.1%}", seconds, seconds / filled)


def scaling():
    print_header("time over that at 200,000 x 16, K=8", "10x rows", "10x components", "one thread")
    X = simulated(2_000_000, 16, 8)
    for kind in TYPES:
        few, many = (rough_model(X[:50_000], k, kind).mixture_ for k in (8, 80))
        base = iteration_time(X[:200_000], few)
        with threadpool_limits(1):
            alone = iteration_time(X[:200_000], few)
        times = iteration_time(X, few), iteration_time(X[:200_000], many), alone
        print_row(kind, *(time / base for time in times))
    square = np.ones((1500, 1500))
    with threadpool_limits(1):
        alone = best_time(np.matmul, square, square)
    print_row("matrix product", "", "", alone / best_time(np.matmul, square, square))


def startup():
    def script(module, name, cache):
        code = f"from sklearn.datasets import load_iris; from {module} import {name}; "
        command = [sys.executable, "-c", code + f"{name}(3).fit(load_iris().data)"]
        return timed(subprocess.check_call, command, env=os.environ | {"NUMBA_CACHE_DIR": cache})[0]

    ours, theirs = ("gmm_em", "EMGaussianMixture"), ("sklearn.mixture", "GaussianMixture")
    compileall.compile_dir(gmm_em.__path__[0], quiet=1)  # As pip does.
    with tempfile.TemporaryDirectory() as cache:
        first = script(*ours, cache)
        later, peer = np.min([(script(*ours, cache), script(*theirs, cache)) for _ in range(5)], 0)
    print_header("a script that imports and fits iris", "seconds", "over scikit-learn's")
    print_row("the first ever", first, first / peer)
    print_row("later", later, later / peer)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine()
    parts = {part.__name__: part for part in (methods, small, inputs, gaps, scaling, startup)}
    for part in sys.argv[1:] or parts:
        parts[part]()
