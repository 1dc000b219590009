"""A scikit-learn classifier as the backbone, trained on the posterior of the true classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ..._features.order import fold_numbers
from ..._inputs.parameters import draw_seed
from ..._labels import NO_LABEL
from ..._labels.matrices import PROBABILITY_FLOOR
from ..._model.diagnostics import is_clearly_greater
from ..._model.row_noise import RowNoise
from ..._scores.automatic import TRIAL_MIN_ROWS
from ..._scores.cross_fitting import FoldError, naming_the_folds
from ..._scores.user_model import UserModel
from ..._training.held_out import fit_sharpness
from ..._utils.algebra import normalize_rows
from ..._utils.arrays import count_rows, select_rows, to_dense, to_host, values_per_row
from ..._utils.blocks import row_blocks
from ..._utils.memory import require_memory
from ..._utils.messages import warn_caller
from ..._utils.threads import native_threads
from ..._utils.typing import ArrayLike, FloatArray, IntArray
from .base import FITS_WORSE, Backbone, FitTask

_MIN_POSTERIOR = 0.05  # below this, a row is not repeated for a class
_LEAST_WEIGHT = 1e-6  # relative to the mean, of an example that only keeps its class in the model


class _Examples(NamedTuple):
    """What a backbone learns. A row may be listed once for each of several classes."""

    rows: IntArray  # ascending
    classes: IntArray
    weights: FloatArray

    def among(self, rows: IntArray) -> "_Examples":
        """Keep the examples of some ascending rows, and number those afresh."""
        kept = np.isin(self.rows, rows)
        positions = np.searchsorted(rows, self.rows[kept])
        return _Examples(positions, self.classes[kept], self.weights[kept])

    def heaviest(self) -> "_Examples":
        """Keep one example of each row."""
        by_weight = np.lexsort((-self.weights, self.rows))
        kept = by_weight[np.diff(self.rows, prepend=-1) > 0]
        return _Examples(self.rows[kept], self.classes[kept], self.weights[kept])

    def with_all_classes(self, plain: "_Examples", n_classes: int) -> "_Examples":
        """Add, with next to no weight, the rows that were labelled with a class that has none.

        XGBoost refuses a gap in the classes, and a validation set may name any of them.
        """
        missing = np.setdiff1d(np.arange(n_classes), self.classes[self.weights > 0])
        is_added = np.isin(plain.classes, missing) & (plain.weights > 0)
        unused = np.setdiff1d(missing, plain.classes[is_added])  # by any label; they get a row too
        rows = np.r_[self.rows, plain.rows[is_added], np.full(len(unused), self.rows[0])]
        classes = np.r_[self.classes, plain.classes[is_added], unused]
        least = np.full(len(rows) - len(self.rows), _LEAST_WEIGHT * self.weights.mean())
        order = np.argsort(rows, kind="stable")
        return _Examples(rows[order], classes[order], np.r_[self.weights, least][order])


@dataclass
class ScikitBackbone(Backbone):
    state_names = ("estimator_", "n_iter_")
    description = "a scikit-learn backbone"
    reads_given_input = True

    backbone: BaseEstimator
    correction: str
    recipe: str
    n_jobs: int | None

    def check_parameters(self) -> None:
        if self.correction == "backward":
            raise ValueError(
                "correction='backward' needs negative weights, so a torch or linear backbone."
            )
        name = type(self.backbone).__name__
        if not hasattr(self.backbone, "predict_proba"):
            raise ValueError(
                f"A scikit-learn backbone must have predict_proba, but {name} does not. "
                "Wrap it in CalibratedClassifierCV."
            )
        if self.correction == "reweight" and not _takes_weights(self.backbone):
            raise ValueError(f"correction='reweight' needs sample_weight, which {name} lacks.")
        if self.recipe not in ("auto", "once"):
            raise ValueError(f"recipe={self.recipe!r} needs a torch backbone.")

    def fit(self, task: FitTask) -> RowNoise:
        self._check_task(task)
        self.n_iter_ = 1
        try:
            noise = self._estimate(task)
        except FoldError as error:
            if task.embeddings is None:
                raise
            task = replace(task, estimated_noise=replace(task.estimated_noise, class_model="auto"))
            noise = self._estimate(task)
            warn_caller(f"The noise was estimated without the backbone's own predictions. {error}")
        if task.has_tags:
            with native_threads(self.n_jobs):
                self.estimator_ = [self._fit_tag(task, noise, tag) for tag in range(task.n_classes)]
            return noise

        plain = examples = _Examples(np.arange(len(task.labels)), task.labels, task.sample_weight)
        if self.correction == "reweight":
            examples = plain._replace(weights=plain.weights * _importance_weights(noise))
        elif self.correction == "forward":
            examples = _likely_classes(noise, task.sample_weight)

        model = self._user_model(task).seeded(draw_seed(task.rng))
        with native_threads(self.n_jobs):
            if task.is_cautious:
                if reason := noise.reason_to_back_off:
                    self.backed_off = reason
                elif _correction_harms(model, task, noise, examples, plain):
                    self.backed_off = FITS_WORSE
            examples = plain if self.backed_off else examples
            self.estimator_ = _train(model, to_host(task.X), examples, plain)
        return noise

    def _user_model(self, task: FitTask) -> UserModel:
        classes, params = task.estimated_noise.targets.classes, task.estimated_noise.backbone_params
        return UserModel(self.backbone, classes, params)

    def _fit_tag(self, task: FitTask, noise: RowNoise, tag: int) -> BaseEstimator:
        """Train a clone on one tag, as on two classes. An unknown cell has no weight."""
        labels = task.labels[:, tag].astype(int)
        binary = RowNoise.none(2, np.maximum(labels, 0))
        if self.correction == "forward":
            assert noise.posterior is not None
            is_fact = False if noise.is_verified is None else noise.is_verified[:, tag]
            present = np.where(is_fact, labels, noise.posterior[:, tag])
            binary = replace(binary, posterior=np.column_stack([1 - present, present]))
        examples = _likely_classes(binary, task.sample_weight * (labels != NO_LABEL))

        learnt = examples if _takes_weights(self.backbone) else examples.heaviest()
        if len(classes := np.unique(learnt.classes[learnt.weights > 0])) < 2:
            return DummyClassifier().fit([[0]], [classes.max(initial=0)])
        model = self._user_model(task).for_tag(tag).seeded(draw_seed(task.rng))
        return _train(model, to_host(task.X), examples, examples.heaviest())

    def _estimate(self, task: FitTask) -> RowNoise:
        noise = task.source.estimate(task.embeddings, task.prefer_local)
        needs_posterior = self.correction != "none" and noise.posterior is None
        return _with_posterior(noise, task) if needs_posterior else noise

    def _check_task(self, task: FitTask) -> None:
        model = self._user_model(task)
        (model.for_tag(0) if task.has_tags else model).check()
        weights, X = task.sample_weight, task.embeddings
        if weights[weights > 0].min() < weights.max() and not _takes_weights(self.backbone):
            raise ValueError(
                f"fit got a sample_weight, which {type(self.backbone).__name__} does not take."
            )
        if X is not None:
            # For our copy of X, and a posterior. What the backbone adds is unknown.
            require_memory(
                len(weights) * (values_per_row(X) * X.dtype.itemsize + 4 * task.n_classes),
                f"Holding {len(weights):,} rows for a scikit-learn backbone",
                "Use backbone='linear' or 'mlp', which read X in batches.",
            )

    def proba_function(
        self, X: ArrayLike, n_classes: int, has_tags: bool
    ) -> Callable[[slice], FloatArray]:
        def proba(block: slice) -> FloatArray:
            rows = to_host(select_rows(X, block))
            with native_threads(self.n_jobs):
                if not has_tags:
                    return _predict_proba(self.estimator_, rows, n_classes)
                return np.column_stack([_predict_proba(m, rows, 2)[:, 1] for m in self.estimator_])

        return proba


def _takes_weights(model: BaseEstimator) -> bool:
    # A subclass of Pipeline, such as imbalanced-learn's, may change the rows between its steps.
    if type(model) is Pipeline:
        return _takes_weights(model[-1])
    return has_fit_parameter(model, "sample_weight")


def requested_params(model: Any) -> dict[str, Any]:
    """Return the aliases of the arguments that a model, or a Pipeline's last, wants routed."""
    if type(model) is Pipeline:
        return requested_params(model[-1])
    request = get_routing_for_object(model) if isinstance(model, BaseEstimator) else None
    if not isinstance(request, MetadataRequest):
        return {}
    return {name: alias for name, alias in request.fit.requests.items() if alias}


def _train(model: UserModel, X: ArrayLike, examples: _Examples, plain: _Examples) -> BaseEstimator:
    """Return a fitted clone. ``plain`` has each row with its label.

    A Pipeline's transformers, and a model without weights, get each row once.
    """
    every_class = np.arange(len(model.classes))
    rows, classes, weights = examples.heaviest()
    if _takes_weights(model.model):
        return model.fit(
            X, classes, every_class, examples.with_all_classes(plain, len(every_class))
        )
    # A class that is no row's likeliest keeps the rows that were labelled with it.
    is_kept = weights > 0
    classes = np.where(np.isin(plain.classes, classes[is_kept]), classes, plain.classes)
    part = model.for_rows(rows[is_kept], len(rows))
    return part.fit(select_rows(X, rows[is_kept]), classes[is_kept], every_class)


def _predict_proba(model: BaseEstimator, X: ArrayLike, n_classes: int) -> FloatArray:
    """The model may lack a class that no row had."""
    proba = np.zeros((count_rows(X), n_classes))
    proba[:, model.classes_] = model.predict_proba(X)
    return proba


def _correction_harms(
    model: UserModel, task: FitTask, noise: RowNoise, corrected: _Examples, plain: _Examples
) -> bool:
    """Train on both kinds of examples, and compare the models on a held-out fold's labels.

    Timid probabilities can have a fair likelihood and still favour the wrong class, so the
    backward-corrected error rates are compared too.
    """
    folds = fold_numbers(task.shuffled_groups(noise))
    held_out, kept = np.flatnonzero(folds == 0), np.flatnonzero(folds != 0)
    if len(held_out) < TRIAL_MIN_ROWS or len(np.unique(task.labels[kept])) < task.n_classes:
        return False
    X, weights = to_host(task.X), task.sample_weight[held_out] / task.sample_weight.mean()

    def predict(examples: _Examples) -> FloatArray:
        part = model.for_rows(kept, len(folds))
        fitted = _train(part, select_rows(X, kept), examples.among(kept), plain.among(kept))
        proba = _predict_proba(fitted, select_rows(X, held_out), task.n_classes)
        return np.log(proba + PROBABILITY_FLOOR)

    try:
        with naming_the_folds():
            corrected_logits, plain_logits = predict(corrected), predict(plain)
    except FoldError:  # as with a category that only held-out rows have
        return False

    no_noise = RowNoise.none(task.n_classes, task.labels)
    corrected_fit = fit_sharpness(corrected_logits, noise.columns(held_out), weights)
    plain_fit = fit_sharpness(plain_logits, no_noise.columns(held_out), weights)
    unmixed = noise.global_only().unmixed_labels()(held_out)
    errors = [
        weights * (1 - unmixed[np.arange(len(held_out)), logits.argmax(axis=1)])
        for logits in (corrected_logits, plain_logits)
    ]
    is_less_likely = is_clearly_greater(corrected_fit.row_losses, plain_fit.row_losses)
    return is_less_likely or is_clearly_greater(*errors)


def _with_posterior(noise: RowNoise, task: FitTask) -> RowNoise:
    """Add the default estimator's class probabilities to noise that came without any."""
    class_proba = task.estimated_noise.estimate_global(task.embeddings).class_proba
    assert class_proba is not None
    if task.has_tags:
        joint = np.stack([1 - class_proba, class_proba], axis=2) * noise.columns(slice(None))
        posterior = normalize_rows(joint + 1e-30)[:, :, 1]
    else:
        posterior = normalize_rows(to_dense(class_proba) * noise.columns(slice(None)) + 1e-30)
    return replace(noise, class_proba=class_proba, posterior=posterior)


def _importance_weights(noise: RowNoise) -> FloatArray:
    class_proba = noise.class_proba
    assert class_proba is not None
    blocks = row_blocks(len(noise.labels), noise.n_classes)
    return np.concatenate(
        [noise.importance_weights(to_dense(class_proba[block]), block) for block in blocks]
    )


def _likely_classes(noise: RowNoise, sample_weight: FloatArray) -> _Examples:
    """List each row once for each of its likely true classes, weighted by the posterior.

    Training on these is the M step of EM on the forward loss.
    """
    parts = []
    for block in row_blocks(len(noise.labels), noise.n_classes):
        posterior = noise.soft_labels(block)
        threshold = np.minimum(posterior.max(axis=1), _MIN_POSTERIOR)
        rows, classes = np.nonzero(posterior >= threshold[:, None])
        parts.append((rows + block.start, classes, posterior[rows, classes]))
    rows, classes, shares = map(np.concatenate, zip(*parts, strict=True))
    return _Examples(rows, classes, sample_weight[rows] * shares)
