"""The one suite that both passes must meet, against the plain EM."""

import devices
import numpy as np
import plain_em
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CLASSIC, assert_close, random_mixture, with_gaps

from gmm_em import Mixture, _kernels, _passes, _records
from gmm_em._arrays import to_host
from gmm_em._fitting.loop import expect
from gmm_em._passes import array_api, compiled
from gmm_em._records import Block
from gmm_em._sources import ArraySource

PASSES = [
    pytest.param(compiled, np.asarray, id="compiled"),
    *(
        pytest.param(array_api, place, id=place.__name__)
        for place in (np.asarray, devices.torch_cpu, *devices.ON_A_DEVICE)
    ),
]


@st.composite
def problems(draw):
    """Sizes on both sides of every tile, vector and register block."""
    n = draw(st.sampled_from([1, 2, 7, 16, 33, 127, 129, 300]))
    d = draw(st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 35]))
    k = draw(st.sampled_from([1, 2, 3, 5, 9, 17]))
    seed, spread = draw(st.integers(0, 999)), draw(st.sampled_from([0.3, 2.0, 500.0]))
    mixture = random_mixture(k, d, draw(st.sampled_from(CLASSIC)), seed, spread)
    X, truth = mixture.sample(n, seed)
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=n) if draw(st.booleans()) else None
    labels = np.where(rng.random(n) < 0.3, truth, -1) if draw(st.booleans()) else None
    return mixture, Block(X, weights, labels)


def placed(block, place):
    return Block(*(None if array is None else place(array) for array in block[:3]))


def assert_statistics(statistics, mixture, block, tolerance=1e-10):
    counts, means, scatters, log_likelihood = plain_em.moments(block.rows, mixture, *block[1:3])
    found = statistics.centred(mixture.means)
    if mixture.covariance_type == "tied":
        scatters = scatters.sum(axis=0, keepdims=True)
    elif mixture.covariance_type != "full":
        scatters = scatters.diagonal(0, 1, 2)
    assert found.log_likelihood == pytest.approx(log_likelihood, rel=tolerance, abs=tolerance)
    assert_close(found.counts, counts, tolerance)
    assert_close(found.centres * counts[:, None], means * counts[:, None], tolerance)
    # Rounding is relative to the sums before they were centred.
    limit = tolerance * np.abs(statistics.squares).max()
    np.testing.assert_allclose(found.squares, scatters, rtol=0, atol=limit)


@pytest.mark.parametrize(("block_pass", "place"), PASSES)
def test_statistics_equal_the_plain_ems(block_pass, place):
    place(np.zeros(1))

    @settings(max_examples=100 if block_pass is compiled else 40)
    @given(problems(), st.booleans())
    def check(problem, own_centres):
        mixture, block = problem
        factors = mixture._parameters.factors
        centres = factors.means + 0.25 if own_centres else factors.centres()
        found = block_pass.statistics(placed(block, place), factors, centres)
        assert_statistics(found, mixture, block)

    check()


@pytest.mark.parametrize(("block_pass", "place"), PASSES)
def test_outputs_equal_the_plain_ems(block_pass, place, monkeypatch):
    monkeypatch.setattr(_records, "_SHORTEST_SHORTCUT", 0)
    place(np.zeros(1))

    @given(problems())
    def check(problem):
        mixture, block = problem
        factors, block = mixture._parameters.factors, block._replace(weights=None)
        shares, scores = plain_em.posterior(block.rows, mixture, block.labels)

        def output(wanted):
            return to_host(block_pass.evaluate(placed(block, place), factors, wanted)[0])

        assert_close(output(_records.SCORES)[:, 0], scores, 1e-10)
        assert_close(output(_records.PROBABILITIES), shares, 1e-10)
        assert_close(output(_records.PROBABILITIES).sum(axis=1), np.ones(len(scores)), 1e-14)
        assert_close(np.exp(output(_records.CERTAINTY)[:, 0]), shares.max(axis=1), 1e-10)
        np.testing.assert_array_equal(output(_records.BEST)[:, 0], shares.argmax(axis=1))

    check()


@pytest.mark.parametrize(("block_pass", "place"), PASSES)
@pytest.mark.parametrize("kind", CLASSIC)
def test_offset_float32_rows_are_summed_in_float64(block_pass, place, kind):
    near = random_mixture(3, 4, kind)
    mixture = Mixture(near.weights, near.means + 1e5, near.covariances, kind)
    rows, factors = mixture.sample(500, 0)[0].astype(np.float32), mixture._parameters.factors
    found = block_pass.statistics(Block(place(rows)), factors, factors.centres())
    assert_statistics(found, mixture, Block(rows.astype(float)))


@pytest.mark.parametrize("kind", CLASSIC)
def test_the_array_pass_joins_its_chunks(kind, monkeypatch):
    monkeypatch.setattr(array_api, "_CHUNK_CELLS", 100)
    mixture = random_mixture(3, 4, kind)
    block, factors = Block(mixture.sample(101, 0)[0]), mixture._parameters.factors
    on_device = placed(block, devices.strict)
    assert_statistics(array_api.statistics(on_device, factors, factors.centres()), mixture, block)
    scores, _ = array_api.evaluate(on_device, factors, _records.SCORES)
    assert_close(to_host(scores)[:, 0], plain_em.posterior(block.rows, mixture)[1])


@given(problems(), st.sampled_from([0.05, 0.5]))
def test_rows_with_gaps_equal_the_plain_ems(problem, share):
    mixture, block = problem
    block = block.take(slice(0, 140 if len(mixture.weights) < 9 else 20))
    block, factors = block._replace(rows=with_gaps(block.rows, share)), mixture._parameters.factors
    assert_statistics(compiled.statistics(block, factors, factors.centres()), mixture, block)
    completed, _ = compiled.evaluate(Block(block.rows), factors, _records.COMPLETED)
    assert_close(completed, plain_em.imputed(block.rows, mixture), 1e-10)


@pytest.fixture
def screened_rows(monkeypatch):
    """Counts the rows that go through screening, however short the pass."""
    counts = []
    monkeypatch.setattr(compiled, "_SHORTEST_SCREENED", 0)
    for name in "dense_screened", "diagonal_screened":

        def spy(block, *arguments, kernel=getattr(_kernels, name)):  # noqa: B008
            counts.append(len(block[0]))
            return kernel(block, *arguments)

        monkeypatch.setattr(_kernels, name, spy)
    return counts


def far_clusters_and_some_near(kind, d):
    """Two components overlap, and two differ only in columns that screening does not read."""
    far = random_mixture(24, d, kind, 0, 30.0)
    means = far.means.copy()
    means[1] = means[0] + 0.3
    means[3, : d // 2] = means[2, : d // 2]
    return Mixture(far.weights, means, far.covariances, kind)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("d", [67, 96])
def test_screening_changes_no_result(kind, d, screened_rows):
    mixture = far_clusters_and_some_near(kind, d)
    X, factors = mixture.sample(403, 0)[0], mixture._parameters.factors
    X[-9:] = (X[-9:] + X[:9]) / 2  # Far from every component.
    block = Block(X, np.random.default_rng(0).exponential(size=len(X)))
    for centres in factors.means, factors.centres():
        assert_statistics(compiled.statistics(block, factors, centres), mixture, block)
    shares, scores = plain_em.posterior(X, mixture)
    for wanted, expected in [
        (_records.SCORES, scores[:, None]),
        (_records.BEST, shares.argmax(axis=1)[:, None]),
        (_records.PROBABILITIES, shares),
    ]:
        found, _ = compiled.evaluate(Block(np.asfortranarray(X)), factors, wanted)
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-300)
    assert screened_rows == [len(X)] * 5


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_screening_overlooks_no_bad_cell(kind, screened_rows):
    mixture = far_clusters_and_some_near(kind, 67)
    X, factors = mixture.sample(200, 0)[0], mixture._parameters.factors
    X[150, -1] = np.nan
    scores = _passes.evaluate(factors, _records.SCORES, Block(X))
    assert_close(scores, plain_em.posterior(X, mixture)[1], 1e-10)
    X[150, -1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        _passes.evaluate(factors, _records.SCORES, Block(X))
    assert screened_rows == [len(X)] * 2


@pytest.mark.parametrize(
    ("gap", "correlation", "is_shared"), [(5, 0.5, True), (500, 0, False), (0, 1 - 1e-6, False)]
)
def test_an_origin_is_shared_only_if_few_digits_cancel(gap, correlation, is_shared):
    covariances = [np.eye(2), [[1, correlation], [correlation, 1]]]
    factors = Mixture([0.5, 0.5], [[0, 0], [gap, 0]], covariances)._parameters.factors
    assert len(factors.centres()) == (1 if is_shared else 2)


def test_a_covariance_that_turns_thin_far_from_the_origin_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(_records, "_SHORTEST_SHORTCUT", 0)
    rng = np.random.default_rng(0)
    line = 90 + np.outer(rng.normal(size=300), [1, 1]) + 1e-5 * rng.normal(size=(300, 2))
    start = Mixture([0.6, 0.4], [[0, 0], [90, 90]], [np.eye(2)] * 2)._parameters.factors
    assert len(start.centres()) == 1
    found = expect(ArraySource(Block(np.vstack([rng.normal(size=(300, 2)), line]))), start)
    across = np.array([1, -1])
    assert across @ found.squares[1] @ across == pytest.approx(300 * np.var(line @ across), 1e-4, 0)


@given(problems(), st.floats(0, 1))
def test_merged_statistics_equal_those_of_the_whole(problem, where):
    mixture, block = problem
    factors, n = mixture._parameters.factors, len(block.rows)
    head, tail = block.take(slice(0, int(where * n))), block.take(slice(int(where * n), n))
    merged = compiled.statistics(head, factors, factors.means)
    merged += compiled.statistics(tail, factors, factors.means - 1)
    assert_statistics(merged, mixture, block)


def test_digits_lost_far_below_the_floor_cost_no_second_pass():
    factors = Mixture([1.0], [0.5], [1.0], "diag")._parameters.factors
    sums = compiled.statistics(Block(np.full((50, 1), 0.1)), factors, factors.means)
    assert not sums.centred(factors.means).is_accurate
    assert sums.centred(factors.means, least=np.full(1, 1e-6)).is_accurate


def test_an_exact_tie_under_one_covariance_goes_to_the_first_component():
    factors = Mixture([0.5, 0.5], [0.0, 2.0], [0.3], "tied")._parameters.factors
    assert compiled.evaluate(Block(np.ones((1, 1))), factors, _records.BEST)[0] == 0


def test_tiny_probabilities_keep_their_digits():
    mixture = Mixture([0.5, 0.5], [0.0, 30.0], [1.0, 1.0])
    X = np.linspace(-8, 38, 2001)[:, None]
    found, _ = compiled.evaluate(Block(X), mixture._parameters.factors, _records.PROBABILITIES)
    np.testing.assert_allclose(found, plain_em.posterior(X, mixture)[0], rtol=1e-12)
