"""Threads, interrupts, and refusing what does not fit in memory."""

import contextvars
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits
from torch.utils.data import TensorDataset

from samples import T3, noisy_images, tiny_network
from simulated_gpu import simulated_gpu
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
)
from sklearn_noisyT._estimate import dask_driver
from sklearn_noisyT._inputs import features
from sklearn_noisyT._utils import memory
from sklearn_noisyT._utils.blocks import map_blocks
from sklearn_noisyT._utils.execution import ExecutionContext, execution_context


def blas_threads():
    return {entry["num_threads"] for entry in threadpool_info() if entry["user_api"] == "blas"}


def test_threads_follow_n_jobs_and_the_limit_that_joblib_sets():
    with execution_context(3) as context:
        assert context.n_threads == 3
    with threadpool_limits(1), execution_context(None):
        assert set(map_blocks(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "backend", [{"backend": "loky", "inner_max_num_threads": 1}, {"backend": "threading"}], ids=str
)
def test_a_parallel_search_is_not_oversubscribed(blobs, backend):
    def threads(estimator, _X, _y):
        with execution_context(estimator.n_jobs) as context:
            return context.n_threads

    grid = {"n_jobs": [None, -1, 3]}
    search = GridSearchCV(
        HOCTransitionEstimator(), grid, scoring=threads, cv=2, refit=False, n_jobs=2
    )
    with threadpool_limits(2), joblib.parallel_config(**backend):
        search.fit(blobs.X[:300], blobs.noisy[:300])
    assert search.cv_results_["mean_test_score"].tolist() == [1, 1, 3]


def test_fits_that_overlap_give_blas_its_threads_back():
    with threadpool_limits(2):
        first, second = execution_context(1), execution_context(1)
        # Each has context variables of its own, as in a thread.
        in_first, in_second = contextvars.Context().run, contextvars.Context().run
        in_first(first.__enter__), in_second(second.__enter__)
        in_first(first.__exit__, None, None, None)
        assert blas_threads() == {1}
        in_second(second.__exit__, None, None, None)
        assert blas_threads() == {2}


def test_the_classifiers_n_jobs_holds_for_its_parts(blobs):
    class Watched(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            self.threads_ = blas_threads()
            return super().fit(X, y, sample_weight)

    classifier = NoiseCorrectedClassifier(Watched(), transition=HOCTransitionEstimator(), n_jobs=1)
    with threadpool_limits(2):
        classifier.fit(blobs.X, blobs.noisy)
    assert classifier.estimator_.threads_ == {1}
    assert classifier.transition_estimator_.n_jobs == 1
    classifier.set_params(transition__n_jobs=2).fit(blobs.X, blobs.noisy)
    assert classifier.transition_estimator_.n_jobs == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_an_interrupt_stops_the_fit_and_its_threads(tmp_path):
    script = """
import signal, threading, numpy as np, tqdm
from sklearn_noisyT import HOCTransitionEstimator
signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
tqdm.tqdm.monitor_interval = 0
estimator = HOCTransitionEstimator(refine=False, algorithm="exact", n_jobs=2, verbose=1)
try:
    estimator.fit(np.random.rand(500_000, 8), np.arange(500_000) % 2)
except KeyboardInterrupt:
    print(threading.active_count(), hasattr(estimator, "classes_"))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as process:
        assert any("Neighbours" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0].split() == ["1", "False"]
    assert not list(tmp_path.iterdir())


def test_an_interrupt_stops_a_task_between_its_own_blocks():
    started, done = threading.Event(), []

    def block(index):
        started.set()
        time.sleep(0.01)
        done.append(index)

    def task(index):
        if index:
            return map_blocks(block, range(1000))
        started.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), execution_context(2):
        map_blocks(task, [0, 1])
    assert 0 < len(done) < 1000


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("estimator", "stage"),
    [
        (HOCTransitionEstimator(local=True), "Local noise"),
        (ManifoldTransitionEstimator(), "Manifold"),
        (NoiseCorrectedClassifier(), "Penalty"),
        (NoiseCorrectedClassifier("mlp"), "Train"),
    ],
)
def test_an_interrupted_fit_leaves_nothing_behind(blobs, estimator, stage, monkeypatch):
    def progress(_self, items, title, total=None):
        if title == stage:
            raise KeyboardInterrupt
        return items

    monkeypatch.setattr(ExecutionContext, "progress", progress)
    estimator = clone(estimator).set_params(n_jobs=2)
    before = dict(vars(estimator)), threading.active_count(), torch.get_num_threads()
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(blobs.X, blobs.noisy)
    assert (vars(estimator), threading.active_count(), torch.get_num_threads()) == before


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_loader_processes_end_even_if_the_traceback_is_kept():
    before, during = set(multiprocessing.active_children()), set()

    def interrupt(_batch):
        during.update(multiprocessing.active_children())
        raise KeyboardInterrupt

    X, _, y = noisy_images(300)
    classifier = NoiseCorrectedClassifier(tiny_network, transition=T3, augment=interrupt, n_jobs=2)
    with pytest.raises(KeyboardInterrupt) as kept:
        classifier.fit(TensorDataset(torch.tensor(X), torch.tensor(y)))
    assert kept.tb and during - before
    assert set(multiprocessing.active_children()) <= before


WIDE = sp.csr_array(sp.eye(4000, 2**20))
HUGE_BLOCK = SimpleNamespace(shape=(10**12, 125), chunks=[[10**12]], dtype=np.dtype("f8"))
DENSE = np.random.default_rng(0).random((4000, 400))


@pytest.mark.parametrize(
    ("estimator", "X", "n_classes", "message"),
    [
        (ManifoldTransitionEstimator(head="linear"), DENSE, 400, r"head='linear' .* 2\.\d GB"),
        (NoiseCorrectedClassifier(), WIDE, 10, r"1,048,576 features .* 3\.7 GB"),
        (NoiseCorrectedClassifier("mlp", recipe="joint"), DENSE, 400, "use recipe='staged'"),
        (
            NoiseCorrectedClassifier("mlp", recipe="staged"),
            DENSE.repeat(2, 0),
            2000,
            "Fitting 8,000",
        ),
        (
            NoiseCorrectedClassifier(LogisticRegression()),
            np.broadcast_to(np.int64(1), (4000, 40_000)),
            2,
            r"scikit-learn backbone needs about 1\.3 GB",
        ),
    ],
)
def test_a_fit_that_is_too_large_is_refused_before_any_work(
    estimator, X, n_classes, message, monkeypatch
):
    monkeypatch.setattr(memory, "available_memory", lambda: 10**9)
    # Validation comes first, and is not the work.
    monkeypatch.setattr(features, "map_blocks", lambda check, blocks: list(map(check, blocks)))
    monkeypatch.setattr(ExecutionContext, "progress", lambda *_: pytest.fail("The work began."))
    with pytest.raises(MemoryError, match=message):
        estimator.fit(X, np.arange(X.shape[0]) % n_classes)


def test_probabilities_that_do_not_fit_are_refused_but_classes_are_given(blobs, monkeypatch):
    fitted = NoiseCorrectedClassifier(transition=T3).fit(blobs.X, blobs.noisy)
    monkeypatch.setattr(memory, "available_memory", lambda: 10_000)
    with pytest.raises(MemoryError, match="3 probabilities for each of 1,500 rows"):
        fitted.predict_proba(blobs.X)
    assert fitted.score(blobs.X, blobs.true) > 0.98


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({".": 5000}, 3000),  # a container, in which the host's path does not exist
        ({"slurm/job": 5000, "slurm/job/step": None}, 3000),
        ({"slurm/job": 5000, "slurm/job/step": 4000}, 2000),
        ({"slurm/job": 1000}, 0),
        ({".": None, "slurm/other_job": 5000}, 10**9),
    ],
)
def test_the_tightest_cgroup_counts_less_what_is_in_use(
    tmp_path, monkeypatch, version, limits, expected
):
    controllers, root, limit_file, no_limit, stat = {
        1: ("cpu,memory", "memory", "memory.limit_in_bytes", 2**63, "total_rss 2000\nrss 10\n"),
        2: ("", ".", "memory.max", "max", "anon 2000\nfile 2500\n"),
    }[version]
    for name, limit in limits.items():
        folder = tmp_path / root / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / limit_file).write_text(f"{limit or no_limit}\n")
        (folder / "memory.stat").write_text(stat)
    (tmp_path / "own").write_text(f"5:pids:/slurm/other_job\n0:{controllers}:/slurm/job/step\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    assert memory.available_memory() == expected


def test_a_system_without_cgroups_has_its_free_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path / "missing")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "missing")
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    assert memory.available_memory() == 10**9


@pytest.mark.parametrize(
    "check",
    [
        lambda: memory.require_memory(10**15, "This", ""),
        lambda: memory.require_memory(0, "This", "", "cuda:0", 10**15),
        lambda: dask_driver.require_worker_memory(HUGE_BLOCK, 2, 1),
    ],
    ids=["host", "gpu", "dask"],
)
def test_a_refusal_names_the_variable_that_overrides_it(check, monkeypatch):
    workers = {"workers": {"only": {"memory_limit": 10**9}}}
    client = SimpleNamespace(scheduler_info=lambda: workers)
    monkeypatch.setattr(dask_driver, "current_client", lambda: client)
    with simulated_gpu():
        with pytest.raises(MemoryError, match="SKLEARN_NOISYT_MEMORY_GB"):
            check()
        monkeypatch.setenv("SKLEARN_NOISYT_MEMORY_GB", "0.5")
        with pytest.raises(MemoryError, match=r"500\.0 MB"):
            check()
        for enough in ("2000000", "inf"):
            monkeypatch.setenv("SKLEARN_NOISYT_MEMORY_GB", enough)
            check()


@pytest.mark.parametrize("text", ["16G", "0", "-1", "nan"])
def test_the_override_must_be_a_positive_number(text, monkeypatch):
    monkeypatch.setenv("SKLEARN_NOISYT_MEMORY_GB", text)
    with pytest.raises(ValueError, match=f"SKLEARN_NOISYT_MEMORY_GB must be .* got '{text}'"):
        memory.available_memory()


def test_a_fits_context_is_not_inherited_by_tasks_that_outlive_it():
    with execution_context(2):
        inherited = contextvars.copy_context()
    assert inherited.run(map_blocks, abs, [-1, -2]) == [1, 2]
