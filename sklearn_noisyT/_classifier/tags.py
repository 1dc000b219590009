"""The classifier's labels and their noise, where y has several tags a row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier

from .._estimate.inputs import is_model
from .._estimate.memory import require_tag_memory
from .._estimate.training_set import FitParams
from .._inputs.labels import positions_in
from .._inputs.tags import check_tag_matrices, check_tag_proba, read_indicator, read_verified_tags
from .._labels import NO_LABEL
from .._model.results import warn_if_unreliable
from .._model.row_noise import RowNoise, TagNoise
from .._model.tags.results import cells_of
from .._transition.multilabel import MultiLabelTransitionEstimator
from .._utils.typing import ArrayLike, BoolArray, FloatArray, Matrix
from .adapter import unfrozen
from .labels import TrainingLabels
from .sources import EstimatedNoise

# The values of the classifier's parameters that go with tags.
_ALLOWED = {
    "correction": ("forward", "none"),
    "recipe": ("auto", "once", "staged"),
    "class_weight": (None,),
    "labels": (None,),
    "balanced_batches": (False,),
}


def check_tag_parameters(parameters: Mapping[str, Any], params: FitParams) -> None:
    start = "y has several tags a row, so"
    for name, allowed in _ALLOWED.items():
        if np.ndim(parameters[name]) or parameters[name] not in allowed:
            raise ValueError(
                f"{start} {name} must be {' or '.join(map(repr, allowed))}. If y is one-hot, pass "
                "y.argmax(axis=1)."
            )
    transition = unfrozen(parameters["transition"])
    is_other = is_model(transition) and not isinstance(transition, MultiLabelTransitionEstimator)
    if is_other or isinstance(transition, str):
        raise ValueError(
            f"{start} transition must be None, a MultiLabelTransitionEstimator, or a 2 x 2 matrix "
            "for each tag."
        )
    if params.sources is not None:
        raise ValueError(f"{start} fit takes no sources.")
    if isinstance(parameters["backbone"], MultiOutputClassifier | ClassifierChain):
        raise ValueError(f"{start} the backbone is cloned for each. Pass the classifier inside it.")


@dataclass(frozen=True)
class TagLabels(TrainingLabels):
    """``given`` and ``labels`` are (n, L), with ``NO_LABEL`` for an unknown cell."""

    y: ArrayLike  # as the user gave it

    @classmethod
    def read(
        cls, y: ArrayLike, n_rows: int, params: FitParams, unlabeled: ArrayLike
    ) -> "TagLabels":
        tags, given = read_indicator(y, "y", n_rows, unlabeled)
        review = read_verified_tags(params.verified, params.review_proba, tags, given, unlabeled)
        labels = given
        if review is not None:
            labels = np.where(review.is_verified, review.true_classes, given)
        return cls(tags, given, labels, (labels != NO_LABEL).any(axis=1), review, y)

    @property
    def verified_rows(self) -> BoolArray | None:
        return None if self.review is None else np.all(self.review.is_verified, axis=1)

    def check_class_proba(self, class_proba: ArrayLike) -> FloatArray:
        return check_tag_proba(class_proba, self.classes, len(self.labels))


def given_tag_noise(transition: Any, targets: TrainingLabels) -> TagNoise | None:
    """Return the noise that ``transition`` gives, or None if it is to be estimated."""
    if isinstance(transition, FrozenEstimator):
        positions = positions_in(transition.classes_, targets.classes, "the frozen classes_")
        matrices = transition.transition_matrix_[positions]
        return TagNoise(matrices, targets.labels, estimator=transition)
    if transition is None or is_model(transition):
        return None
    return TagNoise(check_tag_matrices(transition, len(targets.classes)), targets.labels)


@dataclass(frozen=True)
class EstimatedTagNoise(EstimatedNoise):
    """Each tag has one matrix for all rows."""

    def estimate(self, features: "Matrix | None", prefer_local: bool) -> RowNoise:
        return self.estimate_global(features)

    def estimate_global(self, features: "Matrix | None") -> RowNoise:
        estimator, targets = self._make_estimator(prefer_local=False), self.targets
        assert isinstance(targets, TagLabels)
        if features is self.inputs.features:  # and not a network's
            features = self.inputs.for_backbone(reads_given=True)
        with self._passing_backbone_params(estimator):
            state = estimator._fit(features, targets.y, FitParams(**self.fit_params)).state
        warn_if_unreliable(state)
        return TagNoise(
            estimator.transition_matrix_,
            targets.labels,
            class_proba=cells_of(state).class_proba,
            posterior=cells_of(state).proba,
            estimator=estimator,
            label_groups=state.groups,
            is_verified=targets.is_verified,
        )

    def check_fit(self, n_features: int, device: str) -> None:
        self._make_estimator(prefer_local=False)._check_parameters()
        require_tag_memory(len(self.targets.labels), len(self.targets.classes), n_features, device)

    def _make_estimator(self, prefer_local: bool) -> BaseEstimator:
        """Return a clone that has the classifier's settings where it has none of its own."""
        default = MultiLabelTransitionEstimator()
        estimator = default if self.template is None else clone(self.template)
        settings = self.runtime | {
            "class_model": self.class_model if is_model(self.class_model) else None
        }
        left_open = [name for name in settings if vars(estimator)[name] == vars(default)[name]]
        return estimator.set_params(**{name: settings[name] for name in left_open})
