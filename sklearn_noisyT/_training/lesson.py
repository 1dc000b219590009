"""What every recipe trains on, and the plain stage with a fixed noise model."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._backend import place
from .._row_noise import RowNoise
from ..nn._losses import forward_losses, reweighted_losses, safe_log
from .loop import Stage, Trainer
from .network import Network

_SHARPNESSES = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
_MIN_HELD_OUT, _MAX_HELD_OUT = 20, 5000


@dataclass(frozen=True)
class Lesson:
    trainer: Trainer
    labels: np.ndarray
    n_classes: int
    weights: np.ndarray  # of mean 1
    training: np.ndarray
    held_out: np.ndarray
    balanced: bool = False

    def tensor(self, values: np.ndarray | Tensor) -> Tensor:
        return place(values, self.trainer.source.device)

    def mean(self, losses: Tensor, rows: np.ndarray) -> Tensor:
        return (losses * self.tensor(self.weights[rows])).mean()

    def predict(self, network: Network, rows: np.ndarray | None, features: bool = False) -> Tensor:
        return network.predict(
            self.trainer.source, rows, self.trainer.settings.batch_size, features
        )

    def no_noise(self) -> RowNoise:
        return RowNoise(np.eye(self.n_classes), self.labels)

    def order(self, rows: np.ndarray, noise: RowNoise, rng: np.random.Generator) -> np.ndarray:
        if not self.balanced:
            return rng.permutation(rows)
        # By a class guessed without the row's label: drawing by the label would change the noise.
        classes = self.labels if noise.class_proba is None else noise.class_proba.argmax(axis=1)
        chances = 1 / np.bincount(classes[rows])[classes[rows]]
        return rng.choice(rows, len(rows), p=chances / chances.sum())

    def validate(self, logits: Tensor, log_columns: Tensor) -> dict[str, float]:
        """Score the held-out labels through the noise, with the logits' scale left free."""
        losses = [
            self.mean(forward_losses((logits * scale).log_softmax(1), log_columns), self.held_out)
            for scale in _SHARPNESSES
        ]
        agreement = logits.argmax(dim=1) == self.tensor(self.labels[self.held_out])
        return {
            "validation_loss": torch.stack(losses).min().item(),
            "validation_accuracy": agreement.float().mean().item(),
        }


def train_corrected(
    lesson: Lesson,
    name: str,
    network: Network,
    n_epochs: int,
    noise: RowNoise,
    correction: str = "forward",
    anchor: float = 0.0,
) -> None:
    """Train through a fixed noise model. ``anchor`` is the share of its posterior in the loss."""
    unmixed = noise.unmixed_labels() if correction == "backward" else None

    def log_columns(rows: np.ndarray) -> Tensor:
        return safe_log(lesson.tensor(noise.columns(rows)))

    def loss(batch: Tensor, rows: np.ndarray) -> Tensor:
        log_proba = network.logits(batch).log_softmax(dim=1)
        if unmixed is not None:
            losses = -(lesson.tensor(unmixed(rows)) * log_proba).sum(dim=1)
        elif correction == "reweight":
            target = lesson.tensor(lesson.labels[rows])
            losses = reweighted_losses(log_proba, log_columns(rows), target)
        elif correction == "none":
            losses = -log_proba.gather(1, lesson.tensor(lesson.labels[rows, None]))[:, 0]
        else:
            losses = forward_losses(log_proba, log_columns(rows))
        if anchor:
            soft = -(lesson.tensor(noise.soft_labels(rows)) * log_proba).sum(dim=1)
            losses = (1 - anchor) * losses + anchor * soft
        return lesson.mean(losses, rows)

    def report() -> dict[str, float]:
        rows = lesson.held_out
        return (
            lesson.validate(lesson.predict(network, rows), log_columns(rows)) if len(rows) else {}
        )

    def order(_epoch: int, rng: np.random.Generator) -> np.ndarray:
        return lesson.order(lesson.training, noise, rng)

    lesson.trainer.run(Stage(name, network.module, n_epochs, order, loss, report))


def warm_up(lesson: Lesson, network: Network, n_epochs: int) -> None:
    train_corrected(lesson, "warm-up", network, n_epochs, lesson.no_noise(), "none")


def hold_out(folds: np.ndarray, weights: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Split the weighted rows by their randomly numbered groups, into training and validation."""
    n_groups = folds.max() + 1
    held = folds < int(n_groups * min(share, _MAX_HELD_OUT / len(folds)))
    if np.count_nonzero(weights[held]) < _MIN_HELD_OUT or not weights[~held].any():
        held[:] = False
    return np.flatnonzero(~held & (weights > 0)), np.flatnonzero(held & (weights > 0))
