"""DivideMix (Li, Socher and Hoi, 2020), with a transition model in its supervised term."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor

from .._algebra import normalise_rows
from .._checks.parameters import draw_seed
from .._row_noise import RowNoise
from ..nn._losses import forward_losses, safe_log
from .joint import JointModel
from .lesson import Lesson
from .loop import Stage
from .network import Network

_TEMPERATURE = 0.5
_MIXUP_ALPHA = 4.0
_UNLABELLED_WEIGHT = 25.0


def clean_probability(losses: np.ndarray, seed: int) -> np.ndarray:
    """Each row's chance of belonging to the lower of two Gaussians fitted to the losses."""
    values = ((losses - losses.min()) / (np.ptp(losses) + 1e-12))[:, None].astype(float)
    mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        mixture.fit(values)
    # Below the lower mean a wide upper component could win again.
    return mixture.predict_proba(np.maximum(values, mixture.means_.min()))[
        :, mixture.means_.argmin()
    ]


def train_dividemix(
    lesson: Lesson,
    networks: Sequence[Network],
    joints: Sequence[JointModel],
    n_epochs: int,
    noise: RowNoise,
) -> None:
    """Train two networks, each on the other's split. Without ``joints``, the noise is fixed."""
    clean = np.zeros((2, len(lesson.labels)), dtype=np.float32)
    prior = lesson.tensor(
        normalise_rows(noise.soft_labels(lesson.training[:50_000]).sum(axis=0) + 1)
    )
    progress = {"ramp": 0.0}

    def order(epoch: int, rng: np.random.Generator) -> np.ndarray:
        labels = lesson.tensor(lesson.labels[lesson.training])
        for index, network in enumerate(networks):
            logits = lesson.predict(network, lesson.training)
            losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
            clean[1 - index, lesson.training] = clean_probability(
                losses.cpu().numpy(), draw_seed(rng)
            )
        progress["ramp"] = (epoch + 0.5) / n_epochs
        return lesson.order(lesson.training, noise, rng)

    def through_noise(index: int, batch: Tensor, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        if joints:
            labels = lesson.tensor(lesson.labels[rows])
            log_proba, risks, penalty = joints[index].losses(batch, labels, len(lesson.training))
            return log_proba.detach().exp(), lesson.mean(risks, rows) + penalty
        log_proba = networks[index].logits(batch).log_softmax(dim=1)
        risks = forward_losses(log_proba, safe_log(lesson.tensor(noise.columns(rows))))
        return log_proba.detach().exp(), lesson.mean(risks, rows)

    def mix_match(index: int, batch: Tensor, rows: np.ndarray, probas: Sequence[Tensor]) -> Tensor:
        trust = lesson.tensor(clean[index, rows, None])
        given = torch.nn.functional.one_hot(lesson.tensor(lesson.labels[rows]), lesson.n_classes)
        refined, guessed = trust * given + (1 - trust) * probas[index], (probas[0] + probas[1]) / 2
        targets = torch.where(trust > 0.5, refined, guessed) ** (1 / _TEMPERATURE)
        targets = targets / targets.sum(dim=1, keepdim=True)

        share = torch.distributions.Beta(_MIXUP_ALPHA, _MIXUP_ALPHA).sample().item()
        share, partners = max(share, 1 - share), torch.randperm(len(rows)).to(batch.device)
        targets = share * targets + (1 - share) * targets[partners]
        logits = networks[index].logits(share * batch + (1 - share) * batch[partners])
        proba = logits.softmax(dim=1)
        labelled = -(targets * logits.log_softmax(dim=1)).sum(dim=1)
        unlabelled = (proba - targets).square().mean(dim=1) * _UNLABELLED_WEIGHT * progress["ramp"]
        collapse = (prior * (prior.log() - safe_log(proba.mean(dim=0)))).sum()
        return lesson.mean(torch.where(trust[:, 0] > 0.5, labelled, unlabelled), rows) + collapse

    def loss(batch: Tensor, rows: np.ndarray) -> Tensor:
        probas, risks = zip(*(through_noise(index, batch, rows) for index in (0, 1)), strict=True)
        return sum(risks) + mix_match(0, batch, rows, probas) + mix_match(1, batch, rows, probas)

    def report() -> dict[str, float]:
        record = {"clean_share": float((clean[:, lesson.training] > 0.5).mean())}
        if not len(rows := lesson.held_out):
            return record
        first, second = (lesson.predict(network, rows).softmax(dim=1) for network in networks)
        columns = (
            joints[0].held_out_columns(lesson)
            if joints
            else safe_log(lesson.tensor(noise.columns(rows)))
        )
        return record | lesson.validate(safe_log(first + second), columns)

    model = torch.nn.ModuleList(joints or [network.module for network in networks])
    lesson.trainer.run(Stage("dividemix", model, n_epochs, order, loss, report))
