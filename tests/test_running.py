"""Threads, forks, interrupts, memory and start-up."""

import contextvars
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.parallel import Parallel, delayed
from support import CLASSIC, assert_same_model, blobs, from_fixed_start
from threadpoolctl import threadpool_info, threadpool_limits

import gmm_em
from gmm_em import EMGaussianMixture
from gmm_em._backends import compiled, passes
from gmm_em._runtime import threads
from gmm_em._starts.named import NAMED_STARTS
from gmm_em._starts.partitions import k_means

FIT_AND_PRINT = """
from sklearn.datasets import load_iris
from gmm_em import EMGaussianMixture
X = load_iris().data
print(round(EMGaussianMixture(3, covariance_type=kind, init_params="spread").fit(X).score(X), 3))
"""


def run_python(code, cwd=None, **environment):
    options = {"env": os.environ | environment, "cwd": cwd, "text": True, "timeout": 200}
    return subprocess.check_output([sys.executable, "-c", code], **options).strip()


@pytest.mark.parametrize("kind", [*CLASSIC, "VEV"])
def test_results_are_bit_identical_for_any_thread_count(kind, monkeypatch):
    X = blobs(12_000, 70, 3)[0]
    X[:, 1] = X[:, 0]  # So that the floor's eigenvalues are needed too.

    def run():
        model = EMGaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
        return model, model.predict_proba(X), model.sample(9000)[0]

    with threadpool_limits(1):
        expected = run()
    monkeypatch.setattr(threads, "thread_count", lambda: 5)
    found = run()
    assert_same_model(found[0], expected[0], 0)
    np.testing.assert_equal(found[1:], expected[1:])


def test_the_pass_runs_on_the_threads_that_are_allowed(monkeypatch):
    X, seen, statistics = blobs(400_000)[0], set(), passes.block_statistics

    def spy(*arguments):
        seen.add(threading.current_thread())
        return statistics(*arguments)

    monkeypatch.setattr(passes, "block_statistics", spy)
    for user_api in None, "blas", "openmp":
        with threadpool_limits(1, user_api):
            from_fixed_start("full", max_iter=1).fit(X)
    assert seen == {threading.main_thread()}
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    from_fixed_start("full", max_iter=1).fit(X)
    assert len(seen) == 2
    assert not any(thread.is_alive() for thread in seen - {threading.main_thread()})


def test_results_are_added_in_order_and_few_are_held(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    begun, begun_by_then = [], []

    def slow_at_first(item):
        begun.append(item)
        if item == 0:
            time.sleep(0.2)
            begun_by_then.extend(begun)
        return [item]

    assert threads.ordered_reduce(slow_at_first, range(100)) == list(range(100))
    assert len(begun_by_then) <= 9


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_on_any_thread_stops_the_rest(failing, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    begun = []

    def fail_once(item):
        begun.append(item)
        time.sleep(0.05 if item == failing else 0.001)
        return 1 / (item - failing)

    with pytest.raises(ZeroDivisionError):
        threads.ordered_reduce(fail_once, range(100))
    assert len(begun) < 20


def test_a_context_copied_during_a_fit_can_be_used_after_it(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    X, contexts = blobs(200_000)[0], []

    def batches():
        contexts.append(contextvars.copy_context())
        return iter([X])

    model = from_fixed_start("full", max_iter=1).fit_batches(batches)
    np.testing.assert_array_equal(contexts[-1].run(model.predict, X), model.predict(X))


def test_holding_blas_to_one_thread_does_not_hold_ours():
    expected = threads.thread_count()
    with threads.serial_blas():
        assert threads.thread_count() == expected
    with threadpool_limits(1), threads.serial_blas():
        assert threads.thread_count() == 1


def test_workers_do_not_oversubscribe():
    counts = Parallel(n_jobs=-1)(delayed(threads.thread_count)() for _ in range(4))
    assert set(counts) == {1}


def test_import_is_light_and_omp_num_threads_is_obeyed():
    code = """
import sys, gmm_em
print([name for name in ("numba", "torch", "cupy", "dask", "matplotlib") if name in sys.modules])
print(gmm_em._runtime.threads.thread_count())
"""
    assert run_python(code, OMP_NUM_THREADS="1").split() == ["[]", "1"]


def test_the_kernels_stay_inside_their_arrays():
    tests = str(Path(__file__).with_name("test_passes.py"))
    code = f"import pytest; exit(pytest.main([{tests!r}, '-qk', 'statistics and compiled']))"
    assert "1 passed" in run_python(code, NUMBA_BOUNDSCHECK="1")


def fit_with_kmeans(seed):
    X = blobs(20_000, 30)[0]
    return EMGaussianMixture(3, init_params="kmeans", random_state=seed).fit(X).score(X)


def fit_from(start):
    X = blobs(50_000, 4)[0]
    return EMGaussianMixture(3, init_params=start, tol=1e9, random_state=0).fit(X).score(X)


def test_fits_in_several_threads_at_once():
    expected, limits = [fit_with_kmeans(seed) for seed in range(6)], threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit_with_kmeans, range(6))) == expected
    assert threadpool_info() == limits


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["auto", *NAMED_STARTS])
def test_a_fit_after_a_fork(start):
    expected = fit_from(start)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_from, (start,)).get(timeout=60) == expected


def test_a_fit_when_every_import_is_lazy():
    score = run_python(f"kind = 'diag'\n{FIT_AND_PRINT}", PYTHON_LAZY_IMPORTS="all")
    assert -2.1 < float(score) < -2.0


def test_an_interrupt_ends_the_pass_and_keeps_the_model(monkeypatch):
    X, calls, statistics = blobs(2_000_000, 2)[0], [], passes.block_statistics
    model = from_fixed_start("full", d=2).fit(X[:100])
    means = model.means_.copy()

    def interrupting(factors, centres, cutoff, block):
        calls.append(len(block.rows))
        if block.start == 0:
            signal.raise_signal(signal.SIGINT)
        return statistics(factors, centres, cutoff, block)

    monkeypatch.setattr(passes, "block_statistics", interrupting)
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert sum(calls) < len(X) / 2
    np.testing.assert_array_equal(model.means_, means)


def test_an_install_where_nothing_can_be_written(tmp_path):
    # Files stand where the cache folders would go, which stops even root.
    package = tmp_path / "gmm_em"
    shutil.copytree(Path(gmm_em.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (blocked := package / "_backends" / "compiled" / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = f"kind = 'diag'\n{FIT_AND_PRINT}import gmm_em; print(gmm_em.__file__)"
    score, path = run_python(code, cwd=tmp_path, **nowhere).splitlines()
    assert path == str(package / "__init__.py")
    assert -2.1 < float(score) < -2.0
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_memory_beyond_the_output_does_not_grow_with_the_rows(dtype, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    X = np.tile((blobs(50_000, 8)[0] * 100).astype(dtype), (30, 1))
    model = EMGaussianMixture(3, random_state=0).fit(X[:50_000])
    for call in model.fit, model.predict, model.score_samples, model.bic:
        tracemalloc.start()
        call(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * len(X) + 12e6  # X alone would be 96e6 in float64.


def test_a_fit_leaves_threadpoolctl_working_in_other_threads():
    def limited():
        with threadpool_limits(1, "blas"):
            return threads.thread_count()

    fit_with_kmeans(0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == 1


# One small kernel shows what happens to them all, and compiles in a moment.
ONE_KERNEL = """
import numpy as np, gmm_em._backends.compiled as kernels
kernel = kernels.matrices.is_upper_triangular
print(kernel(np.ones((1, 2, 2))), len(kernel.dispatcher.stats.cache_hits))
"""


def test_nothing_is_compiled_after_compiling_ahead():
    from numba.core.event import install_recorder

    gmm_em.compile_kernels()
    kernels = compiled.fused.Kernel.instances
    assert len(kernels) > 25
    assert all("dispatcher" in vars(kernel) for kernel in kernels)
    with install_recorder("numba:compile") as recorder:
        EMGaussianMixture(3, covariance_type="VEV").fit(blobs()[0]).mixture_.marginal(0).ppf(0.1)
    assert not recorder.buffer


def test_a_damaged_cache_is_mended(tmp_path):
    assert run_python(ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path)) == "False 0"
    (code,) = tmp_path.rglob("*.nbc")
    content = code.read_bytes()
    code.write_bytes(content[:500] + bytes(900) + content[1400:])
    runs = [run_python(ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == ["False 0", "False 1"]


def test_a_zipped_install_on_a_full_disk_with_the_jit_disabled(tmp_path):
    root = Path(gmm_em.__file__).parent.parent
    with zipfile.ZipFile(archive := tmp_path / "site.zip", "w") as site:
        for file in root.glob("gmm_em/**/*.py"):
            site.write(file, file.relative_to(root))
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    settings = {"PYTHONPATH": str(archive), "XDG_CACHE_HOME": str(tmp_path)}
    code = f"{full}{ONE_KERNEL}print('.zip' in kernels.__file__)"
    assert run_python(code, tmp_path, NUMBA_DISABLE_JIT="1", **settings) == "False 0\nTrue"


@pytest.mark.parametrize("kind", ["full", "diag", "VVE"])
def test_underflow_is_no_error(kind):
    X = blobs(gap=30)[0].astype(np.float32)
    between = np.linspace(X.min(axis=0), X.max(axis=0), 300)
    with np.errstate(all="raise"):
        model = EMGaussianMixture(4, covariance_type=kind, random_state=0)
        for step in model.iter_fit(X):
            assert np.geterr()["under"] == "raise"
            assert step.mixture.pdf(X[0] + 1e4) == 0
        assert model.partial_fit(X).predict_proba(between).min() == 0
        assert model.mixture_.condition(0, 1e3).marginal(0).cdf(-1e5) == 0


def test_what_cannot_fit_in_memory_is_refused(X):
    with pytest.raises(MemoryError, match=r"[\d,.]+ GB.*covariance_type"):
        EMGaussianMixture(20).fit(np.zeros((20, 200_000)))
    with pytest.raises(MemoryError, match=r"32,000\.0 GB.*n_samples"):
        EMGaussianMixture().fit(X).sample(10**12)


def test_k_means_resumes_where_it_paused():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(20_000, 2)), np.ones(20_000)
    centres, calls, kernel = rng.normal(size=(1500, 2)), [], compiled.clustering.k_means
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled.clustering, "k_means", lambda *a: calls.append(1) or kernel(*a))
        owners = k_means(points, weights, centres, np.empty((0, 4)), 1)
    assert len(calls) > 1
    np.testing.assert_array_equal(owners, pairwise_distances_argmin(points, centres))


def test_an_interrupt_does_not_wait_for_a_native_call():
    (lock := threading.Lock()).acquire()

    def stuck():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        lock.acquire(timeout=60)

    with pytest.raises(KeyboardInterrupt):
        threads.interruptibly(stuck, nanoseconds=1e12)
    lock.release()


def test_long_work_on_large_matrices_does_not_wait_for_its_own_caller():
    code = """
from sklearn.datasets import make_blobs
from gmm_em import EMGaussianMixture
from gmm_em._runtime import threads
threads._LONGEST_UNINTERRUPTED = 0
EMGaussianMixture(2, random_state=0).fit(make_blobs(80, 170, centers=2, random_state=0)[0])
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
