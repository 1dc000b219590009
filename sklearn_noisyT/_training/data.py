"""What every stage trains and validates on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._model.row_noise import RowNoise
from .._utils.arrays import place
from .._utils.typing import Array, BoolArray, FloatArray, IntArray
from ..nn._functional import forward_losses, tag_log_proba
from .batches import BatchReader
from .network import Network
from .uploads import Targets

_SHARPNESSES = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
_MIN_VALIDATION_ROWS, _MAX_VALIDATION_ROWS = 20, 5000


def weighted_mean(losses: Tensor, targets: Targets) -> Tensor:
    """The losses are (n,), or with tags (n, L)."""
    return (losses.movedim(0, -1) * targets["weights"]).mean()


@dataclass(frozen=True)
class TrainingData:
    reader: BatchReader
    batch_size: int
    labels: IntArray  # (n,), or (n, L) with several tags a row
    n_classes: int
    sample_weight: FloatArray  # (n,), of mean 1
    train_rows: IntArray
    validation_rows: IntArray  # may be empty
    balanced: bool = False  # whether an epoch draws each class equally often
    is_verified: BoolArray | None = None  # (n,): whether ``labels`` has the row's true class

    @property
    def has_tags(self) -> bool:
        return self.labels.ndim == 2

    def log_proba(self, logits: Tensor) -> Tensor:
        return tag_log_proba(logits) if self.has_tags else logits.log_softmax(dim=1)

    def verified(self, rows: IntArray) -> BoolArray:
        """Mark which of the rows are verified."""
        return np.zeros(len(rows), bool) if self.is_verified is None else self.is_verified[rows]

    def noise_rate(self, noise: RowNoise) -> float:
        """Return roughly the share of wrong labels, with the labels' shares for the classes'."""
        if self.has_tags:  # whose decay does not follow the noise
            return 0.0
        kept = noise.transition.diagonal()[self.labels[self.train_rows]]
        return float(np.mean((1 - kept) * ~self.verified(self.train_rows)))

    def tensor(self, values: Array) -> Tensor:
        return place(values, self.reader.device)

    def label_tensor(self, rows: IntArray) -> Tensor:
        return self.tensor(self.labels[rows])

    def targets(self, rows: IntArray) -> dict[str, np.ndarray]:
        """Return what every stage's loss needs."""
        return {
            "labels": self.labels[rows],
            "weights": self.sample_weight[rows],
            "is_verified": self.verified(rows),
        }

    def logits(self, network: Network, rows: IntArray) -> Tensor:
        return network.predict(self.reader, rows, self.batch_size)

    def features(self, network: Network, rows: IntArray | None = None) -> Tensor:
        return network.predict(self.reader, rows, self.batch_size, features=True)

    def shuffle(self, rows: IntArray, noise: RowNoise, rng: np.random.Generator) -> IntArray:
        """Return an epoch's rows, in order."""
        if not self.balanced:
            return rng.permutation(rows)
        # By a class guessed without the row's label: drawing by the label would change the noise.
        classes = self.labels if noise.class_proba is None else noise.class_proba.argmax(axis=1)
        chances = 1 / np.bincount(classes[rows])[classes[rows]]
        return rng.choice(rows, len(rows), p=chances / chances.sum())

    def validate(self, logits: Tensor, log_columns: Tensor) -> dict[str, float]:
        """Score the validation rows' labels through the noise, with the logits' scale left free."""
        rows, mean_losses = self.validation_rows, []
        targets = {"weights": self.tensor(self.sample_weight[rows])}
        for sharpness in _SHARPNESSES:
            losses = forward_losses(self.log_proba(logits * sharpness), log_columns)
            mean_losses.append(weighted_mean(losses, targets))
        predicted = logits > 0 if self.has_tags else logits.argmax(dim=1)
        agrees = predicted == self.label_tensor(rows)
        return {
            "validation_loss": torch.stack(mean_losses).min().item(),
            "validation_accuracy": agrees.float().mean().item(),
        }


def split_validation(
    shuffled_groups: IntArray,
    sample_weight: FloatArray,
    fraction: float,
    is_verified: BoolArray | None = None,
) -> tuple[IntArray, IntArray]:
    """Return the training and the validation rows, by each row's randomly numbered group.

    Rows without weight are in neither. Verified rows are too few to spare, and are all trained on.
    """
    n_groups = shuffled_groups.max() + 1
    fraction = min(fraction, _MAX_VALIDATION_ROWS / len(shuffled_groups))
    is_held_out = shuffled_groups < max(int(n_groups * fraction), fraction > 0)
    if is_verified is not None:
        is_held_out &= ~is_verified
    has_weight = sample_weight > 0
    if has_weight[is_held_out].sum() < _MIN_VALIDATION_ROWS or not has_weight[~is_held_out].any():
        is_held_out[:] = False
    return np.flatnonzero(has_weight & ~is_held_out), np.flatnonzero(has_weight & is_held_out)
