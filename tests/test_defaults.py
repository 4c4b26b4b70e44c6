"""`EMGaussianMixture(k).fit(X)` is simply right. A warning here is an error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from support import CLASSIC, MODELS, assert_close, assert_recovers, blobs, matrices, with_gaps

from gmm_em import EMGaussianMixture

SEEDS = range(3)


def fit(X, k, kind="full", seed=0, **options):
    return EMGaussianMixture(k, covariance_type=kind, random_state=seed, **options).fit(X)


def best_count(X, most, kind="full"):
    return min(range(1, most + 1), key=lambda k: fit(X, k, kind).bic(X))


@given(
    st.sampled_from([load_iris().data, load_wine().data[:, :6], blobs(gap=2.5)[0]]),
    st.sampled_from(CLASSIC),
    st.lists(st.floats(-9, 9), min_size=6, max_size=6),
    st.floats(-1e3, 1e3),
)
def test_units_do_not_matter(X, kind, powers, shift):
    scales = 10.0 ** np.array(powers)[: 1 if kind == "spherical" else X.shape[1]]
    plain, moved = fit(X, 3, kind), fit((X + shift) * scales, 3, kind)
    np.testing.assert_array_equal(moved.labels_, plain.labels_)
    change = np.log(scales).mean() * X.shape[1]
    assert moved.lower_bound_ + change == pytest.approx(plain.lower_bound_, abs=1e-5)


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("count", [2, 12])
def test_tight_clusters_far_apart_keep_their_width(kind, count):
    noise = np.random.default_rng(0).normal(size=(200 * count, 2))
    X = (np.arange(len(noise)) % count)[:, None] * [1e3, -7e2] + noise * 1e-6
    variances = matrices(fit(X, count, kind).mixture_).diagonal(0, 1, 2)
    assert_close(variances, np.full((count, 2), 1e-12), 0.35)


def test_a_tight_cluster_beside_a_wide_one_keeps_its_width():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 1e-6, 100), rng.normal(50, 10, 1900)][:, None]
    np.testing.assert_allclose(np.sqrt(fit(X, 2).covariances_.ravel()), [1e-6, 10], rtol=0.2)


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("size", [1e3, 1e12, 1e30])
@pytest.mark.parametrize("n", [400, 30_000])
def test_a_wild_outlier_takes_a_component_and_harms_no_other(kind, size, n):
    X, labels = blobs(n)
    model = fit(np.vstack([X, [size, -size, size]]), 4, kind)
    assert_recovers(model.labels_[:-1], labels)
    assert_close(np.delete(model.means_, model.labels_[-1], 0).sum(0), [18, 12, 6], 0.03)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_constant_duplicated_and_collinear_columns(kind, scale):
    X, labels = blobs(gap=9)
    X = np.column_stack([X, X[:, 1], X[:, 0] - 2 * X[:, 2], np.zeros(400), np.full(400, 1e9)])
    assert_recovers(fit(X * scale, 3, kind).labels_, labels)


@pytest.mark.parametrize("kind", CLASSIC)
def test_more_columns_than_rows(kind):
    labels = np.arange(30) % 2
    X = np.random.default_rng(0).normal(size=(30, 80)) + 4 * labels[:, None]
    model = fit(X, 2, kind)
    assert np.isfinite(model.score(X))
    if kind in ("diag", "spherical"):  # The dense types fit any division of the rows exactly.
        assert_recovers(model.labels_, labels)


@pytest.mark.parametrize("seed", SEEDS)
def test_many_clusters_are_all_found(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(30, size=3000)
    X = np.indices((5, 6)).reshape(2, -1).T[labels] * 9 + rng.normal(size=(3000, 2))
    assert_recovers(fit(X, 30, seed=seed).labels_, labels, 0.99)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("angle", [0, 0.7])
def test_parallel_cigars(seed, angle):
    labels = np.arange(900) % 3
    X = np.random.default_rng(seed).normal(size=(900, 2)) * [20, 0.1] + np.outer(labels, [0, 1])
    turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    assert_recovers(fit(X @ turn, 3, seed=seed).labels_, labels)


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("distance", [15, 200])
def test_small_distant_clusters_in_a_million_rows(kind, distance):
    X = np.random.default_rng(0).normal(size=(1_000_000, 2))
    X[::2, 0] += 6
    X[500:525] = X[1:50:2] - distance
    X[-25:] = X[:50:2] + distance
    counts = np.bincount(fit(X, 4, kind).labels_)
    assert sorted(counts)[:2] == [25, 25]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("accelerate", ["auto", False])
def test_a_run_stops_near_its_optimum(seed, accelerate):
    rng = np.random.default_rng(seed)
    X = np.r_[rng.normal(0, 1, 14_000), rng.normal(2, 1, 6000)][:, None]
    model = fit(X, 2, init_params="kmeans", accelerate=accelerate, max_iter=10_000)
    end = fit(X, 2, init_params=model.mixture_, tol=1e-13, accelerate=True)
    assert model.converged_
    assert end.score(X) - model.score(X) < 1e-4


@pytest.mark.parametrize("kind", MODELS)
def test_acceleration_saves_passes_and_never_falls(kind):
    X = blobs(2000, gap=1.5)[0]
    fast, plain = (fit(X, 3, kind, init_params="spread", accelerate=on) for on in (True, False))
    assert fast.n_iter_ < plain.n_iter_
    onward = fit(X, 3, kind, init_params=fast.mixture_, tol=0, max_iter=100)
    assert onward.score(X) - fast.score(X) < 1e-4
    assert len(fast.lower_bounds_) == fast.n_iter_
    assert np.diff(fast.lower_bounds_).min() > -1e-13


@pytest.mark.parametrize("kind", CLASSIC)
def test_the_search_matches_ten_starts_of_the_peer(kind):
    X = load_wine().data
    peer = GaussianMixture(3, covariance_type=kind, n_init=10, random_state=0).fit(X)
    assert fit(X, 3, kind).score(X) >= peer.score(X) - 1e-3


def test_components_keep_their_numbers_across_refits(X):
    models = [fit(X, 3, seed=seed) for seed in range(5)]
    assert (np.diff(models[0].means_[:, 0]) > 0).all()
    for model in models:
        np.testing.assert_array_equal(model.labels_, models[0].labels_)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("name", ["weights", "means", "precisions"])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_given_values_keep_their_order_and_the_rest_match(kind, name, order):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 0.2, 800), rng.normal(8, 1, 200)][:, None]
    truth = {"weights": [0.8, 0.2], "means": [[0], [8]], "precisions": [25, 1]}
    truth = {key: np.array(values)[order] for key, values in truth.items()}
    shape = {"full": (2, 1, 1), "diag": (2, 1), "spherical": (2,)}[kind]
    truth["precisions"] = truth["precisions"].reshape(shape)
    start = fit(X, 2, kind, max_iter=0, **{f"{name}_init": truth[name]})
    for key, values in truth.items():
        assert_close(getattr(start, f"{key}_"), values, 1e-12 if key == name else 0.1)


def test_a_given_mean_that_is_nearest_to_no_row_still_finds_some():
    X, labels = blobs(d=1, k=2, gap=10)
    assert_recovers(fit(X, 2, means_init=[[14.0], [32.0]]).labels_, labels)


@pytest.mark.parametrize(
    ("step", "spread", "d", "kind"),
    [(1, 3, 1, "full"), (0.1, 0.1, 1, "full"), (1 / 60, 0.04, 2, "full"), (5, 9, 2, "diag")],
)
@pytest.mark.filterwarnings("ignore:n_components=9 is more than", "ignore:Components .* identical")
def test_rounding_does_not_fool_bic(step, spread, d, kind):
    X = (np.random.default_rng(0).normal(7, spread, (1500, d)) / step).round() * step
    assert best_count(X.round(3), 9, kind) == 1


@pytest.mark.parametrize("seed", range(8))
def test_a_handful_of_rows_does_not_fool_bic(seed):
    assert best_count(np.random.default_rng(seed).normal(size=(80, 2)), 6) == 1


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("seed", SEEDS)
def test_spare_components_do_not_collapse(kind, seed):
    X = np.random.default_rng(seed).normal(size=(50, 2))
    assert np.linalg.eigvalsh(matrices(fit(X, 6, kind, seed).mixture_)).min() > 1e-4


def test_a_named_start_that_collapses_is_replaced():
    X = np.random.default_rng(0).normal(size=(60, 2))
    options = {"init_params": "random_from_data", "seed": 0}
    smallest = [
        [
            np.linalg.eigvalsh(
                fit(X, 3, **options | {"seed": seed}, reg_covar=floor).covariances_
            ).min()
            for seed in range(20)
        ]
        for floor in (1e-9, "auto")
    ]
    assert min(smallest[0]) < 1e-8 < 1e-3 < min(smallest[1])


def test_a_start_near_a_saddle_is_not_mistaken_for_the_optimum():
    X, labels = blobs(200_000, 2, 2)
    assert_recovers(fit(X, 2, init_params="random").labels_, labels)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_spike_inside_a_cluster_is_found(seed):
    X = np.random.default_rng(seed).normal(size=(900, 2))
    X[:300, 1] = 0
    assert_recovers(fit(X, 2, seed=seed).labels_, X[:, 1] == 0)


def test_a_real_spike_is_kept():
    X = np.r_[np.zeros(330), np.random.default_rng(0).gamma(9, size=670)][:, None]
    model = fit(X, 2)
    assert_close([model.weights_[0], model.means_[0, 0]], [0.33, 0], 1e-3)
    assert model.covariances_[0] < 1e-4


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("count", [2, 3, 6])
def test_distinct_points_are_components(kind, count):
    points = np.arange(count)[:, None] * [1.0, 2.0]
    assert_close(fit(np.repeat(points, 40, axis=0), count, kind).means_, points)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("count", [1, 3])
def test_more_components_than_distinct_rows(kind, count):
    X = np.repeat([[0.0, 1], [4, 2], [9, 9]][:count], 30, axis=0)
    with pytest.warns(ConvergenceWarning, match=f"more than the {count} distinct rows"):
        model = fit(X, 5, kind)
    assert np.isfinite(model.score_samples(X)).all()
    assert_close(model.means_[model.labels_], X)


def test_components_with_too_few_rows_borrow_a_shape():
    X, fresh = np.random.default_rng(0).normal(size=(2, 40, 3))
    model = fit(X, 12)
    pooled = np.average(model.covariances_, 0, model.weights_)
    assert np.linalg.eigvals(np.linalg.solve(pooled, model.covariances_)).real.min() > 0.3
    assert model.score(fresh) > GaussianMixture(12, random_state=0).fit(X).score(fresh)


@pytest.mark.parametrize("kind", CLASSIC)
def test_a_column_that_is_constant_up_to_rounding(kind):
    X, labels = blobs()
    total = np.random.default_rng(0).dirichlet(np.ones(5), 400).sum(axis=1)
    assert np.ptp(total) > 0
    assert_recovers(fit(np.column_stack([X, total]), 3, kind).labels_, labels)


@pytest.mark.parametrize("spoil", [np.log, lambda X: np.vstack([X, [[50.37], [48.21], [53.6]]])])
def test_an_imperfect_grid_does_not_fool_bic(spoil):
    assert best_count(spoil(np.random.default_rng(0).normal(50, 2, (2000, 1)).round()), 8) == 1


@pytest.mark.parametrize("kind", ["EVI", "VEV", "EVV"])
def test_the_likelihood_does_not_fall_where_floor_and_constraint_meet(kind):
    for init in "auto", "spread":
        model = fit(with_gaps(load_wine().data, 0.1), 4, kind, init_params=init)
        assert np.diff(model.lower_bounds_).min() > -1e-10


def test_warm_single_steps_come_to_converge(X):
    model = fit(X, 3, init_params="spread", warm_start=True, max_iter=1)
    assert not model.converged_
    assert any(model.fit(X).converged_ for _ in range(100))
    assert model.score(X) == pytest.approx(fit(X, 3).score(X), abs=1e-6)


def test_a_rare_value_sets_the_scale_of_its_column():
    X = np.column_stack([blobs(200_000, 1, 1)[0], np.zeros(200_000)])
    X[77, 1] = 1e-9
    assert fit(X, 1).covariances_[0, 1, 1] == pytest.approx(X[:, 1].var(), rel=1e-6, abs=0)


def test_a_warm_start_converges_afresh(X):
    model = fit(X, 3, warm_start=True)
    moved = X * 1.3 + 1
    assert model.fit(moved).score(moved) == pytest.approx(fit(moved, 3).score(moved), abs=1e-4)
    assert model.n_iter_ > 1


@pytest.mark.parametrize(
    ("change", "width", "message"),
    [
        ({"n_components": 2}, 3, "n_components=3, not 2"),
        ({"covariance_type": "VEV"}, 3, "'full', not 'VEV'"),
        ({}, 2, "3 features, but X has 2"),
    ],
)
def test_a_warm_start_says_what_does_not_match(change, width, message, X):
    with pytest.raises(ValueError, match=message):
        fit(X, 3, warm_start=True).set_params(**change).fit(X[:, :width])
