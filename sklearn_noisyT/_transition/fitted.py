"""What a transition estimator can do once it is fitted."""

from abc import ABCMeta, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from .._estimate.inputs import InputModel, Inputs
from .._estimate.new_rows import StoredScores, find_training_rows, score_new_rows
from .._features.order import NO_INDEX
from .._features.search import work_device
from .._inputs.encoding import casts_to_float, encode, is_plain
from .._inputs.labels import encode_ids, encode_labels, recode
from .._inputs.matrices import check_class_proba
from .._inputs.parameters import check_number, make_rng
from .._inputs.tables import append_columns
from .._model.evidence import Evidence, update
from .._model.evidence.answers import Answers
from .._model.evidence.local import Field, move_matrices
from .._model.evidence.sources import Sources
from .._model.results import find_issues
from .._model.state import State
from .._stored.estimator import StoredEstimator
from .._utils.arrays import is_sparse, to_host
from .._utils.devices import check_device, present_device
from .._utils.execution import ExecutionContext, execution_context
from .._utils.memory import require_memory
from .._utils.typing import ArrayLike, FloatArray, IntArray, Matrix, RandomState
from .review import ReviewState, draw_round


class FittedTransitionEstimator(TransformerMixin, StoredEstimator, metaclass=ABCMeta):
    """The fitted state, and the methods that only read it. ``BaseTransitionEstimator`` sets it."""

    _stored_kind = "transition estimator"

    metric: str
    device: Any
    unlabeled: Any
    passthrough: bool
    n_jobs: int | None
    # Pickles hold the fitted state that is not public under these names.
    _input_model: InputModel
    _scores: StoredScores | None  # None if new rows can't be scored
    _field: Any  # the fitted T(x) as a dict of arrays, or None if T is constant
    _learnt: dict[str, Any]  # see ``State.learnt``
    _threshold: float
    _review_state: ReviewState
    classes_: np.ndarray
    transition_matrix_: FloatArray
    label_error_proba_: FloatArray
    suggested_labels_: np.ndarray

    @abstractmethod
    def _using_field(self, X: Matrix) -> AbstractContextManager[Field]:
        """Give ``_field`` its methods, with the threads and the device on which to read X."""

    def _predict_context(self, X: Matrix) -> AbstractContextManager[ExecutionContext]:
        device = work_device("auto", check_device(present_device(self.device), X))
        return execution_context(self.n_jobs, device=device)

    def _unlabeled_markers(self) -> Any:
        return () if self.unlabeled is None else self.unlabeled

    def __noisyt_is_local__(self) -> bool:
        return self._field is not None

    def _predict_matrices(self, X: Matrix, left_out: IntArray | None = None) -> FloatArray:
        """Return the (n, K, K) matrices of validated rows."""
        if self._field is None:
            return np.tile(self.transition_matrix_, (X.shape[0], 1, 1))
        with self._using_field(X) as field:
            matrices = field.matrices(X, left_out)
        if answers := self._learnt.get("answers"):
            move_matrices(matrices, answers["uncorrected_transition"], self.transition_matrix_)
        return matrices

    def _has_plain_field(self) -> bool:
        """Whether ``predict_transition`` returns the matrices of ``_field`` as they are."""
        return self._field is not None and "answers" not in self._learnt

    def _predict_training_columns(self, X: ArrayLike, labels: IntArray) -> FloatArray:
        features = self._new_features(X)
        with self._using_field(features) as field:
            return field.training_columns(features, labels, self.transition_matrix_)

    def _predict_label_proba(self, X: ArrayLike, class_proba: FloatArray) -> FloatArray:
        features = self._new_features(X)
        with self._using_field(features) as field:
            return field.label_proba(features, class_proba, self.transition_matrix_)

    def _read_new_rows(self, X: ArrayLike, *, keep_device: bool) -> Inputs:
        """Validate X as in the fit."""
        check_is_fitted(self, "transition_matrix_")
        encoding, fold_models = self._input_model["encoding"], self._input_model["fold_models"]
        if not (encoding["has_features"] or fold_models):
            if X is not None:
                raise ValueError("This estimator was fitted without X, so it can't read one.")
            return Inputs(None, None, None, [])
        if X is None:
            raise ValueError("X is None, but this estimator was fitted with one.")
        features = encode(X, self, encoding, keep_device=keep_device)
        return Inputs(X, features, None, self._input_model["key_columns"])

    def _new_features(self, X: ArrayLike) -> Matrix:
        """Return what T(x) reads."""
        inputs = self._read_new_rows(X, keep_device=True)
        if inputs.features is not None:
            return inputs.features
        if X is None:
            raise ValueError("Without X there is one matrix for all rows: transition_matrix_.")
        left_out = np.full(len(inputs), NO_INDEX)
        return inputs.to_rows(self._input_model["fold_models"], left_out, len(self.classes_)).X

    def sample_for_review(self, n: int, random_state: RandomState = None) -> Bunch:
        """Draw training rows for a person to check, with known chances.

        Doubtful rows are likelier to be drawn, but every row has a chance, and each class gets its
        share. To add a round, refit with the answers so far, and call this again.

        Parameters
        ----------
        n : int
            The number of rows. The manual says :doc:`how many to check </verified>`.
        random_state : int, Generator or RandomState, default=None
            This seeds the draw.

        Returns
        -------
        Bunch
            ``rows`` holds n distinct rows that are not yet verified, in a random order, so that a
            review may stop early. ``proba`` has the shape (n_samples,), and is to be passed to
            ``fit`` as ``review_proba``. It includes the earlier rounds and the hand-picked rows.
        """
        check_is_fitted(self, "transition_matrix_")
        check_number(n, "n", 1, integer=True)
        rng, state = make_rng(random_state), self._review_state
        rows, proba = draw_round(state, n, self.label_error_proba_, self.suggested_labels_, rng)
        return Bunch(rows=rows, proba=proba)

    def predict_label_errors(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sources: ArrayLike = None,
        class_proba: ArrayLike = None,
    ) -> Bunch:
        """Judge the labels of a new batch or of a test set, without refitting.

        The labels are taken to be corrupted as the training labels were. Each row is judged by
        itself. A row that equals a training row, label and all, is judged without that label.
        What verified rows have taught applies to all rows, but none is known as a fact here.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows, in the form that ``fit`` got. It is None if it was None there.
        y : array-like of shape (n_samples,)
            Their labels, each of which is one of ``classes_`` or of ``unlabeled``.
        sources : array-like of shape (n_samples,), default=None
            Each row's source, if ``fit`` got sources. A new one gets the global matrix.
        class_proba : array-like of shape (n_samples, n_classes), default=None
            It is required if ``fit`` got it, and should come from the same kind of model.

        Returns
        -------
        Bunch
            ``label_error_proba``, ``suggested_labels`` and ``label_issues`` mean what the fitted
            attributes of those names do. ``posterior`` has the shape (n_samples, n_classes), and
            holds the chance of each true class, given the row and its label.
        """
        check_is_fitted(self, "transition_matrix_")
        scores, classes = self._check_new_evidence(sources, class_proba), self.classes_
        inputs = self._read_new_rows(X, keep_device=False)
        n_rows = None if X is None else len(inputs)
        given_classes, codes = encode_labels(y, n_rows, unlabeled=self._unlabeled_markers())
        labels = recode(codes, given_classes, classes)
        if class_proba is not None:
            class_proba = check_class_proba(
                class_proba, scores["classes"], len(labels), scores["model"]["labels"]
            )
            inputs = replace(inputs, class_proba=class_proba)
        require_memory(
            8 * len(labels) * len(classes), f"A posterior for {len(labels):,} rows", "Pass batches."
        )

        def local_columns(state: State) -> FloatArray:
            with self._using_field(rows.X) as field:
                return field.columns(rows.X, labels, left_out, state.posterior.candidates)

        evidence = Evidence(
            local=local_columns if "local" in self._learnt else None,
            sources=None
            if sources is None
            else Sources(*encode_ids(sources, "sources", len(labels))),
            answers=Answers.none(classes, len(labels)) if "answers" in self._learnt else None,
        )
        with execution_context(self.n_jobs):
            left_out = find_training_rows(scores, inputs.row_keys(), classes, labels)
            rows = inputs.to_rows(
                self._input_model["fold_models"], left_out, len(scores["classes"])
            )
            state = score_new_rows(scores, rows, classes, labels, left_out)
            state = update(replace(state, learnt=self._learnt), evidence)

        issues = find_issues(state, self._threshold)
        return Bunch(
            label_error_proba=issues.error_proba,
            suggested_labels=classes[issues.suggested_classes],
            label_issues=issues.rows,
            posterior=state.posterior.candidates.to_distribution(state.posterior.proba),
        )

    def _check_new_evidence(self, sources: ArrayLike, class_proba: ArrayLike) -> StoredScores:
        if self.metric == "precomputed":
            raise ValueError("predict_label_errors needs features, but metric is 'precomputed'.")
        if self._scores is None:
            raise ValueError(
                "This estimator was stored without the models that score new rows. It needs a "
                "refit for predict_label_errors; all else works as it did."
            )
        if self._input_model["has_class_proba"] != (class_proba is not None):
            raise ValueError(
                "Pass class_proba to predict_label_errors if, and only if, fit got it."
            )
        if sources is not None and "sources" not in self._learnt:
            raise ValueError("predict_label_errors takes sources only if fit got them.")
        return self._scores

    def _require_output_memory(self, n_rows: int, n_classes: int) -> None:
        require_memory(
            (24 if self.passthrough else 12) * n_rows * n_classes**2,
            f"A matrix for each of {n_rows:,} rows",
            "Call predict_transition or transform on batches of rows, such as X[:1000].",
        )

    def predict_transition(self, X: ArrayLike) -> np.ndarray:
        """Return the transition matrix of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows may be new, or from the training set.

        Returns
        -------
        ndarray of shape (n_samples, n_classes, n_classes)
            ``[n, i, j]`` is the chance that row n gets label j if its true class is i.
        """
        features = self._new_features(X)
        self._require_output_memory(features.shape[0], len(self.classes_))
        return self._predict_matrices(features)

    def transform(self, X: ArrayLike) -> Any:
        """Return each row's transition matrix, flattened.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows may be new, or from the training set.

        Returns
        -------
        ndarray of shape (n_samples, n_classes ** 2)
            With ``passthrough=True``, X comes in front, and sparse X gives a sparse result.
        """
        features = self._new_features(X)
        self._require_output_memory(features.shape[0], len(self.classes_))
        return self._flatten(X, features, self._predict_matrices(features))

    def _flatten(self, X: ArrayLike, features: Matrix, matrices: FloatArray) -> Any:
        columns = matrices.reshape(len(matrices), -1)
        if not self.passthrough:
            return columns
        encoding = self._input_model["encoding"]
        if not is_plain(encoding) and casts_to_float(encoding):
            return np.hstack([np.asarray(X, dtype=float), columns])
        if not is_plain(encoding):
            return append_columns(X, columns, self.get_feature_names_out())
        if is_sparse(features):
            return sp.hstack([features, columns], format="csr")
        return np.hstack([to_host(features), columns])

    def get_feature_names_out(self, input_features: ArrayLike = None) -> np.ndarray:
        """Name the columns of :meth:`transform`, as in ``T[cat->dog]``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of X's columns are taken from here if they were not seen in ``fit``.

        Returns
        -------
        ndarray of str
            There is one name for each column of the output.
        """
        check_is_fitted(self, "transition_matrix_")
        inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = [f"T[{true}->{given}]" for true in self.classes_ for given in self.classes_]
        return np.array([*(inputs if self.passthrough else ()), *names], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transition_matrix_")
