"""Dask, on worker processes that can't hold the data."""

import _thread
import os
import signal
import threading
import time
from pathlib import Path

import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from samples import T3, noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier, noise

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

MEMORY_LIMIT = 700e6
BLOCK_ROWS, N_BLOCKS, N_FEATURES = 3000, 30, 1000
TRUE = np.arange(3).repeat(BLOCK_ROWS * N_BLOCKS // 3)  # sorted by class
NOISY = noise.flip_by_matrix(TRUE, T3, random_state=0)


def make_features(tripwire=None):
    """With a tripwire, the worker that reads one block for the third time is killed."""
    true, n_features = TRUE[::BLOCK_ROWS], N_FEATURES

    def block(block_id=None):
        if tripwire and block_id[0] == 15:
            with open(tripwire, "a") as file:
                file.write("x")
            if Path(tripwire).read_text() == "xxx":
                os._exit(1)
        values = np.random.default_rng(block_id[0]).random((3000, n_features)) - 0.5
        values[:, true[block_id[0]]] += 2
        return values

    chunks = ((BLOCK_ROWS,) * N_BLOCKS, (N_FEATURES,))
    return da.map_blocks(block, chunks=chunks, meta=np.empty((0, 0)))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": MEMORY_LIMIT}
    # Even without a dashboard, the scheduler would take port 8787, which another may have.
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    folder = tmp_path_factory.mktemp("dask")
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=folder, **settings
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_sorted_blocks_larger_than_a_worker_survive_its_death(client, tmp_path):
    X = make_features(str(tmp_path / "reads"))
    assert X.nbytes > MEMORY_LIMIT
    found = HOCTransitionEstimator(random_state=0).fit(X, da.from_array(NOISY))
    assert len((tmp_path / "reads").read_text()) > 3
    in_memory = HOCTransitionEstimator(random_state=0).fit(
        make_features().astype("f2").compute(), NOISY
    )
    assert_allclose(found.transition_matrix_, in_memory.transition_matrix_, atol=0.02)
    assert np.mean(found.suggested_labels_ == TRUE) > 0.99


def test_uneven_chunks_copies_and_missing_labels(client, blobs):
    X = da.from_array(np.tile(blobs.X, (2, 1)), chunks=((700, 0, 2300), (5, 7)))
    y = np.tile(np.where(np.arange(1500) % 5, blobs.noisy, -1), 2)
    estimator = HOCTransitionEstimator(unlabeled=[-1], random_state=0)
    expected = estimator.fit(X.compute(), y).label_error_proba_
    assert_allclose(estimator.fit(X[X[:, 0] > -99], y).label_error_proba_, expected, atol=0.02)


def test_bad_values_are_named_by_their_row(client):
    X = np.ones((100, 2))
    X[77] = np.inf
    with pytest.raises(ValueError, match="first in rows 77"):
        HOCTransitionEstimator().fit(da.from_array(X, chunks=10), np.arange(100) % 2)


def test_what_no_worker_can_hold_is_refused(client):
    with pytest.raises(
        MemoryError, match=r"block of rows needs about 720.0 MB, but a worker has 700"
    ):
        HOCTransitionEstimator().fit(da.zeros((len(NOISY), N_FEATURES), chunks=-1), NOISY)
    with pytest.raises(MemoryError, match=r"Learning 3 classes from 90,000 rows needs about \d"):
        HOCTransitionEstimator(sample_size=len(NOISY)).fit(make_features(), NOISY)


def test_the_classifier_gathers_an_array_only_if_it_fits(client, blobs):
    fitted = NoiseCorrectedClassifier().fit(da.from_array(blobs.X), blobs.noisy)
    assert fitted.score(blobs.X, blobs.true) > 0.98
    with pytest.raises(MemoryError, match=r"Gathering this Dask array needs about 192,000\.0 GB"):
        fitted.predict(da.zeros((10**12, 12), chunks=(10**11, 12)))


def eventually(condition):
    for _ in range(300):
        if condition():
            return True
        time.sleep(0.1)
    return False


@pytest.fixture
def interruptible():
    """A job that a script starts in the background would ignore the interrupt."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.slow
def test_an_interrupt_frees_the_workers(client, interruptible):
    def running():
        tasks = client.run(lambda dask_worker: [task.key for task in dask_worker.state.executing])
        return str([key for keys in tasks.values() for key in keys])

    def count_tasks(dask_scheduler):
        return len(dask_scheduler.tasks)

    def interrupt():
        if eventually(lambda: "_fit_model" in running()):
            _thread.interrupt_main()

    # Left to itself, this search would take many minutes.
    estimator = HOCTransitionEstimator(algorithm="exact", sample_size=350_000)
    X = da.random.default_rng(0).random((350_000, 2), chunks=(50_000, 2))
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt) as kept:
        estimator.fit(X, np.arange(len(X)) % 2)
    assert "estimate_on_cluster" in [entry.name for entry in kept.traceback]
    assert eventually(lambda: running() == "[]" and not client.run_on_scheduler(count_tasks))


def test_given_probabilities_and_new_rows(client):
    sample = noisy_blobs(1500, gap=1)
    X, proba = da.from_array(sample.X, chunks=(400, 12)), 0.9 * np.eye(3)[sample.true] + 0.1 / 3
    fitted = HOCTransitionEstimator(sample_size=600).fit(X, sample.noisy, class_proba=proba)
    assert np.mean(fitted.suggested_labels_ == sample.true) > 0.99
    found = fitted.predict_label_errors(sample.X + 0.1, sample.noisy, class_proba=proba)
    assert np.mean(found.suggested_labels == sample.true) > 0.99


@pytest.mark.slow
def test_grid_search_on_the_dask_backend(client):
    sample = noisy_blobs(600)
    search = GridSearchCV(NoiseCorrectedClassifier(random_state=0), {"alpha": [1e-3, 1]}, cv=2)
    with joblib.parallel_config(backend="dask"):
        search.set_params(n_jobs=2).fit(sample.X, sample.noisy)
    assert search.score(sample.X, sample.true) > 0.98
