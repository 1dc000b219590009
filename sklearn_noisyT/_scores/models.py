"""The models that ``class_model="auto"`` tries.

Each function fits one to (n, d) features and labels without gaps, and returns scikit-learn objects
alone, so that a pickle names no class of ours. Their settings were chosen on generated tables.
"""

import numpy as np
from scipy.optimize import minimize
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import QuantileTransformer, SplineTransformer, StandardScaler

from .._utils.algebra import softmax
from .._utils.arrays import column_major, group_sums, take_rows
from .._utils.typing import FloatArray, IntArray

# Beyond this many columns, boosting reads only so many, and there are no splines. A bound on cost.
NARROW_COLUMNS = 64
_LINEAR_PENALTY, _SPLINE_PENALTY = 1.0, 10.0
_MAX_STEPS = 60
_START_DIAGONAL = 0.8


def fit_logistic(X: FloatArray, labels: IntArray) -> BaseEstimator:
    """On few columns it also reads each one's normal scores, which undo any skew."""
    features = StandardScaler()
    if X.shape[1] <= NARROW_COLUMNS:
        features = make_union(features, _quantiles(len(X), "normal"))
    return _fit_on_features(features, X, labels, _LINEAR_PENALTY)


def fit_additive(X: FloatArray, labels: IntArray) -> BaseEstimator:
    """A logistic model on splines of each column's ranks."""
    features = make_pipeline(_quantiles(len(X), "uniform"), SplineTransformer(), StandardScaler())
    return _fit_on_features(features, X, labels, _SPLINE_PENALTY)


def fit_boosting(X: FloatArray, labels: IntArray) -> BaseEstimator:
    """Few and small trees. Early stopping would fail on a class with a single row."""
    model = HistGradientBoostingClassifier(
        max_iter=50,
        learning_rate=0.2,
        max_leaf_nodes=16,
        min_samples_leaf=10,
        l2_regularization=10.0,
        max_bins=127,
        early_stopping=False,
        random_state=0,
    )
    return model.fit(X, labels)


def fit_few_trees(X: FloatArray, labels: IntArray) -> BaseEstimator:
    """Much quicker than boosting, and enough to tell whether trees suit the data at all."""
    return ExtraTreesClassifier(30, min_samples_leaf=3, random_state=0).fit(X, labels)


def _fit_on_features(
    features: BaseEstimator, X: FloatArray, labels: IntArray, penalty: float
) -> BaseEstimator:
    features.set_output(transform="default")  # whatever scikit-learn's global setting is
    return make_pipeline(
        features, _fit_forward_logistic(features.fit_transform(X), labels, penalty)
    )


def _quantiles(n_rows: int, distribution: str) -> BaseEstimator:
    n_quantiles = min(100, n_rows)
    return QuantileTransformer(
        n_quantiles=n_quantiles, output_distribution=distribution, random_state=0
    )


def forward_logistic_loss(
    parameters: FloatArray, features: FloatArray, labels: IntArray, penalty: float
) -> tuple[float, FloatArray]:
    """Return the loss of a logistic model whose output passes through T, and its gradient.

    The (d + 1 + K, K) parameters stack the coefficients W, the intercept b and T's logits::

        p = softmax(x W + b)
        loss = -Σ log(p . T[:, label]) + penalty |W|^2 / 2 - Σ log(diag(T))

    With the posterior q and its counts N, the gradients are ``p - q`` in a row's logits, and
    ``N.sum(axis=1) T - N`` in those of T.
    """
    n_features, n_classes = features.shape[1], parameters.shape[1]
    coef, intercept = parameters[:n_features], parameters[n_features]
    transition = softmax(parameters[n_features + 1 :])
    proba = softmax(column_major(features @ coef.astype(features.dtype)) + intercept)
    joint = proba * take_rows(transition.T, labels)
    likelihood = joint.sum(axis=1)
    loss = penalty * (coef**2).sum() / 2 - np.log(likelihood).sum()
    loss -= np.log(np.diag(transition)).sum()

    posterior = joint / likelihood[:, None]
    logit_gradient = proba - posterior
    counts = group_sums(posterior, labels, n_classes).T + np.eye(n_classes)
    gradient = [
        features.T @ logit_gradient.astype(features.dtype) + penalty * coef,
        logit_gradient.sum(axis=0),
        counts.sum(axis=1, keepdims=True) * transition - counts,
    ]
    return loss, np.vstack(gradient)


def _fit_forward_logistic(
    features: FloatArray, labels: IntArray, penalty: float
) -> LogisticRegression:
    """Fit a model of the true classes. Wrong labels would flatten a plain one's probabilities
    until the middle ones of ordered classes were nowhere the likeliest.
    """
    features = features.astype(np.float32)  # which is enough, as they are standardised
    n_features, n_classes = features.shape[1], labels.max() + 1
    transition = _START_DIAGONAL * np.eye(n_classes) + (1 - _START_DIAGONAL) / n_classes
    start = np.vstack([np.zeros((n_features + 1, n_classes)), np.log(transition)])

    def objective(flat: FloatArray) -> tuple[float, FloatArray]:
        loss, gradient = forward_logistic_loss(flat.reshape(start.shape), features, labels, penalty)
        return loss, gradient.ravel()

    options = {"maxiter": _MAX_STEPS, "ftol": 1e-5}
    result = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    weights = result.x.reshape(start.shape)[: n_features + 1].T
    if n_classes == 2:
        weights = weights[1:] - weights[:1]
    model = LogisticRegression()
    model.coef_, model.intercept_ = weights[:, :-1], weights[:, -1]
    model.classes_ = np.arange(n_classes)
    return model
