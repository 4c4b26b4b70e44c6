"""The pictures show what the model says."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import MODELS, assert_close, blobs, from_fixed_start, random_mixture, with_gaps
from test_categories import mixed

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC, VariationalGaussianMixture, plot


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("kind", MODELS)
def test_ellipses_lie_at_their_standard_deviations(kind, X):
    model = from_fixed_start(kind).fit(X)
    ax = plot.plot_mixture(model, X, columns=(2, 0), n_std=(0.5, 3))
    assert len(ax.patches) == 6
    angles = np.linspace(0, 6, 9)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    for index, patch in enumerate(ax.patches):
        rim = patch.get_patch_transform().transform(circle)
        distances = model.mixture_.marginal([2, 0]).mahalanobis(rim)[:, index // 2]
        assert_close(distances, np.full(9, (0.5, 3)[index % 2]))


def test_points_show_component_and_certainty():
    table = pd.DataFrame(with_gaps(blobs(gap=2)[0], 0.02), columns=["age", "dose", "mass"])
    model = from_fixed_start("full").fit(table)
    ax = plot.plot_mixture(model, table, columns=["mass", 0])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("mass", "age")
    points, certainty = ax.collections[0], model.predict_proba(table).max(axis=1)
    assert (np.diff(points.get_sizes()[certainty.argsort()]) >= 0).all()
    pairs = np.column_stack([points.get_facecolors(), model.predict(table)])
    assert len(np.unique(pairs, axis=0)) == len(np.unique(pairs[:, :4], axis=0)) == 3


def test_many_rows_are_sampled():
    mixture = random_mixture(3, 2)
    ax = plot.plot_mixture(mixture, mixture.sample(1_000_000, 0)[0])
    assert 4000 < len(ax.collections[0].get_offsets()) < 6000


def test_one_dimension_has_a_histogram_and_curves():
    mixture = random_mixture(3, 1)
    ax = plot.plot_mixture(mixture, mixture.sample(500, 0)[0][:, 0])
    (x, whole), *parts = (line.get_data() for line in ax.lines)
    assert_close(whole, mixture.pdf(x))
    assert_close(sum(y for _, y in parts), whole)
    assert sum(bar.get_height() * bar.get_width() for bar in ax.patches) == pytest.approx(1)


def test_density():
    mixture, given = random_mixture(2, 3), plt.subplots()[1]
    assert plot.plot_density(mixture, ax=given) is given
    peak = mixture.marginal([0, 1]).pdf(mixture.means[:, :2]).max()
    assert given.collections[0].levels[-1] == pytest.approx(peak, rel=0.1)


def test_convergence_and_selection(X):
    sweep = EMGaussianMixtureIC([3, 1, 2], covariance_types=["diag", "VEV"]).fit(X)
    (line,) = plot.plot_convergence(sweep).lines
    assert_close(line.get_ydata(), sweep.best_estimator_.lower_bounds_)
    diag, vev = plot.plot_selection(sweep, criterion="aic").lines
    assert (diag.get_label(), list(vev.get_xdata())) == ("diag", [1, 2, 3])
    assert_close(diag.get_ydata(), sweep.results_["aic"][[2, 4, 0]])


def test_an_animation_has_a_frame_for_each_step(X, tmp_path):
    from PIL import Image

    model = from_fixed_start("full", max_iter=3)
    plot.animate_fit(model, X).save(tmp_path / "em.gif", writer="pillow", dpi=30)
    with Image.open(tmp_path / "em.gif") as movie:
        assert movie.n_frames == 3
    assert not hasattr(model, "means_")


def test_errors(X):
    with pytest.raises(NotFittedError):
        plot.plot_mixture(EMGaussianMixture())
    for options, message in [
        ({"columns": [0, 1, 2]}, "one or two"),
        ({"columns": "age"}, "names among"),
        ({"columns": 7}, "below 3"),
        ({"X": X[:, :2]}, "2 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.plot_mixture(random_mixture(2, 3), **options)


def test_pairs_show_every_numeric_column_by_name():
    table = mixed()[0]
    model = EMGaussianMixture(3, noise=True, random_state=0).fit(table)
    grid = plot.plot_pairs(model, pa.Table.from_pandas(table))
    assert (
        [ax.get_xlabel() for ax in grid[-1]] == [ax.get_ylabel() for ax in grid[:, 0]] == [*"xyz"]
    )
    assert_close(grid[2, 0].collections[0].get_offsets(), table[["x", "z"]])
    assert plot.plot_pairs(model, table, columns=["z", 0]).shape == (2, 2)


def test_every_plot_takes_a_pipeline(X):
    pipeline = make_pipeline(StandardScaler(), EMGaussianMixtureIC(range(1, 5))).fit(X)
    scaled = pipeline[0].transform(X)[:, :2]
    assert_close(plot.plot_mixture(pipeline, X).collections[0].get_offsets(), scaled)
    assert_close(plot.plot_density(pipeline, X).collections[-1].get_offsets(), scaled)
    assert plot.plot_pairs(pipeline, X).shape == (3, 3)
    assert len(plot.plot_selection(pipeline).lines) == 14
    assert_close(plot.plot_convergence(pipeline).lines[0].get_ydata(), pipeline[1].lower_bounds_)
    animation = plot.animate_fit(make_pipeline(StandardScaler(), from_fixed_start("full")), X)
    assert animation.to_jshtml().count("data:image/png") == 5


def test_a_fit_that_began_at_the_top_looks_flat(X):
    ax = plot.plot_convergence(EMGaussianMixture(3, random_state=0).fit(X))
    assert np.ptp(ax.get_ylim()) > 0.009


def test_empty_variational_components_are_not_drawn(X):
    model = VariationalGaussianMixture(8, random_state=0).fit(X)
    assert len(plot.plot_mixture(model, X, n_std=1).patches) == 3
    assert plot.plot_convergence(model).get_ylabel() == "evidence lower bound"


def test_profiles_show_standardised_means_or_probabilities():
    table = mixed()[0]
    model = EMGaussianMixture(3, random_state=0).fit(table)
    ax, numbers = plot.plot_profiles(model, table, columns=[*"xyz"]), table[[*"xyz"]].to_numpy()
    expected = (model.means_ - numbers.mean(axis=0)) / numbers.std(axis=0)
    assert_close([line.get_ydata() for line in ax.lines], expected)
    items = table[["text 1"]]
    classes = EMGaussianMixture(2, random_state=0).fit(items)
    for ax in plot.plot_profiles(classes, items), plot.plot_mixture(classes):
        assert_close([line.get_ydata() for line in ax.lines], classes.category_probabilities_[0])
    with pytest.raises(ValueError, match="no numeric column"):
        plot.plot_pairs(classes, items)


def test_every_plot_has_a_legend_and_axes_that_follow_the_bulk():
    X = np.random.default_rng(0).lognormal(size=(2000, 2))
    X[:10] *= 1000
    model = EMGaussianMixture(3, random_state=0).fit(X)
    for draw in plot.plot_mixture, plot.plot_density:
        for columns in 0, (0, 1):
            low, high = (ax := draw(model, X, columns=columns)).get_xlim()
            assert -2 < low < 0.1 < 10 < high < 30
            assert ax.get_legend()
    assert plot.plot_pairs(model, X)[0, 0].figure.legends
    assert plot.plot_profiles(model, X).get_legend()
    assert plot.plot_convergence(model).get_legend()
