"""The orders in which a network and its noise model are trained."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .._backend import numpy_if_on_host
from .._manifold_estimator import ManifoldTransitionEstimator
from .._row_noise import RowNoise
from .._training.dividemix import train_dividemix
from .._training.joint import HeadSettings, JointModel, prime_head, train_jointly
from .._training.lesson import Lesson, train_corrected, warm_up
from .._training.loop import weights_of
from .._training.network import Network
from .transitions import NoiseSource, varies

_PRIMING_ROWS = 100_000


@dataclass
class Course:
    """One run of a recipe. Its last four fields are the result."""

    lesson: Lesson
    build: Callable[[], Network]
    source: NoiseSource
    embeddings: Any  # X, if the noise can be estimated on it
    correction: str
    anchor: float
    local_once: bool  # whether "once" takes a matrix for each row from the default estimator
    n_epochs: int
    n_warm_up: int
    networks: list[Network] = field(default_factory=list)
    T: np.ndarray | None = None
    head: dict[str, Any] | None = None
    # The first network's weights when it made the features that T(x) was estimated on.
    feature_weights: dict[str, Any] | None = None

    def start(self, warm: bool) -> Network:
        with self.lesson.trainer.seeded():
            network = self.build()
        self.networks.append(network)
        if warm:
            warm_up(self.lesson, network, self.n_warm_up)
        return network

    def features(self) -> Any:
        with self.lesson.trainer.seeded():
            features = self.lesson.predict(self.networks[0], None, features=True)
        return numpy_if_on_host(features)

    def estimate(self, on_features: bool, local: bool) -> RowNoise:
        """``local`` chooses for the default estimator."""
        return self._estimate(on_features, partial(self.source.estimate, local=local))

    def estimate_global(self, on_features: bool) -> RowNoise:
        return self._estimate(on_features, self.source.estimate_global)

    def _estimate(self, on_features: bool, fit: Callable[[Any], RowNoise]) -> RowNoise:
        source = self.source
        noise = fit(self.features() if on_features and source.fixed is None else self.embeddings)
        self.T, self.feature_weights = noise.T, None
        if on_features and source.fixed is None and varies(source.fitted):
            self.feature_weights = weights_of(self.networks[0].module)
        return noise

    def train(self, name: str, n_epochs: int, noise: RowNoise) -> None:
        anchor = 0 if noise.posterior is None else self.anchor
        train_corrected(
            self.lesson, name, self.networks[0], n_epochs, noise, self.correction, anchor
        )

    @property
    def needs_warm_up(self) -> bool:
        return self.embeddings is None and self.source.fixed is None

    @property
    def n_after_warm_up(self) -> int:
        return max(1, self.n_epochs - self.n_warm_up)

    def settle(self, noise: RowNoise) -> int:
        """Train each network through the estimate for a while, and return the epochs left.

        After the warm-up alone a network predicts the noisy label, which a free transition head
        would explain by calling the labels right, and a mixture model would not see through.
        """
        n_epochs = max(1, self.n_after_warm_up // 3)
        for network in self.networks:
            train_corrected(self.lesson, "settle", network, n_epochs, noise)
        return max(1, self.n_after_warm_up - n_epochs)

    @property
    def head_settings(self) -> HeadSettings:
        return (self.source.template or ManifoldTransitionEstimator())._head_settings()

    def joint_model(self, network: Network, noise: RowNoise) -> JointModel:
        rows = np.sort(self.lesson.trainer.rng().permutation(self.lesson.training)[:_PRIMING_ROWS])
        with self.lesson.trainer.seeded(self.networks.index(network)):
            features = self.lesson.predict(network, rows, features=True)
            model = JointModel(network, features, noise.T, self.head_settings)
        prime_head(self.lesson, model, features, rows, noise)
        return model


def once(course: Course) -> None:
    warm = course.needs_warm_up
    course.start(warm)
    noise = course.estimate(warm, course.local_once)
    course.train("train", course.n_after_warm_up if warm else course.n_epochs, noise)


def staged(course: Course) -> None:
    warm = course.needs_warm_up
    course.start(warm)
    n_epochs = course.n_after_warm_up if warm else course.n_epochs
    course.train("global", max(1, n_epochs // 3), course.estimate_global(warm))
    course.train("local", max(1, n_epochs - n_epochs // 3), course.estimate(True, local=True))


def joint(course: Course) -> None:
    network = course.start(warm=True)
    noise = course.estimate(course.embeddings is None, local=True)
    n_epochs = course.settle(noise)
    model = course.joint_model(network, noise)
    train_jointly(course.lesson, model, n_epochs, noise)
    course.head, course.feature_weights = model.stored(), None


def dividemix(course: Course) -> None:
    networks = [course.start(warm=True), course.start(warm=True)]
    noise = course.estimate(course.embeddings is None, local=True)
    n_epochs = course.settle(noise)
    joints = [
        course.joint_model(network, noise) for network in networks if course.source.can_learn_head
    ]
    train_dividemix(course.lesson, networks, joints, n_epochs, noise)
    if joints:
        course.head, course.feature_weights = joints[0].stored(), None


RECIPES = {"once": once, "staged": staged, "joint": joint, "dividemix": dividemix}
