"""The manifold paper's Algorithm 1 over fixed features, where the graph can span all rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._training.batches import BatchReader
from ..._training.checkpoint import new_state
from ..._training.corrected import warm_up_stage
from ..._training.data import TrainingData, split_validation
from ..._training.loop import LoopSettings, Stage, Trainer
from ..._training.meidtm import MAX_FULL_CLASSES, ManifoldObjective, head_batch_size
from ..._training.network import Network
from ..._training.uploads import Targets
from ..._utils.arrays import place
from ..._utils.torch_state import single_precision
from ..._utils.typing import IntArray
from ...nn import TransitionHead
from ...nn._functional import safe_log
from ...nn._manifold import edge_penalty
from .head_input import HeadInput

_EDGES_PER_STEP = 2
_N_LIKELY = 4  # among many classes, the rows of T(x) that are worth computing
_LIKELIHOOD_FLOOR = 1e-3  # over K; for the other classes, one of which may be the true one
_WARM_UP_EPOCHS = 10


def training_memory(
    objective: ManifoldObjective, n_rows: int, n_features: int, n_classes: int
) -> int:
    """Return the bytes that ``train_head`` needs, roughly, with its input."""
    n_computed = n_classes if n_classes <= MAX_FULL_CLASSES else _N_LIKELY
    n_matrix_rows = head_batch_size(n_rows) * (1 + _EDGES_PER_STEP) * n_computed
    input_bytes = 4 * n_rows * (n_features + 150)
    return input_bytes + objective.head_memory(n_features, n_classes, n_matrix_rows)


class _HeadTraining:
    """T(x) against the leave-one-out class probabilities, or against a ``classifier``'s."""

    def __init__(
        self,
        data: TrainingData,
        inputs: HeadInput,
        objective: ManifoldObjective,
        head: TransitionHead,
        classifier: torch.nn.Module | None,
    ) -> None:
        self.data = data
        self.objective = objective
        self.head = head
        self.classifier = classifier
        self.features = data.tensor(inputs.features)
        self.labels = data.tensor(data.labels)
        self.record: dict[str, float] = {}

        posterior = inputs.estimate.posterior[: len(data.labels)]
        class_proba = posterior.candidates.without_sampled(posterior.class_proba)
        self.fixed_log_proba = safe_log(data.tensor(class_proba))
        indices = posterior.candidates.indices
        self.fixed_classes = None if indices is None else data.tensor(indices)

        graph = objective.graph
        self.neighbors = data.tensor(inputs.neighbors[:, : graph.n_searched]).long()
        distances = data.tensor(inputs.squared_distances[:, : graph.n_searched])
        same_label = self.labels[self.neighbors] == self.labels[:, None]
        self.edge_weights = graph.weights(distances, same_label)
        ends = self.neighbors[:, : graph.n_edges]
        self.edge_weights[torch.isin(ends, data.tensor(data.validation_rows))] = 0

    def stage(self, n_epochs: int) -> Stage:
        model = torch.nn.ModuleList([self.head])
        if self.classifier is not None:
            model.append(self.classifier)
        steps = self._distill, lambda rows: {"rows": rows}, self._loss, self._report
        return Stage("manifold", model, n_epochs, *steps)

    def _classify(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return (n, m) log probabilities, and their classes, likeliest first; None means all."""
        if self.classifier is None:
            log_proba = self.fixed_log_proba[rows]
            classes = None if self.fixed_classes is None else self.fixed_classes[rows]
        else:
            log_proba, classes = self.classifier(self.features[rows]).log_softmax(dim=1), None
        if self.data.n_classes <= MAX_FULL_CLASSES:
            return log_proba, None
        top = log_proba.topk(_N_LIKELY)
        return top.values, top.indices if classes is None else classes.gather(1, top.indices)

    @torch.no_grad()
    def _distill(self, _epoch: int, rng: np.random.Generator) -> IntArray:
        log_proba, classes = self._classify(self.data.tensor(self.data.train_rows))
        likeliest = log_proba.argmax(dim=1) if classes is None else classes[:, 0]
        confidence = log_proba.amax(dim=1).exp()
        is_kept = self.objective.distill(confidence.cpu().numpy(), likeliest.cpu().numpy())
        self.record["distilled_share"] = float(is_kept.mean())
        return rng.permutation(self.data.train_rows[is_kept])

    def _risks(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the (n,) losses, the (n, m, K) rows of log T(x), and those rows' classes."""
        log_proba, classes = self._classify(rows)
        log_rows = self.head.log_rows(self.features[rows], classes)
        log_likelihood = -self.objective.risks(log_proba, log_rows, self.labels[rows])
        floor = log_likelihood.new_full((), _LIKELIHOOD_FLOOR / self.data.n_classes)
        return -torch.logaddexp(log_likelihood, floor.log()), log_rows, classes

    def _manifold_term(self, rows: Tensor, log_rows: Tensor, classes: Tensor | None) -> Tensor:
        """Draw a few of each row's edges. The expectation is the sum over all of them."""
        n_edges = self.edge_weights.shape[1]
        edges = torch.randint(n_edges, (len(rows), _EDGES_PER_STEP), device=rows.device)
        ends = self.neighbors[rows].gather(1, edges).ravel()
        if classes is not None:
            classes = classes.repeat_interleave(_EDGES_PER_STEP, dim=0)
        end_rows = self.head.log_rows(self.features[ends], classes).exp().unflatten(0, edges.shape)
        weights = self.edge_weights[rows].gather(1, edges) * n_edges / _EDGES_PER_STEP
        return edge_penalty(log_rows.exp(), end_rows, weights)

    def _loss(self, _batch: Tensor, targets: Targets) -> Tensor:
        rows = targets["rows"]
        risks, log_rows, classes = self._risks(rows)
        return risks.mean() + self.objective.penalty(
            self.head,
            len(self.data.train_rows),
            lambda: self._manifold_term(rows, log_rows, classes),
        )

    def _report(self) -> dict[str, float]:
        if not len(self.data.validation_rows):
            return self.record
        blocks = self.data.tensor(self.data.validation_rows).split(1024)
        risks = torch.cat([self._risks(rows)[0] for rows in blocks])
        return self.record | {"validation_loss": risks.mean().item()}


def train_head(
    inputs: HeadInput,
    objective: ManifoldObjective,
    *,
    learn_classes: bool,
    n_epochs: int,
    learning_rate: float,
    validation_fraction: float,
    device: str,
    seed: int,
    verbose: bool,
) -> tuple[TransitionHead, list[dict[str, Any]]]:
    """Return the head and the history. ``learn_classes`` trains a linear classifier with it."""
    # In the array's place, so that the features are held once.
    inputs.features = place(inputs.features, device)
    n_rows, n_features = inputs.features.shape
    n_classes, batch_size = inputs.order.n_classes, head_batch_size(n_rows)
    reader, weights = BatchReader(inputs.features, device), np.ones(n_rows)
    split = split_validation(np.arange(n_rows), weights, validation_fraction)
    data = TrainingData(
        reader, batch_size, inputs.order.labels[:n_rows], n_classes, weights, *split
    )
    settings = LoopSettings(learning_rate, batch_size, patience=n_epochs, verbose=verbose)
    trainer = Trainer(reader, settings, new_state(seed))

    with trainer.seeded(), single_precision():
        head = objective.build_head(n_features, inputs.transition).to(device)
        classifier = torch.nn.Linear(n_features, n_classes).to(device) if learn_classes else None
    if classifier is not None:
        trainer.run(warm_up_stage(data, Network(classifier), _WARM_UP_EPOCHS))
    trainer.run(_HeadTraining(data, inputs, objective, head, classifier).stage(n_epochs))
    return head.requires_grad_(False), trainer.history
