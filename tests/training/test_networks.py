"""Torch backbones: the training loop, the recipes and checkpoints."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import TensorDataset

from samples import allow_doubts, noisy_blobs, noisy_images, tiny_network
from simulated_gpu import simulated_gpu
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    noise,
)
from sklearn_noisyT._training.batches import BatchReader
from sklearn_noisyT._training.dividemix import clean_probability
from sklearn_noisyT._training.network import Network

TRAIN, TEST = noisy_images(2000), noisy_images(2000, seed=1)
FEW = TRAIN.part(slice(300))
PAIRS = noise.pair_flip_matrix(3, 0.4)


def fit(X=FEW.X, y=FEW.noisy, backbone=tiny_network, weights=None, **parameters):
    parameters = {"max_epochs": 2, "transition": PAIRS, "random_state": 0, **parameters}
    return NoiseCorrectedClassifier(backbone, **parameters).fit(X, y, sample_weight=weights)


def train(**parameters):
    settings = {"max_epochs": 10, "learning_rate": 0.01, "transition": None, **parameters}
    return fit(TRAIN.X, TRAIN.noisy, **settings)


@pytest.fixture(scope="module")
def plain_accuracy():
    return train(correction="none").score(TEST.X, TEST.true)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "stages"),
    [
        ({}, ["warm-up", "global", "local"]),
        ({"recipe": "once"}, ["warm-up", "train"]),
        ({"recipe": "once", "correction": "backward"}, ["warm-up", "train"]),
        ({"recipe": "once", "correction": "reweight"}, ["warm-up", "train"]),
        ({"recipe": "staged", "balanced_batches": True}, ["warm-up", "global", "local"]),
        ({"transition": ManifoldTransitionEstimator()}, ["warm-up", "settle", "joint"]),
        ({"recipe": "dividemix"}, ["warm-up", "settle", "dividemix"]),
        (
            {"recipe": "dividemix", "transition": HOCTransitionEstimator()},
            ["warm-up", "settle", "dividemix"],
        ),
    ],
    ids=str,
)
def test_each_recipe_beats_plain_training(plain_accuracy, settings, stages):
    model = pickle.loads(pickle.dumps(train(**settings)))
    assert model.score(TEST.X, TEST.true) > plain_accuracy + 0.05
    assert list(dict.fromkeys(record["stage"] for record in model.history_)) == stages
    assert all(weights.is_cpu for weights in model.module_.parameters())
    noisy = model.predict_noisy_proba(TEST.X[TEST.true == 0]).mean(axis=0)
    assert_allclose(noisy, [0.6, 0.4, 0], atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["auto", "dividemix"])
def test_recipes_beat_it_on_a_gpu_too(plain_accuracy, recipe, cuda):
    model = pickle.loads(pickle.dumps(train(recipe=recipe, device=cuda)))
    assert model.score(TEST.X, TEST.true) > plain_accuracy + 0.05
    assert all(weights.is_cpu for weights in model.module_.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["auto", "staged", "joint", "dividemix"])
def test_the_mlp_on_embeddings_of_any_scale(recipe):
    X, true, noisy = noisy_blobs(1500, PAIRS, gap=4)
    model = fit(1e4 + 1e3 * X, noisy, "mlp", transition=None, recipe=recipe, max_epochs=12)
    assert model.score(1e4 + 1e3 * X, true) > 0.95


def test_a_module_is_copied_with_its_starting_weights():
    module = tiny_network(36, 3)
    before = copy.deepcopy(module.state_dict())
    barely, well = fit(backbone=module, learning_rate=1e-9), fit(backbone=module)
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert module.training
    assert torch.allclose(barely.module_[0].weight, module[0].weight, atol=1e-6)
    assert not torch.allclose(well.module_[0].weight, module[0].weight, atol=1e-4)


def test_the_seed_fixes_weights_batches_and_augmentation():
    def proba(seed, augment=lambda batch: batch + torch.randn_like(batch)):
        return fit(augment=augment, random_state=seed).predict_proba(FEW.X)

    assert_array_equal(proba(0), proba(0))
    assert not np.allclose(proba(0), proba(1))
    assert not np.allclose(proba(0), proba(0, None))


def test_datasets_memmaps_and_tensors_give_the_result_of_the_array(tmp_path):
    expected, tensor = fit().predict_proba(FEW.X), torch.tensor(FEW.X)
    np.save(tmp_path / "X.npy", FEW.X.astype(">f8"))
    for X, y in [
        (np.load(tmp_path / "X.npy", mmap_mode="r"), FEW.noisy),
        (tensor.clone().requires_grad_(), FEW.noisy),
        (TensorDataset(tensor), FEW.noisy),
        (TensorDataset(tensor, torch.tensor(FEW.noisy)), None),
    ]:
        assert_array_equal(fit(X, y).predict_proba(X), expected)


def test_sparse_rows_are_made_dense_a_batch_at_a_time(monkeypatch):
    X, true, noisy = noisy_blobs(600)
    sizes, to_array = [], sp.csr_array.toarray
    monkeypatch.setattr(
        sp.csr_array, "toarray", lambda rows: sizes.append(rows.shape[0]) or to_array(rows)
    )
    model = fit(sp.csr_array(X), noisy, "mlp", transition=np.eye(3), max_epochs=10, batch_size=32)
    assert model.score(sp.csr_array(X), true) > 0.9
    assert max(sizes) <= 33


def test_token_indices_reach_an_embedding_table():
    tokens = np.random.default_rng(0).integers(10, size=(2000, 5)) + 10 * TRAIN.true[:, None]
    module = nn.Sequential(nn.EmbeddingBag(30, 8), nn.Linear(8, 3))
    model = fit(tokens, TRAIN.noisy, module, transition=None, max_epochs=12, learning_rate=0.03)
    assert model.recipe_ == "staged"
    assert model.score(tokens, TRAIN.true) > 0.95


def test_a_last_batch_of_one_row_does_not_break_batch_norm():
    module = nn.Sequential(nn.Flatten(), nn.LazyLinear(3), nn.BatchNorm1d(3))
    model = fit(FEW.X[:129], FEW.noisy[:129], module, early_stopping=False)
    assert model.module_[2].num_batches_tracked == 2


def test_early_stopping_keeps_the_best_epoch():
    model = fit(max_epochs=100, schedule="constant", learning_rate=0.05, n_iter_no_change=3)
    best = int(np.argmin([record["validation_loss"] for record in model.history_])) + 1
    assert model.n_iter_ == best + 3 < 100
    stopped_there = fit(max_epochs=best, schedule="constant", learning_rate=0.05)
    assert_array_equal(model.predict_proba(FEW.X), stopped_there.predict_proba(FEW.X))


def test_an_optimiser_and_a_schedule_of_the_users_own():
    made = []

    def optimizer(parameters):
        made.append(torch.optim.RMSprop(parameters, lr=0.008))
        return made[0]

    fit(optimizer=optimizer, schedule=partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5))
    assert made[0].param_groups[0]["lr"] == 0.002


@pytest.mark.parametrize(
    ("settings", "decay"),
    [
        ({}, 0.05 + 5 * 0.4),
        ({"transition": np.eye(3)}, 0.05),
        ({"correction": "none"}, 0.05),
        ({"batch_size": 1}, 0.05 + 5000 * 0.4 / 3600),
        ({"X": FEW.X.reshape(300, -1), "backbone": "mlp"}, 0.05),
        ({"X": np.ones((300, 2), int), "backbone": nn.EmbeddingBag(2, 3)}, 0.05),
        ({"alpha": 0.01}, 0.01),
        ({"learning_rate": 1e-4}, 0.05),
    ],
)
def test_the_default_decay_grows_with_the_noise(settings, decay, monkeypatch):
    made = []

    def noting(*arguments, make=torch.optim.AdamW, **named):
        made.append(make(*arguments, **named))
        return made[-1]

    monkeypatch.setattr(torch.optim, "AdamW", noting)
    fit(max_epochs=1, **settings)
    assert made[0].defaults["weight_decay"] == pytest.approx(decay)


def test_rows_without_weight_are_not_learnt_from():
    weights = np.arange(300) % 2
    expected = fit(weights=weights).predict_proba(FEW.X)
    assert_array_equal(fit(y=FEW.noisy * weights, weights=weights).predict_proba(FEW.X), expected)


def test_balanced_batches_draw_each_class_equally():
    seen, labels = [], (np.arange(3000) % 10 == 0).astype(int)
    module, settings = nn.Linear(1, 2), {"transition": np.eye(2), "balanced_batches": True}
    fit(
        1.0 * labels[:, None],
        labels,
        module,
        augment=lambda rows: seen.append(rows) or rows,
        **settings,
    )
    assert torch.cat(seen).mean() == pytest.approx(0.5, abs=0.03)


@allow_doubts
@pytest.mark.parametrize("recipe", ["once", "dividemix"])
def test_mixed_precision_trains_in_half_and_keeps_single_weights(recipe):
    module, types = tiny_network(36, 3), set()
    module[0].register_forward_hook(lambda _layer, _inputs, output: types.add(output.dtype))
    model = fit(backbone=module, mixed_precision=True, recipe=recipe, transition=None)
    assert torch.bfloat16 in types
    assert model.module_[0].weight.dtype == torch.float32


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.unused, self.body = nn.Linear(5, 3), nn.Linear(9, 9), nn.Linear(36, 5)

    def forward(self, images):
        return {"logits": self.head(self.body(images.flatten(1)))}


@pytest.mark.parametrize(
    ("module", "layer", "width"),
    [
        (HeadFirst(), None, 5),
        (nn.Sequential(nn.Conv2d(1, 7, 3), nn.Conv2d(7, 3, 4), nn.Flatten()), None, 7),
        (tiny_network(36, 3), "0", 6),
    ],
)
def test_features_are_the_input_of_the_last_layer_to_run(module, layer, width):
    features = Network(module, layer).predict(BatchReader(FEW.X, "cpu"), None, 128, features=True)
    assert features.shape == (300, width)


def test_the_mixture_splits_small_losses_from_large():
    losses = np.r_[np.linspace(0, 0.3, 60), np.linspace(2, 5, 40)]
    assert_array_equal(clean_probability(losses, 0) > 0.5, np.arange(100) < 60)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"backbone": tiny_network(36, 4)}, ValueError, r"3 classes.*shape \(2, 4\)"),
        ({"backbone": nn.Linear(5, 3)}, ValueError, r"fails on a batch of shape \(2, 1, 6, 6\)"),
        ({"backbone": lambda *_: None}, ValueError, "must return a torch module"),
        ({"feature_layer": "fc"}, ValueError, "named_modules"),
        ({"augment": lambda batch: batch / 0}, FloatingPointError, "NaN or infinite in epoch 1"),
        ({"X": TensorDataset(torch.full((300, 1, 6, 6), torch.nan))}, ValueError, "in rows 0"),
        ({"device": "cuda:99"}, ValueError, "CUDA devices"),
    ],
)
def test_failures_name_their_cause(settings, error, message):
    with pytest.raises(error, match=message):
        fit(**settings)


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("recipe", ["once", "staged", "joint", "dividemix"])
@pytest.mark.parametrize("max_epochs", [1, 2, 3])
def test_max_epochs_is_the_sum_of_all_stages(recipe, max_epochs):
    model = fit(recipe=recipe, transition=None, max_epochs=max_epochs, early_stopping=False)
    assert model.n_iter_ == max_epochs
    assert model.history_[-1]["stage"] in ("train", "local", recipe)


@allow_doubts
def test_a_warm_up_leaves_an_epoch_for_the_correction():
    with pytest.warns(UserWarning, match="warm_up_epochs was cut to 1"):
        assert fit(transition=None, warm_up_epochs=5).n_iter_ == 2


@contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


BLOBS = noisy_blobs(200, PAIRS, gap=4)
FITS = {
    "dividemix": lambda: fit(
        BLOBS.X, BLOBS.noisy, "mlp", recipe="dividemix", transition=None, max_epochs=3
    ).predict_noisy_proba(BLOBS.X),
    "manifold": lambda: ManifoldTransitionEstimator(
        class_scores="joint", max_epochs=1, random_state=0
    ).fit_transform(BLOBS.X, BLOBS.noisy),
    "hoc": lambda: HOCTransitionEstimator(
        algorithm="torch", local=True, random_state=0
    ).fit_transform(BLOBS.X, BLOBS.noisy),
}


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("kind", FITS)
def test_the_callers_torch_state_changes_nothing(kind):
    expected = FITS[kind]()
    half = partial(torch.autocast, "cpu", torch.float16)
    for state in (torch.no_grad, torch.inference_mode, half, default_float64):
        with state():
            assert_allclose(FITS[kind](), expected, atol=1e-4, err_msg=str(state))


def test_seeded_fits_in_threads_equal_serial_ones():
    def proba(seed):
        return fit(BLOBS.X, BLOBS.noisy, "mlp", random_state=seed, max_epochs=6).predict_proba(
            BLOBS.X
        )

    with ThreadPoolExecutor(3) as pool:
        assert_allclose(list(pool.map(proba, range(3))), list(map(proba, range(3))), atol=1e-5)


def test_a_dataset_on_the_gpu_is_not_sent_to_other_processes(cuda, monkeypatch):
    monkeypatch.setattr(torch.utils.data.dataloader, "_MultiProcessingDataLoaderIter", None)
    X = TensorDataset(torch.tensor(FEW.X, device=cuda))
    assert fit(X, n_jobs=2, device=cuda).n_iter_ == 2


@pytest.mark.parametrize("dtype", ["f8", "i8"])
@pytest.mark.parametrize(("backbone", "offset"), [("mlp", 10**12), (nn.Linear, 0)])
def test_wide_numbers_train_on_mps(dtype, backbone, offset):
    X = (4 * BLOBS.X).astype(dtype) + offset
    settings = {"learning_rate": 0.02, "batch_size": 32, "max_epochs": 6, "transition": np.eye(3)}
    with simulated_gpu("mps"):
        model = fit(X, BLOBS.true.astype("i4"), backbone, device="mps", **settings)
        assert model.score(X, BLOBS.true) > 0.9
