"""DivideMix (Li, Socher and Hoi, 2020), with a transition model in its supervised term."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from .._inputs.parameters import draw_seed
from .._model.row_noise import RowNoise
from .._utils.algebra import normalize_rows
from .._utils.typing import FloatArray, IntArray
from ..nn._functional import forward_losses, safe_log, soft_label_losses
from .calling import used_inputs
from .corrected import log_columns
from .data import TrainingData, weighted_mean
from .items import Batch, map_batch
from .joint import BatchLosses, JointModel
from .loop import Stage
from .network import Network
from .uploads import Targets

_TEMPERATURE = 0.5
_MIXUP_ALPHA = 4.0
_UNLABELED_WEIGHT = 25.0
_PRIOR_ROWS = 50_000


def clean_probability(losses: FloatArray, seed: int) -> FloatArray:
    """Return each row's chance of belonging to the lower of two Gaussians fitted to the losses."""
    values = ((losses - losses.min()) / (np.ptp(losses) + 1e-12))[:, None].astype(float)
    mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        mixture.fit(values)
    # Below the lower mean a wide upper component could win again.
    proba = mixture.predict_proba(np.maximum(values, mixture.means_.min()))
    return proba[:, mixture.means_.argmin()]


class DivideMix:
    """Two networks, each trained on the other's split into clean and noisy rows.

    ``joint_models`` holds each network with its transition head. Without any, the noise is fixed.
    """

    def __init__(
        self,
        data: TrainingData,
        networks: Sequence[Network],
        joint_models: Sequence[JointModel],
        n_epochs: int,
        noise: RowNoise,
    ) -> None:
        self.data = data
        self.networks = networks
        self.joint_models = joint_models
        self.n_epochs = n_epochs
        self.noise = noise
        class_sizes = noise.soft_labels(data.train_rows[:_PRIOR_ROWS]).sum(axis=0)
        self.prior = data.tensor(normalize_rows(class_sizes + 1))
        # These two are set at the start of each epoch.
        self.clean_proba = np.zeros((2, len(data.labels)), dtype=np.float32)
        self.progress = 0.0

    def stage(self) -> Stage:
        model = torch.nn.ModuleList(self.joint_models)
        if not self.joint_models:
            model.extend(network.module for network in self.networks)
        steps = self._start_epoch, self._targets, self._loss, self._report
        noise_rate = self.data.noise_rate(self.noise)
        return Stage("dividemix", model, self.n_epochs, *steps, noise_rate=noise_rate)

    def _start_epoch(self, epoch: int, rng: np.random.Generator) -> IntArray:
        data, rows = self.data, self.data.train_rows
        labels = data.label_tensor(rows)
        for index, network in enumerate(self.networks):
            losses = cross_entropy(data.logits(network, rows), labels, reduction="none")
            self.clean_proba[1 - index, rows] = clean_probability(
                losses.cpu().numpy(), draw_seed(rng)
            )
        self.clean_proba[:, rows[data.verified(rows)]] = 1
        self.progress = (epoch + 0.5) / self.n_epochs
        return data.shuffle(rows, self.noise, rng)

    def _targets(self, rows: IntArray) -> dict[str, np.ndarray]:
        targets = self.data.targets(rows) | {"clean_proba": self.clean_proba[:, rows].T}
        return targets if self.joint_models else targets | {"columns": self.noise.columns(rows)}

    def _loss(self, batch: Batch, targets: Targets) -> Tensor:
        supervised = [
            # A copy each, since a module may change its input in place.
            self._supervised_losses(index, map_batch(torch.clone, batch), targets)
            for index in (0, 1)
        ]
        probas = [losses.log_proba.detach().exp() for losses in supervised]
        loss = supervised[0].loss + supervised[1].loss
        for index in (0, 1):
            loss = loss + self._mixmatch_loss(index, batch, targets, probas)
        return loss

    def _supervised_losses(self, index: int, batch: Batch, targets: Targets) -> BatchLosses:
        """Return one network's loss through the noise, on the unmixed batch."""
        if self.joint_models:
            return self.joint_models[index].losses(self.data, batch, targets)
        log_proba = self.networks[index].logits(batch).log_softmax(dim=1)
        losses = forward_losses(log_proba, safe_log(targets["columns"]))
        return BatchLosses(log_proba, weighted_mean(losses, targets))

    def _mixmatch_loss(
        self, index: int, batch: Batch, targets: Targets, probas: Sequence[Tensor]
    ) -> Tensor:
        clean_proba = targets["clean_proba"][:, index, None]
        is_clean = clean_proba > 0.5

        # Refine the clean rows' labels, guess the others', and sharpen both.
        given = one_hot(targets["labels"], self.data.n_classes)
        refined = clean_proba * given + (1 - clean_proba) * probas[index]
        guessed = (probas[0] + probas[1]) / 2
        soft_labels = torch.where(is_clean, refined, guessed) ** (1 / _TEMPERATURE)
        soft_labels = soft_labels / soft_labels.sum(dim=1, keepdim=True)

        # MixUp, in which each row keeps the larger share.
        alpha = torch.tensor(_MIXUP_ALPHA, dtype=torch.float32)
        share = torch.distributions.Beta(alpha, alpha).sample().item()
        share = max(share, 1 - share)
        partners = torch.randperm(len(given), device=given.device)

        def mix(values: Tensor) -> Tensor:
            return share * values + (1 - share) * values[partners]

        network, soft_labels = self.networks[index], mix(soft_labels)
        logits = network.logits(map_batch(mix, used_inputs(network.module, batch)))

        proba = logits.softmax(dim=1)
        clean_losses = soft_label_losses(logits.log_softmax(dim=1), soft_labels)
        noisy_losses = (
            (proba - soft_labels).square().mean(dim=1) * _UNLABELED_WEIGHT * self.progress
        )
        # This keeps the predictions from collapsing onto few classes.
        prior_divergence = (self.prior * (self.prior.log() - safe_log(proba.mean(dim=0)))).sum()
        losses = torch.where(is_clean[:, 0], clean_losses, noisy_losses)
        return weighted_mean(losses, targets) + prior_divergence

    def _report(self) -> dict[str, float]:
        data, rows = self.data, self.data.validation_rows
        record = {"clean_share": float((self.clean_proba[:, data.train_rows] > 0.5).mean())}
        if not len(rows):
            return record
        first, second = (data.logits(network, rows).softmax(dim=1) for network in self.networks)
        if self.joint_models:
            columns = self.joint_models[0].validation_log_columns(data)
        else:
            columns = log_columns(data, self.noise, rows)
        return record | data.validate(safe_log(first + second), columns)
