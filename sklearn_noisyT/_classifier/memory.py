"""Refusing, before any training, a classifier's fit that would run out of memory."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import TransitionEstimator
from .._checks.parameters import check_device
from .._checks.resources import require_memory
from .._linear import solver_memory, stored_a_row

if TYPE_CHECKING:
    from .._training.network import Network
    from .recipes import Course


def require_linear_memory(X: Any, n_classes: int) -> None:
    require_memory(
        solver_memory(X, n_classes),
        f"A linear backbone for {X.shape[1]:,} features and {n_classes:,} classes",
        "Use fewer features, as from TruncatedSVD.",
    )


def require_scikit_memory(X: Any, n_classes: int) -> None:
    """For our copy of X, and a posterior. What the backbone adds is unknown."""
    require_memory(
        X.shape[0] * (stored_a_row(X) * X.dtype.itemsize + 4 * n_classes),
        f"Holding {X.shape[0]:,} rows for a scikit-learn backbone",
        "Use backbone='linear' or 'mlp', which read X in batches.",
    )


def require_network_memory(course: "Course", network: "Network", recipe: str) -> None:
    """For all stages, of which the last may begin hours later. Activations are not counted."""
    from .._training.joint import joint_memory

    lesson, source = course.lesson, course.source
    data, n_classes = lesson.trainer.source, lesson.n_classes
    n_rows, n_networks = len(data), 2 if recipe == "dividemix" else 1
    n_weights = sum(weights.numel() for weights in network.module.parameters())
    n_trained = sum(w.numel() for w in network.module.parameters() if w.requires_grad)
    needed = n_networks * 4 * (n_weights + 3 * n_trained)
    advice = "Use a smaller backbone, or fewer rows."

    learns_head = recipe in ("joint", "dividemix") and source.can_learn_head
    reads_features = source.fixed is None and (course.embeddings is None or recipe == "staged")
    width = network.feature_width(data) if learns_head or reads_features else 0
    if reads_features:
        needed += 4 * n_rows * width
        estimator = source.estimator(local=True)
        if isinstance(estimator, TransitionEstimator):
            features = np.broadcast_to(np.float32(0), (n_rows, width))
            device = data.device if estimator.device == "auto" else check_device(estimator.device)
            estimator._check_parameters()
            estimator._require_fit_memory(features, n_classes, device)
    if recipe in ("joint", "dividemix"):
        needed += 8 * n_rows * n_classes
    if learns_head:
        sizes = n_rows, lesson.trainer.settings.batch_size, width, n_classes
        needed += n_networks * joint_memory(course.head_settings, *sizes)
        advice = "Lower batch_size, or with many classes use recipe='staged'."
    what = f"Training with recipe={recipe!r} on {n_rows:,} rows and {n_classes:,} classes"
    require_memory(0, what, advice, data.device, needed)
