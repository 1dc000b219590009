"""Fitting and running torch backbones. Importing this loads torch."""

import copy
import hashlib
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from .._backend import to_host
from .._checks.arrays import is_dataset, is_module
from .._checks.parameters import training_device
from .._checks.warn import warn_caller
from .._copies import fingerprints
from .._layers import as_input, find_layer, place_module
from .._parallel import SERIAL, torch_threads
from .._scaling import fit_scaling
from .._training.batches import Source
from .._training.checkpoint import load_checkpoint
from .._training.joint import restore_head
from .._training.lesson import Lesson, hold_out
from .._training.loop import Settings, Trainer, new_state, seeded
from .._training.manifold import head_matrices
from .._training.network import Network
from .recipes import RECIPES, Course, once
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


def _shapes(layer: torch.nn.Module) -> list[Any]:
    weights = [w for w in layer.parameters(recurse=False) if not torch.nn.parameter.is_lazy(w)]
    numbers = {name: value for name, value in vars(layer).items() if name in ("p", "stride")}
    return [*((tuple(w.shape), w.requires_grad) for w in weights), numbers]


def _describe(value: Any) -> Any:
    """What tells one setting from another, in any process."""
    if hasattr(value, "get_params"):
        ignored = ("checkpoint_dir", "device", "n_jobs", "verbose", "memory")
        # Without the defaults, so that a new parameter does not orphan a checkpoint.
        defaults = inspect.signature(type(value)).parameters
        return [
            (name, _describe(setting))
            for name, setting in sorted(value.get_params(deep=False).items())
            if name not in ignored
            and repr(setting) != repr(getattr(defaults.get(name), "default", ...))
        ]
    if is_module(value):
        return [(name, type(part).__name__, _shapes(part)) for name, part in value.named_modules()]
    if callable(value):
        inner, keywords = getattr(value, "func", value), getattr(value, "keywords", {})
        name = getattr(inner, "__qualname__", type(inner).__name__)
        return name, [(key, _describe(setting)) for key, setting in keywords.items()]
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return np.asarray(to_host(value)).tolist() if hasattr(value, "shape") else value


def _open_checkpoint(
    classifier: Any, source: Source, per_row: tuple[Any, ...], seed: int
) -> tuple[Path | None, dict[str, Any]]:
    """Each combination of data and settings has a file of its own, so none replaces another's."""
    if classifier.checkpoint_dir is None:
        return None, new_state(seed)
    X, backbone = source.X, classifier.backbone
    with seeded(0, "cpu"):
        data = (
            Source(X, "cpu").first(32).float().numpy() if is_dataset(X) else fingerprints(X, SERIAL)
        )
    folder = Path(classifier.checkpoint_dir).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    # Bytes and text, which no library's pickle format can change.
    digest = hashlib.sha256(repr(_describe(classifier)).encode())
    for values in (data, *per_row):
        digest.update(values.astype("<f8").tobytes())
    path = folder / f"noisyt-{digest.hexdigest()[:16]}.pt"
    weights = backbone.parameters() if is_module(backbone) else ()
    start = sum(
        w.detach().double().abs().sum().item() for w in weights if not torch.nn.parameter.is_lazy(w)
    )
    state = load_checkpoint(path) or {**new_state(seed), "start": start}
    if not math.isclose(state["start"], start, rel_tol=1e-6):
        warn_caller(
            f"Resuming from {path}, whose run began with other weights than this backbone has. "
            "Delete it to start afresh."
        )
    return path, state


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
    path, state = _open_checkpoint(classifier, source, (noise.labels, weights, groups), seed)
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
        return _build(classifier, source, n_classes, classifier.recipe_ == "dividemix")

    embeddings = X if flat else None
    n_warm_up = classifier.warm_up_epochs or max(1, n_epochs // 4)
    course = Course(
        lesson,
        build,
        noise,
        embeddings,
        classifier.correction,
        classifier._anchor,
        n_epochs,
        n_warm_up,
    )
    with torch_threads(classifier.n_jobs):
        if classifier.recipe_ == "once":
            once(course, local=True if classifier.recipe == "auto" else None)
        else:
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


def _predictor(
    classifier: Any, module: torch.nn.Module, X: Any, features: bool
) -> Callable[[np.ndarray | None], torch.Tensor]:
    # What was trained on a GPU also runs where there is none.
    device = training_device(classifier.device, X) if _has_gpu() else "cpu"
    network = Network(place_module(module, device), classifier.feature_layer)
    source = Source(X, device, classifier._model["scaling"])

    def predict(rows: np.ndarray | None) -> torch.Tensor:
        with seeded(0, device), torch_threads(classifier.n_jobs):
            return network.predict(source, rows, classifier.batch_size, features).cpu()

    return predict


def _has_gpu() -> bool:
    return torch.cuda.is_available() or torch.backends.mps.is_available()


def network_proba(classifier: Any, X: Any) -> np.ndarray:
    modules = [classifier.module_, *filter(is_module, [classifier.peer_module_])]
    logits = [_predictor(classifier, module, X, False)(None) for module in modules]
    return torch.stack(logits).double().softmax(dim=2).mean(dim=0).numpy()


def noise_features(classifier: Any, X: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from rows to the features that the noise model reads."""
    module, weights = classifier.module_, classifier._model["feature_weights"]
    if weights is not None:
        module = copy.deepcopy(module)
        module.load_state_dict(weights)
    predict = _predictor(classifier, module, X, True)
    return lambda rows: predict(rows).numpy()


def joint_matrices(stored: dict[str, Any], features: np.ndarray) -> np.ndarray:
    return head_matrices(
        restore_head(stored["head"]), (features - stored["centre"]) / stored["scale"]
    )
