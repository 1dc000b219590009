"""The networks that ``backbone`` names, and the scaling of their input."""

import math

import numpy as np
from torch import nn

from ..._training.batches import BatchReader, one_input
from ..._training.items import Collation
from ..._training.scaling import Scaling, fit_scaling
from ..._utils.arrays import count_rows, is_sparse
from ..._utils.torch_state import seeded, single_precision
from ..._utils.typing import ArrayLike

_HIDDEN_SIZE, _DROPOUT = 256, 0.3
_SCALING_ROWS = 2000
_MAX_ROW_LENGTH = 8


@single_precision()
def built_in_module(name: str, n_features: int, n_classes: int) -> nn.Module:
    if name == "linear":
        return nn.Linear(n_features, n_classes)
    return nn.Sequential(
        nn.Linear(n_features, _HIDDEN_SIZE),
        nn.ReLU(),
        nn.Dropout(_DROPOUT),
        nn.Linear(_HIDDEN_SIZE, n_classes),
    )


def fit_input_scaling(X: ArrayLike, collation: Collation) -> Scaling:
    """Give the features a mean variance of 1, or less where rows would otherwise be very long."""
    n_rows = count_rows(X)
    rows = np.linspace(0, n_rows - 1, min(n_rows, _SCALING_ROWS)).astype(int)
    if is_sparse(X):
        sample = X[rows]
    else:
        with seeded(0, "cpu"):  # a Dataset may draw random numbers
            (batch,) = BatchReader(X, "cpu", collation=collation).read([rows])
        sample = one_input(batch).double().flatten(1).numpy()
    scaling = fit_scaling(sample)
    scaling["scale"] /= min(math.sqrt(len(scaling["scale"])), _MAX_ROW_LENGTH)
    return scaling
