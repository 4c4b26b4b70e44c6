"""EMGaussianMixtureIC beside R's mclustBIC, and beside a loop of GaussianMixture.

python benchmarks/selection.py [mclust] [loop]      (the first needs R with mclust)
"""

import subprocess
import sys
import tempfile
import warnings

import numpy as np
from common import TYPES, best_time, geometric_mean, print_header, print_machine, print_row, timed
from datasets import real, simulated
from sklearn.mixture import GaussianMixture

from gmm_em import EMGaussianMixtureIC

MCLUST = """
suppressMessages(library(mclust)); set.seed(0)
X <- as.matrix(read.table(commandArgs(TRUE)[1]))
seconds <- Inf
for (i in seq_len(if (nrow(X) < 500) 2 else 1))
  seconds <- min(seconds, system.time(b <- mclustBIC(X, verbose=FALSE))[["elapsed"]])
best <- pickBIC(b, 1)
cat(seconds, sprintf("%.4f", -best), names(best))
"""
TABLES = ("iris", "wine", "faithful", "geyser", "crabs", "USArrests", "penguins", "ais", "olive")


def mclust(X):
    with tempfile.NamedTemporaryFile("w") as file:
        np.savetxt(file.name, X)
        seconds, bic, model = subprocess.check_output(["Rscript", "-e", MCLUST, file.name]).split()
    return float(seconds), float(bic), model.decode()


def beside_mclust():
    tables = {name: real(name) for name in (*TABLES, "quakes", "xclara")}
    tables["diamonds"] = real("diamonds")[::50]
    print_header(
        "table",
        "rows x columns",
        "best BIC, worst of 3 seeds",
        "mclust's",
        "seconds",
        "mclust's",
        "speed-up",
    )
    ratios = []
    for name, X in tables.items():
        peer_time, peer_bic, peer_model = mclust(X)
        runs = [timed(EMGaussianMixtureIC(random_state=seed).fit, X) for seed in range(3)]
        time, worst = (
            np.median([t for t, _ in runs]),
            max((s for _, s in runs), key=lambda s: s.bic(X)),
        )
        ours = "{covariance_type},{n_components}".format(**worst.best_params_)
        shape = "{} x {}".format(*X.shape)
        bics = f"{worst.bic(X):.1f} ({ours})", f"{peer_bic:.1f} ({peer_model})"
        print_row(name, shape, *bics, time, peer_time, peer_time / time)
        if len(X) < 1000:
            ratios.append(peer_time / time)
    print(f"\nGeometric mean speed-up below 1,000 rows: {geometric_mean(ratios):.2f}")


def beside_loop():
    def loop(X):
        return min(
            GaussianMixture(k, covariance_type=kind, random_state=0).fit(X).bic(X)
            for k in range(1, 10)
            for kind in TYPES
        )

    print_header("100,000 rows", "seconds", "loop's", "speed-up", "best BIC less the loop's")
    for name, X in {
        "pixels": real("pixels")[::2][:100_000],
        "d = 2, overlapping": simulated(100_000, 2, 4, 4),
        "d = 8, separated": simulated(100_000, 8, 5, 10),
        "d = 16, overlapping": simulated(100_000, 16, 6),
    }.items():
        sweep = EMGaussianMixtureIC(covariance_types=TYPES, random_state=0)
        time, (peer_time, peer_bic) = best_time(sweep.fit, X), timed(loop, X)
        print_row(name, time, peer_time, peer_time / time, f"{sweep.bic(X) - peer_bic:+.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine()
    EMGaussianMixtureIC(2).fit(real("iris"))  # Compile first.
    for part in sys.argv[1:] or ["mclust", "loop"]:
        {"mclust": beside_mclust, "loop": beside_loop}[part]()
