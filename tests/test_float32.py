"""Large float32 tables are summed in float32, but only where the fit does not suffer."""

import devices
import numpy as np
import pytest
from hypothesis import given, settings
from support import CLASSIC, assert_close, assert_same_model, blobs, from_fixed_start, with_gaps
from test_passes import assert_statistics, placed, problems
from threadpoolctl import threadpool_limits

from gmm_em import EMGaussianMixture
from gmm_em._backends import float32, passes
from gmm_em._backends.arrays import classic
from gmm_em._backends.statistics import NO_FLOOR
from gmm_em._data.in_memory import ArraySource


@pytest.fixture
def precisions(monkeypatch):
    """Whether each block of float32 rows was to be summed in float32."""
    found, statistics = [], passes.block_statistics

    def spy(densities, centres, cutoff, block):
        if "float32" in str(block.rows.dtype):
            found.append(densities.in_float32)
        return statistics(densities, centres, cutoff, block)

    monkeypatch.setattr(passes, "block_statistics", spy)
    monkeypatch.setattr(float32, "_SHORTEST_PASS", 0)
    return found


def fits(model, X, **arguments):
    """To float32 rows, and to the same values in float64."""
    X = X.astype(np.float32)
    return (
        EMGaussianMixture(**model.get_params()).fit(rows, **arguments)
        for rows in (X, X.astype(float))
    )


@pytest.mark.parametrize("place", [np.asarray, devices.torch_cpu, *devices.ON_A_DEVICE])
def test_statistics_equal_the_plain_ems_to_four_digits(place):
    place(np.zeros(1))

    @settings(max_examples=100 if place is np.asarray else 30)
    @given(problems().filter(lambda problem: len(problem[1].rows) > len(problem[0].means)))
    def check(problem):
        mixture, block = problem
        block = block._replace(rows=block.rows.astype(np.float32))
        source = ArraySource(placed(block, place))
        found = float32.InFloat32(source).expect(mixture._parameters.densities, NO_FLOOR, True)
        assert_statistics(found, mixture, block._replace(rows=block.rows.astype(float)), 1e-4)

    check()


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize(("d", "gap"), [(3, 4), (40, 4), (40, 30)])
def test_plain_steps_agree_with_float64(kind, d, gap, precisions):
    X, weights = blobs(20_000, d, gap=gap)[0], np.random.default_rng(0).exponential(size=20_000)
    start = EMGaussianMixture(3, covariance_type=kind, random_state=0).fit(X[:3000]).mixture_
    narrow, wide = fits(from_fixed_start(kind, d, init_params=start), X, sample_weight=weights)
    assert set(precisions) == {(kind, gap) != ("tied", 30)}
    assert_same_model(narrow, wide, 2e-5)
    assert_close(narrow.lower_bounds_, wide.lower_bounds_, 3e-7)


@pytest.mark.parametrize("kind", CLASSIC)
def test_a_default_fit_ends_near_the_optimum_on_any_threads(kind, precisions):
    X = blobs(60_000, 32, gap=2.5)[0].astype(np.float32)
    model = EMGaussianMixture(3, covariance_type=kind, random_state=0)
    means, score = model.fit(X).means_, model.score(X.astype(float))
    assert model.converged_
    assert any(precisions)
    with threadpool_limits(1):
        np.testing.assert_array_equal(model.fit(X).means_, means)
    model.set_params(warm_start=True, tol=1e-10, accelerate=True).fit(X)
    assert not precisions[-1]
    assert model.score(X.astype(float)) - score < 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_a_run_from_a_saddle_does_not_stop_in_the_rounding(seed, precisions):
    model = EMGaussianMixture(3, covariance_type="tied", init_params="random", random_state=seed)
    narrow, wide = fits(model, blobs(30_000, 16)[0] * 1e-3)
    assert any(precisions)
    assert narrow.lower_bound_ == pytest.approx(wide.lower_bound_, abs=1e-4)


HARD = {
    "offset": lambda X: X + 1e5,
    "tiny": lambda X: X * 1e-17,
    "huge": lambda X: X * 1e17,
    "redundant": lambda X: np.column_stack([X[:, :-1], X[:, 0] + 1e-2 * X[:, -1]]),
    "constant": lambda X: np.column_stack([X[:, :-1], np.full(len(X), 0.1)]),
    "gaps": with_gaps,
    "wild row": lambda X: np.vstack([X, np.full(X.shape[1], 1e6)]),
}


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("spoil", HARD.values(), ids=HARD)
def test_hard_tables_lose_no_accuracy(kind, spoil, precisions):
    X = spoil(blobs(6000, 6)[0])
    narrow, wide = fits(
        EMGaussianMixture(4, covariance_type=kind, random_state=0, tol=0, max_iter=4), X
    )
    assert_close(narrow.weights_, wide.weights_, 1e-4)
    assert_close(narrow.lower_bound_, wide.lower_bound_, 1e-6)


def test_a_device_that_cuts_its_products_short_is_left_in_float64():
    class Cutting(np.ndarray):
        def __matmul__(self, other):
            return np.matmul(np.asarray(self, np.float16), np.asarray(other, np.float16))

    assert classic._multiplies_fully(np.ones(1, np.float32))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(classic, "to_device", lambda values, like: values.view(Cutting))
        assert not classic._multiplies_fully(np.ones(1, np.float32))
