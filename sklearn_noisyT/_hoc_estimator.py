"""HOCTransitionEstimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from ._base import Findings, TransitionEstimator
from ._checks.arrays import is_dask
from ._checks.labels import encode_ids
from ._checks.parameters import check_flag, check_number, check_option
from ._copies import Arrangement
from ._hoc import trust
from ._hoc.cluster import estimate_on_cluster
from ._hoc.cluster_workers import affordable_panel_size, require_worker_memory
from ._hoc.estimation import (
    Estimate,
    default_panel_size,
    estimate_published,
    estimate_refined,
    global_solution,
)
from ._hoc.local_sets import fit_local_sets, set_matrices
from ._hoc.smoothing import fit_smoothing, smoothed_matrices
from ._hoc.solver import EM_STEPS, fit_triples
from ._hoc.sources import fit_sources
from ._neighbors import Search
from ._state import public


@public
class HOCTransitionEstimator(TransitionEstimator):
    """Estimate how labels were corrupted from the consensus of neighbouring rows.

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
        means cosine. "precomputed" needs ``refine=False``, and takes a graph of distances as X.
    algorithm : {"auto", "exact", "partitioned", "pynndescent", "torch"}, default="auto"
        The neighbour search. "auto" is exact up to 15,000 rows and partitioned beyond, or "torch"
        on a GPU. "pynndescent" compiles for minutes on its first use.
    n_rounds : int, default=50
        The number of subsamples (the paper's G), if ``sample_size`` is set.
    sample_size : int, default=None
        With ``refine=False``, count consensus within subsamples of this size (the paper's
        \\|E\\|); None uses every row, once. With ``refine=True``, the most rows that the class
        scores learn from, which bounds the memory; None is 200,000, or 200 a class if that is
        more. All rows are judged and counted either way.
    max_iter : int, default=1000
        Steps of the consensus solver, with ``refine=False``.
    local_size : int, default=250
        With ``local=True``, the rows around each row, or in each local set with ``refine=False``.
    n_local_sets : int, default=None
        With ``local=True`` and ``refine=False``, the number of local sets. None takes enough to
        cover most rows: up to 300, and fewer with many classes.
    zeta : float, default=1.0
        With the same two, a class whose share of a local set is p takes ``zeta - p`` of its row
        from the global matrix.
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
        is not oversubscribed. The result does not depend on it.
    random_state : int, Generator or RandomState, default=None
        Seeds the order of the rows, the subsamples and the approximate search.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    transition_matrix_ : ndarray of shape (n_classes, n_classes)
        ``[i, j]`` is P(given label = ``classes_[j]`` | true class = ``classes_[i]``).
    transition_matrix_std_ : ndarray of shape (n_classes, n_classes)
        Each entry's standard error from sampling. Bias from class overlap is not in it.
    class_prior_ : ndarray of shape (n_classes,)
        The shares of the true classes.
    noise_rate_ : float
        The share of wrong labels.
    noise_rate_range_ : tuple of float
        Its plausible range: from "classes overlap as much as the labels allow" to "never".
    label_error_proba_ : ndarray of shape (n_samples,)
        The chance that each training row's label is wrong; 0 for a row without one.
    suggested_labels_ : ndarray of shape (n_samples,)
        Each training row's likeliest class.
    label_issues_ : ndarray of int
        The rows whose label is more likely wrong than right, worst first.
    clusterability_ : float
        The estimated share of rows whose two nearest neighbours are of their true class. With
        ``refine=False`` it is optimistic, since overlap has been taken for noise.
    soft_clusterability_matrix_ : ndarray of shape (n_classes, n_classes)
        ``[i, j]`` estimates P(a neighbour's true class = j | the row's true class = i).
    sources_ : ndarray of shape (n_sources,)
        The sorted sources. This and the next two exist only if ``fit`` got ``sources``.
    source_transition_matrices_ : ndarray of shape (n_sources, n_classes, n_classes)
        Each source's matrix, shrunk towards the global one where the source is small.
    source_noise_rates_ : ndarray of shape (n_sources,)
        Each source's share of wrong labels, shrunk likewise.
    n_iter_ : int
        Steps of the consensus solver.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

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
        local_size: int = 250,
        n_local_sets: int | None = None,
        zeta: float = 1.0,
        unlabeled: Any = (),
        passthrough: bool = False,
        device: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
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

    def fit(self, X: Any, y: Any, label_groups: Any = None, sources: Any = None) -> Self:
        """Estimate the noise in y.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Embeddings or other numeric features: NumPy, pandas, sparse, torch or Dask.
        y : array-like of shape (n_samples,)
            The noisy labels.
        label_groups : array-like of shape (n_samples,), default=None
            Rows with the same value share one act of labelling, as augmented copies or the frames
            of a clip do. They count once, and never vouch for each other.
        sources : array-like of shape (n_samples,), default=None
            Each row's annotator, vendor or batch.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit(X, y, label_groups, sources=sources)
        return self

    def fit_transform(self, X: Any, y: Any, label_groups: Any = None, sources: Any = None) -> Any:
        """Fit, and return each row's matrix as estimated without that row's own label.

        With ``local=True`` this differs from ``fit(X, y).transform(X)``, in which a wrong label
        helps to explain itself.

        Parameters
        ----------
        X, y, label_groups, sources : array-like
            As in :meth:`fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes ** 2)
            As from :meth:`transform`.
        """
        return self._fit_transform(X, y, label_groups, sources=sources)

    def _fit(
        self, X: Any, y: Any, label_groups: Any, *, cross_fit: bool = False, sources: Any = None
    ) -> Findings:
        self._check_parameters()
        if is_dask(X) and (self.local or not self.refine):
            raise ValueError("A Dask array needs refine=True and local=False. Or fit on a sample.")
        with self._fitting(), self._start_search(X) as search:
            X, rows = self._arrange(X, y, label_groups, search)
            if sources is not None:
                self.sources_, sources = encode_ids(sources, "sources", X.shape[0])
            estimate = self._estimate(X, rows, search)
            self._field, columns, evidence = None, None, estimate.evidence
            if self.local and self.refine:
                T = global_solution(estimate, rows.witness_labels)[0]
                if smoothed := fit_smoothing(X, rows, estimate, T, self.local_size, search):
                    self._field, columns = smoothed
                    evidence = evidence.with_columns(columns, T, rows.labels)
            elif self.local:
                settings = self.n_local_sets, self.local_size, self.zeta
                self._field = fit_local_sets(estimate, *settings, cross_fit, search)
            if sources is not None:
                self.source_transition_matrices_, self.source_noise_rates_, evidence = fit_sources(
                    evidence, rows, sources[rows.order], len(self.sources_)
                )
            estimate = replace(estimate, evidence=evidence)
            self._publish(estimate, rows)
            self._diagnose(estimate, rows, search)
        return Findings(X, rows, evidence, len(estimate.triples), columns)

    def _diagnose(self, estimate: Estimate, rows: Arrangement, search: Search) -> None:
        T, labels, triples = self.transition_matrix_, rows.witness_labels, estimate.triples
        errors = trust.standard_errors(estimate.evidence[: len(labels)], labels, T)
        if self.refine:
            self.n_iter_, self.transition_matrix_std_ = EM_STEPS, errors
            shares = trust.clusterability(triples, T)
        else:
            self.n_iter_ = self.max_iter
            self.transition_matrix_std_ = trust.consensus_errors(errors, triples, T, search.rng)
            shares = trust.soft_clusterability(*fit_triples(triples, len(T), soft=True))
        self.clusterability_, self.soft_clusterability_matrix_ = shares

    def _panel_size(self, n_classes: int) -> int | None:
        return (self.sample_size or default_panel_size(n_classes)) if self.refine else None

    def _cluster_panel_size(self, X: Any, n_classes: int) -> int:
        return self.sample_size or affordable_panel_size(
            X, n_classes, default_panel_size(n_classes)
        )

    def _require_fit_memory(self, X: Any, n_classes: int, device: str | None) -> None:
        super()._require_fit_memory(X, n_classes, device)
        if is_dask(X):
            require_worker_memory(X, n_classes, self._cluster_panel_size(X, n_classes))

    def _working_memory(self, n_rows: int, n_features: int, n_classes: int) -> int:
        neighbours = 0
        if self.local and self.refine:
            neighbours = 8 * min(n_rows, self._panel_size(n_classes) or 0) * self.local_size
        return super()._working_memory(n_rows, n_features, n_classes) + neighbours

    def _estimate(self, X: Any, rows: Arrangement, search: Search) -> Estimate:
        panel_size = self._panel_size(rows.n_classes)
        if panel_size is None:
            return estimate_published(
                X,
                rows,
                self.metric,
                search,
                n_rounds=self.n_rounds,
                sample_size=self.sample_size,
                n_steps=self.max_iter,
            )
        if not is_dask(X):
            return estimate_refined(X, rows, self.metric, search, panel_size)
        panel_size = self._cluster_panel_size(X, rows.n_classes)
        return estimate_on_cluster(X, rows, self.metric, search, panel_size)

    def _matrices(self, X: Any, owner: np.ndarray | None = None) -> np.ndarray:
        if self._field is None:
            return np.tile(self.transition_matrix_, (X.shape[0], 1, 1))
        with self._start_prediction(X) as search:
            if "centres" in self._field:
                return set_matrices(self._field, X, owner, search)
            return smoothed_matrices(self._field, X, owner, search)
