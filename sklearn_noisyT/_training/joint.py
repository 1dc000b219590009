"""(k)MEIDTM: a network and a transition head on its features, trained together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._checks.parameters import draw_seed
from .._hoc.head_input import INPUT_SIZE
from .._row_noise import RowNoise
from ..nn import ManifoldLoss, TransitionHead
from ..nn._losses import forward_losses
from ..nn._manifold import Affinity
from .batches import Source
from .lesson import Lesson
from .loop import Settings, Stage, Trainer, new_state
from .network import Network

_MIN_DISTILLED_SHARE = 0.5
_RATE_STIFFNESS = 2.0
_STEPS_AN_EPOCH = 40
_PRIMING_RATE, _PRIMING_EPOCHS = 0.02, 5
_HIDDEN_SIZE, _RANK = 64, 8
MAX_FULL_CLASSES = 30


@dataclass(frozen=True)
class HeadSettings:
    """A ManifoldTransitionEstimator's parameters."""

    lam: float
    graph: dict[str, Any]
    head: str
    alpha: float
    max_flip_rate: float

    def _sizes(self, n_classes: int) -> tuple[int | None, int | None]:
        """The hidden layer's size and the rank."""
        kind = self.head
        if kind == "auto":
            kind = "hidden" if n_classes <= MAX_FULL_CLASSES else "low_rank"
        return (_HIDDEN_SIZE if kind == "hidden" else None, _RANK if kind == "low_rank" else None)

    def build(self, n_features: int, start: np.ndarray) -> TransitionHead:
        return TransitionHead(n_features, start, *self._sizes(len(start)))

    def memory(self, n_features: int, n_classes: int, n_matrix_rows: int) -> int:
        """The bytes for training a head on so many rows of T(x) a step, roughly."""
        hidden_size, rank = self._sizes(n_classes)
        n_weights = n_classes**2 * (1 + (hidden_size or rank or n_features))
        # Adam's state, gradients and the best epoch; and what the backward pass keeps.
        return 32 * n_weights + 40 * n_matrix_rows * n_classes


def head_batch_size(n_rows: int) -> int:
    return int(np.clip(n_rows // _STEPS_AN_EPOCH, 64, 1024))


def head_training(n_rows: int, learning_rate: float, **settings: Any) -> Settings:
    return Settings(learning_rate, head_batch_size(n_rows), **settings)


def head_state(head: TransitionHead) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy() for name, value in head.state_dict().items()}


def restore_head(state: dict[str, np.ndarray]) -> TransitionHead:
    n_classes, n_features = state["shared"].shape
    width = len(state["body.0.weight"]) if "body.0.weight" in state else None
    sizes = (width, None) if "body.0.bias" in state else (None, width)
    with torch.random.fork_rng(devices=[]):
        head = TransitionHead(n_features, np.eye(n_classes), *sizes)
    head.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    return head.requires_grad_(False)


def distil(confidence: np.ndarray, classes: np.ndarray, max_flip_rate: float) -> np.ndarray:
    """Mark the rows whose top posterior exceeds (1 + rho) / 2, and each class's surer half."""
    order = np.lexsort((-confidence, classes))
    sizes = np.bincount(classes)
    rank = np.empty(len(order))
    rank[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return (confidence > (1 + max_flip_rate) / 2) | (rank < _MIN_DISTILLED_SHARE * sizes[classes])


def label_columns(log_rows: Tensor, labels: Tensor) -> Tensor:
    return log_rows.gather(2, labels[:, None, None].expand(-1, log_rows.shape[1], 1))[:, :, 0]


class JointModel(torch.nn.Module):
    """A network with a head that starts at T, on features standardised as they are now."""

    centre: Tensor
    scale: Tensor
    log_kept: Tensor

    def __init__(
        self, network: Network, features: Tensor, T: np.ndarray, settings: HeadSettings
    ) -> None:
        super().__init__()
        self.network, self.backbone, self.settings = network, network.module, settings
        self.head = settings.build(features.shape[1], T).to(features.device)
        self.manifold = ManifoldLoss(**settings.graph)
        self.register_buffer("log_kept", torch.nn.functional.logsigmoid(self.head.start.diagonal()))
        self.register_buffer("centre", features.mean(dim=0))
        self.register_buffer("scale", features.var(dim=0).sum().sqrt() / INPUT_SIZE + 1e-12)

    def log_matrices(self, features: Tensor) -> Tensor:
        return self.head.log_rows((features - self.centre) / self.scale)

    def losses(self, batch: Tensor, labels: Tensor, n_rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log probabilities, each row's risk, and the penalties of the objective."""
        logits, features = self.network.logits_and_features(batch)
        log_proba, log_matrices = logits.log_softmax(dim=1), self.log_matrices(features)
        penalty = self.settings.alpha * self.head.penalty() / n_rows
        # Only how often labels flip tells f(x) from T(x), so that is held near the global rate.
        kept = log_matrices.diagonal(dim1=1, dim2=2) - self.log_kept
        penalty = (
            penalty + _RATE_STIFFNESS * (kept.square() * log_proba.detach().exp()).sum(1).mean()
        )
        if self.settings.lam:
            penalty = penalty + self.settings.lam * self.manifold(
                log_matrices.exp(), features, labels
            )
        return log_proba, forward_losses(log_proba, label_columns(log_matrices, labels)), penalty

    def held_out_columns(self, lesson: Lesson) -> Tensor:
        features = lesson.predict(self.network, lesson.held_out, features=True)
        labels = lesson.tensor(lesson.labels[lesson.held_out])
        parts = zip(features.split(256), labels.split(256), strict=True)
        return torch.cat([label_columns(self.log_matrices(some), given) for some, given in parts])

    def stored(self) -> dict[str, Any]:
        scaling = {"centre": self.centre.cpu().numpy(), "scale": self.scale.item()}
        return {"head": head_state(self.head), **scaling}


def joint_memory(
    settings: HeadSettings, n_rows: int, batch_size: int, n_features: int, n_classes: int
) -> int:
    """The bytes that a head adds, roughly. It makes whole matrices, and gathers its neighbours'."""
    n_edges = Affinity(**settings.graph).n_edges if settings.lam else 0
    n_matrices = max(batch_size * (3 + n_edges) // 3, head_batch_size(n_rows))
    return settings.memory(n_features, n_classes, min(n_matrices, n_rows) * n_classes)


def prime_head(
    lesson: Lesson, model: JointModel, features: Tensor, rows: np.ndarray, noise: RowNoise
) -> None:
    """Fit the head alone to the estimator's posterior, on the fixed features of some rows.

    A head that is still constant would undo what the network has learnt through T(x).
    """

    def loss(batch: Tensor, some: np.ndarray) -> Tensor:
        columns = label_columns(model.log_matrices(batch), lesson.tensor(lesson.labels[rows[some]]))
        risks = -(lesson.tensor(noise.soft_labels(rows[some])) * columns).sum(dim=1)
        return risks.mean() + model.settings.alpha * model.head.penalty() / len(rows)

    def order(_epoch: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(rows))

    if noise.matrices is not None:
        source, state = (
            Source(features, str(features.device)),
            new_state(draw_seed(lesson.trainer.rng())),
        )
        trainer = Trainer(source, head_training(len(rows), _PRIMING_RATE), state)
        trainer.run(Stage("head", model.head, _PRIMING_EPOCHS, order, loss, dict))


def train_jointly(lesson: Lesson, model: JointModel, n_epochs: int, noise: RowNoise) -> None:
    """Each epoch, distil the confident rows, and minimise the whole objective on them."""
    shares = {}

    def order(_epoch: int, rng: np.random.Generator) -> np.ndarray:
        top = lesson.predict(model.network, lesson.training).softmax(dim=1).max(dim=1)
        kept = distil(
            top.values.cpu().numpy(), top.indices.cpu().numpy(), model.settings.max_flip_rate
        )
        shares["distilled_share"] = float(kept.mean())
        return lesson.order(lesson.training[kept], noise, rng)

    def loss(batch: Tensor, rows: np.ndarray) -> Tensor:
        _, risks, penalty = model.losses(
            batch, lesson.tensor(lesson.labels[rows]), len(lesson.training)
        )
        return lesson.mean(risks, rows) + penalty

    def report() -> dict[str, float]:
        if not len(lesson.held_out):
            return shares
        logits = lesson.predict(model.network, lesson.held_out)
        return shares | lesson.validate(logits, model.held_out_columns(lesson))

    lesson.trainer.run(Stage("joint", model, n_epochs, order, loss, report))
