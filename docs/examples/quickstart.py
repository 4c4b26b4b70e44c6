"""Fit real data with both libraries, and compare their likelihood and time."""

from time import perf_counter

from sklearn.datasets import load_iris, load_sample_image
from sklearn.mixture import GaussianMixture

from gmm_em import EMGaussianMixture

iris = load_iris().data
pixels = load_sample_image("china.jpg").reshape(-1, 3)

print("Warming up; the first fit ever also compiles the kernels.")
for make in GaussianMixture, EMGaussianMixture:
    make(3).fit(iris)

for name, X, n_components in ("iris", iris, 3), ("a photograph's pixels", pixels, 8):
    print(f"\n{name}: {len(X):,} rows, {n_components} components")
    print(f"{'':36}log-likelihood   seconds")
    theirs = GaussianMixture(n_components, random_state=0)
    for label, model in {
        "GaussianMixture": theirs,
        "EMGaussianMixture, same settings": EMGaussianMixture(**theirs.get_params()),
        "EMGaussianMixture, its defaults": EMGaussianMixture(n_components, random_state=0),
    }.items():
        start = perf_counter()
        model.fit(X)
        seconds = perf_counter() - start
        print(f"  {label:34}{model.score(X.astype(float)):14.6f}{seconds:10.3f}")
