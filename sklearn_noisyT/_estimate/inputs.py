"""From X, ``class_model`` and ``class_proba`` to the rows that an estimate reads."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np
import scipy.sparse as sp
from sklearn.frozen import FrozenEstimator

from .._features.duplicates import has_twin, hash_entries, hash_rows, log_chance_of_equality
from .._features.order import N_FOLDS, SampleOrder, fold_numbers
from .._features.space import Rows
from .._inputs.encoding import Encoding
from .._inputs.parameters import check_option
from .._inputs.tables import as_table
from .._labels.matrices import PROBABILITY_FLOOR
from .._scores.cross_fitting import FoldModel, predict_out_of_fold
from .._scores.user_model import UserModel
from .._utils.arrays import count_rows, is_dask, is_sparse, to_host
from .._utils.execution import progress
from .._utils.typing import ArrayLike, FloatArray, IntArray, Matrix, RowFunction
from .dask_driver import hash_dask_rows

if TYPE_CHECKING:
    from dask.array import Array as DaskArray


class InputModel(TypedDict):
    """How a fit read its input. It is stored in pickles, so its keys stay."""

    encoding: Encoding
    fold_models: list[FoldModel]  # of the user's class_model, if there was one
    has_class_proba: bool
    key_columns: list[int]  # see ``Inputs.row_keys``


def is_model(class_model: object) -> bool:
    return hasattr(class_model, "fit")


def check_class_model(class_model: object) -> None:
    if not is_model(class_model):
        if class_model is not None:
            check_option(class_model, "class_model, unless it is a classifier or None,", ("auto",))
    elif isinstance(class_model, type):
        raise ValueError(f"class_model must be an instance, as in {class_model.__name__}().")
    elif isinstance(class_model, FrozenEstimator):
        raise ValueError(
            "class_model is cross-fitted, so it can't be frozen. If it has never seen these "
            "labels, pass its probabilities to fit as class_proba."
        )
    elif not hasattr(class_model, "predict_proba") and not hasattr(
        class_model, "decision_function"
    ):
        raise ValueError(
            "class_model must be a classifier with predict_proba or decision_function, but "
            f"{class_model!r:.80} has neither."
        )


def find_key_columns(X: ArrayLike, encoding: Encoding) -> list[int]:
    """Return the columns of a table that are no features, but repeat as a copied text does."""
    table, columns = as_table(X), encoding["columns"]
    if table is None or columns is None:
        return []
    ignored = [index for index, column in enumerate(columns) if column["kind"] == "ignored"]
    if not encoding["has_features"]:
        return ignored
    return [index for index in ignored if has_twin(hash_entries(table.iloc[:, index])).any()]


@dataclass(frozen=True)
class Inputs:
    """Validated input, for a fit or for new rows. At least one of the first three is not None."""

    given: ArrayLike  # X as the user gave it
    features: "Matrix | None"
    class_proba: FloatArray | None
    key_columns: list[int]

    def __len__(self) -> int:
        return count_rows(self.given if self.given is not None else self.class_proba)

    def row_keys(self) -> IntArray:
        """Hash each row's features, and its text where the user's model may read that."""
        if self.given is None:
            assert self.class_proba is not None
            return hash_rows(self.class_proba)
        if is_dask(self.features):
            return hash_dask_rows(cast("DaskArray", self.features))
        parts = [] if self.features is None else [hash_rows(self.features)]
        if (table := as_table(self.given)) is not None:
            parts += [hash_entries(table.iloc[:, index]) for index in self.key_columns]
        return np.sum(parts, axis=0) if parts else hash_entries(self.model_input())

    def log_chance(self) -> RowFunction | None:
        """Return the function that ``find_copies`` takes. Texts are never equal by chance."""
        if self.features is None or self.key_columns:
            is_text = len(getattr(self.given, "shape", ())) < 2 or self.key_columns
            return (lambda rows: np.full(len(rows), -np.inf)) if is_text else None
        return None if is_dask(self.features) else partial(log_chance_of_equality, self.features)

    def model_input(self) -> ArrayLike:
        X = to_host(self.given)
        return sp.csr_array(X) if is_sparse(X) and X.format != "csr" else X

    def cross_fit(
        self, class_model: UserModel, order: SampleOrder, n_reference: int
    ) -> list[FoldModel]:
        """Fit a clone without each fold of the reference rows.

        They run in turn, since the user's model need not be safe in threads, and may have its own.
        """
        X = self.model_input()
        reference, labels = order.select(slice(n_reference)), order.restore(order.labels)
        folds = fold_numbers(reference.left_out)
        return [
            class_model.fit_fold(X, labels, reference.indices[folds != fold])
            for fold in progress(range(N_FOLDS), "Class model")
        ]

    def to_rows(self, fold_models: list[FoldModel], left_out: IntArray, n_classes: int) -> Rows:
        """Add the model's probabilities. ``left_out`` is in the order of X, and decides folds."""
        if not fold_models:
            return self.with_model_proba(None)
        X, folds = self.model_input(), fold_numbers(left_out)
        return self.with_model_proba(predict_out_of_fold(fold_models, X, folds, n_classes))

    def with_model_proba(self, model_proba: FloatArray | None) -> Rows:
        """Without features, the logarithms of the first probabilities stand in for them."""
        class_probas = tuple(one for one in (model_proba, self.class_proba) if one is not None)
        features = self.features
        if features is None:
            features = np.log(class_probas[0] + np.float32(PROBABILITY_FLOOR))
        return Rows(features, class_probas)

    def with_ties(self, order: SampleOrder, rows: Rows) -> SampleOrder:
        """Mark rows as tied by their features, where the keys came from something else."""
        if self.features is not None and not self.key_columns:
            return order
        return replace(order, is_tied=has_twin(hash_rows(rows.X))[order.indices])
