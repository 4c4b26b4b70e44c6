"""A mixture as a density, and as a source of new points."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

from gmm_em import EMGaussianMixture
from gmm_em.plot import plot_density

X = make_moons(200, noise=0.05, random_state=0)[0]
few, many = (EMGaussianMixture(k, random_state=0).fit(X) for k in (2, 16))
new_points, _ = many.sample(400)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
plot_density(few, X, ax=axes[0])
plot_density(many, X, ax=axes[1])
axes[2].scatter(*new_points.T, s=6)
for ax, title in zip(axes, ("2 components", "16 components", "400 new points"), strict=True):
    ax.set(title=title, xlabel="", ylabel="", xlim=axes[1].get_xlim(), ylim=axes[1].get_ylim())
figure.savefig("moons.png", dpi=90)
