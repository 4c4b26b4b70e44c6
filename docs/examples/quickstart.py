"""Fit real data with both libraries, and compare their answers, their time and their groups."""

from time import perf_counter

import numpy as np
from sklearn.datasets import load_breast_cancer, load_iris, load_sample_image, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from gmm_em import EMGaussianMixture

pixels = load_sample_image("china.jpg").reshape(-1, 3)[::4].astype(float)

print("Warming up; the first fit ever also compiles the kernels.")
for make in GaussianMixture, EMGaussianMixture:
    make(8).fit(pixels[::10])

print(f"\nWith the same settings: {len(pixels):,} pixels of a photograph, 8 components")
print(f"{'':20}{'log-likelihood':>16}{'iterations':>12}{'seconds':>10}")
theirs = GaussianMixture(8, random_state=0)
ours = EMGaussianMixture(**theirs.get_params())
for model in theirs, ours:
    start = perf_counter()
    model.fit(pixels)
    seconds = perf_counter() - start
    print(
        f"  {type(model).__name__:18}{model.score(pixels):16.8f}{model.n_iter_:12}{seconds:10.2f}"
    )

print("\nWith each one's defaults: how well the known groups are found without their labels")
print("(adjusted Rand index, 1 for perfect and 0 for chance; the mean of 10 seeds)")
print(f"{'':20}{'GaussianMixture':>16}{'EMGaussianMixture':>22}")
agreement = {}
for name, load in ("iris", load_iris), ("wine", load_wine), ("breast cancer", load_breast_cancer):
    X, groups = load(return_X_y=True)
    agreement[name] = []
    for make in GaussianMixture, EMGaussianMixture:
        found = [make(groups.max() + 1, random_state=seed).fit_predict(X) for seed in range(10)]
        agreement[name].append(np.mean([adjusted_rand_score(groups, own) for own in found]))
    print(f"  {name:18}{agreement[name][0]:16.2f}{agreement[name][1]:22.2f}")
