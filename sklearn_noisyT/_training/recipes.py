"""The orders in which a network and its noise model are trained."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from .._inputs.parameters import draw_seed
from .._model.row_noise import NoiseSource, RowNoise
from .._utils.arrays import numpy_if_on_host
from .._utils.typing import Matrix
from .corrected import corrected_stage, warm_up_stage
from .data import TrainingData
from .dividemix import DivideMix
from .joint import JointModel, StoredHead, joint_stage, pretrain_head
from .loop import Trainer, copy_weights
from .meidtm import ManifoldObjective
from .network import Network

_PRETRAINING_ROWS = 100_000


def _first_third(n_epochs: int) -> int:
    """Return the epochs of the first of two stages. A lone epoch goes to the second."""
    return min(max(1, n_epochs // 3), n_epochs - 1)


@dataclass(frozen=True)
class RecipeResult:
    networks: list[Network]
    noise: RowNoise  # the last estimate
    head: StoredHead | None = None  # T(x), if it was trained with the first network
    # Otherwise, if T(x) was estimated on that network's features: its weights at that time.
    feature_weights: dict[str, Tensor] | None = None


@dataclass(frozen=True)
class RecipeRun:
    """The settings of one fit, and the steps from which recipes are made."""

    trainer: Trainer
    data: TrainingData
    build_network: Callable[[], Network]
    source: NoiseSource
    embeddings: "Matrix | None"  # X, if the noise can be estimated on it
    objective: ManifoldObjective | None  # of a transition head, if one may be trained
    correction: str
    soft_label_weight: float
    prefer_local: bool  # whether "once" asks for a matrix for each row
    n_epochs: int
    n_warm_up_epochs: int

    @property
    def needs_features(self) -> bool:
        """Whether even the first estimate of the noise has to wait for a network's features."""
        return self.embeddings is None and not self.source.is_fixed

    def epochs_left(self, warmed_up: bool) -> int:
        return self.n_epochs - self.n_warm_up_epochs if warmed_up else self.n_epochs

    def start_network(self, warm_up: bool, is_peer: bool = False) -> Network:
        with self.trainer.seeded():
            network = self.build_network()
        if warm_up:
            stage = warm_up_stage(self.data, network, self.n_warm_up_epochs)
            self.trainer.run(replace(stage, is_peer=is_peer))
        return network

    def features(self, network: Network) -> Matrix:
        with self.trainer.seeded():
            return numpy_if_on_host(self.data.features(network))

    def first_features(self, network: Network) -> "Matrix | None":
        return self.features(network) if self.needs_features else self.embeddings

    def train(self, name: str, network: Network, n_epochs: int, noise: RowNoise) -> None:
        stage = corrected_stage(
            name, self.data, network, n_epochs, noise, self.correction, self.soft_label_weight
        )
        self.trainer.run(stage)

    def settle(self, networks: list[Network], noise: RowNoise) -> int:
        """Train each warmed-up network through the estimate for a while. Return the epochs left.

        After the warm-up alone a network predicts the noisy label, which a free transition head
        would explain by calling the labels right, and a mixture model would not see through.
        """
        n_left = self.epochs_left(warmed_up=True)
        n_epochs = _first_third(n_left)
        for index, network in enumerate(networks):
            stage = corrected_stage("settle", self.data, network, n_epochs, noise)
            self.trainer.run(replace(stage, is_peer=index > 0))
        return n_left - n_epochs

    def add_heads(self, networks: list[Network], noise: RowNoise) -> list[JointModel]:
        """Give each network a transition head that starts at the estimate, if heads are allowed."""
        if self.objective is None:
            return []
        rows = np.sort(self.trainer.rng().permutation(self.data.train_rows)[:_PRETRAINING_ROWS])
        models = []
        for index, network in enumerate(networks):
            with self.trainer.seeded(index):
                features = self.data.features(network, rows)
                model = JointModel(network, features, noise.transition, self.objective)
            if noise.matrices is not None:
                pretrain_head(
                    self.data, model, rows, features, noise, draw_seed(self.trainer.rng())
                )
            models.append(model)
        return models


def _feature_weights(
    network: Network, noise: RowNoise, on_features: bool
) -> dict[str, Tensor] | None:
    """Keep what T(x) needs to get the same features again, once the network has trained on."""
    return copy_weights(network.module) if on_features and noise.matrices is not None else None


def once(run: RecipeRun) -> RecipeResult:
    """Estimate the noise, and then train."""
    network = run.start_network(warm_up=run.needs_features)
    noise = run.source.estimate(run.first_features(network), prefer_local=run.prefer_local)
    weights = _feature_weights(network, noise, run.needs_features)
    run.train("train", network, run.epochs_left(run.needs_features), noise)
    return RecipeResult([network], noise, feature_weights=weights)


def staged(run: RecipeRun) -> RecipeResult:
    """Train through a global T, and then through T(x) from the new features, as HOC does."""
    network = run.start_network(warm_up=run.needs_features)
    n_epochs = run.epochs_left(run.needs_features)
    noise = run.source.estimate_global(run.first_features(network))
    run.train("global", network, _first_third(n_epochs), noise)
    del noise  # whose posterior would stay in memory during the next estimate

    on_features = not run.source.is_fixed
    noise = run.source.estimate(run.features(network) if on_features else None, prefer_local=True)
    weights = _feature_weights(network, noise, on_features)
    run.train("local", network, n_epochs - _first_third(n_epochs), noise)
    return RecipeResult([network], noise, feature_weights=weights)


def joint(run: RecipeRun) -> RecipeResult:
    """Train a transition head together with the network."""
    network = run.start_network(warm_up=True)
    noise = run.source.estimate(run.first_features(network), prefer_local=True)
    n_epochs = run.settle([network], noise)
    (model,) = run.add_heads([network], noise)
    run.trainer.run(joint_stage(run.data, model, n_epochs, noise))
    return RecipeResult([network], noise, head=model.stored())


def dividemix(run: RecipeRun) -> RecipeResult:
    """Train two networks by DivideMix, each with a transition head if heads are allowed."""
    networks = [run.start_network(warm_up=True), run.start_network(warm_up=True, is_peer=True)]
    noise = run.source.estimate(run.first_features(networks[0]), prefer_local=True)
    weights = _feature_weights(networks[0], noise, run.needs_features and run.objective is None)
    n_epochs = run.settle(networks, noise)
    models = run.add_heads(networks, noise)
    run.trainer.run(DivideMix(run.data, networks, models, n_epochs, noise).stage())
    return RecipeResult(networks, noise, models[0].stored() if models else None, weights)


RECIPES = {"once": once, "staged": staged, "joint": joint, "dividemix": dividemix}
