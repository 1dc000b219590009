"""The interface of a backbone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from ..._features.duplicates import merge_groups
from ..._model.row_noise import RowNoise
from ..._utils.arrays import is_dataset
from ..._utils.typing import ArrayLike, BoolArray, FloatArray, IntArray, Matrix, RowFunction
from ..sources import EstimatedNoise, FixedNoise

FITS_WORSE = "held-out labels fit worse with the correction than without it"


@dataclass(frozen=True)
class FitTask:
    """Validated data, and how its noise is to be handled."""

    X: ArrayLike  # as the backbone's check_input returned it, or as given if it reads that
    embeddings: "Matrix | None"  # X as numbers, if the noise can be estimated on those
    labels: IntArray  # (n,), or (n, L) with tags: for a verified row, its true class
    is_verified: BoolArray | None  # (n,), unless no row is
    n_classes: int  # or of tags
    sample_weight: FloatArray  # (n,)
    groups: IntArray  # (n,): rows with one number are held out together
    given_noise: RowNoise | None
    estimated_noise: EstimatedNoise  # for use if no noise is given
    recipe: str  # never "auto"
    prefer_local: bool  # whether a single estimate should have a matrix for each row
    soft_label_weight: float  # the loss's share for the cross-entropy with the posterior
    # With the default noise model, the correction may be dropped if held-out labels speak against
    # it, and probabilities are calibrated for the proven share of the noise.
    is_cautious: bool
    rng: np.random.Generator
    seed: int
    classifier: BaseEstimator  # whose settings name a checkpoint
    label_position: int | None  # in a Dataset's tuples, if the labels were read from those

    @property
    def has_tags(self) -> bool:
        return self.labels.ndim == 2

    @property
    def source(self) -> FixedNoise | EstimatedNoise:
        return self.estimated_noise if self.given_noise is None else FixedNoise(self.given_noise)

    def shuffled_groups(self, noise: RowNoise) -> IntArray:
        """Return a random number for each row's group. A held-out copy would reward memorising."""
        groups = self.groups
        if noise.label_groups is not None:
            groups = merge_groups(groups, noise.label_groups)
        return self.rng.permutation(groups.max() + 1)[groups]


@dataclass
class Backbone(ABC):
    """Trains one kind of model through the noise, and predicts with it.

    A subclass is a dataclass whose fields are the classifier's parameters that it needs. It is
    never pickled itself. The classifier keeps the attributes in ``state_names``, and gives them to
    a new instance for each prediction. Those that end in "_" become the classifier's own.
    """

    state_names: ClassVar[tuple[str, ...]]
    description: ClassVar[str]  # for messages
    # Whether it takes a DataFrame or raw text as the user gave it, and not our encoding.
    reads_given_input: ClassVar[bool] = False
    # Whether its fit calibrates the probabilities for the proven noise alone, if it is cautious.
    calibrates: ClassVar[bool] = False
    backed_off = ""  # why a fit dropped the correction, if it did

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        return cls(**{field.name: params[field.name] for field in fields(cls)})

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.state_names}

    def set_state(self, state: Mapping[str, Any]) -> Self:
        """A user may have deleted what predictions don't need, such as the history."""
        for name in self.state_names:
            if name in state:
                setattr(self, name, state[name])
        return self

    def check_parameters(self) -> None:  # noqa: B027
        """Refuse settings that this kind can't honour."""

    def wrap_input(self, X: ArrayLike) -> ArrayLike:
        """Take X as the user gave it, and make a Dataset of what is to be read item by item."""
        return X

    def check_input(self, X: ArrayLike) -> ArrayLike:
        """Take a validated array of any shape, or a Dataset. By default, make a table of it."""
        if is_dataset(X):
            raise ValueError("Only a torch backbone takes a Dataset. Pass an array.")
        return X.reshape(len(X), -1) if X.ndim > 2 else X

    def are_embeddings(self, X: ArrayLike, n_classes: int) -> bool:
        """Whether the noise can be estimated on X itself, unlike on images or token indices."""
        return True

    @abstractmethod
    def fit(self, task: FitTask) -> RowNoise:
        """Set the attributes in ``state_names``, and return the last estimate of the noise."""

    @abstractmethod
    def proba_function(
        self, X: ArrayLike, n_classes: int, has_tags: bool
    ) -> Callable[[slice], FloatArray]:
        """Return a function from a block of X's rows to their (n, K) true class probabilities."""

    def matrix_function(self, X: ArrayLike) -> RowFunction | None:
        """Return a function from rows to their matrices, if T(x) was trained with the backbone."""
        return None

    def feature_function(self, X: ArrayLike) -> Callable[[IntArray], Matrix] | None:
        """Return a function from rows to the backbone's features, if T(x) reads those and not X."""
        return None
