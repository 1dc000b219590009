"""HOCTransitionEstimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from .._consensus.diagnostics import (
    clusterability,
    soft_model_clusterability,
    widen_standard_errors,
)
from .._consensus.local_sets import fit_local_sets
from .._estimate.dask_driver import (
    affordable_reference_size,
    estimate_on_cluster,
    require_worker_memory,
)
from .._estimate.estimate import Estimate
from .._estimate.inputs import is_model
from .._estimate.memory import (
    published_memory,
    refined_memory,
    require_fit_memory,
)
from .._estimate.published import estimate_published
from .._estimate.refined import estimate_refined
from .._estimate.training_set import TrainingSet
from .._features.order import SampleOrder
from .._features.space import Rows
from .._inputs.parameters import (
    check_flag,
    check_number,
    check_option,
    warn_of_unused,
)
from .._model.evidence.local import Field, LocalColumns, LocalSetsField, SmoothedField
from .._model.evidence.smoothing import fit_smoothing
from .._model.results import matrix_errors
from .._model.state import State
from .._scores.reference import default_reference_size
from .._utils.arrays import is_dask
from .._utils.messages import warn_caller
from .._utils.typing import ArrayLike, FloatArray, Matrix, RandomState
from .base import BaseTransitionEstimator

_LOCAL_SIZE = 250  # the rows of a local set, unless local_size says otherwise


class HOCTransitionEstimator(BaseTransitionEstimator):
    """Estimate how labels were corrupted from the consensus of neighbouring rows.

    The estimator needs features in which similar rows lie close together, and no clean labels.
    By default it starts from high-order consensus (HOC) [1]_, and then separates label noise from
    class overlap. The manual's page on :doc:`the method </method>` gives every step.

    Parameters
    ----------
    refine : bool, default=True
        Tell label noise from class overlap with leave-one-out class scores. False gives the
        published high-order consensus (HOC) estimator, which counts overlap as noise.
    local : bool, default=False
        Estimate a matrix for each row, T(x), from the rows around it.
    metric : {"auto", "cosine", "euclidean", "precomputed"}, default="auto"
        How rows are compared. With ``refine=True``, "auto" tries both distances, with and without
        standardised columns, and keeps the one under which neighbours agree most; otherwise it
        means cosine. "precomputed" needs ``refine=False``, and takes a graph of distances as X,
        such as ``KNeighborsTransformer`` makes.
    algorithm : {"auto", "exact", "partitioned", "pynndescent", "torch"}, default="auto"
        The neighbour search. "auto" is exact up to 15,000 rows and partitioned beyond, or "torch"
        on a GPU. "partitioned" searches k-means cells. "pynndescent" compiles for minutes on its
        first use. With ``refine=False``, "auto" takes it for over 200,000 wide sparse rows.
    n_rounds : int, default=50
        The number of subsamples within which consensus is counted. It applies only with
        ``refine=False`` and a ``sample_size``.
    sample_size : int, default=None
        With ``refine=True``, the class scores learn from at most this many rows, which bounds the
        memory; None is 200,000, or 200 a class if that is more. All rows still get a posterior
        and count towards the matrix. With ``refine=False``, consensus is counted within
        subsamples of this size as in [1]_, also in local sets that are larger; None uses every
        row, once.
    max_iter : int, default=1000
        The number of steps of the consensus solver. It applies only with ``refine=False``. A local
        set starts from the global matrix, and takes 150 steps at most.
    local_size : int, default=250
        With ``local=True``, each row's matrix is estimated from this many neighbours, but from no
        more than half of a class of average size. If also ``refine=False``, it is the number of
        rows in each local set.
    n_local_sets : int, default=None
        The number of local sets, which are used with ``local=True`` and ``refine=False``. None
        takes enough to cover most rows: up to 300, and fewer with many classes.
    zeta : float, default=1.0
        With ``local=True`` and ``refine=False``, each row of a local set's matrix is blended with
        the global matrix's, which gets the weight ``zeta`` less that class's share of the set.
    unlabeled : list, default=()
        The values of y that mean "no label", such as ``[-1]`` or ``[None]``. Such rows shape the
        feature space, carry votes between neighbours, and get a suggested label.
    passthrough : bool, default=False
        Whether :meth:`transform` puts X in front of the matrices.
    device : str or torch.device, default="auto"
        Where the per-row work runs, if ``algorithm`` is "auto" or "torch".
        "auto" follows X, so NumPy input never imports torch.
    n_jobs : int, default=None
        The number of threads. None takes as many as BLAS may use, so that a parallel grid search
        is not oversubscribed. The result does not depend on it, except with pynndescent and torch.
    random_state : int, Generator or RandomState, default=None
        This seeds the order of the rows, the subsamples and the approximate search.
    verbose : int, default=0
        Whether to show progress bars.
    class_model : classifier, "auto" or None, default="auto"
        "auto" tries a logistic and a boosted model on a sample of the rows, and adds to the class
        scores each one that predicts the labels better. A scikit-learn classifier or Pipeline is
        added besides: it is cross-fitted in five folds, and gets X as given, be it a table or raw
        text. None adds nothing.
    issue_threshold : float or "auto", default=0.5
        A row is in ``label_issues_`` if its chance of an error is above this. "auto" picks the
        threshold with the best expected F1, which usually lists more rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, with any class that only verified rows have.
    transition_matrix_ : ndarray of shape (n_classes, n_classes)
        ``[i, j]`` is P(given label = ``classes_[j]`` | true class = ``classes_[i]``).
    transition_matrix_std_ : ndarray of shape (n_classes, n_classes)
        Each entry's standard error from sampling. Bias from class overlap is not in it. With
        verified rows and ``review_proba``, it covers the whole error against the realised matrix.
    class_prior_ : ndarray of shape (n_classes,)
        The shares of the true classes.
    noise_rate_ : float
        The share of wrong labels. Every row counts here, though copies count once in the matrix.
    noise_rate_range_ : tuple of float
        With verified rows and ``review_proba``, this is a 95% confidence interval for the share of
        wrong labels in y. Otherwise it is the plausible range. Its low end then holds if classes
        overlap as much as the labels allow, and its high end if they never overlap. That is no
        guarantee: errors that are made alike on similar rows can't be seen, and may add to it.
    label_error_proba_ : ndarray of shape (n_samples,)
        The chance that each training row's label is wrong. It is 0 for a row without one, and 0
        or 1 for a verified row.
    suggested_labels_ : ndarray of shape (n_samples,)
        Each training row's likeliest class. For a row in ``label_issues_``, it is the likeliest
        class other than its label.
    label_issues_ : ndarray of int
        The rows whose chance of an error is above ``issue_threshold``, worst first.
    clusterability_ : float
        The estimated share of rows whose two nearest neighbours are of their true class. With
        ``refine=False`` it is optimistic, since overlap has been taken for noise.
    soft_clusterability_matrix_ : ndarray of shape (n_classes, n_classes)
        ``[i, j]`` estimates P(a neighbour's true class = j | the row's true class = i).
    sources_ : ndarray of shape (n_sources,)
        The sorted sources. It exists only if ``fit`` got ``sources``.
    source_transition_matrices_ : ndarray of shape (n_sources, n_classes, n_classes)
        Each source's matrix is shrunk towards the global one where the source is small. It exists
        only if ``fit`` got ``sources``.
    source_noise_rates_ : ndarray of shape (n_sources,)
        Each source's share of wrong labels is shrunk towards the global rate where the source is
        small. It exists only if ``fit`` got ``sources``.
    n_iter_ : int
        The number of steps that the solver of the matrix took: those of the last calibration, or
        with ``refine=False`` those of Adam.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of str
        The names of the features seen in ``fit``. It exists only if X had column names.

    See Also
    --------
    ManifoldTransitionEstimator : Learn T(x) with a small network.
    NoiseCorrectedClassifier : Train a classifier through the estimated noise.

    References
    ----------
    .. [1] Z. Zhu, Y. Song and Y. Liu, "Clusterability as an Alternative to Anchor Points When
       Learning with Noisy Labels", ICML 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_noisyT import HOCTransitionEstimator, noise
    >>> X, y = load_digits(return_X_y=True)
    >>> noisy = noise.flip_pairs(y, 0.3, random_state=0)
    >>> round(HOCTransitionEstimator(random_state=0).fit(X, noisy).noise_rate_, 1)
    0.3
    """

    def __init__(
        self,
        *,
        refine: bool = True,
        local: bool = False,
        metric: str = "auto",
        algorithm: str = "auto",
        n_rounds: int = 50,
        sample_size: int | None = None,
        max_iter: int = 1000,
        local_size: int = _LOCAL_SIZE,
        n_local_sets: int | None = None,
        zeta: float = 1.0,
        unlabeled: Any = (),
        passthrough: bool = False,
        device: Any = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        class_model: Any = "auto",
        issue_threshold: float | str = 0.5,
    ) -> None:
        self.refine = refine
        self.local = local
        self.metric = metric
        self.algorithm = algorithm
        self.n_rounds = n_rounds
        self.sample_size = sample_size
        self.max_iter = max_iter
        self.local_size = local_size
        self.n_local_sets = n_local_sets
        self.zeta = zeta
        self.unlabeled = unlabeled
        self.passthrough = passthrough
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.class_model = class_model
        self.issue_threshold = issue_threshold

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_flag(self.refine, "refine")
        check_option(self.metric, "metric", ("auto", "cosine", "euclidean", "precomputed"))
        check_number(self.n_rounds, "n_rounds", 1, integer=True)
        check_number(self.sample_size, "sample_size", 3, integer=True, optional=True)
        check_number(self.max_iter, "max_iter", 1, integer=True)
        check_flag(self.local, "local")
        check_number(self.local_size, "local_size", 3, integer=True)
        check_number(self.n_local_sets, "n_local_sets", 1, integer=True, optional=True)
        check_number(self.zeta, "zeta", 0, 1)
        if self.metric == "precomputed" and (self.refine or self.local or self.sample_size):
            raise ValueError(
                "metric='precomputed' needs refine=False, local=False and no sample_size: those "
                "need features rather than a graph."
            )

    def _check_input_kinds(self, X: ArrayLike, class_proba: ArrayLike) -> None:
        if is_dask(X) and (self.local or not self.refine):
            raise ValueError("A Dask array needs refine=True and local=False. Or fit on a sample.")
        if class_proba is not None and not self.refine:
            raise ValueError("class_proba needs refine=True: the published method has no scores.")
        if X is None and (class_proba is None or self.local or is_model(self.class_model)):
            raise ValueError(
                "X may be None only with class_proba, and without local=True or a class_model."
            )
        self._warn_of_unused_settings()

    def _warn_of_unused_settings(self) -> None:
        if self.refine:
            names = ["n_rounds", "max_iter", "n_local_sets", "zeta"]
            warn_of_unused(self, names, "with refine=True")
        else:
            if is_model(self.class_model):
                warn_of_unused(self, ["class_model"], "with refine=False")
            if self.sample_size is None:
                warn_of_unused(self, ["n_rounds"], "without a sample_size")
            if not self.local:
                warn_of_unused(self, ["n_local_sets", "zeta"], "with local=False")
        if not self.local:
            warn_of_unused(self, ["local_size"], "with local=False")

    def _uses_class_model(self) -> bool:
        return self.refine and is_model(self.class_model)

    def _estimate(
        self, data: TrainingSet, rng: np.random.Generator, cross_fit: bool
    ) -> tuple[Estimate, LocalColumns | None]:
        if data.order.by_fold and self.local and not self.refine:
            raise ValueError("With groups, local=True needs refine=True. Or pass label_groups.")
        estimate = self._estimate_global(data.rows, data.order, rng)
        self.n_iter_ = estimate.n_iter
        if not self.local:
            return estimate, None
        if self.refine:
            return estimate, partial(self._fit_smoothing, data.rows.X, estimate, rng)
        self._fit_local_sets(estimate, cross_fit, rng)
        return estimate, None

    def _estimate_global(
        self, rows: Rows, order: SampleOrder, rng: np.random.Generator
    ) -> Estimate:
        if not self.refine:
            return estimate_published(
                rows.X,
                order,
                self.metric,
                self.algorithm,
                rng,
                n_rounds=self.n_rounds,
                sample_size=self.sample_size,
                max_iter=self.max_iter,
            )
        if is_dask(rows.X):
            size = self._dask_reference_size(rows.X, order.n_classes)
            return estimate_on_cluster(rows, order, self._score_settings(), rng, size)
        size = self._reference_size(order.n_classes)
        return estimate_refined(rows, order, self._score_settings(), rng, size)

    def _fit_smoothing(
        self, X: Matrix, estimate: Estimate, rng: np.random.Generator, state: State
    ) -> FloatArray | None:
        order = estimate.order
        assert estimate.points is not None and estimate.search_projection is not None
        smoothed = fit_smoothing(
            X,
            order,
            state.posterior[order.indices],
            state.transition,
            points=estimate.points,
            projection=estimate.search_projection,
            n_neighbors=self._capped_local_size(estimate.n_reference, order.n_classes),
            algorithm=self.algorithm,
            rng=rng,
        )
        if smoothed is None:
            return None
        self._field, columns = smoothed
        return order.restore(columns)

    def _fit_local_sets(
        self, estimate: Estimate, cross_fit: bool, rng: np.random.Generator
    ) -> None:
        """As published, these matrices leave the posterior as it is."""
        assert estimate.points is not None and estimate.search_projection is not None
        assert estimate.solution is not None
        self._field = fit_local_sets(
            estimate.points,
            estimate.order.representative_labels,
            estimate.search_projection,
            estimate.solution[0],
            n_sets=self.n_local_sets,
            set_size=self._capped_local_size(estimate.n_reference, estimate.order.n_classes),
            zeta=self.zeta,
            n_rounds=self.n_rounds,
            sample_size=self.sample_size,
            max_iter=self.max_iter,
            cross_fit=cross_fit,
            rng=rng,
        )

    def _capped_local_size(self, n_reference: int, n_classes: int) -> int:
        """A neighbourhood that spans a whole class would only give the global matrix again."""
        limit = max(n_reference // n_classes // 2, 2) if self.refine else n_reference
        if self.local_size > limit and self.local_size != _LOCAL_SIZE:
            warn_caller(
                f"local_size={self.local_size} is capped at {limit}, as there are only "
                f"{n_reference:,} rows of {n_classes} classes to learn from."
            )
        return min(self.local_size, limit)

    def _set_attributes(self, state: State) -> None:
        super()._set_attributes(state)
        transition, triples, errors = state.transition, state.triples, matrix_errors(state)
        assert triples is not None
        if self.refine:
            share, soft_matrix = clusterability(triples, transition)
        else:
            share, soft_matrix = soft_model_clusterability(triples, len(transition))
            if state.review is None or not state.review.has_guarantee:
                errors = widen_standard_errors(errors, triples, transition)
        self.transition_matrix_std_ = errors
        self.clusterability_ = share
        self.soft_clusterability_matrix_ = soft_matrix

    @contextmanager
    def _using_field(self, X: Matrix) -> Iterator[Field]:
        # By the stored model's keys, since ``refine`` may have been set anew after the fit.
        kind = LocalSetsField if "centres" in self._field else SmoothedField
        with self._predict_context(X):
            yield kind(self._field)

    def _reference_size(self, n_classes: int) -> int:
        # A Python integer, as one of NumPy's 32 bits would overflow in a count of bytes.
        return int(self.sample_size or default_reference_size(n_classes))

    def _dask_reference_size(self, X: ArrayLike, n_classes: int) -> int:
        default_size = default_reference_size(n_classes)
        return int(self.sample_size or affordable_reference_size(X, n_classes, default_size))

    def _require_fit_memory(
        self, n_rows: int, n_features: int, n_classes: int, device: str | None
    ) -> None:
        size = self._reference_size(n_classes)
        if not self.refine:
            work_bytes = published_memory(n_rows, n_features)
        else:
            work_bytes = refined_memory(n_rows, n_features, n_classes, size)
            if self.local:
                work_bytes += 8 * min(n_rows, size) * int(self.local_size)
        require_fit_memory(n_rows, n_classes, work_bytes, device)

    def _require_dask_memory(self, X: ArrayLike, n_classes: int) -> None:
        require_fit_memory(X.shape[0], n_classes, work_bytes=0, device=None)
        require_worker_memory(X, n_classes, self._dask_reference_size(X, n_classes))
