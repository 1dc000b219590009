"""Telling runs apart by what the user's code does, since its text can't show what it depends on."""

import copy
import hashlib
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from .._utils.devices import seeded
from .._utils.wrappers import unwrapped
from .batches import BatchReader, split_batches
from .items import tensors_of
from .loop import LoopSettings, make_optimizer, step_schedule
from .network import Network

_TOLERANCE = 1e-3  # a GPU, or another number of threads, rounds differently


class RunIdentity(TypedDict):
    """It is stored in checkpoints, so its keys stay."""

    digest: str  # of all that is exact
    logits: list[float]  # of the first rows, in a training step of the starting module
    gradients: list[float]  # the length of each parameter's, in that step


def is_same_run(first: RunIdentity, second: RunIdentity) -> bool:
    def are_close(one: list[float], other: list[float]) -> bool:
        return bool(np.linalg.norm(np.subtract(one, other)) <= _TOLERANCE * np.linalg.norm(one))

    return (
        first["digest"] == second["digest"]
        and are_close(first["logits"], second["logits"])
        and are_close(first["gradients"], second["gradients"])
    )


def identify_run(
    network: Network, reader: BatchReader, settings: LoopSettings, n_epochs: int, noise: str
) -> RunIdentity:
    """Run each of the user's functions under a fixed seed. ``noise`` describes the noise model.

    The network takes a training step's forward and backward pass, so it must be a spare one.
    """
    module, reader = network.module, replace(reader, n_processes=0)
    augment = copy.copy(settings.augment) or (lambda batch: batch)  # which may count its calls
    digest = hashlib.sha256()

    with _all_seeded(reader.device):
        rates = _optimization(module, settings, n_epochs)
        text = repr([noise, module, settings.augment, rates])
        digest.update(re.sub(r" at 0x[0-9a-fA-F]+", "", text).encode())
        for values in [*module.parameters(), *module.buffers()]:
            digest.update(_as_bytes(values))
        for batch in reader.read(split_batches(np.arange(len(reader)), settings.batch_size)):
            for values in tensors_of(augment(batch)):
                digest.update(_as_bytes(values))

        stepping = replace(network, module=unwrapped(module.train()), half_dtype=None)
        logits = stepping.logits(reader.first(min(settings.batch_size, 16)))
        (logits * torch.randn_like(logits)).sum().backward()
    gradients = [weights.grad for weights in module.parameters()]
    return RunIdentity(
        digest=digest.hexdigest(),
        logits=logits.flatten().tolist(),
        gradients=[0.0 if one is None else one.to_dense().norm().item() for one in gradients],
    )


def _as_bytes(values: Tensor) -> bytes:
    return values.detach().cpu().to_dense().double().numpy().tobytes()


def _optimization(module: torch.nn.Module, settings: LoopSettings, n_epochs: int) -> list[Any]:
    """Describe a user's optimiser in each epoch of the schedule. Ours are in the plain settings."""
    if not (callable(settings.optimizer) or callable(settings.schedule)):
        return []
    optimizer = make_optimizer(module, settings)

    def groups() -> list[dict[str, Any]]:
        return [group | {"params": len(group["params"])} for group in optimizer.param_groups]

    described: list[Any] = [type(optimizer).__name__, groups()]
    if callable(settings.schedule):
        schedule = settings.schedule(optimizer)
        described.append(type(schedule).__name__)
        optimizer.step()  # which changes nothing without gradients, but must come first
        with suppress(ValueError, IndexError):  # a schedule may end with the longest stage
            for _ in range(n_epochs):
                step_schedule(schedule, loss=1.0)
                described.append(groups())
    return described


@contextmanager
def _all_seeded(device: str) -> Iterator[None]:
    """An augmentation or a Dataset may also draw from Python's and NumPy's global generators."""
    with seeded(0, device):
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
