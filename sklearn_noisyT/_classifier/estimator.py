"""NoiseCorrectedClassifier."""

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from .._estimate.training_set import FitParams
from .._features.duplicates import merge_groups
from .._inputs.labels import (
    check_class_weight,
    check_sample_weight,
    encode_ids,
    encode_labels,
)
from .._inputs.parameters import draw_seed, make_rng
from .._inputs.tags import is_indicator, read_known_tags
from .._labels import NO_LABEL
from .._labels.candidates import MAX_DENSE_CLASSES
from .._model.row_noise import RowNoise
from .._stored.estimator import StoredEstimator
from .._transition.manifold.estimator import ManifoldTransitionEstimator
from .._transition.multilabel import MultiLabelTransitionEstimator
from .._utils.algebra import normalize_rows
from .._utils.arrays import is_module, is_tensor
from .._utils.devices import check_device
from .._utils.messages import warn_caller
from .._utils.typing import ArrayLike, FloatArray, IntArray, RandomState
from ..exceptions import UnreliableEstimateWarning
from .adapter import unfrozen
from .backbones import choose_backbone, fitted_backbone
from .backbones.base import Backbone, FitTask
from .backbones.scikit import requested_params
from .inputs import (
    ClassifierInput,
    read_labels,
    read_new_input,
    read_training_input,
    refuse_bare_matrices,
    refuse_loader,
)
from .labels import TrainingLabels, balanced_class_weights, naming_new_classes, unlabeled_markers
from .parameters import check_parameters, warn_of_unused_settings
from .prediction import Predictor
from .sources import EstimatedNoise, given_noise, is_default_method
from .tags import EstimatedTagNoise, TagLabels, check_tag_parameters, given_tag_noise

# The share of the loss that recipe="auto" gives to the estimator's posterior. With few rows a
# class, forward correction alone still fits much of the noise. The second holds once rows have been
# verified, as the posterior then knows of errors that no matrix describes. Tuned on five of the
# benchmark sets.
SOFT_LABEL_WEIGHTS = (0.15, 0.5)
# From this many verified rows on, that second share applies, and the default never backs off. By
# judgement: fewer rows hardly move the posterior.
MIN_VERIFIED_ROWS = 25
_TINY = 1e-300  # keeps a row's sum above 0 where its only possible class has no weight
_BACKED_OFF = (
    "The estimate is unreliable: {}. So the backbone was trained on the labels as given, and "
    "correction_ is 'none'. To correct all the same, pass recipe='once'."
)


def _as_backbone_takes(inputs: ClassifierInput, backbone: Backbone) -> ClassifierInput:
    if inputs.features is None:
        return inputs
    return replace(inputs, features=backbone.check_input(inputs.features))


class NoiseCorrectedClassifier(ClassifierMixin, StoredEstimator):
    """Train a classifier of the true classes from noisy labels.

    It estimates the transition matrix, and trains a backbone whose output, passed through that
    matrix, explains the labels [1]_. The manual's page on :doc:`training </training>` describes the
    backbones, and :doc:`another </networks>` the recipes. With :doc:`several tags per row </tags>`,
    each tag is corrected by its own 2 x 2 matrix, and ``n_classes`` below is the number of tags.

    Parameters
    ----------
    backbone : {"linear", "mlp"}, torch module, callable or classifier, default="linear"
        A module returns logits, or an object with ``.logits``; it is copied, with its starting
        weights. A callable is a factory ``(n_features, n_classes) -> Module``. A scikit-learn
        classifier or Pipeline must have ``predict_proba``. It gets X as given, serves as the
        estimator's ``class_model``, and is trained on the posterior of the true classes. A
        Pipeline's transformers get each row once, with its likeliest class. If the backbone fails
        on a fold, the noise is estimated without it, with a warning.
    transition : estimator, FrozenEstimator, array-like or "precomputed", default=None
        The noise model. An estimator is cloned and fitted in ``fit``, and may be
        :doc:`your own </extending>`; None is ``HOCTransitionEstimator()``. "precomputed" reads a
        matrix from each row's last ``n_classes ** 2`` columns, as a ``passthrough=True`` step
        writes it. For tags, it is a :class:`MultiLabelTransitionEstimator` or their matrices. Above
        40 classes, a frozen manifold estimator gives a row's own T(x) for its label and its ten
        likeliest classes, and the global matrix for the other classes.
    labels : array-like of shape (n_classes,), default=None
        If ``transition`` is an array, this names the class of each of its rows and columns. By
        default, they follow the sorted classes of y.
    correction : {"forward", "backward", "reweight", "none"}, default="forward"
        The corrected loss, as in :mod:`sklearn_noisyT.nn`. "none" estimates no noise.
    recipe : {"auto", "once", "staged", "joint", "dividemix"}, default="auto"
        "once" estimates the noise and then trains. "staged" trains through a global matrix, and
        then through T(x) from the new features. "joint" trains a transition head with the network
        [2]_. "dividemix" adds a second network and MixUp [3]_. "auto" is "once" on embeddings and
        "staged" on other input, or "joint" there with a :class:`ManifoldTransitionEstimator`; it
        also adds the estimator's posterior to the loss. Every recipe but "once" gives a
        :class:`HOCTransitionEstimator` with ``refine=True`` a matrix for each row.
    alpha : float, default=None
        For "linear", the L2 penalty, on features of total variance 1; None chooses it on held-out
        rows. For a network, the weight decay; None is 0.05 with AdamW and 0.0005 with SGD. With
        AdamW and the default ``learning_rate``, on images and series, None also grows
        with the noise rate.
    class_weight : dict or "balanced", default=None
        Weights of the true classes. They scale the predicted odds, as weighting the loss would at
        its optimum; weighting rows by their noisy labels would change the noise itself.
    max_epochs : int, default=None
        A network trains for this many epochs, in all stages together. None is 12, or enough for
        1,000 steps, up to 200.
    warm_up_epochs : int, default=None
        Where a recipe needs a warm-up, a network trains on the labels as given for this many of
        its epochs. None is a quarter of them.
    batch_size : int, default=128
        The number of rows in each step of a network's training.
    learning_rate : float, default=None
        A network's peak learning rate. None is 0.004 for AdamW and 0.05 for SGD; use less to
        fine-tune.
    optimizer : {"adamw", "sgd"} or callable, default="adamw"
        A network's optimiser. A callable takes the parameters and returns an optimiser, with a
        learning rate and a weight decay of its own.
    schedule : {"cosine", "constant"} or callable, default="cosine"
        How a network's learning rate changes within each stage. A callable takes the optimiser
        and returns a scheduler, which is stepped once an epoch.
    early_stopping : bool, default=True
        Whether a network keeps, of each stage, the epoch with the best likelihood of held-out
        labels through the noise.
    validation_fraction : float, default=0.1
        The share of the rows that is held out for a network's early stopping, up to 5,000 of them.
        Verified rows are never held out.
    n_iter_no_change : int, default=5
        With early stopping, a network's stage ends after this many epochs without a better one.
    augment : callable, default=None
        It takes a network's training batch on the device, and returns it changed. The batch is a
        tensor, or a tuple or dict of them if there are several inputs.
    balanced_batches : bool, default=False
        Whether a network's batches draw each class equally often.
    feature_layer : str, default=None
        The network's layer, by its name in ``named_modules()``, whose output the noise model
        reads. None takes the input of the last linear or convolutional layer to run.
    mixed_precision : bool, default=None
        Whether a network's training steps run in half precision. None does so on CUDA, for token
        indices and for images whose values stay distinct when rounded.
    checkpoint_dir : str or path, default=None
        A network's run is saved in this folder after each epoch. A fit that is known to be the same
        run resumes from it.
    device : str or torch.device, default="auto"
        "auto" trains a network on CUDA where there is one, and the linear backbone where X is.
    n_jobs : int, default=None
        The number of threads, also of a transition estimator that sets none. None takes as many
        as BLAS and torch may use. Above 1, a Dataset is loaded by ``n_jobs - 1`` further processes.
    random_state : int, Generator or RandomState, default=None
        This seeds the estimate, the starting weights, the batches, dropout and augmentation.
    verbose : int, default=0
        Whether to show progress bars.
    soft_label_weight : float, default=None
        The share of a linear or torch backbone's forward loss that is exchanged for the
        cross-entropy with the estimator's posterior. With ``recipe="auto"``, None is 0.15, or 0.5
        given at least 25 verified rows. With another recipe it is 0.
    sharpness : float, default=None
        The factor on the linear backbone's logits, which changes its probabilities but not its
        predictions. None chooses it along with the penalty, and is 1 if ``alpha`` is given.
    collate_fn : callable, default=None
        It takes a list of X's items, and returns a network's batch: a tensor, a tuple or a dict.
        It may pad or tokenize them. X may then be any sequence, such as a list of texts.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, with any class that only verified rows have.
    transition_matrix_ : ndarray of shape (n_classes, n_classes)
        The global matrix of the last estimate. For tags, its shape is (n_tags, 2, 2).
    transition_estimator_ : estimator or None
        The fitted estimator behind ``transition_matrix_``. It is None if the matrices were given,
        and with ``correction="none"``.
    recipe_ : str
        The recipe that ran.
    correction_ : str
        The correction that was used. With ``recipe="auto"`` and a refined HOC estimator, a linear
        or scikit-learn backbone backs off to "none", with a warning, if held-out labels fit clearly
        worse with the correction, if the noise can't be estimated, or if it may be chance. Given at
        least 25 verified rows, it never does.
    coef_ : ndarray of shape (n_classes, n_features)
        The linear backbone's weights.
    intercept_ : ndarray of shape (n_classes,)
        The linear backbone's bias.
    alpha_ : float
        The linear backbone's penalty.
    sharpness_ : float
        The factor on the linear backbone's logits. ``coef_`` and ``intercept_`` include it.
    module_ : torch module
        The trained network, on the CPU. Weights of half precision have become float32.
    peer_module_ : torch module or None
        The second network of ``recipe="dividemix"``. It is None for a network's other recipes.
    estimator_ : classifier
        The fitted scikit-learn backbone, whose classes are indices into ``classes_``. For tags, it
        is a list with one for each.
    history_ : list of dict
        Each epoch of a network has a dict with "stage", "epoch", "train_loss", and with early
        stopping "validation_loss" and "validation_accuracy" (on the labels as given). An epoch
        that trains ``peer_module_`` alone also has "is_peer".
    n_iter_ : int
        The number of epochs of ``module_``, or of the linear solver's steps. It is 1 for a
        scikit-learn backbone.
    n_features_in_ : int
        The length of X's second axis in ``fit``.
    feature_names_in_ : ndarray of str
        The names of the features seen in ``fit``. It exists only if X had column names.

    Notes
    -----
    To repeat a default fit of the linear backbone without its searches, pass a clone of
    ``transition_estimator_`` as ``transition``, and ``correction_``, ``recipe_``, ``alpha_`` and
    ``sharpness_`` as the parameters of those names. If the correction is "forward", also pass
    ``soft_label_weight=0.15``.

    A setting that the backbone or the estimator does not use gets a warning.

    References
    ----------
    .. [1] G. Patrini, A. Rozza, A. K. Menon, R. Nock and L. Qu, "Making Deep Neural Networks
       Robust to Label Noise: A Loss Correction Approach", CVPR 2017.
    .. [2] D. Cheng et al., "Instance-Dependent Label-Noise Learning with Manifold-Regularized
       Transition Matrix Estimation", CVPR 2022.
    .. [3] J. Li, R. Socher and S. C. H. Hoi, "DivideMix: Learning with Noisy Labels as
       Semi-supervised Learning", 2020.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_noisyT import NoiseCorrectedClassifier, noise
    >>> X, y = load_digits(return_X_y=True)
    >>> noisy = noise.flip_pairs(y[::2], 0.3, random_state=0)
    >>> NoiseCorrectedClassifier(random_state=0).fit(X[::2], noisy).score(X[1::2], y[1::2]) > 0.9
    True
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(FitParams._fields, True)
    _stored_kind = "classifier"

    def __init__(
        self,
        backbone: Any = "linear",
        *,
        transition: Any = None,
        labels: ArrayLike = None,
        correction: str = "forward",
        recipe: str = "auto",
        alpha: float | None = None,
        class_weight: Any = None,
        max_epochs: int | None = None,
        warm_up_epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        optimizer: Any = "adamw",
        schedule: Any = "cosine",
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        augment: Any = None,
        balanced_batches: bool = False,
        feature_layer: str | None = None,
        mixed_precision: bool | None = None,
        checkpoint_dir: Any = None,
        device: Any = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        soft_label_weight: float | None = None,
        sharpness: float | None = None,
        collate_fn: Any = None,
    ) -> None:
        self.backbone = backbone
        self.transition = transition
        self.labels = labels
        self.correction = correction
        self.recipe = recipe
        self.alpha = alpha
        self.class_weight = class_weight
        self.max_epochs = max_epochs
        self.warm_up_epochs = warm_up_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.schedule = schedule
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.augment = augment
        self.balanced_batches = balanced_batches
        self.feature_layer = feature_layer
        self.mixed_precision = mixed_precision
        self.checkpoint_dir = checkpoint_dir
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.soft_label_weight = soft_label_weight
        self.sharpness = sharpness
        self.collate_fn = collate_fn

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike = None,
        sample_weight: ArrayLike = None,
        label_groups: ArrayLike = None,
        class_proba: ArrayLike = None,
        verified: ArrayLike = None,
        review_proba: ArrayLike = None,
        sources: ArrayLike = None,
        groups: ArrayLike = None,
        **backbone_params: Any,
    ) -> Self:
        """Estimate the noise, and train the backbone through it.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            Embeddings, sparse features, images, a DataFrame that may have categories and missing
            cells, or whatever a scikit-learn backbone reads. Numbers reach a module as floats.
            A module also takes a dict of arrays, such as a tokenizer's output, and a
            ``datasets.Dataset``.
        y : array-like of shape (n_samples,) or (n_samples, n_tags)
            The noisy labels, or an indicator matrix of tags. A Dataset may go without if its items
            are ``(input, label)``, or dicts with the key "label" or "labels". Rows with one of the
            transition estimator's ``unlabeled`` values help to estimate the noise, and are not
            trained on.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in training. The noise is estimated from all rows alike.
        label_groups : array-like of shape (n_samples,), default=None
            Rows with the same value share one act of labelling. They count once in the estimate,
            and are held out together.
        class_proba : array-like of shape (n_samples, n_classes), default=None
            Probabilities that were made without each row's own label. They go to the transition
            estimator, wherever one is fitted. The columns follow ``classes_``, or their names.
        verified : array-like of shape (n_samples,) or Audit, default=None
            The true class of each row that a person has :doc:`checked </verified>`, and None, NaN
            or pd.NA for the others, or an :class:`Audit` of y. Such a row trains on its true class,
            and may be missing from y. The transition estimator gets them too.
        review_proba : array-like of shape (n_samples,) or "uniform", default=None
            How those rows were chosen, as in :meth:`HOCTransitionEstimator.fit`.
        sources : array-like of shape (n_samples,), default=None
            Each row's annotator, vendor or batch. They go to the transition estimator, wherever one
            is fitted, and the forward loss then takes each row through its own source's noise.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value belong together, as those of one patient or document do. They
            never vouch for one another in the estimate, and are held out together.
        **backbone_params : dict
            Arguments for a scikit-learn backbone's own ``fit``, such as ``eval_set``. Each of its
            fits gets them. A validation set names the classes as y does.

        Returns
        -------
        self
            The fitted classifier.
        """
        check_parameters(vars(self))
        check_device(self.device, X)
        backbone = choose_backbone(self.backbone, self.recipe, X).from_params(vars(self))
        backbone.check_parameters()
        if backbone_params and not backbone.reads_given_input:
            raise TypeError(
                f"fit got the unknown arguments {list(backbone_params)}. Only a scikit-learn "
                "backbone takes arguments of its own."
            )
        warn_of_unused_settings(self, backbone)
        refuse_loader(X)
        X = backbone.wrap_input(X)
        with self._fitting():
            inputs = read_training_input(X, self, has_model=backbone.reads_given_input)
            inputs = _as_backbone_takes(inputs, backbone)
            y, label_position = read_labels(X, y)
            params = FitParams(label_groups, sources, class_proba, verified, review_proba, groups)
            targets = self._read_targets(y, len(inputs), params)
            self.classes_ = targets.classes
            class_weights = check_class_weight(self.class_weight, self.classes_)

            task = self._make_task(
                backbone, inputs, targets, sample_weight, params, backbone_params, label_position
            )
            noise = backbone.fit(task)
            trained_through = noise.transition
            unproven_share = 0.0
            if backbone.backed_off:
                warn_caller(_BACKED_OFF.format(backbone.backed_off), UnreliableEstimateWarning)
                trained_through = np.eye(task.n_classes)
            elif task.is_cautious and not backbone.calibrates:
                unproven_share = noise.unproven_share
            if class_weights is None:
                class_weights = balanced_class_weights(targets, task.sample_weight, trained_through)

            self.correction_ = "none" if backbone.backed_off else self.correction
            self.recipe_ = task.recipe
            self.transition_matrix_ = noise.transition
            self.transition_estimator_ = noise.estimator
            self.history_: list[dict[str, Any]] = []
            # Pickles hold the state that is not public under these names.
            self._model: dict[str, Any] = {
                "class_weights": class_weights,
                "unproven_share": unproven_share,
                "precomputed": isinstance(self.transition, str),
                "per_row": task.given_noise is None or task.given_noise.matrices is not None,
                "encoding": inputs.encoding,
                "reads_given": backbone.reads_given_input and inputs.given is not None,
            }
            for name, value in backbone.get_state().items():
                if name.endswith("_"):
                    setattr(self, name, value)
                else:
                    self._model[name] = value
        return self

    def _read_targets(self, y: ArrayLike, n_rows: int, params: FitParams) -> TrainingLabels:
        if is_indicator(y):
            check_tag_parameters(vars(self), params)
            return TagLabels.read(y, n_rows, params, unlabeled_markers(self))
        if isinstance(unfrozen(self.transition), MultiLabelTransitionEstimator):
            raise ValueError("With this transition, y must have a column for each of several tags.")
        return TrainingLabels.read(y, n_rows, params, unlabeled_markers(self))

    def _make_task(
        self,
        backbone: Backbone,
        inputs: ClassifierInput,
        targets: TrainingLabels,
        sample_weight: ArrayLike,
        params: FitParams,
        backbone_params: dict[str, Any],
        label_position: int | None,
    ) -> FitTask:
        labels = targets.labels
        n_rows, n_classes = len(labels), len(self.classes_)
        sample_weight = check_sample_weight(sample_weight, n_rows) * targets.is_known
        if not sample_weight.any():
            raise ValueError("sample_weight must have a non-zero weight for a labelled row.")
        # All go on to the transition estimator. They are checked here, before any training.
        fit_params = {name: value for name, value in params._asdict().items() if value is not None}
        groups: IntArray = np.arange(n_rows)
        if params.label_groups is not None:
            groups = encode_ids(params.label_groups, "label_groups", n_rows)[1]
        if params.groups is not None:
            groups = merge_groups(groups, encode_ids(params.groups, "groups", n_rows)[1])
        if params.sources is not None:
            encode_ids(params.sources, "sources", n_rows)
        if params.class_proba is not None:
            fit_params["class_proba"] = targets.check_class_proba(params.class_proba)
        if targets.review is None:  # no row has an answer
            fit_params.pop("verified", None)
            fit_params.pop("review_proba", None)

        refuse_bare_matrices(inputs.features, getattr(self, "feature_names_in_", None), n_classes)
        precomputed = None
        if isinstance(self.transition, str):
            inputs, precomputed = inputs.split_precomputed(n_classes)
        are_embeddings = backbone.are_embeddings(inputs.features, n_classes)
        given: RowNoise | None
        if has_tags := isinstance(targets, TagLabels):
            given = given_tag_noise(self.transition, targets)
        else:
            read = inputs if are_embeddings else None
            with naming_new_classes(targets):
                given = given_noise(
                    self.transition, self.labels, precomputed, read, self.classes_, labels
                )
        template = self.transition if given is None else None
        if self.correction == "none":
            given = RowNoise.none(n_classes, labels)
        if given is not None:
            given = replace(given, is_verified=targets.is_verified)

        rng = make_rng(self.random_state)
        # A number is passed on as it is, so that the estimate is the one that this seed gives.
        seed = (
            int(self.random_state)
            if isinstance(self.random_state, int | np.integer)
            else draw_seed(rng)
        )
        runtime = {"device": self.device, "n_jobs": self.n_jobs, "verbose": self.verbose}
        # Backward correction inverts each row's matrix, at K ** 3 steps a row.
        allow_local = self.correction != "backward" or n_classes <= MAX_DENSE_CLASSES
        class_model = self.backbone if backbone.reads_given_input else "auto"
        estimated = (EstimatedTagNoise if has_tags else EstimatedNoise)(
            template,
            targets,
            fit_params,
            runtime,
            allow_local,
            inputs,
            class_model,
            backbone_params,
        )
        is_auto, is_forward = self.recipe == "auto", self.correction == "forward"
        # A right correction of consistent errors fits the labels worse, so they are no test of it.
        is_checked = targets.n_verified >= MIN_VERIFIED_ROWS
        soft_label_weight = self.soft_label_weight
        if soft_label_weight is None:
            soft_label_weight = SOFT_LABEL_WEIGHTS[is_checked] if is_auto else 0
        return FitTask(
            X=inputs.for_backbone(backbone.reads_given_input),
            embeddings=inputs.features if are_embeddings else None,
            labels=labels,
            is_verified=targets.verified_rows,
            n_classes=n_classes,
            sample_weight=sample_weight,
            groups=groups,
            given_noise=given,
            estimated_noise=estimated.with_seed(seed),
            recipe=self._choose_recipe(needs_features=not are_embeddings and given is None),
            prefer_local=is_auto,
            soft_label_weight=soft_label_weight if is_forward else 0,
            is_cautious=is_auto
            and is_forward
            and is_default_method(self.transition)
            and not (is_checked or has_tags),
            rng=rng,
            seed=seed,
            classifier=self,
            label_position=label_position,
        )

    def _choose_recipe(self, needs_features: bool) -> str:
        if self.recipe != "auto":
            return self.recipe
        if not needs_features:
            return "once"
        is_manifold = isinstance(self.transition, ManifoldTransitionEstimator)
        return "joint" if is_manifold and self.correction == "forward" else "staged"

    def _predictor(self, X: ArrayLike) -> Predictor:
        check_is_fitted(self)
        backbone = fitted_backbone(vars(self)).from_params(vars(self))
        backbone.set_state(vars(self) | self._model)
        refuse_loader(X)
        X = backbone.wrap_input(X)
        inputs = read_new_input(X, self, self._model["encoding"])
        inputs = _as_backbone_takes(inputs, backbone)
        precomputed = None
        if self._model["precomputed"]:
            inputs, precomputed = inputs.split_precomputed(len(self.classes_))
        X = inputs.for_backbone(self._model["reads_given"])
        return Predictor(backbone, X, inputs, self.classes_, precomputed, self._has_tags())

    def _has_tags(self) -> bool:
        return self.transition_matrix_.ndim == 3

    def _adjust(self, proba: FloatArray) -> FloatArray:
        """Put the unproven share of the noise back into (n, K) probabilities, and weigh them."""
        if self._has_tags():
            return proba
        if share := self._model["unproven_share"]:
            proba = (1 - share) * proba + share * proba @ self.transition_matrix_
        return normalize_rows((proba + _TINY) * self._model["class_weights"])

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each true class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``.
        """
        return self._predictor(X).proba(self._adjust)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest true class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Each value is one of ``classes_``. For tags, it is the (n_samples, n_tags) indicator
            matrix of those that are likelier than not.
        """
        return self._predictor(X).likeliest_classes(self._adjust)

    def predict_noisy_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each label that a row would be given.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The backbone's probabilities of the true classes, times the row's matrix.
            Above 40 classes, the manifold estimator's are within 0.001 of that product.
        """
        predictor = self._predictor(X)
        if self.correction_ == "none":
            return predictor.proba()
        if self._has_tags():
            if_absent, if_present = self.transition_matrix_[:, :, 1].T
            return if_absent + (if_present - if_absent) * predictor.proba()
        if not self._model["per_row"]:
            return predictor.proba() @ self.transition_matrix_
        return predictor.noisy_proba(self.transition_matrix_, self.transition_estimator_)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """Return the accuracy on the rows that have a label.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            The rows to classify.
        y : array-like of shape (n_samples,)
            Their labels. Those among the transition estimator's ``unlabeled`` values are left out.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight.

        Returns
        -------
        float
            The share of the labels that are predicted. For tags, it is that of the rows whose known
            cells all are.
        """
        check_is_fitted(self)
        markers = unlabeled_markers(self)
        if self._has_tags():
            predicted = self.predict(X)
            cells = read_known_tags(y, self.classes_, "y", len(predicted), markers)
            weights = check_sample_weight(sample_weight, len(cells))
            is_known = cells != NO_LABEL
            is_right = ((cells == predicted) | ~is_known).all(axis=1)
            return float(np.average(is_right, weights=weights * is_known.any(axis=1)))
        if not len(markers):
            return super().score(X, y, sample_weight)
        predicted = self.predict(X)
        classes, labels = encode_labels(y, len(predicted), unlabeled=markers)
        is_labeled = labels != NO_LABEL
        weights = check_sample_weight(sample_weight, len(labels))[is_labeled]
        given = classes[labels[is_labeled]]
        return float(accuracy_score(given, predicted[is_labeled], sample_weight=weights))

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the arguments of ``fit``, and for those that the backbone has asked for.

        Returns
        -------
        MetadataRequest
            What meta-estimators are to pass on, if routing is enabled.
        """
        request = super().get_metadata_routing()
        for name, alias in requested_params(self.backbone).items():
            if name not in request.fit.requests:
                request.fit.add_request(param=name, alias=alias)
        return request

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        for name, value in state.items():
            if is_tensor(value):
                state[name] = value.detach().cpu()
            elif is_module(value) and any(not t.is_cpu for t in value.state_dict().values()):
                state[name] = copy.deepcopy(value).cpu()
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transition_matrix_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.classifier_tags.multi_label = True
        return tags
