"""Each library's EM from one start. Run as a script, this times one of them in its own process.

A contestant takes the rows and the start, and returns a function that runs a number of
iterations and returns the means.
"""

import json
import logging
import shutil
import subprocess
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from common import peak_memory, timed

RIDGE = 1e-6


def start_covariances(kind, k, d, variance):
    identity = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}
    return variance * identity.get(kind, np.ones(k))


def scikit_style(make, X, kind, means, variance):
    k, d = means.shape
    start = {
        "weights_init": np.full(k, 1 / k),
        "means_init": means,
        "precisions_init": start_covariances(kind, k, d, 1 / variance).astype(X.dtype),
    }
    ridge = RIDGE * variance
    return lambda n: (
        make(k, covariance_type=kind, tol=0, reg_covar=ridge, max_iter=n, **start).fit(X).means_
    )


def gmm_em(*problem):
    from gmm_em import EMGaussianMixture

    return scikit_style(EMGaussianMixture, *problem)


def sklearn(*problem):
    from sklearn.mixture import GaussianMixture

    return scikit_style(GaussianMixture, *problem)


def pomegranate(X, kind, means, variance):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    rows, covariances = torch.from_numpy(X), start_covariances(kind, *means.shape, variance)
    torch.set_default_dtype(rows.dtype)

    def run(n):
        parts = [
            Normal(torch.tensor(mean), torch.tensor(covariance, dtype=rows.dtype), kind)
            for mean, covariance in zip(means, covariances, strict=True)
        ]
        model = GeneralMixtureModel(parts, max_iter=n, tol=0, check_data=False)
        for _ in range(n):  # Its own loop stops at the first fall.
            model.summarize(rows)
            model.from_summaries()
        return np.array([part.means.numpy() for part in model.distributions])

    return run


def torchgmm(X, kind, means, variance):
    """It takes only the means of a start, and finds the rest from the nearest rows."""
    import torch
    from torchgmm.bayes import GaussianMixture

    logging.disable(logging.WARNING)
    rows = torch.from_numpy(X)

    def run(n):
        trainer = {"max_epochs": n, "accelerator": "cpu", "enable_progress_bar": False}
        trainer["precision"] = "64-true" if X.dtype == np.float64 else "32-true"
        model = GaussianMixture(
            len(means),
            covariance_type=kind,
            init_means=torch.tensor(means),
            convergence_tolerance=0,
            covariance_regularization=RIDGE * variance,
            trainer_params=trainer,
        )
        return model.fit(rows).model_.means.numpy()

    return run


def gmmx(X, kind, means, variance):
    import jax.numpy as jnp
    from gmmx import EMFitter, GaussianMixtureModelJax

    k, rows = len(means), jnp.asarray(X)
    covariances = start_covariances(kind, *means.shape, variance).astype(X.dtype)
    model = GaussianMixtureModelJax.from_squeezed(
        means, covariances, np.full(k, 1 / k, X.dtype), kind
    )

    def run(n):
        fitter = EMFitter(max_iter=n, tol=-1.0, reg_covar=RIDGE * variance)
        return np.asarray(fitter.fit(rows, model).gmm.means_numpy)

    return run


ARMADILLO = """
#include <armadillo>
#include <sstream>
using namespace arma;
// Returns the lines of its progress report, if that is asked for: one for each iteration.
extern "C" int em(REAL* rows, REAL* means, long n, long d, long k, double variance, long steps,
                  bool reports) {
  Mat<REAL> X(rows, d, n, false), M(means, d, k, false);
  MODEL model;
  model.reset(d, k);
  model.set_means(M);
  model.SETTER(model.COVARIANCES * REAL(variance));
  std::ostringstream report;
  auto* console = std::cout.rdbuf(report.rdbuf());
  model.learn(X, k, eucl_dist, keep_existing, 0, steps, REAL(1e-6 * variance), reports);
  std::cout.rdbuf(console);
  M = model.means;
  std::istringstream lines(report.str());
  int count = 0;
  for (std::string line; std::getline(lines, line);) count += line.find("EM: it") != line.npos;
  return count;
}
"""


def armadillo(X, kind, means, variance):
    import ctypes

    is_single, covariances = X.dtype == np.float32, f"{kind[0]}covs"
    names = {"REAL": "float" if is_single else "double", "MODEL": "f" * is_single + f"gmm_{kind}"}
    names |= {"SETTER": f"set_{covariances}", "COVARIANCES": covariances}
    library = Path(sys.argv[2]).parent / f"{names['MODEL']}.so"
    if not library.exists():
        flags = "-O3 -march=native -fopenmp -shared -fPIC -DARMA_NO_DEBUG -x c++ - -larmadillo"
        defines = [f"-D{name}={value}" for name, value in names.items()]
        command = ["g++", *defines, *flags.split(), "-o", library]
        subprocess.run(command, input=ARMADILLO.encode(), check=True)
    em = ctypes.CDLL(str(library)).em
    em.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_long] * 3
    em.argtypes += [ctypes.c_double, ctypes.c_long, ctypes.c_bool]

    def run(n, counts=False):
        found = means.copy()
        count = em(X.ctypes, found.ctypes, *X.shape, len(means), variance, n, counts)
        return count if counts else found

    return run


MCLUST = """
suppressMessages(library(mclust)); a <- commandArgs(TRUE); s <- as.numeric(a[3:6])
v <- readBin(a[1], "double", (s[1] + s[3]) * s[2]); v <- matrix(v, ncol = s[2], byrow = TRUE)
X <- v[1:s[1], , drop = FALSE]; M <- t(v[-(1:s[1]), , drop = FALSE])
z <- estepEII(X, list(pro = rep(1 / s[3], s[3]), mean = M, variance = list(sigmasq = s[4])))$z
name <- if (s[2] > 1) a[2] else substr(a[2], 1, 1)
run <- function(n) system.time({
  fit <- me(X, name, z, control = emControl(itmax = n, tol = 0)); stopifnot(is.finite(fit$loglik))
})[["elapsed"]]
few <- run(1); n <- max(2, min(50, floor(0.5 / max(few, 1e-3)))); cat((run(1 + n) - few) / n)
"""


def mclust_seconds(X, kind, means, variance):
    """R times itself, since its start-up would swamp the difference of two runs."""
    code = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}[kind]
    with tempfile.NamedTemporaryFile() as file:
        np.vstack([X, means]).tofile(file.name)
        arguments = map(str, (file.name, code, *X.shape, len(means), variance))
        return float(subprocess.check_output(["Rscript", "-e", MCLUST, *arguments]))


def available(name, kind, dtype):
    """Whether the library is installed and has this model in this precision."""
    if name == "mclust":
        return dtype == "float64" and bool(shutil.which("Rscript"))
    if name in ("pomegranate", "gmmx", "armadillo") and kind not in ("full", "diag"):
        return False
    if name == "armadillo":
        return bool(shutil.which("g++")) and Path("/usr/include/armadillo").exists()
    return find_spec(name) is not None and (name != "gmmx" or dtype == "float32")


def measure(name, *problem):
    """Seconds per iteration, as the difference of a short run and a longer one."""
    if name == "mclust":
        return {"seconds": mclust_seconds(*problem)}
    run = globals()[name](*problem)
    if name == "gmm_em":  # Loading the kernels is neither the time nor the memory of a fit.
        run(20)
    with peak_memory() as memory:
        first, means = timed(run, 2)
    if name == "gmmx":  # It compiles for each number of iterations.
        first = timed(run, 2)[0]
    extra = int(np.clip(0.6 / first, 2, 20))
    few, many = 2, 2 + extra
    if name == "armadillo":  # It stops once the likelihood stands still.
        many = run(many, counts=True)
        few = min(few, many - 1)
    repeats = 3 if first < 0.5 or name == "gmm_em" else 1 if name == "armadillo" else 2
    repeats = 15 if first < 0.005 else repeats
    short = min(timed(run, few)[0] for _ in range(repeats))
    long, last_means = min((timed(run, many) for _ in range(repeats)), key=lambda r: r[0])
    if not np.isfinite(last_means).all() or np.array_equal(means, problem[2]):
        raise ValueError("the fit failed")
    return {
        "seconds": (long - short) / (many - few),
        "megabytes": memory[0],
        "means": means.tolist(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    saved = np.load(sys.argv[2])
    problem = saved["X"], str(saved["kind"]), saved["means"], float(saved["variance"])
    print(json.dumps(measure(sys.argv[1], *problem)))
