"""Checkpoints: a run resumes where it stopped, and no other run does."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from test_networks import FEW, PAIRS, fit
from torch import nn

from samples import allow_doubts, tiny_network
from sklearn_noisyT import HOCTransitionEstimator, ManifoldTransitionEstimator
from sklearn_noisyT._classifier.backbones import network
from sklearn_noisyT._training import loop
from sklearn_noisyT._utils.files import write_atomically

FLAT = FEW.X.reshape(300, -1)


class Interrupter:
    def __init__(self, n_batches):
        self.left = n_batches

    def __call__(self, batch):
        self.left -= 1
        if self.left == 0:
            raise KeyboardInterrupt
        return batch + torch.randn_like(batch) / 10


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("recipe", ["staged", "joint", "dividemix"])
def test_a_run_that_is_interrupted_again_and_again_ends_as_an_unbroken_one(tmp_path, recipe):
    schedule = partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)
    settings = {"recipe": recipe, "transition": None, "max_epochs": 5, "schedule": schedule}
    settings["learning_rate"] = np.float64(0.003)
    expected, found, n_tries = fit(augment=Interrupter(-1), **settings), None, 0
    while found is None and n_tries < 9:
        n_tries += 1
        try:
            found = fit(augment=Interrupter(5), checkpoint_dir=tmp_path, **settings)
        except KeyboardInterrupt:
            assert [path.suffix for path in tmp_path.iterdir()] == [".pt"]
    assert n_tries > 2
    assert found.history_ == expected.history_
    assert_array_equal(found.predict_noisy_proba(FEW.X), expected.predict_noisy_proba(FEW.X))


@pytest.mark.slow
def test_a_kill_while_saving_loses_one_epoch_at_most(tmp_path):
    script = """
import os, sys, torch, test_networks
save = torch.save
def dying(state, file):
    if len(state["history"]) == 3:
        file.write(b"half")
        file.flush()
        os._exit(9)
    save(state, file)
torch.save = dying
test_networks.fit(max_epochs=4, checkpoint_dir=sys.argv[1])
"""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2])),
    }
    assert subprocess.run([sys.executable, "-c", script, tmp_path], env=environment).returncode == 9
    resumed = fit(max_epochs=4, checkpoint_dir=tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    assert_allclose(resumed.predict_proba(FEW.X), fit(max_epochs=4).predict_proba(FEW.X), atol=1e-4)


def test_checkpoints_of_other_runs_and_damaged_ones_are_not_overwritten(tmp_path):
    fit(checkpoint_dir=tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(b"damaged")
    fit(FEW.X + 1, checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="can't be read"):
        fit(checkpoint_dir=tmp_path)
    assert path.read_bytes() == b"damaged"


def leaky(slope):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(36, 8), nn.LeakyReLU(slope), nn.Linear(8, 3))


def frozen(labels):
    return FrozenEstimator(HOCTransitionEstimator(random_state=0).fit(FLAT, labels))


def shift(size):
    return lambda batch: batch + size


def reseeded(seed):
    torch.manual_seed(seed)
    return tiny_network(36, 3)


class Scaled(nn.Linear):
    """Its output starts at 0, whatever the factor."""

    def __init__(self, factors):
        super().__init__(36, 3)
        self.factors = factors
        nn.init.zeros_(self.weight), nn.init.zeros_(self.bias)

    def forward(self, rows):
        return super().forward(rows) * self.factors[0]


def late_change(size):
    return torch.tensor(FLAT + size * (np.arange(300) == 299)[:, None])


PAIRS_OF_RUNS = {
    "a layer's setting": lambda i: {"backbone": leaky([0.01, 0.9][i])},
    "a factory's layers": lambda i: {"backbone": lambda *_: leaky([0.01, 0.9][i])},
    "the starting weights": lambda i: {"backbone": reseeded(i), "X": FEW.X},
    "a list in a module": lambda i: {"backbone": Scaled([1 + i])},
    "an array in a closure": lambda i: {"augment": shift(torch.full((36,), i))},
    "a function that is called": lambda i: {"augment": lambda x: shift([0, 1][i])(x)},
    "NumPy's draws": lambda i: {"augment": lambda x: x + i * np.random.rand()},  # noqa: NPY002
    "an optimiser's decay": lambda i: {
        "optimizer": lambda weights: torch.optim.SGD(weights, 0.1, weight_decay=i / 1e6)
    },
    "a schedule's last epoch": lambda i: {
        "schedule": lambda made: torch.optim.lr_scheduler.MultiStepLR(made, [2 + i]),
        "max_epochs": 3,
    },
    "a late item of a Dataset": lambda i: {"X": torch.utils.data.TensorDataset(late_change(i))},
    "a collate_fn's variable": lambda i: {
        "collate_fn": lambda rows: torch.tensor(np.array(rows)) + i * (len(rows) > 100)
    },
    "the estimator's class": lambda i: {
        "transition": [HOCTransitionEstimator, ManifoldTransitionEstimator][i]()
    },
    "a frozen estimator's state": lambda i: {"transition": frozen([FEW.noisy, FEW.true][i])},
    "precomputed matrices": lambda i: {
        "X": np.c_[FLAT, np.tile([PAIRS, np.eye(3)][i].ravel(), (300, 1))],
        "transition": "precomputed",
    },
    "a function's code": lambda i: {"augment": [lambda x: x + 1, lambda x: x - 1][i]},
    "a function's variable": lambda i: {"augment": shift(i)},
    "a partial's function": lambda i: {
        "schedule": partial(torch.optim.lr_scheduler.LambdaLR, lr_lambda=shift(i))
    },
    "a callable object": lambda i: {"augment": nn.Threshold(i, 0)},
    "a late row of a dict": lambda i: {"X": {"x": FLAT + i * (np.arange(300) == 299)[:, None]}},
}


@allow_doubts
@pytest.mark.parametrize("difference", PAIRS_OF_RUNS)
def test_a_checkpoint_serves_its_own_run_only(tmp_path, difference):
    for index, n_files in [(0, 1), (1, 2), (0, 2)]:
        settings = {"X": FLAT, "backbone": leaky(0.1), "max_epochs": 1}
        fit(**settings | PAIRS_OF_RUNS[difference](index), checkpoint_dir=tmp_path)
        assert len(list(tmp_path.iterdir())) == n_files


def interrupt(folder, **settings):
    """Leave a checkpoint of the first of two epochs, and mark its history."""
    with pytest.raises(KeyboardInterrupt):
        fit(augment=Interrupter(5), checkpoint_dir=folder, **settings)
    (path,) = folder.iterdir()
    state = torch.load(path, weights_only=True)
    state["history"][0]["train_loss"] = -1
    torch.save(state, path)
    return path, state


def is_resumed(folder, **settings):
    model = fit(augment=Interrupter(-1), checkpoint_dir=folder, **settings)
    assert model.n_iter_ == 2
    return model.history_[0]["train_loss"] == -1


def test_a_run_resumes_on_its_device(tmp_path, cuda):
    interrupt(tmp_path, device=cuda, random_state=None)
    assert is_resumed(tmp_path, device=cuda, random_state=None)


def test_another_runs_file_is_resumed_only_on_the_users_word(tmp_path):
    path, _ = interrupt(tmp_path, backbone=reseeded(0))
    with pytest.warns(UserWarning, match="is not known to be of this run") as seen:
        assert not is_resumed(tmp_path, backbone=reseeded(1))
    path.rename(tmp_path / str(seen[0].message).split()[-1].rstrip("."))
    assert is_resumed(tmp_path, backbone=reseeded(2))
    assert is_resumed(tmp_path, backbone=reseeded(2))


def test_rounding_does_not_make_another_run(tmp_path):
    path, state = interrupt(tmp_path)
    state["identity"]["logits"] = [value * 1.0001 for value in state["identity"]["logits"]]
    torch.save(state, path)
    assert is_resumed(tmp_path)


def test_two_writers_of_one_file_have_a_draft_each(tmp_path):
    both_are_writing = Barrier(2, timeout=20)

    def save(content):
        write_atomically(
            {tmp_path / "f": lambda file: (file.write(content), both_are_writing.wait())}
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(save, [b"one", b"another"]))
    assert [path.read_bytes() for path in tmp_path.iterdir()] in ([b"one"], [b"another"])


def test_a_scheduler_that_returns_numpy_scalars(tmp_path):
    schedule = partial(torch.optim.lr_scheduler.LambdaLR, lr_lambda=lambda epoch: np.exp(-epoch))
    path, state = interrupt(tmp_path, schedule=schedule)
    if torch.__version__ >= "2.5":  # as earlier releases wrote it
        state["current"]["parts"]["optimizer"]["param_groups"][0]["lr"] = np.float64(0.001)
        torch.save(state, path)
    assert is_resumed(tmp_path, schedule=schedule)


def test_a_run_resumes_where_a_gradient_scaler_is_needed(tmp_path, monkeypatch):
    interrupt(tmp_path)
    monkeypatch.setattr(network, "choose_half_dtype", lambda *_: torch.float16)
    monkeypatch.setattr(loop, "GradScaler", partial(torch.GradScaler, "cpu"))
    assert is_resumed(tmp_path)


def test_an_earlier_releases_file_says_nothing_of_its_functions(tmp_path):
    path, state = interrupt(tmp_path)
    del state["identity"], state["is_finished"]
    path = path.rename(path.with_stem(f"{path.stem[:-8]}01234567"))
    torch.save(state | {"format_version": 2, "start": 0}, path)
    with pytest.warns(UserWarning, match="is not known to be of this run"):
        assert not is_resumed(tmp_path)
    assert path.exists()
