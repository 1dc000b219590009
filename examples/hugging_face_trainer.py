"""
Forward correction in the Hugging Face Trainer
==============================================

A tiny encoder learns a tag for each token, of whose labels 40% were flipped to the next tag. The
same loss function serves a model that classifies whole texts.

It needs transformers and accelerate, so it is not run when the manual is built.
"""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments

from sklearn_noisyT import noise
from sklearn_noisyT.nn import ForwardLoss


def forward_corrected(transition: np.ndarray) -> Callable[..., torch.Tensor]:
    """Return a ``compute_loss_func`` for the Trainer."""
    criterion = ForwardLoss(transition, reduction="sum")

    def loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
        n_labels = num_items_in_batch or (labels != -100).sum()
        return criterion(outputs.logits.movedim(-1, 1), labels) / n_labels

    return loss


# %%
# Here the matrix is known. With real data, take an estimator's ``transition_matrix_``.
transition = noise.pair_flip_matrix(3, 0.4)
tokens = np.random.default_rng(0).integers(12, size=(800, 10))
tags = tokens % 3
noisy = noise.flip_by_matrix(tags.ravel(), transition, random_state=0).reshape(tags.shape)
noisy[:, 0] = -100  # as for a special token
rows = [{"input_ids": ids, "labels": labels} for ids, labels in zip(tokens, noisy, strict=True)]

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
model = BertForTokenClassification(
    BertConfig(vocab_size=12, num_hidden_layers=1, num_labels=3, **sizes)
)
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        learning_rate=0.01,
        gradient_accumulation_steps=2,
        dataloader_pin_memory=False,
        report_to="none",
    )
    trainer = Trainer(
        model, arguments, train_dataset=rows, compute_loss_func=forward_corrected(transition)
    )
    trainer.train()
    proba = torch.tensor(trainer.predict(rows).predictions).softmax(dim=-1).numpy()

of_truth = np.take_along_axis(proba, tags[..., None], axis=-1).mean()
print(f"{of_truth:.0%} on the true tag, where the plain loss would tend to 60%")
