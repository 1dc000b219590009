"""scikit-learn's conventions, for every estimator."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks
from threadpoolctl import threadpool_limits

from samples import NAMES, allow_doubts, noisy_blobs
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    UnreliableEstimateWarning,
)

TRANSFORMERS = [
    HOCTransitionEstimator(random_state=0),
    HOCTransitionEstimator(refine=False, max_iter=20, passthrough=True, random_state=0),
    HOCTransitionEstimator(local=True, random_state=0),
    ManifoldTransitionEstimator(max_epochs=1, random_state=0),
]
ESTIMATORS = [
    *TRANSFORMERS,
    NoiseCorrectedClassifier(random_state=0),
    NoiseCorrectedClassifier("mlp", max_epochs=8, learning_rate=0.01, random_state=0),
]
DEFAULTS = [ESTIMATORS[0], ESTIMATORS[4]]  # a transformer and a classifier
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


def expected_failures(estimator):
    if isinstance(estimator, NoiseCorrectedClassifier):
        reason = "The noise is estimated from each distinct row once, whatever its weight."
        return {
            f"check_sample_weight_equivalence_on_{kind}_data": reason
            for kind in ("dense", "sparse")
        }
    return {}


@allow_doubts
@checks.parametrize_with_checks(DEFAULTS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@allow_doubts
@checks.parametrize_with_checks(
    [estimator for estimator in ESTIMATORS if estimator not in DEFAULTS],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks_with_other_settings(estimator, check):
    check(estimator)


@pytest.mark.slow
@allow_doubts
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_dataframe_column_names_consistency,
        checks.check_get_feature_names_out_error,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_feature_name_checks(estimator, check):
    check(type(estimator).__name__, estimator)


def test_columns_are_named_for_their_entries(blobs):
    X = pd.DataFrame(blobs.X).add_prefix("x")
    pipeline = make_pipeline(StandardScaler(), HOCTransitionEstimator(passthrough=True))
    table = pipeline.set_output(transform="pandas").fit_transform(X, NAMES[blobs.noisy])
    assert list(table.columns[11:14]) == ["x11", "T[ant->ant]", "T[ant->bee]"]
    assert_allclose(table["T[ant->bee]"], 0.3, atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [*TRANSFORMERS[:3], ESTIMATORS[4]], ids=repr)
def test_threads_do_not_change_the_result(estimator):
    X, _, y = noisy_blobs(15_500, np.eye(5) * 0.8 + 0.04, gap=3, n_features=40)
    one = clone(estimator).set_params(n_jobs=1).fit(X, y)
    with threadpool_limits(2):  # of BLAS and OpenMP, which have one thread in a worker of pytest
        three = clone(estimator).set_params(n_jobs=3).fit(X, y)
    if hasattr(one, "coef_"):
        assert_array_equal(one.coef_, three.coef_)
    else:
        assert_array_equal(one.label_error_proba_, three.label_error_proba_)
        assert_array_equal(one.transform(X[:50]), three.transform(X[:50]))


@pytest.mark.slow_after(1)
@every_estimator
@pytest.mark.parametrize("seed", [None, 0])
def test_global_random_state_is_left_alone(estimator, blobs, seed):
    def states():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), numpy_state, torch.get_rng_state().numpy()))

    before = states()
    clone(estimator).set_params(random_state=seed).fit(blobs.X, blobs.noisy)
    assert states() == before


@pytest.mark.slow_after(1)
@every_estimator
def test_progress_shows_only_when_asked(estimator, blobs, capsys):
    clone(estimator).fit(blobs.X, blobs.noisy)
    assert capsys.readouterr() == ("", "")
    clone(estimator).set_params(verbose=1).fit(blobs.X, blobs.noisy)
    assert "100%" in capsys.readouterr().err


def test_the_classifier_checks_column_names():
    with pytest.warns(UnreliableEstimateWarning):
        checks.check_dataframe_column_names_consistency("classifier", NoiseCorrectedClassifier())
