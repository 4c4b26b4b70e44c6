"""One Gaussian, k-means and a mixture, on round and on stretched clusters."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from gmm_em import EMGaussianMixture
from gmm_em.plot import plot_mixture

round_blobs = make_blobs(400, centers=4, cluster_std=0.6, random_state=0)[0][:, ::-1]
stretched = round_blobs @ np.random.RandomState(13).randn(2, 2)

figure, rows = plt.subplots(
    2, 3, figsize=(11, 6.4), sharex="row", sharey="row", layout="constrained"
)
for X, (left, middle, right) in zip((round_blobs, stretched), rows, strict=True):
    plot_mixture(EMGaussianMixture(1).fit(X), X, ax=left)

    k_means = KMeans(4, n_init=10, random_state=0).fit(X)
    middle.scatter(*X.T, c=[f"C{k}" for k in k_means.labels_], s=20, alpha=0.8, linewidths=0)
    middle.scatter(*k_means.cluster_centers_.T, marker="+", color="black")

    mixture = EMGaussianMixture(4, random_state=0).fit(X)
    plot_mixture(mixture, X, ax=right)
    is_unsure = mixture.predict_proba(X).max(axis=1) < 0.99
    right.scatter(*X[is_unsure].T, s=70, facecolors="none", edgecolors="black")

    for ax in left, middle, right:
        ax.set(xlabel="", ylabel="")
titles = "one Gaussian", "k-means", "mixture (ringed: under 99 % sure)"
for ax, title in zip(rows[0], titles, strict=True):
    ax.set_title(title)
figure.savefig("blobs.png", dpi=90)
