"""The one training loop."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from .._inputs.parameters import draw_seed
from .._utils.devices import seeded
from .._utils.execution import ExecutionContext
from .._utils.typing import IntArray
from .batches import BatchReader, split_batches
from .checkpoint import save_checkpoint
from .items import Batch
from .uploads import TargetFunction, Targets, upload_targets

_RAMP_SHARE = 0.1  # of a stage, over which the learning rate rises from 0
_STEPS_BETWEEN_CHECKS = 20  # reading a loss makes the host wait for the GPU


@dataclass(frozen=True)
class LoopSettings:
    learning_rate: float
    batch_size: int
    weight_decay: float = 0.0
    noise_decay: float = 0.0  # the weight decay that is added, per unit of a stage's noise rate
    optimizer: str | Callable[[list[torch.nn.Parameter]], Optimizer] = "adamw"
    schedule: str | Callable[[Optimizer], LRScheduler] = "cosine"
    patience: int | None = None  # None turns early stopping off
    augment: Callable[[Batch], Batch] | None = None
    scales_loss: bool = False  # as float16 needs, lest small gradients vanish
    verbose: bool = False


@dataclass(frozen=True)
class Stage:
    """Some epochs of one objective."""

    name: str
    model: torch.nn.Module  # all that the stage changes
    n_epochs: int
    epoch_rows: Callable[[int, np.random.Generator], IntArray]  # an epoch's rows, in order
    targets: TargetFunction  # of any of those rows
    loss: Callable[[Any, Targets], Tensor]  # of a batch and its targets
    report: Callable[[], dict[str, float]] = dict  # after an epoch; "validation_loss" stops early
    is_peer: bool = False  # whether it trains the second of two networks alone
    noise_rate: float = 0.0  # the share of wrong labels, as far as it is known


def copy_weights(model: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}


def make_optimizer(model: torch.nn.Module, settings: LoopSettings) -> Optimizer:
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    if callable(settings.optimizer):
        return settings.optimizer(trained)
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(trained, lr=rate, weight_decay=decay, momentum=0.9)
    return torch.optim.AdamW(trained, lr=rate, weight_decay=decay)


def step_schedule(schedule: LRScheduler, loss: float) -> None:
    if isinstance(schedule, ReduceLROnPlateau):
        schedule.step(loss)
    else:
        schedule.step()


def _set_cosine_rate(optimizer: Optimizer, progress: float) -> None:
    """``progress`` runs from 0 to 1 over a stage."""
    share = min(1, progress / _RAMP_SHARE) * math.cos(math.pi / 2 * progress) ** 2
    for group in optimizer.param_groups:
        group["lr"] = group.setdefault("initial_lr", group["lr"]) * share


@dataclass
class Trainer:
    """Runs stages in turn. All chance comes from the seed, the stage and the epoch.

    So a run resumes by starting again: finished stages only load their weights, and what a recipe
    computes between stages comes out as it did before.
    """

    reader: BatchReader
    settings: LoopSettings
    state: dict[str, Any]  # see checkpoint.new_state
    checkpoint: Path | None = None
    n_stages_run: int = field(default=0, init=False)

    @property
    def history(self) -> list[dict[str, Any]]:
        return self.state["history"]

    def rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.state["seed"], self.n_stages_run, *keys])

    def seeded(self, *keys: int) -> AbstractContextManager[None]:
        return seeded(draw_seed(self.rng(*keys, 1)), self.reader.device)

    def run(self, stage: Stage) -> None:
        """Train the stage, unless the state has it already, and load its best weights."""
        finished = self.state["finished"]
        if self.n_stages_run == len(finished):
            finished.append(self._train(stage))
            self.state["current"] = None
        stage.model.load_state_dict(finished[self.n_stages_run])
        stage.model.eval().zero_grad()
        if self.checkpoint is None:
            finished[-1] = None
        self.n_stages_run += 1

    def finish(self) -> None:
        """Note in the checkpoint that the run has ended."""
        if self.checkpoint is not None and not self.state["is_finished"]:
            save_checkpoint(self.checkpoint, self.state | {"is_finished": True})

    def _train(self, stage: Stage) -> dict[str, Tensor]:
        settings = self.settings
        decay = settings.weight_decay + settings.noise_decay * stage.noise_rate
        optimizer = make_optimizer(stage.model, replace(settings, weight_decay=decay))
        scaler = GradScaler(enabled=settings.scales_loss)
        parts: dict[str, Any] = {"model": stage.model, "optimizer": optimizer, "scaler": scaler}
        if callable(settings.schedule):
            parts["schedule"] = settings.schedule(optimizer)
        current = self.state["current"] or {"epoch": 0, "least": math.inf, "waited": 0}
        for name, saved in current.get("parts", {}).items():
            if saved:  # a scaler that was not needed has saved nothing
                parts[name].load_state_dict(saved)

        epochs = range(current["epoch"], stage.n_epochs)
        context = ExecutionContext(verbose=settings.verbose)
        for epoch in context.progress(epochs, stage.name.capitalize()):
            if settings.patience is not None and current["waited"] >= settings.patience:
                break
            record = self._run_epoch(stage, epoch, optimizer, scaler)
            record |= {"is_peer": True} if stage.is_peer else {}
            self.history.append({"stage": stage.name, "epoch": epoch + 1, **record})
            if "schedule" in parts:
                loss = record.get("validation_loss", record["train_loss"])
                step_schedule(parts["schedule"], loss)

            current["epoch"] = epoch + 1
            if settings.patience is not None and "validation_loss" in record:
                current["waited"] += 1
                if record["validation_loss"] < current["least"]:
                    best = copy_weights(stage.model)
                    current.update(least=record["validation_loss"], waited=0, best=best)
            if self.checkpoint is not None:
                current["parts"] = {name: part.state_dict() for name, part in parts.items()}
                save_checkpoint(self.checkpoint, {**self.state, "current": current})
        return current.get("best") or copy_weights(stage.model)

    def _run_epoch(
        self, stage: Stage, epoch: int, optimizer: Optimizer, scaler: GradScaler
    ) -> dict[str, float]:
        """Train and validate, and return the epoch's figures."""
        with self.seeded(epoch):
            record = {"train_loss": self._train_epoch(stage, epoch, optimizer, scaler)}
            stage.model.eval()
            if math.isfinite(record["train_loss"]):
                with torch.no_grad():
                    record |= stage.report()
        if not all(map(math.isfinite, record.values())):
            raise FloatingPointError(
                f"The loss became NaN or infinite in epoch {epoch + 1} of stage {stage.name!r}. "
                "Lower learning_rate, scale X, or check the backbone and the augmentation."
            )
        return record

    def _train_epoch(
        self, stage: Stage, epoch: int, optimizer: Optimizer, scaler: GradScaler
    ) -> float:
        """Return the mean loss."""
        settings = self.settings
        batches = split_batches(stage.epoch_rows(epoch, self.rng(epoch)), settings.batch_size)
        stage.model.train()
        total = torch.zeros((), dtype=torch.float32, device=self.reader.device)
        all_targets = upload_targets(stage.targets, batches, self.reader.device)
        steps = zip(batches, self.reader.read(batches), all_targets, strict=True)
        for step, (rows, batch, targets) in enumerate(steps):
            if settings.schedule == "cosine":
                _set_cosine_rate(optimizer, (epoch + (step + 0.5) / len(batches)) / stage.n_epochs)
            if settings.augment is not None:
                batch = settings.augment(batch)
            loss = stage.loss(batch, targets)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            total += loss.detach() * len(rows)
            if step % _STEPS_BETWEEN_CHECKS == 0 and not total.isfinite():
                break
        return total.item() / sum(map(len, batches))
