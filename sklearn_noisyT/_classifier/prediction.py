"""Running a fitted classifier's networks. Importing this loads torch."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._backend import Array, device_of, like, numpy_if_on_host
from .._checks.arrays import is_module
from .._checks.parameters import present_device, training_device
from .._layers import place_module
from .._parallel import torch_threads
from .._training.batches import Source
from .._training.joint import restore_head
from .._training.loop import seeded
from .._training.manifold import head_matrices
from .._training.network import Network


def _predictor(
    classifier: Any, module: torch.nn.Module, X: Any, features: bool
) -> Callable[[np.ndarray], torch.Tensor]:
    device = training_device(present_device(classifier.device), X)
    network = Network(place_module(module, device), classifier.feature_layer)
    source = Source(X, device, classifier._model["scaling"])

    def predict(rows: np.ndarray) -> torch.Tensor:
        with seeded(0, device), torch_threads(classifier.n_jobs):
            return network.predict(source, rows, classifier.batch_size, features)

    return predict


def network_proba(classifier: Any, X: Any) -> Callable[[slice], np.ndarray]:
    """Return a function from a block of rows to their probabilities."""
    modules = [classifier.module_, *filter(is_module, [classifier.peer_module_])]
    predictors = [_predictor(classifier, module, X, False) for module in modules]

    def proba(block: slice) -> np.ndarray:
        rows = np.arange(block.start, block.stop)
        logits = [predict(rows).cpu() for predict in predictors]
        return torch.stack(logits).double().softmax(dim=2).mean(dim=0).numpy()

    return proba


def noise_features(classifier: Any, X: Any) -> Callable[[np.ndarray], Array]:
    """Return a function from rows to the features that the noise model reads."""
    module, weights = classifier.module_, classifier._model["feature_weights"]
    if weights is not None:
        module = copy.deepcopy(module)
        module.load_state_dict(weights)
    predict = _predictor(classifier, module, X, True)
    return lambda rows: numpy_if_on_host(predict(rows))


def joint_matrices(stored: dict[str, Any], features: Array) -> np.ndarray:
    head = restore_head(stored["head"]).to(device_of(features) or "cpu")
    return head_matrices(head, (features - like(stored["centre"], features)) / stored["scale"])
