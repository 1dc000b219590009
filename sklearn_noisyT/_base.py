"""What the transition estimators have in common."""

from abc import ABCMeta, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ._backend import to_host
from ._checks.arrays import is_dask
from ._checks.features import check_dask_features, check_features
from ._checks.labels import NO_LABEL, check_class_count, encode_ids, encode_labels
from ._checks.parameters import (
    check_device,
    check_flag,
    check_option,
    check_runtime,
    make_rng,
    present_device,
)
from ._checks.resources import require_memory
from ._checks.warn import warn_caller
from ._copies import Arrangement, arrange, fingerprints
from ._geometry import is_wide_sparse
from ._hoc import trust
from ._hoc.cluster import cluster_fingerprints
from ._hoc.estimation import Estimate, default_panel_size, global_solution
from ._hoc.memory import require_fit_memory, working_memory
from ._hoc.refinement import Evidence
from ._neighbors import ALGORITHMS, Search, check_graph, graph_identity, start_search
from ._row_noise import RowNoise
from ._state import StoredEstimator
from .exceptions import UnreliableEstimateWarning


@dataclass(frozen=True)
class Findings:
    """What a fit knows of its training rows, in the arrangement's order."""

    X: Any
    rows: Arrangement
    evidence: Evidence
    n_members: int  # the rows that T(x) is made from
    # With T(x): the chance of each row's label under each listed class, if it is at hand.
    columns: np.ndarray | None = None

    @property
    def owner(self) -> np.ndarray:
        """In the caller's order, the member that holds each row's own label."""
        return self.rows.restore(self.rows.select(slice(None), self.n_members).owner)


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
    _field: dict[str, Any] | None

    def _check_parameters(self) -> None:
        check_option(self.algorithm, "algorithm", ALGORITHMS)
        check_flag(self.passthrough, "passthrough")
        check_runtime(self.n_jobs, self.verbose)

    @property
    def _markers(self) -> Any:
        return () if self.unlabeled is None else self.unlabeled

    def _start_search(self, X: Any) -> AbstractContextManager[Search]:
        device, rng = check_device(self.device, X), make_rng(self.random_state)
        return start_search(self.algorithm, device, rng, self.n_jobs, self.verbose)

    def _start_prediction(self, X: Any) -> AbstractContextManager[Search]:
        # Seeded alike, so that every call gives the same answer.
        device = check_device(present_device(self.device), X)
        return start_search("auto", device, np.random.default_rng(0), self.n_jobs)

    def _panel_size(self, n_classes: int) -> int | None:
        """How many rows the class scores learn from; None if there are no such scores."""
        return default_panel_size(n_classes)

    def _require_fit_memory(self, X: Any, n_classes: int, device: str | None) -> None:
        n_rows = X.shape[0]
        width = X.nnz // n_rows if is_wide_sparse(X) else X.shape[1]
        # With a Dask array, the panel is on a worker.
        working = 0 if is_dask(X) else self._working_memory(n_rows, width, n_classes)
        require_fit_memory(n_rows, n_classes, working, device)

    def _working_memory(self, n_rows: int, n_features: int, n_classes: int) -> int:
        return working_memory(n_rows, n_features, n_classes, self._panel_size(n_classes))

    def _arrange(
        self, X: Any, y: Any, label_groups: Any, search: Search
    ) -> tuple[Any, Arrangement]:
        """Validate the data, set ``classes_``, and decide which rows may vouch for which."""
        precomputed = self.metric == "precomputed"
        if is_dask(X):
            X = check_dask_features(X, self)
        else:
            X = check_features(X, self, in_place=search.device is not None and not precomputed)
        n_rows = X.shape[0]
        self.classes_, labels = encode_labels(y, n_rows, unlabeled=self._markers)
        check_class_count(self.classes_, labels)
        if label_groups is not None:
            label_groups = encode_ids(label_groups, "label_groups", n_rows)[1]
        n_classes = len(self.classes_)
        self._require_fit_memory(X, n_classes, search.device)
        if precomputed:
            check_graph(X)
            identity = graph_identity(X)
        else:
            identity = cluster_fingerprints(X) if is_dask(X) else fingerprints(X, search.workers)
        return X, arrange(labels, n_classes, identity, label_groups, search.rng)

    def _publish(self, estimate: Estimate, rows: Arrangement) -> None:
        """Set the attributes that every estimator has, all from one posterior."""
        labels, evidence = rows.witness_labels, estimate.evidence
        T, prior = global_solution(estimate, labels)
        self.transition_matrix_, self.class_prior_ = T, prior
        self.noise_rate_ = float(np.clip(1 - prior @ np.diag(T), 0, 1))
        self.noise_rate_range_ = trust.noise_rate_range(
            estimate.ends,
            self.noise_rate_,
            len(estimate.triples),
            trust.is_informative(estimate.signal),
        )

        right = evidence.shortlist.of_label(evidence.posterior, rows.labels).astype(float)
        wrong = rows.restore(np.where(rows.labels == NO_LABEL, 0, np.clip(1 - right, 0, 1)))
        self.label_error_proba_ = wrong
        likeliest = evidence.shortlist.best(evidence.posterior)
        self.suggested_labels_ = self.classes_[rows.restore(likeliest)]
        issues = np.flatnonzero(wrong > 0.5)
        self.label_issues_ = issues[np.argsort(-wrong[issues], kind="stable")]

        witnesses = evidence[: len(labels)]
        if doubts := trust.list_doubts(T, self.classes_, labels, estimate.signal, witnesses):
            warn_caller(trust.describe(doubts), UnreliableEstimateWarning)

    @abstractmethod
    def _fit(self, X: Any, y: Any, label_groups: Any, *, cross_fit: bool = False) -> Findings:
        """Fit, and set ``_field``: the plain state behind T(x), or None if T is constant."""

    @abstractmethod
    def _matrices(self, X: Any, owner: np.ndarray | None = None) -> np.ndarray:
        """Return the (n, K, K) matrices of validated rows, each made without its owner."""

    def _fit_row_noise(self, X: Any, y: Any, label_groups: Any) -> RowNoise:
        """Fit, and describe the training rows' noise to a classifier."""
        found = self._fit(X, y, label_groups, cross_fit=True)
        T, restore, owner = self.transition_matrix_, found.rows.restore, found.owner
        labels, evidence = restore(found.rows.labels), found.evidence[found.rows.positions()]
        shortlist = evidence.shortlist

        def matrices(rows: np.ndarray) -> np.ndarray:
            return self._matrices(found.X[rows], owner[rows])

        if self._field is None:
            noise = RowNoise(T, labels)
        elif found.columns is None:
            noise = RowNoise.from_matrices(T, labels, matrices)
        else:
            departure = restore(found.columns) - shortlist.lookup(T.T.astype(np.float32), labels)
            noise = RowNoise(T, labels, shortlist.to_matrix(departure), matrices)
        class_proba, posterior = map(
            shortlist.to_matrix, (evidence.class_proba, evidence.posterior)
        )
        return replace(noise, class_proba=class_proba, posterior=posterior)

    def _fit_transform(self, X: Any, y: Any, label_groups: Any, **more: Any) -> Any:
        classes, labels = encode_labels(y, unlabeled=self._markers)
        check_class_count(classes, labels)
        self._require_output_memory(len(labels), len(classes))
        found = self._fit(X, y, label_groups, cross_fit=True, **more)
        return self._flatten(found.X, self._matrices(found.X, found.owner))

    def _check_new_rows(self, X: Any) -> Any:
        check_is_fitted(self, "transition_matrix_")
        X = check_features(X, self, reset=False, in_place=True)
        self._require_output_memory(X.shape[0], len(self.classes_))
        return X

    def _require_output_memory(self, n_rows: int, n_classes: int) -> None:
        require_memory(
            (24 if self.passthrough else 12) * n_rows * n_classes**2,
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
        if sp.issparse(X):
            return sp.hstack([X, columns], format="csr")
        return np.hstack([to_host(X), columns])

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
