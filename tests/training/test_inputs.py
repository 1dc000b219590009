"""What a network takes and returns: dicts, tuples, padded batches, logits and features."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from test_networks import FEW, PAIRS, fit
from torch import nn
from torch.utils.data import DataLoader, StackDataset, TensorDataset

from samples import allow_doubts, noisy_blobs
from simulated_gpu import simulated_gpu
from sklearn_noisyT import NoiseCorrectedClassifier
from sklearn_noisyT._training.batches import BatchReader
from sklearn_noisyT._training.items import Rows
from sklearn_noisyT._training.network import Network
from sklearn_noisyT._training.uploads import upload

pytestmark = pytest.mark.models

X, TRUE, NOISY = noisy_blobs(300, PAIRS, gap=4)
LEFT, RIGHT, LABELS = torch.tensor(X[:, :2]), torch.tensor(X[:, 2:]), torch.tensor(NOISY)
NAMED = {"right": X[:, 2:], "left": X[:, :2]}


class TwoInputs(nn.Module):
    def __init__(self, *_):
        super().__init__()
        self.head = nn.Linear(X.shape[1], 3)

    def forward(self, left, right):
        return {"hidden": left, "logits": self.head(torch.cat([left, right], dim=1))}


@pytest.mark.parametrize(
    ("inputs", "y"),
    [
        (NAMED, NOISY),
        ({**NAMED, "label": pd.Series(NOISY, np.arange(300)[::-1]), "text": ["a"] * 300}, None),
        ([{"left": x[:2], "right": list(x[2:]), "index": 0} for x in X], NOISY),
        (StackDataset(left=LEFT, right=RIGHT, labels=LABELS), None),
        (StackDataset(StackDataset(left=LEFT, right=RIGHT), LABELS), None),
        (TensorDataset(LEFT, RIGHT), NOISY),
        (TensorDataset(LEFT, RIGHT, LABELS, torch.arange(300)), None),
    ],
)
def test_several_inputs_give_the_result_of_one(inputs, y):
    model = pickle.loads(pickle.dumps(fit(inputs, y, TwoInputs)))
    expected = fit(X, NOISY, lambda *_: nn.Linear(X.shape[1], 3)).predict_proba(X)
    assert_allclose(model.predict_proba(inputs), expected, atol=1e-5)


def test_an_index_or_a_one_hot_label_is_no_input():
    class WithOption(nn.Linear):
        def forward(self, rows, option=None):
            assert option is None
            return super().forward(rows)

    module, rows = WithOption(X.shape[1], 3), torch.tensor(X)
    expected = fit(X, NOISY, module).predict_proba(X)
    for items in [(rows, LABELS, torch.arange(300)), (rows, torch.eye(3)[LABELS])]:
        assert_array_equal(fit(TensorDataset(*items), NOISY, module).predict_proba(X), expected)


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("recipe", ["once", "staged", "joint", "dividemix"])
def test_each_recipe_takes_a_dict(recipe, cuda):
    settings = {"recipe": recipe, "transition": None, "max_epochs": 4, "batch_size": 32}
    model = fit(NAMED, TRUE, TwoInputs, learning_rate=0.05, device=cuda, **settings)
    assert np.mean(model.predict_noisy_proba(NAMED).argmax(axis=1) == TRUE) > 0.9


@pytest.mark.slow_after(1)
@allow_doubts
@pytest.mark.parametrize("recipe", ["staged", "joint", "dividemix"])
@pytest.mark.parametrize(
    ("inputs", "backbone"), [(X, "mlp"), (NAMED, TwoInputs)], ids=["X", "dict"]
)
def test_no_step_waits_for_an_upload(recipe, inputs, backbone):
    counts = {}

    def optimizer(parameters):
        made = torch.optim.SGD(parameters, lr=0.01)
        made.register_step_post_hook(lambda *_: counts.setdefault(made, []).append(gpu.n_uploads))
        return made

    settings = {"transition": None, "max_epochs": 2, "batch_size": 32, "optimizer": optimizer}
    with simulated_gpu() as gpu:
        fit(inputs, NOISY, backbone, recipe=recipe, device="cuda", **settings)
    assert len(counts) >= 2  # stages, of one epoch each
    assert all(set(np.diff(stage)) == {0} for stage in counts.values())


class InPlace(TwoInputs):
    def forward(self, left, right):
        first = left @ self.head.weight[:, :2].T
        return first + right.mul_(2) @ self.head.weight[:, 2:].T


@allow_doubts
@pytest.mark.parametrize("recipe", ["once", "dividemix"])
def test_a_module_may_change_an_input_in_place(recipe, cuda):
    settings = {"recipe": recipe, "learning_rate": 0.1, "batch_size": 32, "max_epochs": 3}
    assert fit(NAMED, NOISY, InPlace, device=cuda, **settings).score(NAMED, TRUE) > 0.9


def test_a_batch_of_one_value_with_any_stride_is_uploaded(cuda):
    batch = {"a": LEFT[:1, 0], "b": LABELS[::2][:1], "c": LEFT.half()[:5].T, "d": LEFT > 0}
    found = {name: values.cpu() for name, values in upload(batch, cuda).items()}
    torch.testing.assert_close(found, batch)


def pad(texts):
    rows = [torch.tensor([int(word) for word in text.split()]) for text in texts]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)


def test_a_collate_fn_reads_texts_in_a_search():
    texts = [f"{label + 1} " * (1 + row % 4) for row, label in enumerate(TRUE)]
    module = nn.Sequential(nn.EmbeddingBag(4, 8, padding_idx=0), nn.Linear(8, 3))
    model = NoiseCorrectedClassifier(
        module, transition=np.eye(3), collate_fn=pad, max_epochs=9, learning_rate=0.1
    )
    assert cross_val_score(model, texts, TRUE, cv=2).min() == 1


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        (DataLoader(TensorDataset(LEFT)), {}, "Pass loader.dataset"),
        (DataLoader(TensorDataset(LEFT)), {"backbone": "linear", "max_epochs": None}, "DataLoader"),
        ({"left": LEFT, "right": RIGHT[1:]}, {}, "one entry a row; got .*299"),
        ({"a": LEFT, "b": RIGHT}, {}, r"inputs \['a', 'b'\], but .* takes \['left', 'right'\]"),
        ({"left": LEFT}, {}, "missing 1 required .*'right'"),
        ({"text": ["a"] * 300}, {}, "Tokenize them first"),
        ({"left": [[0] * (1 + row) for row in range(300)]}, {}, "'left' must have one shape.*Pad"),
        (NAMED, {"backbone": "mlp"}, "takes one input"),
        (NAMED, {"y": None}, "Pass y"),
        (TensorDataset(LEFT, LABELS, LABELS), {"y": None}, "one would be taken for the label"),
        (list(X), {"collate_fn": lambda rows: torch.zeros(7, len(rows))}, "along the first axis"),
        ({"left": LEFT, "right": RIGHT.long()}, {"recipe": "dividemix"}, "MixUp"),
    ],
)
def test_an_input_that_does_not_fit_says_why(inputs, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(inputs, **{"y": NOISY, "backbone": TwoInputs, **settings})


def test_a_final_softmax_is_undone():
    layer = nn.Linear(X.shape[1], 3)
    model = pickle.loads(pickle.dumps(fit(X, NOISY, nn.Sequential(layer, nn.Softmax(1)))))
    assert_allclose(model.predict_proba(X), fit(X, NOISY, layer).predict_proba(X), atol=1e-4)
    nn.init.zeros_(layer.weight), nn.init.constant_(layer.bias, 1 / 3)
    assert not Network(layer).noticing_softmax(BatchReader(X, "cpu")).returns_proba


def features_of(module, inputs, layer=None):
    reader = BatchReader(Rows(inputs) if isinstance(inputs, dict) else inputs, "cpu")
    return Network(module, layer).predict(reader, None, 128, features=True)


def test_features_are_pooled_over_positions_wherever_the_channels_are():
    last = nn.Sequential(nn.Linear(6, 11), nn.Linear(11, 3), nn.Flatten())
    first = nn.Sequential(nn.Flatten(2), nn.Conv1d(1, 11, 3), nn.Conv1d(11, 3, 34), nn.Flatten())
    for module, layer in [(last, None), (last, "0"), (first, None), (first, "1")]:
        assert features_of(module, FEW.X, layer).shape == (300, 11)


def text_model(name):
    transformers = pytest.importorskip("transformers")
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 16}
    tokens = {"vocab_size": 40, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(name, num_labels=3, **sizes, **tokens)
    torch.manual_seed(0)
    return transformers.AutoModelForSequenceClassification.from_config(config)


MASK = np.arange(6) < 2 + np.arange(300)[:, None] % 4
IDS = MASK * (2 + 10 * TRUE[:, None] + np.random.default_rng(0).integers(10, size=(300, 6)))
TOKENS = {"input_ids": IDS, "attention_mask": MASK.astype(int)}


@pytest.mark.parametrize(("name", "layer"), [("bert", None), ("bert", "bert"), ("gpt2", None)])
def test_a_text_models_features_ignore_the_padding(name, layer):
    module = text_model(name)
    features = features_of(module, TOKENS, layer)
    padded = {key: np.pad(values, [(0, 0), (0, 5)]) for key, values in TOKENS.items()}
    assert features.shape == (300, 16)
    assert_allclose(features_of(module, padded, layer), features, atol=1e-5)
    if layer is None:
        logits = Network(module).predict(BatchReader(Rows(TOKENS), "cpu"), None, 128)
        head = module.score if name == "gpt2" else module.classifier
        assert_allclose(head(features).detach(), logits, atol=1e-5)


@allow_doubts
def test_a_hugging_face_model_on_a_hugging_face_dataset(tmp_path):
    datasets = pytest.importorskip("datasets")
    columns = {"input_ids": [row[row > 0] for row in IDS], "label": TRUE, "text": ["a"] * 300}
    table = datasets.Dataset.from_dict(columns)

    def collate(items):
        ids = pad([" ".join(map(str, item["input_ids"])) for item in items])
        return {"input_ids": ids, "attention_mask": ids > 0}

    settings = {"max_epochs": 6, "batch_size": 32, "learning_rate": 0.01, "transition": None}
    settings |= {"collate_fn": collate, "checkpoint_dir": tmp_path}
    for _ in range(2):
        assert fit(table, None, text_model("bert"), **settings).score(table, TRUE) > 0.9
    assert len(list(tmp_path.iterdir())) == 1
    with pytest.raises(ValueError, match="Pass one of them"):
        fit(datasets.DatasetDict(train=table), None, text_model("bert"))


@pytest.mark.parametrize(
    ("library", "name", "layer", "width"),
    [
        ("torchvision", "squeezenet1_1", None, 512),
        ("torchvision", "swin_t", None, 768),
        ("torchvision", "swin_t", "features", 768),
        ("timm", "test_resnet", None, 96),
        ("timm", "test_resnet", "layer4", 96),
        ("timm", "test_vit", "norm", 64),
    ],
)
def test_the_features_of_real_image_models(library, name, layer, width):
    library = pytest.importorskip(library)
    if library.__name__ == "timm":
        module = library.create_model(name, num_classes=3)
    else:
        module = library.models.get_model(name, num_classes=3)
    assert features_of(module, torch.rand(2, 3, 160, 160), layer).shape == (2, width)


@pytest.mark.slow
def test_the_example_fine_tunes_a_pretrained_model():
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fine_tune_text.py"))
    assert found["of_truth"] > 0.85
    assert_allclose(found["model"].transition_matrix_.diagonal(), 0.65, atol=0.12)


def test_the_example_corrects_the_loss_of_a_trainer():
    pytest.importorskip("accelerate")
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "hugging_face_trainer.py"))
    assert found["of_truth"] > 0.9
    assert found["trainer"].state.log_history[-1]["train_loss"] == pytest.approx(0.7, abs=0.08)
