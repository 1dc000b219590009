import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.neighbors import KNeighborsTransformer, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from samples import noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator
from sklearn_noisyT._features import exact
from sklearn_noisyT._features.projection import fit_principal_projection, project, search_points
from sklearn_noisyT._features.search import SEARCHES, NeighborIndex, choose_algorithm, work_device
from sklearn_noisyT._utils.execution import ExecutionContext


def own_neighbors(points, k, metric, algorithm, device="cpu"):
    with ExecutionContext(work_device(algorithm, device)).activate():
        index = NeighborIndex.build(points, k, metric, algorithm, np.random.default_rng(0))
        return index.query_own_points()


def recall(algorithm, metric, n_rows, device="cpu"):
    X = noisy_blobs(n_rows).X.astype(np.float32)
    expected = NearestNeighbors(n_neighbors=5, metric=metric).fit(X).kneighbors()[1]
    points = search_points(X, metric)
    points.setflags(write=False)
    found = own_neighbors(points, 5, metric, algorithm, device)
    return (found[:, :, None] == expected[:, None, :]).any(axis=2).mean()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(
    ("algorithm", "device", "least"),
    [
        ("exact", "cpu", 0.999),
        ("torch", "cpu", 0.999),
        ("partitioned", "cpu", 0.95),
        pytest.param("pynndescent", "cpu", 0.95, marks=pytest.mark.slow),
    ],
)
def test_search_finds_the_neighbours_that_scikit_learn_finds(algorithm, device, least, metric):
    assert recall(algorithm, metric, 4000, device) >= least


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_so_does_the_search_on_a_gpu(metric, cuda):
    assert recall("torch", metric, 2000, cuda) >= 0.999


@pytest.mark.parametrize(("n_points", "k"), [(7, 5), (997, 1), (997, 3), (997, 41), (1000, 5)])
def test_exact_search_lists_the_nearest_in_order(n_points, k):
    points = np.random.default_rng(0).normal(size=(n_points, 3))
    expected = NearestNeighbors(n_neighbors=k).fit(points).kneighbors(points)[1]
    assert np.array_equal(exact.exact_neighbors(points, points, k, "euclidean"), expected)


def test_exact_search_merges_its_chunks(monkeypatch):
    monkeypatch.setattr(exact, "_POINTS_PER_CHUNK", 99)
    assert recall("exact", "euclidean", 300) == 1


@pytest.mark.parametrize("algorithm", ["exact", "partitioned", "torch"])
def test_a_row_among_equal_rows_is_not_its_own_neighbour(algorithm):
    points = np.ones((30, 2), dtype=np.float32)
    found = own_neighbors(points, 3, "euclidean", algorithm)
    assert found.shape == (30, 3)
    assert not (found == np.arange(30)[:, None]).any()


def test_auto_compiles_only_for_very_many_sparse_rows_and_says_so():
    assert choose_algorithm(np.empty((1000, 0)), 1000) == "exact"
    assert choose_algorithm(np.empty((10**6, 0)), 10**6) == "partitioned"
    with ExecutionContext("cuda").activate():
        assert choose_algorithm(np.empty((1000, 0)), 1000) == "torch"
    with pytest.warns(UserWarning, match="compiles for some minutes"):
        assert choose_algorithm(sp.csr_array((10**6, 5)), 10**6) == "pynndescent"


@pytest.mark.slow
@pytest.mark.parametrize("refine", [False, True])
def test_approximate_search_costs_under_a_hundredth_of_error(refine):
    sample = noisy_blobs(8000, gap=3.5, n_features=30)
    exact_error, approximate_error = (
        sample.error(
            HOCTransitionEstimator(refine=refine, algorithm=name, random_state=0)
            .fit(sample.X, sample.noisy)
            .transition_matrix_
        )
        for name in ("exact", "partitioned")
    )
    assert approximate_error < exact_error + 0.01


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_precomputed_graph_gives_the_result_of_the_features(blobs, metric):
    direct = HOCTransitionEstimator(refine=False, metric=metric).fit(blobs.X, blobs.noisy)
    pipeline = make_pipeline(
        KNeighborsTransformer(n_neighbors=3, metric=metric),
        HOCTransitionEstimator(refine=False, metric="precomputed"),
    ).fit(blobs.X, blobs.noisy)
    assert_allclose(pipeline[-1].transition_matrix_, direct.transition_matrix_, atol=1e-3)
    assert pipeline.transform(blobs.X[:4]).shape == (4, 9)


def test_a_graph_with_too_few_neighbours_is_refused(blobs):
    graph = KNeighborsTransformer(n_neighbors=1).fit_transform(blobs.X)
    with pytest.raises(ValueError, match="Raise n_neighbors"):
        HOCTransitionEstimator(refine=False, metric="precomputed").fit(graph, blobs.noisy)


def test_a_missing_gpu_is_named(blobs):
    with pytest.raises(ValueError, match=r"finds \d+ CUDA devices"):
        HOCTransitionEstimator(device="cuda:99").fit(blobs.X, blobs.noisy)


def test_empty_sparse_columns_are_not_projected():
    rng = np.random.default_rng(0)
    words = rng.integers(3000, size=(200, 20)) * 50
    X = sp.csr_array((np.ones(4000), (np.arange(200).repeat(20), words.ravel())), (200, 2**18))
    projection = fit_principal_projection(X, np.arange(200), np.arange(200) % 2, "auto", rng)
    assert len(projection["components"]) <= 3000
    # With as many components as rows, all distances are kept.
    assert_allclose(
        pdist(project(X, projection)), pdist(normalize(X).toarray()[:, ::50]), atol=1e-3
    )


def test_an_odd_point_that_is_alone_in_its_cell_still_gets_its_neighbours():
    points = np.random.default_rng(0).normal(size=(4000, 8)).astype("f4")
    points[:400] = 1000 * np.random.default_rng(1).normal(size=(400, 8))
    search = SEARCHES["partitioned"](points, 100, "euclidean", np.random.default_rng(0))
    assert len(search.points_by_cell) < 10
    for queries in (points, points.copy()):
        found = search.query(queries, 100)
        assert (found[400:, 0] == np.arange(400, 4000)).all()
        assert (np.diff(np.sort(found), axis=1) > 0).all()
