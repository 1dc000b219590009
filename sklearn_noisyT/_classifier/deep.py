"""Fitting torch backbones. Importing this loads torch."""

import copy
import math
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from .._checks.arrays import is_module
from .._checks.parameters import training_device
from .._layers import as_input, find_layer
from .._parallel import torch_threads
from .._scaling import fit_scaling
from .._training.batches import Source
from .._training.lesson import Lesson, hold_out
from .._training.loop import Settings, Trainer, seeded
from .._training.network import Network
from .memory import require_network_memory
from .recipes import RECIPES, Course
from .resuming import open_checkpoint
from .transitions import NoiseSource

_HIDDEN_SIZE, _DROPOUT = 256, 0.3
_MIN_EPOCHS, _MAX_EPOCHS, _MIN_STEPS = 12, 200, 1000
_WEIGHT_DECAY = {"adamw": 0.05, "sgd": 5e-4}
_LEARNING_RATE = {"adamw": 2e-3, "sgd": 0.05}


def _built_in(kind: str, n_features: int, n_classes: int) -> torch.nn.Module:
    if kind == "linear":
        return torch.nn.Linear(n_features, n_classes)
    return torch.nn.Sequential(
        torch.nn.Linear(n_features, _HIDDEN_SIZE),
        torch.nn.ReLU(),
        torch.nn.Dropout(_DROPOUT),
        torch.nn.Linear(_HIDDEN_SIZE, n_classes),
    )


def _build(classifier: Any, source: Source, n_classes: int, mixes: bool) -> Network:
    backbone, batch = classifier.backbone, source.first(1)
    if isinstance(backbone, str):
        module = _built_in(backbone, batch.numel(), n_classes)
    else:
        module = copy.deepcopy(
            backbone if is_module(backbone) else backbone(batch.numel(), n_classes)
        )
    if not is_module(module):
        raise ValueError(f"The backbone factory must return a torch module; got {module!r:.60}.")
    if mixes and not as_input(module, batch).is_floating_point():
        raise ValueError("recipe='dividemix' mixes inputs, so they can't be token indices.")
    find_layer(module, classifier.feature_layer)
    network = Network(module.to(source.device), classifier.feature_layer)
    network.check(source, n_classes)
    return network


def fit_network(
    classifier: Any,
    X: Any,
    noise: NoiseSource,
    weights: np.ndarray,
    groups: np.ndarray,
    flat: bool,
    seed: int,
) -> tuple[Course, dict[str, Any]]:
    """Run the classifier's recipe. Returns it, and the plain state that predictions need."""
    device, n_classes = training_device(classifier.device, X), len(noise.classes)
    scaling = None
    if isinstance(classifier.backbone, str):
        with seeded(0, "cpu"):
            whole = Source(X, "cpu")
            spread = np.linspace(0, len(whole) - 1, min(len(whole), 2000)).astype(int)
            sample = (
                X[spread]
                if sp.issparse(X)
                else next(whole.read([spread])).double().flatten(1).numpy()
            )
        scaling = fit_scaling(sample)
        scaling["scale"] /= min(math.sqrt(len(scaling["scale"])), 8)
    source = Source(X, device, scaling, max((classifier.n_jobs or 1) - 1, 0))
    path, state = open_checkpoint(classifier, source, (noise.labels, weights, groups), seed)
    noise.runtime["random_state"] = state["seed"]

    name = classifier.optimizer if isinstance(classifier.optimizer, str) else "adamw"
    settings = Settings(
        # Plain floats, as a checkpoint holds no NumPy scalars.
        learning_rate=float(classifier.learning_rate or _LEARNING_RATE[name]),
        batch_size=classifier.batch_size,
        weight_decay=_WEIGHT_DECAY[name] if classifier.alpha is None else float(classifier.alpha),
        optimizer=classifier.optimizer,
        schedule=classifier.schedule,
        patience=classifier.n_iter_no_change if classifier.early_stopping else None,
        augment=classifier.augment,
        mixed_precision="cuda" in device
        if classifier.mixed_precision is None
        else classifier.mixed_precision,
        verbose=bool(classifier.verbose),
    )
    folds = np.random.default_rng(state["seed"]).permutation(groups.max() + 1)[groups]
    parts = hold_out(folds, weights, classifier.validation_fraction * classifier.early_stopping)
    trainer = Trainer(source, settings, state, path)
    weights = weights / weights[weights > 0].mean()
    lesson = Lesson(trainer, noise.labels, n_classes, weights, *parts, classifier.balanced_batches)
    enough = math.ceil(_MIN_STEPS / math.ceil(len(source) / settings.batch_size))
    n_epochs = classifier.max_epochs or int(np.clip(enough, _MIN_EPOCHS, _MAX_EPOCHS))

    def build() -> Network:
        network = _build(classifier, source, n_classes, classifier.recipe_ == "dividemix")
        if not course.networks:
            require_network_memory(course, network, classifier.recipe_)
        return network

    embeddings = X if flat else None
    n_warm_up = classifier.warm_up_epochs or max(1, n_epochs // 4)
    course = Course(
        lesson,
        build,
        noise,
        embeddings,
        classifier.correction,
        classifier._anchor,
        classifier.recipe == "auto",
        n_epochs,
        n_warm_up,
    )
    with torch_threads(classifier.n_jobs):
        RECIPES[classifier.recipe_](course)
    return course, {
        "scaling": scaling,
        "head": course.head,
        "feature_weights": course.feature_weights,
    }


def takes_indices(classifier: Any, X: Any) -> bool:
    with seeded(0, "cpu"):
        batch, backbone = Source(X, "cpu").first(1), classifier.backbone
        if batch.is_floating_point():
            return False
        module = (
            backbone if is_module(backbone) else backbone(batch.numel(), len(classifier.classes_))
        )
    return is_module(module) and not as_input(module, batch).is_floating_point()
