"""The one suite that both passes must meet, against the plain EM."""

import devices
import numpy as np
import plain_em
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from support import CLASSIC, assert_close, random_mixture, with_gaps

from gmm_em import Mixture
from gmm_em._backends import array_api, compiled, passes, records
from gmm_em._backends.arrays import way
from gmm_em._backends.compiled import dispatch
from gmm_em._backends.passes import choose_centres, expect
from gmm_em._backends.records import NEGLIGIBLE
from gmm_em._backends.shortlists import on_shortlists
from gmm_em._data.blocks import Block
from gmm_em._data.in_memory import ArraySource
from gmm_em._runtime.arrays import to_host

PASSES = [
    pytest.param(dispatch, np.asarray, id="compiled"),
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


def statistics_by(backend, block, densities, centres):
    return backend.statistics(block, densities, centres, NEGLIGIBLE)


def outputs_by(backend, block, densities, wanted):
    centres = passes.evaluator(densities, wanted).args[1]
    return backend.evaluate(block, densities, centres, wanted)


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

    @settings(max_examples=100 if block_pass is dispatch else 40)
    @given(problems(), st.booleans())
    def check(problem, own_centres):
        mixture, block = problem
        densities = mixture._parameters.densities
        centres = densities.means + 0.25 if own_centres else choose_centres(densities)
        found = statistics_by(block_pass, placed(block, place), densities, centres)
        assert_statistics(found, mixture, block)

    check()


@pytest.mark.parametrize(("block_pass", "place"), PASSES)
def test_outputs_equal_the_plain_ems(block_pass, place, monkeypatch):
    monkeypatch.setattr(passes, "_SHORTEST_SHORTCUT", 0)
    place(np.zeros(1))

    @given(problems())
    def check(problem):
        mixture, block = problem
        densities, block = mixture._parameters.densities, block._replace(weights=None)
        responsibilities, scores = plain_em.posterior(block.rows, mixture, block.labels)

        def output(wanted):
            return to_host(outputs_by(block_pass, placed(block, place), densities, wanted)[0])

        assert_close(output(records.SCORES)[:, 0], scores, 1e-10)
        assert_close(output(records.PROBABILITIES), responsibilities, 1e-10)
        assert_close(output(records.PROBABILITIES).sum(axis=1), np.ones(len(scores)), 1e-14)
        np.testing.assert_array_equal(output(records.BEST)[:, 0], responsibilities.argmax(axis=1))

    check()


@pytest.mark.parametrize(("block_pass", "place"), PASSES)
@pytest.mark.parametrize("kind", CLASSIC)
def test_offset_float32_rows_are_summed_in_float64(block_pass, place, kind):
    near = random_mixture(3, 4, kind)
    mixture = Mixture(near.weights, near.means + 1e5, near.covariances, kind)
    rows, densities = mixture.sample(500, 0)[0].astype(np.float32), mixture._parameters.densities
    found = statistics_by(block_pass, Block(place(rows)), densities, choose_centres(densities))
    assert_statistics(found, mixture, Block(rows.astype(float)))


@pytest.mark.parametrize("kind", CLASSIC)
def test_the_array_pass_joins_its_chunks(kind, monkeypatch):
    monkeypatch.setattr(way, "_CHUNK_CELLS", 100)
    mixture = random_mixture(3, 4, kind)
    block, densities = Block(mixture.sample(101, 0)[0]), mixture._parameters.densities
    on_device = placed(block, devices.strict)
    assert_statistics(
        statistics_by(array_api, on_device, densities, choose_centres(densities)), mixture, block
    )
    scores, _ = outputs_by(array_api, on_device, densities, records.SCORES)
    assert_close(to_host(scores)[:, 0], plain_em.posterior(block.rows, mixture)[1])


@given(problems(), st.sampled_from([0.05, 0.5]))
def test_rows_with_gaps_equal_the_plain_ems(problem, share):
    mixture, block = problem
    block = block.take(slice(0, 140 if len(mixture.weights) < 9 else 20))
    block, densities = (
        block._replace(rows=with_gaps(block.rows, share)),
        mixture._parameters.densities,
    )
    assert_statistics(
        statistics_by(dispatch, block, densities, choose_centres(densities)), mixture, block
    )
    completed, _ = outputs_by(dispatch, Block(block.rows), densities, records.COMPLETED)
    assert_close(completed, plain_em.imputed(block.rows, mixture), 1e-10)


@pytest.fixture
def screened_rows(monkeypatch):
    """Counts the rows that go through screening, however short the pass."""
    counts = []
    monkeypatch.setattr(dispatch, "_SHORTEST_SCREENED", 0)

    def spy(kernel):
        return lambda block, *arguments: counts.append(len(block[0])) or kernel(block, *arguments)

    spies = {variant: spy(kernel) for variant, kernel in compiled.fused.SCREENED.items()}
    monkeypatch.setattr(compiled.fused, "SCREENED", spies)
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
    X, densities = mixture.sample(403, 0)[0], mixture._parameters.densities
    X[-9:] = (X[-9:] + X[:9]) / 2  # Far from every component.
    block = Block(X, np.random.default_rng(0).exponential(size=len(X)))
    for centres in densities.means, choose_centres(densities):
        assert_statistics(statistics_by(dispatch, block, densities, centres), mixture, block)
    responsibilities, scores = plain_em.posterior(X, mixture)
    for wanted, expected in [
        (records.SCORES, scores[:, None]),
        (records.BEST, responsibilities.argmax(axis=1)[:, None]),
        (records.PROBABILITIES, responsibilities),
    ]:
        found, _ = outputs_by(dispatch, Block(np.asfortranarray(X)), densities, wanted)
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-300)
    assert screened_rows == [len(X)] * 5


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_screening_overlooks_no_bad_cell(kind, screened_rows):
    mixture = far_clusters_and_some_near(kind, 67)
    X, densities = mixture.sample(200, 0)[0], mixture._parameters.densities
    X[150, -1] = np.nan
    scores = passes.evaluate(densities, records.SCORES, Block(X))
    assert_close(scores, plain_em.posterior(X, mixture)[1], 1e-10)
    X[150, -1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        passes.evaluate(densities, records.SCORES, Block(X))
    assert screened_rows == [len(X)] * 2


@pytest.mark.parametrize(
    ("gap", "correlation", "is_shared"), [(5, 0.5, True), (500, 0, False), (0, 1 - 1e-6, False)]
)
def test_an_origin_is_shared_only_if_few_digits_cancel(gap, correlation, is_shared):
    covariances = [np.eye(2), [[1, correlation], [correlation, 1]]]
    densities = Mixture([0.5, 0.5], [[0, 0], [gap, 0]], covariances)._parameters.densities
    assert len(choose_centres(densities)) == (1 if is_shared else 2)


def test_a_covariance_that_turns_thin_far_from_the_origin_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(passes, "_SHORTEST_SHORTCUT", 0)
    rng = np.random.default_rng(0)
    line = 90 + np.outer(rng.normal(size=300), [1, 1]) + 1e-5 * rng.normal(size=(300, 2))
    start = Mixture([0.6, 0.4], [[0, 0], [90, 90]], [np.eye(2)] * 2)._parameters.densities
    assert len(choose_centres(start)) == 1
    found = expect(ArraySource(Block(np.vstack([rng.normal(size=(300, 2)), line]))), start)
    across = np.array([1, -1])
    assert across @ found.squares[1] @ across == pytest.approx(300 * np.var(line @ across), 1e-4, 0)


@given(problems(), st.floats(0, 1))
def test_merged_statistics_equal_those_of_the_whole(problem, where):
    mixture, block = problem
    densities, n = mixture._parameters.densities, len(block.rows)
    head, tail = block.take(slice(0, int(where * n))), block.take(slice(int(where * n), n))
    merged = statistics_by(dispatch, head, densities, densities.means)
    merged += statistics_by(dispatch, tail, densities, densities.means - 1)
    assert_statistics(merged, mixture, block)


def test_digits_lost_far_below_the_floor_cost_no_second_pass():
    densities = Mixture([1.0], [0.5], [1.0], "diag")._parameters.densities
    sums = statistics_by(dispatch, Block(np.full((50, 1), 0.1)), densities, densities.means)
    assert not sums.centred(densities.means).is_accurate
    assert sums.centred(densities.means, least=np.full(1, 1e-6)).is_accurate


def test_an_exact_tie_under_one_covariance_goes_to_the_first_component():
    densities = Mixture([0.5, 0.5], [0.0, 2.0], [0.3], "tied")._parameters.densities
    assert outputs_by(dispatch, Block(np.ones((1, 1))), densities, records.BEST)[0] == 0


def test_tiny_probabilities_keep_their_digits():
    mixture = Mixture([0.5, 0.5], [0.0, 30.0], [1.0, 1.0])
    X = np.linspace(-8, 38, 2001)[:, None]
    found, _ = outputs_by(dispatch, Block(X), mixture._parameters.densities, records.PROBABILITIES)
    np.testing.assert_allclose(found, plain_em.posterior(X, mixture)[0], rtol=1e-12)


@given(problems(), st.sampled_from([1, 3, 99]))
def test_shortlisted_statistics_are_those_of_each_rows_own_shortlist(problem, length):
    mixture, block = problem
    densities, block = mixture._parameters.densities, block._replace(labels=None)
    n, k = len(block.rows), len(densities.means)
    homes = np.random.default_rng(0).integers(k, size=n)
    shortlists = (np.arange(k)[:, None] - np.arange(min(length, k))) % k
    is_listed = (shortlists[homes][:, :, None] == np.arange(k)).any(axis=1)
    found = on_shortlists(block, homes, shortlists, densities, least=np.full(1, 1e3))
    deviances = passes.evaluate(densities, records.DEVIANCES, block)
    log_joint = np.where(is_listed, densities.offsets - deviances / 2, -np.inf)
    weighted = softmax(log_joint, axis=1) * block.row_weights[:, None]
    assert_close(found.counts, weighted.sum(axis=0))
    assert_close(found.centres * found.counts[:, None], weighted.T @ block.rows)
    assert_close(found.log_likelihood, block.row_weights @ logsumexp(log_joint, axis=1))
    np.testing.assert_array_equal(homes, log_joint.argmax(axis=1))
    if length >= k:
        assert_statistics(found.about(densities.means), mixture, block)
