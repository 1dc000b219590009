"""MultiLabelTransitionEstimator."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from .._estimate.inputs import InputModel, Inputs, check_class_model, find_key_columns, is_model
from .._estimate.leaks import without_leaks
from .._estimate.memory import require_tag_memory
from .._estimate.new_rows import find_keys
from .._estimate.tags.estimate import (
    StoredTagModel,
    TagEstimate,
    cross_fit_tags,
    estimate_tags,
    predict_tags,
    rarest_tags,
    score_new_tags,
    tagged_row_keys,
)
from .._estimate.training_set import FitParams, TrainingSet, order_rows
from .._features.search import ALGORITHMS, work_device
from .._features.space import Rows
from .._inputs.encoding import Encoding, encode, fit_encoding
from .._inputs.labels import encode_ids
from .._inputs.parameters import (
    check_number,
    check_option,
    check_runtime,
    draw_seed,
    make_rng,
)
from .._inputs.tags import check_tag_proba, read_indicator, read_known_tags, read_verified_tags
from .._inputs.verified import warn_if_reordered
from .._labels import NO_LABEL
from .._labels.matrices import PROBABILITY_FLOOR
from .._model.evidence import Evidence, update
from .._model.evidence.answers import Answers
from .._model.results import noise_rate, noise_rate_range, warn_if_unreliable
from .._model.state import State
from .._model.tags.answers import wrong_rows
from .._model.tags.results import cells_of, error_rates, likeliest_tags, rate_ranges, tag_issues
from .._scores.cross_fitting import FoldModel
from .._scores.user_model import UserModel
from .._stored.estimator import StoredEstimator
from .._utils.arrays import count_rows
from .._utils.devices import check_device
from .._utils.execution import execution_context
from .._utils.threads import native_threads
from .._utils.typing import ArrayLike, FloatArray, IntArray, RandomState
from .review import ReviewState, draw_round, review_state

TAG_FIT_PARAMS = tuple(name for name in FitParams._fields if name != "sources")


class TagFit(NamedTuple):
    """What a fit knows of its training rows, and the estimator does not keep."""

    data: TrainingSet
    estimate: TagEstimate
    state: State


class MultiLabelTransitionEstimator(StoredEstimator):
    """Estimate how often each tag is missing or spurious, where a row has any number of tags.

    Each cell is scored without its own label: by a ridge regression, by its row's neighbours, and
    by the row's other tags. Each tag then gets a 2 x 2 transition matrix, and rare tags borrow from
    the others. The manual's page on :doc:`tags </tags>` has its limits.

    Parameters
    ----------
    metric : {"auto", "cosine", "euclidean"}, default="auto"
        How rows are compared, as in :class:`HOCTransitionEstimator`.
    algorithm : {"auto", "exact", "partitioned", "pynndescent", "torch"}, default="auto"
        The neighbour search, as in :class:`HOCTransitionEstimator`.
    class_model : classifier, default=None
        A scikit-learn classifier or Pipeline whose probabilities are added to the scores. A clone
        is cross-fitted to each tag in five folds, and gets X as given, be it a table or raw text.
    unlabeled : list, default=()
        The values of Y that mean "unknown", such as ``[-1]``. NaN, None and pd.NA always do.
    issue_threshold : float, default=0.5
        A row is in ``label_issues_`` if one of its cells has a greater chance of being wrong.
    device : str or torch.device, default="auto"
        Where the projection, the search and the ridge run. "auto" follows X.
    n_jobs : int, default=None
        The number of threads. None takes as many as BLAS may use. The result does not depend on it.
    random_state : int, Generator or RandomState, default=None
        This seeds the order of the rows and the approximate search.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_tags,)
        The tags, in the order of Y's columns: their names, or else their positions.
    transition_matrix_ : ndarray of shape (n_tags, 2, 2)
        ``[l, i, j]`` is P(tag l is given as j | it truly is i), with absent as 0 and present as 1.
    missing_rate_ : ndarray of shape (n_tags,)
        The share of the rows that truly have the tag and were not given it.
    spurious_rate_ : ndarray of shape (n_tags,)
        The share of the rows that truly lack the tag and were given it.
    missing_rate_range_, spurious_rate_range_ : ndarray of shape (n_tags, 2)
        95% confidence intervals if verified rows were drawn at random. Otherwise they are plausible
        ranges, which are no guarantee, and are 0 to 1 for a tag of which the features say nothing.
    class_prior_ : ndarray of shape (n_tags,)
        The share of the rows that truly have each tag.
    noise_rate_ : float
        The share of the rows that have a wrong cell.
    noise_rate_range_ : tuple of float
        Its confidence interval or plausible range.
    label_error_proba_ : ndarray of shape (n_samples, n_tags)
        Each cell's chance of being wrong. It is 0 for an unknown cell.
    label_issues_ : ndarray of int
        The rows to check, worst first.
    suggested_labels_ : ndarray of shape (n_samples, n_tags)
        Each cell's likelier value, 0 or 1.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of str
        The names of the features seen in ``fit``. It exists only if X had column names.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_noisyT import MultiLabelTransitionEstimator, noise
    >>> X, y = load_digits(return_X_y=True)
    >>> Y = np.column_stack([y % 2 == 0, y > 4, y % 3 == 0])
    >>> noisy = noise.flip_tags(Y, missing=0.3, random_state=0)
    >>> estimator = MultiLabelTransitionEstimator(random_state=0).fit(X, noisy)
    >>> estimator.missing_rate_.round(1).tolist()
    [0.3, 0.3, 0.3]
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(TAG_FIT_PARAMS, True)
    _stored_kind = "multi-label estimator"

    # Pickles hold the fitted state that is not public under these names.
    _input_model: InputModel
    _tag_models: list[list[FoldModel]]  # of the user's class_model, if there was one
    _model: StoredTagModel | None  # None if new rows can't be scored
    _learnt: dict[str, Any]  # see ``State.learnt``
    _review_state: ReviewState
    # For the class_model's own ``fit``. The classifier sets them while it fits the estimator.
    _class_model_params: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self,
        *,
        metric: str = "auto",
        algorithm: str = "auto",
        class_model: Any = None,
        unlabeled: Any = (),
        issue_threshold: float = 0.5,
        device: Any = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.algorithm = algorithm
        self.class_model = class_model
        self.unlabeled = unlabeled
        self.issue_threshold = issue_threshold
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        label_groups: ArrayLike = None,
        class_proba: ArrayLike = None,
        verified: ArrayLike = None,
        review_proba: ArrayLike = None,
        groups: ArrayLike = None,
    ) -> Self:
        """Estimate the noise in Y.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric features (NumPy, sparse or torch), a DataFrame that may have categories and
            missing cells, or whatever ``class_model`` reads. With ``class_proba``, it may be None.
        Y : array-like, sparse matrix or DataFrame of shape (n_samples, n_tags)
            1 where a row was given a tag, 0 where it was not, and NaN where that is unknown.
        label_groups : array-like of shape (n_samples,), default=None
            Rows with the same value share one act of labelling, and count once.
        class_proba : array-like of shape (n_samples, n_tags), default=None
            Each tag's probability, made without the row's own tags. The columns follow Y's, or a
            DataFrame's names.
        verified : array-like of shape (n_samples, n_tags) or Audit, default=None
            The true value of each cell that a person has checked, and NaN for the others. Only rows
            in which all cells were checked teach about other rows, and count in a sample.
        review_proba : array-like of shape (n_samples,) or "uniform", default=None
            How those rows were chosen, as in :meth:`HOCTransitionEstimator.fit`.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value belong together, and never vouch for one another.

        Returns
        -------
        self
            The fitted estimator.
        """
        params = FitParams(label_groups, None, class_proba, verified, review_proba, groups)
        warn_if_unreliable(self._fit(X, Y, params).state)
        return self

    def _check_parameters(self) -> None:
        check_option(self.metric, "metric", ("auto", "cosine", "euclidean"))
        check_option(self.algorithm, "algorithm", ALGORITHMS)
        check_class_model(self.class_model)
        check_number(self.issue_threshold, "issue_threshold", 0, 1)
        check_runtime(self.n_jobs, self.verbose)

    def _fit(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        params: FitParams,
        *,
        expects_answers: bool = False,
        seeks_leaks: bool = True,
    ) -> TagFit:
        """The arguments are those of ``BaseTransitionEstimator._fit``."""
        self._check_parameters()
        if X is None and (params.class_proba is None or is_model(self.class_model)):
            raise ValueError("X is None, so fit needs a class_proba, and takes no class_model.")
        rng = make_rng(self.random_state)
        device = work_device(self.algorithm, check_device(self.device, X))
        with self._fitting(), execution_context(self.n_jobs, self.verbose, device):
            inputs, cells = self._read_training_rows(X, Y, params, device, seeks_leaks)
            answers = self._read_answers(Y, cells, params)
            data = self._make_training_set(inputs, cells, params, rng)
            estimate = estimate_tags(
                data,
                self.classes_,
                cells,
                rng,
                metric=self.metric,
                algorithm=self.algorithm,
                has_own_scores=inputs.features is not None,
                doubts_last_proba=inputs.class_proba is not None,
                keeps_points=expects_answers or answers is not None,
            )
            self._model = estimate.model
            state = update(estimate.state, Evidence(answers=answers))
            self._set_attributes(state)
        return TagFit(data, estimate, state)

    def _read_training_rows(
        self, X: ArrayLike, Y: ArrayLike, params: FitParams, device: str | None, seeks_leaks: bool
    ) -> tuple[Inputs, IntArray]:
        """Validate, and set ``classes_`` and what new rows are read by."""
        has_model = is_model(self.class_model)
        encoding, features = Encoding(columns=None, has_features=False), None
        if X is not None:
            encoding, features = fit_encoding(
                X, self, has_model=has_model, keep_device=bool(device)
            )
        n_rows = None if X is None else count_rows(X if features is None else features)
        self.classes_, cells = read_indicator(Y, "Y", n_rows, self.unlabeled)
        if not (cells == 1).any() or not (cells == 0).any():
            raise ValueError("Y must have both cells that are 1 and cells that are 0.")
        class_proba = params.class_proba
        if class_proba is not None:
            class_proba = check_tag_proba(class_proba, self.classes_, len(cells))
        width = cells.shape[1] if features is None else features.shape[1]
        require_tag_memory(len(cells), len(self.classes_), width, device)

        if seeks_leaks and (cleaned := without_leaks(X, encoding, cells)) is not encoding:
            encoding, features = cleaned, encode(X, self, cleaned)
        key_columns = find_key_columns(X, encoding) if has_model else []
        self._input_model = InputModel(
            encoding=encoding,
            fold_models=[],
            has_class_proba=class_proba is not None,
            key_columns=key_columns,
        )
        return Inputs(X, features, class_proba, key_columns), cells

    def _read_answers(self, Y: ArrayLike, cells: IntArray, params: FitParams) -> Answers | None:
        verified, chances = params.verified, params.review_proba
        review = read_verified_tags(verified, chances, self.classes_, cells, self.unlabeled)
        if review is None:
            return None
        warn_if_reordered(Y, verified)
        known = review.true_classes
        answers = Answers.of(np.arange(2), replace(review, true_classes=wrong_rows(cells, known)))
        return answers._replace(tags=known, strata=[rarest_tags(cells)])

    def _make_training_set(
        self, inputs: Inputs, cells: IntArray, params: FitParams, rng: np.random.Generator
    ) -> TrainingSet:
        label_groups, groups = (
            None if ids is None else encode_ids(ids, name, len(cells))[1]
            for name, ids in (("label_groups", params.label_groups), ("groups", params.groups))
        )
        labels, n_classes = rarest_tags(cells), cells.shape[1] + 1
        order, row_keys = order_rows(inputs, labels, n_classes, rng, label_groups, groups)
        self._tag_models = []
        if is_model(self.class_model):
            model = UserModel(
                self.class_model, self.classes_, self._class_model_params, draw_seed(rng)
            )
            with native_threads(self.n_jobs):
                self._tag_models = cross_fit_tags(model, inputs.model_input(), order, cells)
        rows = self._to_rows(inputs, order.restore(order.left_out))
        order = inputs.with_ties(order, rows)
        return TrainingSet(rows, order, row_keys, [], inputs.given, (label_groups, groups))

    def _to_rows(self, inputs: Inputs, left_out: IntArray) -> Rows:
        if not self._tag_models:
            return inputs.with_model_proba(None)
        with native_threads(self.n_jobs):
            proba = predict_tags(self._tag_models, inputs.model_input(), left_out)
        return inputs.with_model_proba(proba)

    def _set_attributes(self, state: State) -> None:
        cells = cells_of(state)
        self.transition_matrix_ = cells.transition(state.weights)
        self.spurious_rate_, self.missing_rate_ = error_rates(self.transition_matrix_).T
        self.spurious_rate_range_, self.missing_rate_range_ = rate_ranges(state).swapaxes(0, 1)
        self.class_prior_ = cells.proba.mean(axis=0, dtype=float)
        self.noise_rate_, self.noise_rate_range_ = noise_rate(state), noise_rate_range(state)
        self.label_error_proba_ = cells.error_proba
        self.label_issues_ = tag_issues(state, self.issue_threshold).rows
        self.suggested_labels_ = likeliest_tags(cells.proba)
        self._learnt = state.learnt
        self._review_state = review_state(state)

    def sample_for_review(self, n: int, random_state: RandomState = None) -> Bunch:
        """Draw training rows for a person to check, with known chances.

        Parameters
        ----------
        n : int
            The number of rows. The person should check all tags of each.
        random_state : int, Generator or RandomState, default=None
            This seeds the draw.

        Returns
        -------
        Bunch
            ``rows`` and ``proba`` are as in :meth:`HOCTransitionEstimator.sample_for_review`.
        """
        check_is_fitted(self)
        check_number(n, "n", 1, integer=True)
        doubts = 1 - np.prod(1 - self.label_error_proba_, axis=1)
        strata, rng = rarest_tags(self.suggested_labels_), make_rng(random_state)
        rows, proba = draw_round(self._review_state, n, doubts, strata, rng)
        return Bunch(rows=rows, proba=proba)

    def _score_new_rows(self, X: ArrayLike, Y: ArrayLike, class_proba: ArrayLike) -> State:
        """Return their state before what any answers have taught."""
        check_is_fitted(self)
        encoding, model = self._input_model["encoding"], self._model
        if model is None:
            raise ValueError("This estimator was stored without its class_model. Refit it.")
        if self._input_model["has_class_proba"] != (class_proba is not None):
            raise ValueError("Pass class_proba for new rows if, and only if, fit got it.")
        if (X is not None) != bool(encoding["has_features"] or self._tag_models):
            raise ValueError("X must be None for new rows if, and only if, it was None in fit.")
        features = None if X is None else encode(X, self, encoding)
        n_rows = None if X is None else count_rows(X if features is None else features)
        cells = read_known_tags(Y, self.classes_, "Y", n_rows, self.unlabeled)
        if class_proba is not None:
            class_proba = check_tag_proba(class_proba, self.classes_, len(cells))

        inputs = Inputs(X, features, class_proba, self._input_model["key_columns"])
        left_out = find_keys(model["keys"], tagged_row_keys(inputs.row_keys(), cells))
        rows = self._to_rows(inputs, left_out)
        return score_new_tags(model, rows, self.classes_, cells, left_out)

    def predict_label_errors(
        self, X: ArrayLike, Y: ArrayLike, *, class_proba: ArrayLike = None
    ) -> Bunch:
        """Judge the tags of a new batch or of a test set, without refitting.

        Each row is judged by itself. One that equals a training row, tags and all, is judged
        without that row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows, in the form that ``fit`` got.
        Y : array-like of shape (n_samples, n_tags)
            Their tags.
        class_proba : array-like of shape (n_samples, n_tags), default=None
            It is required if ``fit`` got it.

        Returns
        -------
        Bunch
            ``label_error_proba``, ``suggested_labels`` and ``label_issues`` mean what the fitted
            attributes of those names do. ``posterior`` has each cell's chance of being truly 1.
        """
        with execution_context(self.n_jobs):
            state = replace(self._score_new_rows(X, Y, class_proba), learnt=self._learnt)
            if "answers" in self._learnt:
                state = update(state, Evidence(answers=Answers.none(state.classes, 0)))
        cells = cells_of(state)
        return Bunch(
            label_error_proba=cells.error_proba,
            suggested_labels=likeliest_tags(cells.proba),
            label_issues=tag_issues(state, self.issue_threshold).rows,
            posterior=cells.proba,
        )

    def score(self, X: ArrayLike, Y: ArrayLike, *, class_proba: ArrayLike = None) -> float:
        """Return the mean log likelihood of the known cells, each predicted without its label.

        It lets a search compare settings on held-out rows, with no true tags.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in the form that ``fit`` got.
        Y : array-like of shape (n_samples, n_tags)
            Their tags.
        class_proba : array-like of shape (n_samples, n_tags), default=None
            It is required if ``fit`` got it.

        Returns
        -------
        float
            Greater is better.
        """
        with execution_context(self.n_jobs):
            cells = cells_of(self._score_new_rows(X, Y, class_proba))
        given: FloatArray = self.spurious_rate_ + cells.class_proba * (
            1 - self.spurious_rate_ - self.missing_rate_
        )
        likelihood = np.where(cells.labels == 1, given, 1 - given)[cells.labels != NO_LABEL]
        return float(np.log(np.maximum(likelihood, PROBABILITY_FLOOR**2)).mean())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transition_matrix_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        tags.input_tags.sparse = True
        return tags
