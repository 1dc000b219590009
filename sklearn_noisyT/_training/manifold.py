"""The manifold paper's Algorithm 1 over fixed features, where the graphs can span all rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._parallel import row_blocks
from ..nn import TransitionHead
from ..nn._losses import forward_losses, safe_log
from ..nn._manifold import Affinity, edge_penalty
from .joint import MAX_FULL_CLASSES, HeadSettings, distil, label_columns
from .lesson import Lesson, warm_up
from .loop import Stage
from .network import Network

_EDGES_A_STEP = 2
_N_LIKELY = 4
_WARM_UP_EPOCHS = 10


def _likeliest(log_proba: Tensor) -> tuple[Tensor, Tensor | None]:
    """Among many classes, only the rows of T(x) for the likeliest few are worth computing."""
    if log_proba.shape[1] <= MAX_FULL_CLASSES:
        return log_proba, None
    top = log_proba.topk(_N_LIKELY)
    return top.values, top.indices


def train_head(
    lesson: Lesson,
    prepared: dict[str, Any],
    settings: HeadSettings,
    n_epochs: int,
    learn_classes: bool,
) -> TransitionHead:
    """Fit T(x) against the leave-one-out class scores, or together with a linear classifier."""
    trainer, tensor = lesson.trainer, lesson.tensor
    features, labels = trainer.source.X, tensor(lesson.labels)
    graph = Affinity(**settings.graph)
    neighbours = tensor(prepared["neighbours"][:, : graph.n_searched]).long()
    distances = tensor(prepared["distances"][:, : graph.n_searched])
    weights = graph.weights(distances, labels[neighbours] == labels[:, None])
    weights[torch.isin(neighbours[:, : graph.n_edges], tensor(lesson.held_out))] = 0
    with trainer.seeded():
        head = settings.build(features.shape[1], prepared["T"]).to(features.device)
        classifier = torch.nn.Linear(features.shape[1], lesson.n_classes).to(features.device)
    if learn_classes:
        warm_up(lesson, Network(classifier), _WARM_UP_EPOCHS)
    fixed = safe_log(tensor(prepared["class_proba"]))
    listed = None if prepared["listed"] is None else tensor(prepared["listed"])

    def classify(rows: Tensor) -> tuple[Tensor, Tensor | None]:
        if learn_classes:
            return _likeliest(classifier(features[rows]).log_softmax(dim=1))
        if listed is None:
            return _likeliest(fixed[rows])
        top = fixed[rows].topk(_N_LIKELY)
        return top.values, listed[rows].gather(1, top.indices)

    shares = {}

    @torch.no_grad()
    def order(_epoch: int, rng: np.random.Generator) -> np.ndarray:
        log_proba, classes = classify(tensor(lesson.training))
        best = log_proba.argmax(dim=1) if classes is None else classes[:, 0]
        confidence = log_proba.amax(dim=1).exp().cpu().numpy()
        kept = distil(confidence, best.cpu().numpy(), settings.max_flip_rate)
        shares["distilled_share"] = float(kept.mean())
        return rng.permutation(lesson.training[kept])

    def risks(rows: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        log_proba, classes = classify(rows)
        log_rows = head.log_rows(features[rows], classes)
        # A floor for the classes that were left out, one of which may be the true one.
        floor = torch.tensor(1e-3 / lesson.n_classes, device=rows.device).log()
        likelihood = -forward_losses(log_proba, label_columns(log_rows, labels[rows]))
        return -torch.logaddexp(likelihood, floor), log_rows, classes

    def loss(_batch: Tensor, batch_rows: np.ndarray) -> Tensor:
        rows = tensor(batch_rows)
        losses, log_rows, classes = risks(rows)
        total = losses.mean() + settings.alpha * head.penalty() / len(lesson.training)
        if not settings.lam:
            return total
        # A few of each row's edges, drawn afresh at each step: the expectation is the whole sum.
        edges = torch.randint(weights.shape[1], (len(rows), _EDGES_A_STEP), device=rows.device)
        ends = neighbours[rows].gather(1, edges).ravel()
        classes = None if classes is None else classes.repeat_interleave(_EDGES_A_STEP, dim=0)
        theirs = head.log_rows(features[ends], classes).exp().unflatten(0, edges.shape)
        drawn = weights[rows].gather(1, edges) * weights.shape[1] / _EDGES_A_STEP
        return total + settings.lam * edge_penalty(log_rows.exp(), theirs, drawn)

    def report() -> dict[str, float]:
        if not len(lesson.held_out):
            return shares
        losses = [risks(rows)[0] for rows in tensor(lesson.held_out).split(1024)]
        return shares | {"validation_loss": torch.cat(losses).mean().item()}

    model = torch.nn.ModuleList([head, classifier] if learn_classes else [head])
    trainer.run(Stage("manifold", model, n_epochs, order, loss, report))
    return head.requires_grad_(False)


def head_columns(
    head: TransitionHead, features: np.ndarray, labels: np.ndarray, classes: Any
) -> np.ndarray:
    """The chance of each row's label under each of its listed ``classes``; None lists all."""
    device, n_classes = head.start.device, len(head.start)
    width = n_classes if classes is None else classes.shape[1] * head.weight.shape[2]
    parts = []
    for block in row_blocks(len(features), width * n_classes, 2**22):
        listed = None if classes is None else torch.tensor(classes[block], device=device)
        log_rows = head.log_rows(torch.tensor(features[block], device=device), listed)
        parts.append(
            label_columns(log_rows, torch.tensor(labels[block], device=device)).exp().cpu().numpy()
        )
    return np.vstack(parts)


def head_matrices(head: TransitionHead, features: np.ndarray) -> np.ndarray:
    n_classes = len(head.start)
    matrices = np.empty((len(features), n_classes, n_classes))
    for block in row_blocks(len(features), n_classes**2, 2**21):
        matrices[block] = head(torch.tensor(features[block])).numpy()
    matrices /= matrices.sum(axis=2, keepdims=True)
    return matrices
