"""Half precision is used where it loses nothing, and never holds the trained weights."""

import numpy as np
import pytest
import torch
from test_networks import FEW, fit
from torch import nn

from samples import noisy_blobs

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(300, 3, 4, 4))
CHANNEL_MEANS, CHANNEL_SPREADS = np.reshape(
    [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1)
)


def test_raw_measurements_keep_their_digits(cuda):
    X, true, _ = noisy_blobs(1500, gap=4)
    X = (20_000 + X).astype("f4")
    module = nn.Sequential(nn.Linear(12, 32), nn.BatchNorm1d(32, momentum=0.5), nn.Linear(32, 3))
    module.register_forward_pre_hook(lambda layers, inputs: (inputs[0] - 20_000,))
    settings = {"transition": np.eye(3), "max_epochs": 5, "learning_rate": 0.02, "device": cuda}
    rounding = nn.Sequential(nn.Linear(12, 12), module)
    rounding[0].requires_grad_(False)
    nn.init.eye_(rounding[0].weight), nn.init.zeros_(rounding[0].bias)
    assert fit(X, true, rounding, **settings).score(X, true) > 0.95
    assert fit(X, true, rounding, mixed_precision=True, **settings).score(X, true) < 0.8


@pytest.mark.parametrize(
    ("X", "is_half"),
    [
        (PIXELS.astype("u1"), True),
        (PIXELS / 255, True),
        ((PIXELS / 255 - CHANNEL_MEANS) / CHANNEL_SPREADS, True),
        (PIXELS.reshape(300, -1), True),
        (PIXELS + 1000.0, False),
        (RNG.normal(size=PIXELS.shape), False),
        (PIXELS.reshape(300, -1) / 255, False),
        (PIXELS.reshape(300, 3, -1) / 255, False),
    ],
    ids=["bytes", "scaled", "normalised", "tokens", "16 bits", "a field", "a table", "a series"],
)
def test_the_default_takes_half_precision_for_tokens_and_plain_images(X, is_half, cuda):
    first = nn.EmbeddingBag(256, 48) if X.dtype == int else nn.Flatten()
    module, types = nn.Sequential(first, nn.Linear(48, 3)), set()
    module.register_forward_hook(lambda _layer, _inputs, output: types.add(output.dtype))
    fit(X, FEW.noisy, module, device=cuda, max_epochs=1)
    assert types == ({torch.float32, torch.bfloat16} if is_half else {torch.float32})


class KindAndYear(nn.Module):
    def __init__(self):
        super().__init__()
        self.kinds, self.years = nn.Embedding(3, 3), nn.Linear(1, 3)

    def forward(self, rows):
        by_year = self.years(rows[:, 1:].float())
        assert by_year.dtype == torch.float32
        return self.kinds(rows[:, 0]) + by_year


def test_whole_numbers_beside_indices_keep_their_digits(cuda):
    X = np.column_stack([FEW.true, RNG.integers(2020, 2025, 300)])
    assert fit(X, FEW.noisy, KindAndYear(), device=cuda).n_iter_ == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_weights_train_as_single_ones_do(dtype):
    module = nn.Sequential(nn.Flatten(), nn.Linear(36, 3)).to(dtype)
    found = fit(backbone=module, learning_rate=1e-5).module_[1].weight
    assert module[1].weight.dtype == dtype
    assert not (found == module[1].weight).any()
    assert torch.equal(found, fit(backbone=module.float(), learning_rate=1e-5).module_[1].weight)
