"""EM step by step, from a poor start, with the rising likelihood."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs

from gmm_em import EMGaussianMixture
from gmm_em.plot import plot_convergence, plot_mixture

X = make_blobs(400, centers=4, cluster_std=0.6, random_state=0)[0][:, ::-1]
# A number for reg_covar gives plain EM: one run, with none of the default safeguards.
model = EMGaussianMixture(
    4, init_params="random_parameters", tol=1e-4, reg_covar=1e-6, random_state=2
)
steps = list(model.iter_fit(X))

figure, axes = plt.subplots(2, 3, figsize=(11, 6.4), layout="constrained")
shown = steps[0], steps[2], steps[len(steps) // 3], steps[2 * len(steps) // 3], steps[-1]
for ax, step in zip(axes.flat, shown, strict=False):
    plot_mixture(step.mixture, X, n_std=(0.5, 1), ax=ax)
    ax.set(title=f"iteration {step.n_iter}", xlabel="", ylabel="")
plot_convergence(model, ax=axes[-1, -1])
figure.savefig("steps.png", dpi=90)
