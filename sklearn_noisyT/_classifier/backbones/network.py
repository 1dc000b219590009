"""A torch network as the backbone. Importing this loads torch."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import Module

from ..._model.row_noise import RowNoise
from ..._training.batches import BatchReader, one_input
from ..._training.calling import are_floats, count_inputs
from ..._training.checkpoint import new_state
from ..._training.data import TrainingData, split_validation
from ..._training.identity import RunIdentity, identify_run
from ..._training.items import Batch, Collation, as_dataset, count_values, tensors_of
from ..._training.joint import joint_memory, stored_head_matrices
from ..._training.loop import LoopSettings, Trainer
from ..._training.meidtm import ManifoldObjective
from ..._training.network import Network
from ..._training.precision import choose_half_dtype, with_single_weights
from ..._training.recipes import RECIPES, RecipeRun
from ..._training.scaling import Scaling, fit_scaling
from ..._utils.arrays import (
    count_rows,
    device_of,
    is_dataset,
    is_module,
    is_sparse,
    numpy_if_on_host,
    values_per_row,
)
from ..._utils.devices import (
    present_device,
    seeded,
    single_precision,
    torch_context,
    training_device,
)
from ..._utils.layers import as_input, copy_module, find_layer, place_module
from ..._utils.memory import require_memory
from ..._utils.messages import warn_caller
from ..._utils.typing import ArrayLike, FloatArray, IntArray, Matrix, RowFunction
from .base import Backbone, FitTask
from .resuming import describe_noise, open_checkpoint

_MIN_EPOCHS, _MAX_EPOCHS, _MIN_STEPS = 12, 200, 1000
_WEIGHT_DECAY = {"adamw": 0.05, "sgd": 5e-4}
_LEARNING_RATE = {"adamw": 4e-3, "sgd": 0.05}
# A network learns wrong labels one by one, and weight decay makes it forget them. This, times the
# noise rate, is the decay summed over the steps of a usual run. Chosen on held-out training images
# of Fashion-MNIST.
_NOISE_DECAY = 5000
_HIDDEN_SIZE, _DROPOUT = 256, 0.3
_SCALING_ROWS = 2000
_MAX_ROW_LENGTH = 8


@dataclass
class NetworkBackbone(Backbone):
    state_names = (
        "module_",
        "peer_module_",
        "history_",
        "n_iter_",
        "scaling",  # of a built-in network's input
        "head",  # see RecipeResult for these two
        "feature_weights",
        "n_inputs",  # see Collation
        "returns_proba",  # see Network for these two
        "pooling",
    )
    description = "a network"

    backbone: str | Module | Callable[[int, int], Module]
    correction: str
    alpha: float | None
    max_epochs: int | None
    warm_up_epochs: int | None
    batch_size: int
    learning_rate: float | None
    optimizer: Any
    schedule: Any
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    augment: Callable[[Batch], Batch] | None
    collate_fn: Callable[[list[Any]], Any] | None
    balanced_batches: bool
    feature_layer: str | None
    mixed_precision: bool | None
    checkpoint_dir: str | os.PathLike[str] | None
    device: Any
    n_jobs: int | None
    verbose: int

    def wrap_input(self, X: ArrayLike) -> ArrayLike:
        return as_dataset(X, has_collate_fn=self.collate_fn is not None)

    def check_input(self, X: ArrayLike) -> ArrayLike:
        """A Dataset, and the input of a user's module, stay as they are."""
        if is_dataset(X) or not isinstance(self.backbone, str):
            return X
        return super().check_input(X)

    def are_embeddings(self, X: ArrayLike, n_classes: int) -> bool:
        if is_dataset(X) or X.ndim != 2:
            return False
        if isinstance(self.backbone, str):
            return True
        with seeded(0, "cpu"):
            (batch,) = tensors_of(BatchReader(X, "cpu").first(1))
            if batch.is_floating_point():
                return True
            module = self._starting_module(batch.numel(), n_classes)
        return as_input(module, batch).is_floating_point()

    def fit(self, task: FitTask) -> RowNoise:
        with torch_context(self.n_jobs):
            return self._fit(task)

    def _fit(self, task: FitTask) -> RowNoise:
        self.n_inputs = self._count_inputs(task)
        collation, is_built_in = self._collation(), isinstance(self.backbone, str)
        self.scaling = fit_input_scaling(task.X, collation) if is_built_in else None
        device, n_loaders = training_device(self.device, task.X), max((self.n_jobs or 1) - 1, 0)
        reader = BatchReader(task.X, device, self.scaling, n_loaders, collation)
        path, state = None, new_state(task.seed)
        if self.checkpoint_dir is not None:
            on_host = BatchReader(task.X, "cpu", collation=collation)
            identity = self._identify_run(task, reader)
            path, state = open_checkpoint(self.checkpoint_dir, task, on_host, identity)
        self.pooling, self.returns_proba = state["pooling"], state["returns_proba"]
        # A resumed run keeps the seed with which it began.
        seed = state["seed"]
        task = replace(task, seed=seed, estimated_noise=task.estimated_noise.with_seed(seed))

        trainer = Trainer(reader, self._loop_settings(), state, path)
        result = RECIPES[task.recipe](self._recipe_run(task, trainer))
        trainer.finish()

        modules = [network.module.cpu() for network in result.networks]
        self.module_ = modules[0]
        self.peer_module_ = modules[1] if len(modules) > 1 else None
        self.head = result.head
        self.feature_weights = result.feature_weights
        self.history_ = trainer.history
        self.n_iter_ = sum(not record.get("is_peer") for record in self.history_)
        return result.noise

    def _identify_run(self, task: FitTask, reader: BatchReader) -> RunIdentity:
        self.pooling = self.returns_proba = None
        with seeded(0, reader.device):
            network = self._build_network(task, reader)
        n_epochs = self._count_epochs(len(task.labels))
        return identify_run(network, reader, self._loop_settings(), n_epochs, describe_noise(task))

    def _collation(self) -> Collation:
        return Collation(self.collate_fn, self.n_inputs)

    def _network(self, module: Module) -> Network:
        return Network(module, self.feature_layer, bool(self.returns_proba), self.pooling)

    def _count_inputs(self, task: FitTask) -> int:
        """Return how many leading elements of a Dataset's tuples the module gets."""
        if not is_dataset(task.X) or isinstance(self.backbone, str):
            return 1
        with seeded(0, "cpu"):
            item = self.collate_fn([task.X[0]]) if self.collate_fn else task.X[0]
            if not isinstance(item, tuple | list) or len(item) < 2:
                return 1
            if len(item) == 2 and count_values(item[1]) == 1 and not is_module(self.backbone):
                return 1  # and the factory is spared a call
            module = self._starting_module(count_values(item[0]), task.n_classes)
        n_inputs = count_inputs(module, item)
        if not self.collate_fn and (task.label_position or n_inputs) < n_inputs:
            raise ValueError(
                f"The backbone takes {n_inputs} inputs, of which one would be taken for the label. "
                "Pass y."
            )
        return n_inputs

    def _count_epochs(self, n_rows: int) -> int:
        """Return the epochs of all stages together."""
        enough = math.ceil(_MIN_STEPS / math.ceil(n_rows / self.batch_size))
        usual = max(int(np.clip(enough, _MIN_EPOCHS, _MAX_EPOCHS)), (self.warm_up_epochs or 0) + 1)
        return self.max_epochs or usual

    def _count_warm_up_epochs(self, n_epochs: int) -> int:
        if (self.warm_up_epochs or 0) >= n_epochs:
            warn_caller(f"warm_up_epochs was cut to {n_epochs - 1}, as max_epochs includes it.")
        return min(self.warm_up_epochs or max(1, n_epochs // 4), n_epochs - 1)

    def _loop_settings(self) -> LoopSettings:
        name = self.optimizer if isinstance(self.optimizer, str) else "adamw"
        return LoopSettings(
            # Plain floats, as a checkpoint holds no NumPy scalars.
            learning_rate=float(self.learning_rate or _LEARNING_RATE[name]),
            weight_decay=_WEIGHT_DECAY[name] if self.alpha is None else float(self.alpha),
            batch_size=self.batch_size,
            optimizer=self.optimizer,
            schedule=self.schedule,
            patience=self.n_iter_no_change if self.early_stopping else None,
            augment=self.augment,
            verbose=bool(self.verbose),
        )

    def _noise_decay(self, task: FitTask, module: Module, batch: Batch) -> float:
        # Whoever sets the learning rate may be fine-tuning weights that must not decay.
        is_default = self.optimizer == "adamw" and self.alpha is None and self.learning_rate is None
        # On embeddings it gained nothing, and on token indices it lost accuracy.
        has_positions = any(values.ndim > 2 for values in tensors_of(batch))
        if not (is_default and has_positions and are_floats(module, batch)):
            return 0.0
        return _NOISE_DECAY / max(_MIN_STEPS, _MIN_EPOCHS * len(task.labels) / self.batch_size)

    def _training_data(self, task: FitTask, reader: BatchReader) -> TrainingData:
        weights = task.sample_weight
        shuffled = np.random.default_rng(task.seed).permutation(task.groups.max() + 1)
        fraction = self.validation_fraction if self.early_stopping else 0
        train_rows, validation_rows = split_validation(
            shuffled[task.groups], weights, fraction, task.is_verified
        )
        return TrainingData(
            reader=reader,
            batch_size=self.batch_size,
            labels=task.labels,
            n_classes=task.n_classes,
            sample_weight=weights / weights[weights > 0].mean(),
            train_rows=train_rows,
            validation_rows=validation_rows,
            balanced=self.balanced_batches,
            is_verified=task.is_verified,
        )

    def _recipe_run(self, task: FitTask, trainer: Trainer) -> RecipeRun:
        data = self._training_data(task, trainer.reader)
        n_epochs = self._count_epochs(len(task.labels))

        objective = None
        if task.recipe in ("joint", "dividemix") and task.given_noise is None:
            manifold = task.estimated_noise.manifold_estimator()
            objective = None if manifold is None else ManifoldObjective.from_estimator(manifold)
        is_checked = False

        def build_network() -> Network:
            nonlocal is_checked
            network = self._build_network(task, trainer.reader)
            if not is_checked:
                check_network_fit(task, data, network, objective)
                trainer.settings = replace(
                    trainer.settings,
                    noise_decay=self._noise_decay(task, network.module, trainer.reader.first(1)),
                    scales_loss=network.half_dtype == torch.float16,
                )
                is_checked = True
            return network

        return RecipeRun(
            trainer=trainer,
            data=data,
            build_network=build_network,
            source=task.source,
            embeddings=task.embeddings,
            objective=objective,
            correction=self.correction,
            soft_label_weight=task.soft_label_weight,
            prefer_local=task.prefer_local,
            n_epochs=n_epochs,
            n_warm_up_epochs=self._count_warm_up_epochs(n_epochs),
        )

    def _starting_module(self, n_features: int, n_classes: int) -> Module:
        """Return the module, which may be the user's own, and so must not be changed."""
        if isinstance(self.backbone, str):
            return built_in_module(self.backbone, n_features, n_classes)
        module = self.backbone if is_module(self.backbone) else self.backbone(n_features, n_classes)
        if not is_module(module):
            raise ValueError(
                f"The backbone factory must return a torch module; got {module!r:.60}."
            )
        return module

    def _build_network(self, task: FitTask, reader: BatchReader) -> Network:
        batch = reader.first(1)
        module = self._starting_module(tensors_of(batch)[0].numel(), task.n_classes)
        module = with_single_weights(copy_module(module))
        if not are_floats(module, batch) and task.recipe == "dividemix":
            raise ValueError(
                "recipe='dividemix' averages pairs of inputs (MixUp), so they can't be token "
                "indices or masks. Use recipe='staged' or 'joint'."
            )
        find_layer(module, self.feature_layer)
        network = self._network(module.to(reader.device))
        network.check(reader, task.n_classes)
        if task.has_tags:
            network.refuse_probabilities(reader)
        elif self.returns_proba is None:
            network = network.noticing_softmax(reader)
            self.returns_proba = network.returns_proba
        half_dtype = choose_half_dtype(self.mixed_precision, module, reader, self.batch_size)
        return replace(network, half_dtype=half_dtype)

    def _predictor(
        self, module: Module, X: ArrayLike, *, features: bool
    ) -> Callable[[IntArray], Tensor]:
        device = training_device(present_device(self.device), X)
        network = self._network(place_module(module, device))
        reader = BatchReader(X, device, self.scaling, collation=self._collation())

        def predict(rows: IntArray) -> Tensor:
            with seeded(0, device), torch_context(self.n_jobs):
                return network.predict(reader, rows, self.batch_size, features)

        return predict

    def proba_function(
        self, X: ArrayLike, n_classes: int, has_tags: bool
    ) -> Callable[[slice], FloatArray]:
        modules = [module for module in (self.module_, self.peer_module_) if module is not None]
        predictors = [self._predictor(module, X, features=False) for module in modules]

        def proba(block: slice) -> FloatArray:
            rows = np.arange(block.start, block.stop)
            logits = torch.stack([predict(rows).cpu() for predict in predictors])
            proba = logits.double().sigmoid() if has_tags else logits.double().softmax(dim=2)
            return proba.mean(dim=0).numpy()

        return proba

    def matrix_function(self, X: ArrayLike) -> RowFunction | None:
        if (head := self.head) is None:
            return None
        features = self.feature_function(X)
        assert features is not None
        return lambda rows: stored_head_matrices(head, features(rows))

    def feature_function(self, X: ArrayLike) -> Callable[[IntArray], Matrix] | None:
        if self.head is None and self.feature_weights is None:
            return None
        module = self.module_
        if self.feature_weights is not None:
            module = copy_module(module)
            module.load_state_dict(self.feature_weights)
        predict = self._predictor(module, X, features=True)
        return lambda rows: numpy_if_on_host(predict(rows))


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


def check_network_fit(
    task: FitTask, data: TrainingData, network: Network, objective: ManifoldObjective | None
) -> None:
    """Check all stages, of which the last may begin hours later. Activations are not counted."""
    n_rows, n_classes, device = len(task.labels), task.n_classes, data.reader.device
    n_networks = 2 if task.recipe == "dividemix" else 1
    parameters = list(network.module.parameters())
    n_weights = sum(weights.numel() for weights in parameters)
    n_trained = sum(weights.numel() for weights in parameters if weights.requires_grad)
    n_bytes = n_networks * 4 * (n_weights + 3 * n_trained)  # with gradients and Adam's two moments
    advice = "Use a smaller backbone, or fewer rows."

    if task.given_noise is None:
        if task.embeddings is None or task.recipe == "staged":
            n_features = network.feature_width(data.reader)
            n_bytes += 4 * n_rows * n_features
            task.estimated_noise.check_fit(n_features, device)
        else:
            on_device = device_of(task.embeddings) or "cpu"
            task.estimated_noise.check_fit(values_per_row(task.embeddings), on_device)
    if task.recipe in ("joint", "dividemix"):
        n_bytes += 8 * n_rows * n_classes
    if objective is not None:
        sizes = n_rows, data.batch_size, network.feature_width(data.reader), n_classes
        n_bytes += n_networks * joint_memory(objective, *sizes)
        advice = "Lower batch_size, or with many classes use recipe='staged'."
    what = f"Training with recipe={task.recipe!r} on {n_rows:,} rows and {n_classes:,} classes"
    require_memory(0, what, advice, device, n_bytes)
