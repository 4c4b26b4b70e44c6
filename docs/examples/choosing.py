"""Choosing the number of components by AIC, by BIC and by cross-validation."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC
from gmm_em.plot import plot_selection

X = make_moons(200, noise=0.05, random_state=0)[0]
counts = range(1, 21)
sweep = EMGaussianMixtureIC(counts, covariance_types="full", random_state=0).fit(X)

# Held-out likelihood, the default score, already charges for complexity. BIC would do so twice.
pipeline = make_pipeline(StandardScaler(), EMGaussianMixture(random_state=0))
folds = KFold(5, shuffle=True, random_state=0)
search = GridSearchCV(pipeline, {"emgaussianmixture__n_components": counts}, cv=folds)
search.fit(X)
print("BIC chooses", sweep.best_params_["n_components"])
print("Cross-validation chooses", search.best_estimator_[-1].n_components)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
plot_selection(sweep, criterion="aic", ax=axes[0])
plot_selection(sweep, criterion="bic", ax=axes[1])
axes[2].plot(counts, search.cv_results_["mean_test_score"], marker="o", markersize=4)
axes[2].set(xlabel="number of components", ylabel="held-out score (higher is better)")
axes[2].set_xticks(counts[3::4])
figure.savefig("choosing.png", dpi=90)
