"""Running a fitted classifier's networks. Importing this loads torch."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._checks.arrays import is_module
from .._checks.parameters import training_device
from .._layers import place_module
from .._parallel import torch_threads
from .._training.batches import Source
from .._training.joint import restore_head
from .._training.loop import seeded
from .._training.manifold import head_matrices
from .._training.network import Network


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
