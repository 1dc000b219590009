"""The manifold paper's Algorithm 1 over fixed features, where the graph can span all rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from array_api_compat import array_namespace
from torch import Tensor

from ..._estimate.estimate import Estimate
from ..._estimate.refined import ScoreSettings, estimate_refined
from ..._features.order import SampleOrder
from ..._features.projection import Projection, project
from ..._features.search import NeighborIndex
from ..._features.space import Rows
from ..._model.posterior import ClassPosterior
from ..._scores.reference import default_reference_size
from ..._training.batches import BatchReader
from ..._training.checkpoint import new_state
from ..._training.corrected import warm_up_stage
from ..._training.data import TrainingData, split_validation
from ..._training.linear.loss import LinearLoss
from ..._training.linear.solver import ROUGH, LinearSolver
from ..._training.loop import LoopSettings, Stage, Trainer, copy_weights
from ..._training.meidtm import INPUT_LENGTH, MAX_FULL_CLASSES, ManifoldObjective, head_batch_size
from ..._training.network import Network
from ..._training.uploads import Targets
from ..._utils.algebra import squared_norms
from ..._utils.arrays import place, to_dense, to_host
from ..._utils.devices import single_precision
from ..._utils.typing import Array, FloatArray, IntArray
from ...nn import TransitionHead
from ...nn._functional import forward_losses, label_columns, safe_log
from ...nn._manifold import edge_penalty

_SCORING_ROWS, _SCORING_ROWS_PER_CLASS = 20_000, 50
_SCORING_ALPHA = 0.1
_EDGES_PER_STEP = 1  # for each row; a second one costs a quarter more, and is no more accurate
# Among many classes, the rows of T(x) that are worth computing. Four take 1.6 times as long, and
# are no more accurate.
_N_LIKELY = 2
_PATIENCE = 2  # epochs without a lower held-out loss
_LIKELIHOOD_FLOOR = 1e-3  # over K; for the other classes, one of which may be the true one
_WARM_UP_EPOCHS = 10


@dataclass
class HeadInput:
    """The arrays describe the reference rows, which come first in the estimate's order."""

    estimate: Estimate  # the global one, for all rows
    projection: Projection  # from X to the head's input
    features: Array  # (n_reference, d)
    neighbors: Array  # (n_reference, k)
    squared_distances: Array  # (n_reference, k)
    # The coefficients and intercept of a linear classifier on the features, for ``score``.
    scoring_classifier: tuple[FloatArray, FloatArray]

    def to_host(self) -> "HeadInput":
        return replace(
            self,
            features=to_host(self.features),
            neighbors=to_host(self.neighbors),
            squared_distances=to_host(self.squared_distances),
        )


def prepare_head_input(
    rows: Rows, order: SampleOrder, settings: ScoreSettings, k: int, rng: np.random.Generator
) -> HeadInput:
    reference_size = default_reference_size(order.n_classes)
    estimate = estimate_refined(rows, order, settings, rng, reference_size)
    n_reference, points, projection = estimate.n_reference, estimate.points, estimate.projection
    assert points is not None and projection is not None and projection["components"] is not None

    features = project(rows.X, projection, order.indices[:n_reference], "Features")
    factor = INPUT_LENGTH / (float(squared_norms(features).mean()) ** 0.5 or 1.0)
    features *= factor
    scaled_projection = projection.copy()
    scaled_projection["components"] = projection["components"] * factor
    scaled_projection["offset"] = projection["offset"] * factor

    index = NeighborIndex.build(
        points, k, projection["metric"], settings.algorithm, rng, by_fold=order.by_fold
    )
    neighbors = index.query_own_points()
    by_rank = [squared_norms(points - points[column]) for column in neighbors.T]
    return HeadInput(
        estimate=replace(estimate, points=None, neighbors=None),
        projection=scaled_projection,
        features=features,
        neighbors=neighbors,
        squared_distances=array_namespace(points).column_stack(by_rank),
        scoring_classifier=_fit_scoring_classifier(features, estimate.posterior[:n_reference], rng),
    )


def _fit_scoring_classifier(
    features: Array, posterior: ClassPosterior, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Fit a linear classifier to the posterior of the first rows."""
    n_classes = posterior.candidates.n_classes
    soft_labels = posterior.candidates.to_matrix(posterior.proba)
    n_used = max(_SCORING_ROWS, _SCORING_ROWS_PER_CLASS * n_classes)
    weights = (np.arange(len(features)) < n_used).astype(float)
    loss = LinearLoss(n_classes, soft_labels=lambda rows: to_dense(soft_labels[rows]))
    solution = LinearSolver(features, weights, rng).fit(loss, _SCORING_ALPHA, 1.0, precision=ROUGH)
    return solution.coef, solution.intercept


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
        transition: FloatArray,
        head: TransitionHead,
        classifier: torch.nn.Module | None,
    ) -> None:
        self.data = data
        self.objective = objective
        self.head = head
        self.classifier = classifier
        self.features = data.tensor(inputs.features)
        self.labels = data.tensor(data.labels)
        self.log_by_label = safe_log(data.tensor(transition.T.astype(np.float32)))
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

    def _log_proba(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return (n, m) log probabilities, and their classes."""
        if self.classifier is None:
            log_proba = self.fixed_log_proba[rows]
        else:
            log_proba = self.classifier(self.features[rows]).log_softmax(dim=1)
        if self.classifier is None and self.fixed_classes is not None:
            return log_proba, self.fixed_classes[rows]
        return log_proba, torch.arange(self.data.n_classes, device=rows.device).expand_as(log_proba)

    def _classify(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """As ``_log_proba``, for the classes whose rows of T(x) are computed; None means all.

        Among many classes, those are the greatest terms of the label's likelihood under T.
        """
        log_proba, classes = self._log_proba(rows)
        if self.data.n_classes <= MAX_FULL_CLASSES:
            return log_proba, None
        log_terms = log_proba + self.log_by_label[self.labels[rows, None], classes]
        top = log_terms.topk(_N_LIKELY).indices
        return log_proba.gather(1, top), classes.gather(1, top)

    @torch.no_grad()
    def _distill(self, _epoch: int, rng: np.random.Generator) -> IntArray:
        log_proba, classes = self._log_proba(self.data.tensor(self.data.train_rows))
        likeliest = classes.gather(1, log_proba.argmax(dim=1, keepdim=True))[:, 0]
        confidence = log_proba.amax(dim=1).exp()
        is_kept = self.objective.distill(confidence.cpu().numpy(), likeliest.cpu().numpy())
        self.record["distilled_share"] = float(is_kept.mean())
        return rng.permutation(self.data.train_rows[is_kept])

    def _risks(self, log_proba: Tensor, log_columns: Tensor) -> Tensor:
        """Return the (n,) forward losses, from (n, m) ``log T(x_i)[c, label_i]``."""
        floor = log_proba.new_full((), math.log(_LIKELIHOOD_FLOOR / self.data.n_classes))
        return -torch.logaddexp(-forward_losses(log_proba, log_columns), floor)

    def _draw_edges(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (n, e) ends and weights of random edges, whose expected sum is that of all."""
        n_edges = self.edge_weights.shape[1]
        n_drawn = _EDGES_PER_STEP if self.objective.lam else 0
        edges = torch.randint(n_edges, (len(rows), n_drawn), device=rows.device)
        weights = self.edge_weights[rows].gather(1, edges) * n_edges / _EDGES_PER_STEP
        return self.neighbors[rows].gather(1, edges), weights

    def _loss(self, _batch: Tensor, targets: Targets) -> Tensor:
        """Return the objective without the L2 penalty, which the optimiser adds."""
        rows = targets["rows"]
        labels = self.labels[rows]
        log_proba, classes = self._classify(rows)
        ends, weights = self._draw_edges(rows)

        # One pass gives the same classes' rows of T(x) for each row and for its edges' ends.
        members = torch.column_stack([rows, ends])
        if classes is not None:
            classes = classes.repeat_interleave(members.shape[1], dim=0)
        logits = self.head._row_logits(self.features.index_select(0, members.ravel()), classes)
        (keeps, end_keeps), (flips, end_flips) = (
            part.unflatten(0, members.shape).split([1, ends.shape[1]], dim=1)
            for part in logits.probabilities()
        )
        keeps, flips = keeps.squeeze(1), flips.squeeze(1)

        is_label = logits.classes[:: members.shape[1]] == labels[:, None]
        columns = torch.where(is_label, keeps, label_columns(flips, labels))
        risk = self._risks(log_proba, safe_log(columns)).mean()
        manifold = edge_penalty(keeps, end_keeps, weights) + edge_penalty(flips, end_flips, weights)
        return risk + self.objective.lam * manifold

    @torch.no_grad()
    def validation_risks(self) -> Tensor:
        """Return the forward loss of each held-out row."""
        risks = []
        for rows in self.data.tensor(self.data.validation_rows).split(1024):
            log_proba, classes = self._classify(rows)
            logits = self.head._row_logits(self.features[rows], classes)
            risks.append(self._risks(log_proba, logits.log_columns(self.labels[rows])))
        return torch.cat(risks)

    def _report(self) -> dict[str, float]:
        if not len(self.data.validation_rows):
            return self.record
        return self.record | {"validation_loss": self.validation_risks().mean().item()}


def _train_or_keep_start(trainer: Trainer, training: _HeadTraining, n_epochs: int) -> None:
    """Keep the trained head if it lowers the held-out loss by more than one standard error.

    Otherwise go back to the start, which is the global T. Where the noise does not vary, a head
    memorises the labels, and a classifier that is corrected through it loses accuracy.
    """
    if len(training.data.validation_rows) < 2:
        trainer.run(training.stage(n_epochs))
        return
    start_weights, start_risks = copy_weights(training.head), training.validation_risks()
    trainer.run(training.stage(n_epochs))
    gains = start_risks - training.validation_risks()
    if gains.mean() <= gains.std() / math.sqrt(len(gains)):
        training.head.load_state_dict(start_weights)


def train_head(
    inputs: HeadInput,
    transition: FloatArray,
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
    n_classes, batch_size = inputs.estimate.order.n_classes, head_batch_size(n_rows)
    reader, weights = BatchReader(inputs.features, device), np.ones(n_rows)
    groups = inputs.estimate.order.groups
    shuffled_groups = np.arange(n_rows)  # as the rows are shuffled
    if groups is not None:
        shuffled_groups = np.random.default_rng(seed).permutation(groups.max() + 1)[groups[:n_rows]]
    split = split_validation(shuffled_groups, weights, validation_fraction)
    data = TrainingData(
        reader, batch_size, inputs.estimate.order.labels[:n_rows], n_classes, weights, *split
    )
    settings = LoopSettings(learning_rate, batch_size, patience=_PATIENCE, verbose=verbose)
    trainer = Trainer(reader, settings, new_state(seed))

    with trainer.seeded(), single_precision():
        head = objective.build_head(n_features, transition).to(device)
        classifier = torch.nn.Linear(n_features, n_classes).to(device) if learn_classes else None
    if classifier is not None:
        trainer.run(warm_up_stage(data, Network(classifier), _WARM_UP_EPOCHS))

    def make_optimizer(_: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        # Adam's weight decay is the gradient of the L2 penalty, at a fraction of autograd's cost.
        decay = objective.alpha / len(data.train_rows)
        groups = [{"params": head.parameters(), "weight_decay": decay}]
        groups += [] if classifier is None else [{"params": classifier.parameters()}]
        return torch.optim.Adam(groups, lr=learning_rate, fused=True)

    trainer.settings = replace(settings, optimizer=make_optimizer)
    # A step gathers the features of its rows and their neighbours, so its batch needs no columns.
    trainer.reader = replace(reader, X=inputs.features[:, :0])
    training = _HeadTraining(data, inputs, objective, transition, head, classifier)
    _train_or_keep_start(trainer, training, n_epochs)
    return head.requires_grad_(False), trainer.history
