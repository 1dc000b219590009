"""Modules that are compiled, scripted, parallel or recurrent, and the seeds of other devices."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from test_inputs import IDS, MASK, NOISY, TRUE, X
from test_networks import fit
from torch import nn
from torch.utils.data import TensorDataset

from samples import allow_doubts
from simulated_gpu import simulated_gpu
from sklearn_noisyT._utils.devices import seeded
from sklearn_noisyT.embedding import ModuleEmbedder

pytestmark = [allow_doubts, pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")]

TOKENS = TensorDataset(torch.tensor(IDS), torch.tensor(MASK).long())
NAMED = {"mask": MASK.astype(int), "ids": IDS, "row": np.arange(300)}
QUICK = {"learning_rate": 0.05, "batch_size": 32, "max_epochs": 4}


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = nn.Embedding(40, 8), nn.Linear(8, 3)

    def forward(self, ids, mask: torch.Tensor | None = None):
        assert mask is not None
        return self.head((self.table(ids) * mask[..., None]).mean(1))


class InHalves(nn.DataParallel):
    """Runs each half of a batch by itself, as it would on two GPUs."""

    def forward(self, *inputs, **named):
        return torch.cat(
            [
                self.module(*(x[half] for x in inputs), **{k: x[half] for k, x in named.items()})
                for half in (slice(1), slice(1, None))
            ]
        )


def with_parallel_head(module):
    module.head = InHalves(module.head)
    return module


WRAPPERS = {
    "parallel": nn.DataParallel,
    "two GPUs": InHalves,
    "a parallel layer": with_parallel_head,
    "compiled": lambda module: torch.compile(module, backend="eager"),
    "both": lambda module: torch.compile(nn.DataParallel(module), backend="eager"),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(("inputs", "recipe"), [(TOKENS, "staged"), (NAMED, "joint")])
def test_a_wrapped_module_trains_as_the_module_does(wrapper, inputs, recipe):
    settings = {"recipe": recipe, "transition": None, "mixed_precision": False, **QUICK}
    expected = fit(inputs, TRUE, Masked(), **settings).predict_noisy_proba(inputs)
    model = fit(inputs, TRUE, WRAPPERS[wrapper](Masked()), **settings)
    assert_allclose(model.predict_noisy_proba(inputs), expected, atol=1e-3)
    assert np.mean(expected.argmax(axis=1) == TRUE) > 0.9


@pytest.mark.gpu
def test_a_parallel_module_predicts_on_the_cpu_of_a_machine_with_a_gpu():
    model = fit(NAMED, TRUE, nn.DataParallel(Masked()), feature_layer="table", **QUICK)
    assert pickle.loads(pickle.dumps(model)).set_params(device="cpu").score(NAMED, TRUE) > 0.9


@pytest.mark.gpu
@pytest.mark.slow
def test_a_module_that_is_compiled_for_the_gpu():
    model = fit(TOKENS, TRUE, torch.compile(Masked()), transition=None, **QUICK)
    assert model.score(TOKENS, TRUE) > 0.9


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("inputs", [TOKENS, NAMED], ids=["tuples", "dicts"])
@pytest.mark.parametrize("is_traced", [False, True])
def test_torchscript_trains_and_the_original_stays(inputs, is_traced, tmp_path):
    module = torch.jit.trace(Masked(), TOKENS[:2]) if is_traced else torch.jit.script(Masked())
    module.head.bias.requires_grad_(False)
    model = fit(inputs, TRUE, module, transition=None, checkpoint_dir=tmp_path, **QUICK)
    assert model.score(inputs, TRUE) > 0.9
    assert model.predict_noisy_proba(inputs).shape == (300, 3)
    assert torch.equal(module.head.weight, Masked().head.weight) and module.head.weight.grad is None
    assert torch.equal(model.module_.head.bias, module.head.bias)
    with pytest.raises(ValueError, match="'table' is TorchScript"):
        fit(inputs, TRUE, module, feature_layer="table")


@pytest.mark.parametrize("wrapper", ["two GPUs", "compiled"])
def test_a_wrapped_module_embeds(wrapper):
    module = nn.Sequential(nn.Linear(12, 5), nn.Linear(5, 3))
    wrapped = WRAPPERS[wrapper](module)
    wrapped(torch.zeros(4, 12))  # compiled code does not notice a hook that is added later
    expected = ModuleEmbedder(module, layer="0").transform(X)
    assert_allclose(ModuleEmbedder(wrapped, layer="0").transform(X), expected)


class Recurrent(nn.Module):
    def __init__(self, *_):
        super().__init__()
        self.head, self.body = nn.Linear(8, 3), nn.LSTM(6, 8, batch_first=True)

    def forward(self, series):
        return self.head(self.body(series)[0].mean(dim=1)).softmax(dim=1)


def test_a_recurrent_module_that_ends_in_a_softmax(cuda):
    series = X.reshape(300, 2, 6)
    model = fit(series, NOISY, Recurrent, device=cuda, **QUICK)
    assert model.score(series, TRUE) > 0.85
    assert model.predict_proba(series).max() > 0.9  # a second softmax would allow 0.58


def test_mps_is_seeded_for_a_while():
    with simulated_gpu("mps") as gpu:
        torch.mps.manual_seed(5)
        with seeded(7, "mps"):
            assert gpu.seeds[-1] == 7
        assert gpu.seeds == [5]
