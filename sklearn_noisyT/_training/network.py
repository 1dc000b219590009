"""Running a backbone, for its logits and for the features that they are made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._utils.layers import as_input, find_layer, first_tensor, pool
from .._utils.typing import IntArray
from .batches import BatchReader, split_batches

_HEAD_LAYERS = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


@dataclass(frozen=True)
class Network:
    module: torch.nn.Module
    feature_layer: str | None = None

    def logits(self, batch: Tensor) -> Tensor:
        return first_tensor(self.module(as_input(self.module, batch))).float()

    def logits_and_features(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """Features are the named layer's output, or the input of the last linear layer to run."""
        seen: list[Tensor] = []

        def keep_input(_layer: Any, inputs: Any) -> None:
            seen[:] = inputs[:1]

        def keep_output(_layer: Any, _inputs: Any, output: Any) -> None:
            seen[:] = [first_tensor(output).clone()]  # the next layer may work in place

        if self.feature_layer is None:
            layers = [part for part in self.module.modules() if isinstance(part, _HEAD_LAYERS)]
            hooks = [layer.register_forward_pre_hook(keep_input) for layer in layers]
        else:
            hooks = [find_layer(self.module, self.feature_layer).register_forward_hook(keep_output)]
        try:
            logits = self.logits(batch)
        finally:
            for hook in hooks:
                hook.remove()
        if not seen or len(seen[0]) != len(batch):
            raise ValueError(
                "No features were found in the backbone. Set feature_layer to the name, from "
                "named_modules(), of a layer that runs and puts out one row for each input."
            )
        return logits, pool(seen[0].float(), "auto")

    def check(self, reader: BatchReader, n_classes: int) -> None:
        """Run two rows, which also gives lazy layers their shapes."""
        batch = reader.first(2)
        try:
            with torch.no_grad():
                self.module.eval()
                shape = tuple(self.logits(batch).shape)
        except RuntimeError as error:
            raise ValueError(
                f"The backbone fails on a batch of shape {tuple(batch.shape)}: {error}"
            ) from error
        if shape != (len(batch), n_classes):
            raise ValueError(
                f"The backbone must return one logit for each of the {n_classes} classes, but for "
                f"{len(batch)} rows its output has shape {shape}."
            )
        if not any(weights.requires_grad for weights in self.module.parameters()):
            raise ValueError("The backbone has no trainable parameters.")

    def feature_width(self, reader: BatchReader) -> int:
        return self.predict(reader, np.arange(min(2, len(reader))), 2, features=True).shape[1]

    @torch.no_grad()
    def predict(
        self, reader: BatchReader, rows: IntArray | None, batch_size: int, features: bool = False
    ) -> Tensor:
        """Return the logits, or the features, of some rows or of all."""
        self.module.eval()
        batches = split_batches(np.arange(len(reader)) if rows is None else rows, batch_size)
        result, start = torch.empty(0), 0
        for batch in reader.read(batches):
            values = self.logits_and_features(batch)[1] if features else self.logits(batch)
            if not start:
                # Filled in place: joining the batches would hold them all twice.
                result = values.new_empty(sum(map(len, batches)), values.shape[1])
            result[start : start + len(values)] = values
            start += len(values)
        return result
