"""The manifold paper's Algorithm 1 over fixed features, where the graphs can span all rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._backend import Array, like, to_host
from .._parallel import SERIAL, Workers
from ..nn import TransitionHead
from ..nn._losses import forward_losses, safe_log
from ..nn._manifold import Affinity, edge_penalty
from .joint import MAX_FULL_CLASSES, HeadSettings, distil, head_batch_size, label_columns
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


def head_memory(settings: HeadSettings, n_rows: int, n_features: int, n_classes: int) -> int:
    """The bytes that ``train_head`` needs, roughly, with its input."""
    n_listed = n_classes if n_classes <= MAX_FULL_CLASSES else _N_LIKELY
    n_matrix_rows = head_batch_size(n_rows) * (1 + _EDGES_A_STEP) * n_listed
    return 4 * n_rows * (n_features + 150) + settings.memory(n_features, n_classes, n_matrix_rows)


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
    head: TransitionHead, features: Array, labels: np.ndarray, classes: Any, workers: Workers
) -> np.ndarray:
    """The chance of each row's label under each of its listed ``classes``; None lists all."""
    n_classes = len(head.start)
    width = n_classes if classes is None else classes.shape[1]
    columns = np.empty((len(features), width), dtype=np.float32)
    for block in workers.blocks(len(features), width * n_classes, 2**22):
        listed = None if classes is None else like(classes[block], head.start)
        log_rows = head.log_rows(like(features[block], head.start), listed)
        columns[block] = to_host(label_columns(log_rows, like(labels[block], head.start)).exp())
    return columns


def head_matrices(
    head: TransitionHead, features: Array, workers: Workers = SERIAL, out: np.ndarray | None = None
) -> np.ndarray:
    matrices = np.empty((len(features), *head.start.shape)) if out is None else out
    for block in workers.through_host().blocks(len(features), head.start.numel(), 2**21):
        matrices[block] = to_host(head(like(features[block], head.start)))
    matrices /= matrices.sum(axis=2, keepdims=True)
    return matrices
