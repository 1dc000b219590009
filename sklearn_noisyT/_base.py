"""What the transition estimators have in common."""

import warnings
from abc import ABCMeta, abstractmethod
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ._algebra import joint_counts, matrix_from_counts, normalise_rows
from ._checks.features import check_features
from ._checks.labels import NO_LABEL, check_class_count, encode_ids, encode_labels
from ._checks.parameters import check_device, check_flag, check_option, check_runtime, make_rng
from ._checks.resources import require_memory
from ._copies import Arrangement, arrange, identical_rows
from ._hoc import trust
from ._hoc.estimation import Estimate, require_fit_memory
from ._neighbors import ALGORITHMS, Search, check_graph, graph_identity
from ._parallel import Workers
from ._state import StoredEstimator
from .exceptions import UnreliableEstimateWarning


class TransitionEstimator(TransformerMixin, StoredEstimator, metaclass=ABCMeta):
    """Validation, the fitted attributes, and ``transform``."""

    # One act of labelling is a fact about the data, so it is routed here without being asked for.
    __metadata_request__fit: ClassVar = {"label_groups": True}

    metric: str
    algorithm: str
    device: Any
    unlabeled: Any
    passthrough: bool
    n_jobs: int | None
    random_state: Any
    verbose: int

    def _check_parameters(self) -> None:
        check_option(self.algorithm, "algorithm", ALGORITHMS)
        check_flag(self.passthrough, "passthrough")
        check_runtime(self.n_jobs, self.verbose)

    def _search(self, X: Any, workers: Workers) -> Search:
        device = check_device(self.device, X)
        return Search(self.algorithm, device, make_rng(self.random_state), workers)

    def _arrange(
        self, X: Any, y: Any, label_groups: Any, search: Search
    ) -> tuple[Any, Arrangement]:
        """Validate the data, set ``classes_``, and decide which rows may vouch for which."""
        X = check_features(X, self)
        n_rows = X.shape[0]
        classes, labels = encode_labels(
            y, n_rows, unlabeled=() if self.unlabeled is None else self.unlabeled
        )
        check_class_count(classes, labels)
        groups = (
            None if label_groups is None else encode_ids(label_groups, "label_groups", n_rows)[1]
        )
        require_fit_memory(n_rows, X.shape[1], len(classes))
        if self.metric == "precomputed":
            check_graph(X)
            identity = graph_identity(X)
        else:
            identity = identical_rows(X, search.workers)
        rows = arrange(labels, len(classes), identity, groups, search.rng)
        self.classes_ = classes
        return X, rows

    def _publish(self, estimate: Estimate, posterior: np.ndarray, rows: Arrangement) -> None:
        """Set the attributes that every estimator has, all from one posterior."""
        labels = rows.witness_labels
        counts = joint_counts(posterior[: len(labels)], labels)
        T, prior = estimate.solution or (matrix_from_counts(counts), normalise_rows(counts.sum(1)))
        self.transition_matrix_, self.class_prior_ = T, prior
        self.noise_rate_ = float(np.clip(1 - prior @ np.diag(T), 0, 1))
        self.noise_rate_range_ = trust.noise_rate_range(
            estimate.evidence, self.noise_rate_, len(labels), trust.is_informative(estimate.signal)
        )

        wrong = np.clip(1 - posterior[np.arange(len(posterior)), rows.labels].astype(float), 0, 1)
        self.label_error_proba_ = wrong = rows.restore(np.where(rows.labels == NO_LABEL, 0, wrong))
        self.suggested_labels_ = self.classes_[rows.restore(posterior.argmax(axis=1))]
        issues = np.flatnonzero(wrong > 0.5)
        self.label_issues_ = issues[np.argsort(-wrong[issues], kind="stable")]

        if doubts := trust.list_doubts(T, self.classes_, labels, estimate.signal):
            warnings.warn(trust.describe(doubts), UnreliableEstimateWarning, stacklevel=3)

    @abstractmethod
    def _matrices(self, X: Any) -> np.ndarray:
        """Return the (n, K, K) matrices of validated rows."""

    def _check_new_rows(self, X: Any) -> Any:
        check_is_fitted(self, "transition_matrix_")
        X = check_features(X, self, reset=False)
        self._require_output_memory(X.shape[0])
        return X

    def _require_output_memory(self, n_rows: int) -> None:
        require_memory(
            (24 if self.passthrough else 12) * n_rows * len(self.classes_) ** 2,
            f"A matrix for each of {n_rows:,} rows",
            "Call predict_transition or transform on batches of rows, such as X[:1000].",
        )

    def predict_transition(self, X: Any) -> np.ndarray:
        """Return the transition matrix of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, new or from the training set.

        Returns
        -------
        ndarray of shape (n_samples, n_classes, n_classes)
            ``[n, i, j]`` is the chance that row n gets label j if its true class is i.
        """
        return self._matrices(self._check_new_rows(X))

    def transform(self, X: Any) -> Any:
        """Return each row's transition matrix, flattened.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, new or from the training set.

        Returns
        -------
        ndarray of shape (n_samples, n_classes ** 2)
            With ``passthrough=True``, X comes in front, and sparse X gives a sparse result.
        """
        X = self._check_new_rows(X)
        return self._flatten(X, self._matrices(X))

    def _flatten(self, X: Any, matrices: np.ndarray) -> Any:
        columns = matrices.reshape(len(matrices), -1)
        if not self.passthrough:
            return columns
        return sp.hstack([X, columns], format="csr") if sp.issparse(X) else np.hstack([X, columns])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of :meth:`transform`, as in ``T[cat->dog]``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of X's columns, if they were not seen in ``fit``.

        Returns
        -------
        ndarray of str
            The names.
        """
        check_is_fitted(self, "transition_matrix_")
        inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = [f"T[{true}->{given}]" for true in self.classes_ for given in self.classes_]
        return np.array([*(inputs if self.passthrough else ()), *names], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transition_matrix_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags
