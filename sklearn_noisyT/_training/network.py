"""Running a backbone, for its logits and for the features that they are made from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._utils.layers import are_channels_last, find_layer, first_tensor, pool
from .._utils.typing import IntArray
from .._utils.wrappers import is_scripted, unwrapped
from ..nn._functional import safe_log
from .batches import BatchReader, split_batches
from .calling import call_module
from .items import Batch, map_batch

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_HEAD_LAYERS = (torch.nn.Linear, *CONVOLUTIONS)


def _mean_over_positions(values: Tensor, batch: Batch) -> Tensor:
    """Average (n, ..., d) values, without the padding."""
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if mask is None or mask.shape != values.shape[:-1] or mask.ndim != 2:
        return pool(values, "channels_last")
    weights = mask[:, :, None].to(values.dtype)
    return (values * weights).sum(dim=1) / weights.sum(dim=1).clamp_min(1)


def pool_layer_output(module: nn.Module, values: Tensor, batch: Batch) -> Tensor:
    if values.ndim > 2 and are_channels_last(module, values):
        return _mean_over_positions(values, batch)
    return pool(values, "channels_first")


def pool_head_input(
    head: nn.Module, values: Tensor, head_output: Tensor, output: Tensor, batch: Batch
) -> Tensor:
    """``values`` went into the last layer, which gave ``head_output``; the module gave ``output``.

    A language model scores all tokens, and returns the scores of one. Its features are that one's.
    """
    if values.ndim <= 2 or isinstance(head, CONVOLUTIONS):
        return pool(values, "channels_first")
    mean = _mean_over_positions(values, batch)
    if values.ndim != 3 or head_output.shape[-1] != output.shape[-1]:
        return mean
    is_returned = (head_output == output[:, None]).all(dim=2)
    rows = torch.arange(len(values), device=values.device)
    at_token = values[rows, is_returned.int().argmax(dim=1)]
    return torch.where(is_returned.sum(dim=1, keepdim=True) == 1, at_token, mean)


@dataclass(frozen=True)
class Network:
    module: torch.nn.Module
    feature_layer: str | None = None
    returns_proba: bool = False  # whether the module ends in a softmax
    pooling: str | None = None  # of the features, as in ``pool``; None judges by the layers
    half_dtype: torch.dtype | None = None  # in which the module's training steps run

    def _call(self, batch: Batch, has_hooks: bool = False) -> Tensor:
        """Only training steps use half precision, compiled code and several GPUs."""
        is_training = self.module.training
        module = self.module if is_training and not has_hooks else unwrapped(self.module)
        if not (is_training and self.half_dtype):
            return call_module(module, batch)
        with torch.autocast(next(module.parameters()).device.type, self.half_dtype):
            return call_module(module, batch)

    def _as_logits(self, output: Tensor) -> Tensor:
        return safe_log(output.float()) if self.returns_proba else output.float()

    def logits(self, batch: Batch) -> Tensor:
        return self._as_logits(self._call(batch))

    def logits_and_features(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Features are the named layer's output, or the input of the last linear layer to run.

        Of TorchScript, whose layers can't be read, they are the logits.
        """
        seen: list[Any] = []

        def keep_input(layer: Any, inputs: Any, output: Any) -> None:
            seen[:] = [inputs[0], layer, output] if inputs else []

        def keep_output(_layer: Any, _inputs: Any, output: Any) -> None:
            seen[:] = [first_tensor(output).clone()]  # the next layer may work in place

        if self.feature_layer is None:
            layers = [part for part in self.module.modules() if isinstance(part, _HEAD_LAYERS)]
            hooks = [layer.register_forward_hook(keep_input) for layer in layers]
        else:
            hooks = [find_layer(self.module, self.feature_layer).register_forward_hook(keep_output)]
        try:
            output = self._call(batch, has_hooks=True)
        finally:
            for hook in hooks:
                hook.remove()
        if not seen and self.feature_layer is None and any(map(is_scripted, self.module.modules())):
            logits = self._as_logits(output)
            return logits, logits
        if not seen or len(seen[0]) != len(output):
            raise ValueError(
                "No features were found in the backbone. Set feature_layer to the name, from "
                "named_modules(), of a layer that runs and puts out one row for each input."
            )
        values = seen[0].float()
        if self.pooling is not None:
            features = pool(values, self.pooling)
        elif self.feature_layer is None:
            features = pool_head_input(seen[1], values, seen[2], output, batch)
        else:
            features = pool_layer_output(self.module, values, batch)
        return self._as_logits(output), features

    def check(self, reader: BatchReader, n_classes: int) -> None:
        """Run two rows, which also gives lazy layers their shapes."""
        batch, n_rows = reader.first(2), min(2, len(reader))
        try:
            with torch.no_grad():
                self.module.eval()
                shape = tuple(self.logits(batch).shape)
        except (RuntimeError, TypeError) as error:
            shapes = map_batch(lambda values: tuple(values.shape), batch)
            raise ValueError(f"The backbone fails on a batch of shape {shapes}: {error}") from error
        if shape != (n_rows, n_classes):
            raise ValueError(
                f"The backbone must return one logit for each of the {n_classes} classes, but for "
                f"{n_rows} rows its output has shape {shape}."
            )
        if not any(weights.requires_grad for weights in self.module.parameters()):
            raise ValueError("The backbone has no trainable parameters.")

    @torch.no_grad()
    def noticing_softmax(self, reader: BatchReader) -> Self:
        """Probabilities sum to 1 whatever the weights. Logits could do so only by chance.

        No gradient tests that, as cuDNN's RNNs have none in evaluation mode.
        """

        def gives_probabilities() -> bool:
            output = self.logits(reader.first(2))
            return bool(output.min() >= 0 and (output.sum(dim=1) - 1).abs().max() <= 0.02)

        if not gives_probabilities():
            return self
        last = [weights for weights in self.module.parameters() if weights.requires_grad][-1]
        kept = last.clone()
        last.add_(1)
        returns_proba = gives_probabilities()
        last.copy_(kept)
        return replace(self, returns_proba=returns_proba)

    def refuse_probabilities(self, reader: BatchReader) -> None:
        """Each tag's probability would pass for a logit above 0, and so for a present tag."""
        last_step = type(self.logits(reader.first(2)).grad_fn).__name__
        if last_step.startswith(("Sigmoid", "Softmax", "LogSoftmax")):
            raise ValueError(
                "With several tags a row, the backbone must return one logit for each. Remove its "
                "last sigmoid or softmax."
            )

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
