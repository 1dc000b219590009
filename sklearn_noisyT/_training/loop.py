"""The training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from .._checks.parameters import draw_seed
from .._parallel import Workers
from .batches import Source, split
from .checkpoint import save_checkpoint

_RAMP_SHARE = 0.1
_STEPS_BETWEEN_CHECKS = 20  # reading a loss makes the host wait for the GPU


@dataclass(frozen=True)
class Settings:
    learning_rate: float
    batch_size: int
    weight_decay: float = 0.0
    optimizer: Any = "adamw"
    schedule: Any = "cosine"
    patience: int | None = None
    augment: Callable[[Tensor], Tensor] | None = None
    mixed_precision: bool = False
    verbose: bool = False


@dataclass(frozen=True)
class Stage:
    name: str
    model: torch.nn.Module  # all that the stage changes
    n_epochs: int
    rows: Callable[[int, np.random.Generator], np.ndarray]  # of an epoch, in order
    loss: Callable[[Tensor, np.ndarray], Tensor]  # of a batch and its rows
    report: Callable[[], dict[str, float]]  # after an epoch; "validation_loss" stops early


@contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    """Seed torch for a while, and then give the caller's random state back."""
    gpus = [torch.device(device)] if device.startswith("cuda") else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def weights_of(model: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}


@dataclass
class Trainer:
    """Runs stages in turn. All chance comes from the seed, the stage and the epoch.

    So a run resumes by starting again: finished stages only load their weights, and what a recipe
    computes between stages comes out as it did before.
    """

    source: Source
    settings: Settings
    # "seed", "history", "finished" (the weights after each stage) and "current".
    state: dict[str, Any]
    checkpoint: Path | None = None
    n_stages_run: int = field(default=0, init=False)

    def rng(self, *place: int) -> np.random.Generator:
        return np.random.default_rng([self.state["seed"], self.n_stages_run, *place])

    def seeded(self, *place: int) -> Any:
        return seeded(draw_seed(self.rng(*place, 1)), self.source.device)

    def _optimizer(self, model: torch.nn.Module) -> Any:
        settings = self.settings
        trained = [weights for weights in model.parameters() if weights.requires_grad]
        rates: dict[str, Any] = {
            "lr": settings.learning_rate,
            "weight_decay": settings.weight_decay,
        }
        if settings.optimizer == "adamw":
            return torch.optim.AdamW(trained, **rates)
        if settings.optimizer == "sgd":
            return torch.optim.SGD(trained, momentum=0.9, **rates)
        return settings.optimizer(trained)

    def _half_type(self) -> torch.dtype | None:
        if not self.settings.mixed_precision:
            return None
        on_old_gpu = (
            "cuda" in self.source.device
            and torch.cuda.get_device_capability(self.source.device)[0] < 8
        )
        return torch.float16 if on_old_gpu else torch.bfloat16

    def _epoch(self, stage: Stage, epoch: int, optimizer: Any, scaler: Any) -> float:
        settings, half = self.settings, self._half_type()
        batches = split(stage.rows(epoch, self.rng(epoch)), settings.batch_size)
        stage.model.train()
        total = torch.zeros((), device=self.source.device)
        for step, (rows, batch) in enumerate(zip(batches, self.source.read(batches), strict=True)):
            if settings.schedule == "cosine":
                progress = (epoch + (step + 0.5) / len(batches)) / stage.n_epochs
                share = min(1, progress / _RAMP_SHARE) * math.cos(math.pi / 2 * progress) ** 2
                for group in optimizer.param_groups:
                    group["lr"] = group.setdefault("initial_lr", group["lr"]) * share
            if settings.augment is not None:
                batch = settings.augment(batch)
            with torch.autocast(torch.device(self.source.device).type, half, half is not None):
                loss = stage.loss(batch, rows)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            total += loss.detach() * len(rows)
            if step % _STEPS_BETWEEN_CHECKS == 0 and not total.isfinite():
                break
        return total.item() / sum(map(len, batches))

    def run(self, stage: Stage) -> None:
        finished = self.state["finished"]
        if self.n_stages_run == len(finished):
            finished.append(self._train(stage))
            self.state["current"] = None
        stage.model.load_state_dict(finished[self.n_stages_run])
        stage.model.eval().zero_grad()
        if self.checkpoint is None:
            finished[-1] = None
        self.n_stages_run += 1

    def _train(self, stage: Stage) -> dict[str, Tensor]:
        settings, history = self.settings, self.state["history"]
        parts = {"model": stage.model, "optimizer": self._optimizer(stage.model)}
        parts["scaler"] = torch.amp.GradScaler(enabled=self._half_type() == torch.float16)
        if callable(settings.schedule):
            parts["schedule"] = settings.schedule(parts["optimizer"])
        current = self.state["current"] or {"epoch": 0, "least": math.inf, "waited": 0}
        for name, saved in current.get("parts", {}).items():
            parts[name].load_state_dict(saved)

        epochs = range(current["epoch"], stage.n_epochs)
        for epoch in Workers(verbose=settings.verbose).progress(epochs, stage.name.capitalize()):
            if settings.patience is not None and current["waited"] >= settings.patience:
                break
            with self.seeded(epoch):
                record = {
                    "train_loss": self._epoch(stage, epoch, parts["optimizer"], parts["scaler"])
                }
                stage.model.eval()
                with torch.no_grad():
                    record |= stage.report() if math.isfinite(record["train_loss"]) else {}
            if not all(map(math.isfinite, record.values())):
                raise FloatingPointError(
                    f"The loss became NaN or infinite in epoch {epoch + 1} of stage "
                    f"{stage.name!r}. Lower learning_rate, scale X, or check the backbone and "
                    "the augmentation."
                )
            history.append({"stage": stage.name, "epoch": epoch + 1, **record})
            if schedule := parts.get("schedule"):
                watched = record.get("validation_loss", record["train_loss"])
                schedule.step(*([watched] if isinstance(schedule, ReduceLROnPlateau) else []))
            current["epoch"] = epoch + 1
            if settings.patience is not None and "validation_loss" in record:
                current["waited"] += 1
                if record["validation_loss"] < current["least"]:
                    current.update(
                        least=record["validation_loss"], waited=0, best=weights_of(stage.model)
                    )
            if self.checkpoint is not None:
                current["parts"] = {name: part.state_dict() for name, part in parts.items()}
                save_checkpoint(self.checkpoint, {**self.state, "current": current})
        return current.get("best") or weights_of(stage.model)


def new_state(seed: int) -> dict[str, Any]:
    return {"seed": seed, "history": [], "finished": [], "current": None}
