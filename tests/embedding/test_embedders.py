import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_sample_images
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

from sklearn_noisyT.embedding import ImageEmbedder, ModuleEmbedder, TextEmbedder
from sklearn_noisyT.embedding._images import open_image

pytestmark = pytest.mark.models

X = np.random.default_rng(0).normal(size=(50, 6))


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 3))


def affine(layer, values):
    return values @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()


class Doubler(nn.Module):
    """Counts its rows, and stops at one that starts with 99."""

    def __init__(self, factor=2):
        super().__init__()
        self.factor, self.n_rows = factor, 0

    def forward(self, batch):
        if (batch[:, 0] == 99).any():
            raise KeyboardInterrupt
        self.n_rows += len(batch)
        return self.factor * batch


def test_a_layers_output_is_taken_before_the_next_layer_changes_it(net):
    hidden = affine(net[0], X)
    assert_allclose(ModuleEmbedder(net, layer="0", batch_size=7).transform(X), hidden, atol=1e-5)
    expected = affine(net[3], np.maximum(hidden, 0))
    assert_allclose(ModuleEmbedder(net).transform(X), expected, atol=1e-5)


def test_the_module_is_left_as_it_was(net):
    net[3].eval()
    ModuleEmbedder(net, layer="0").fit_transform(X)
    assert [part.training for part in net] == [True, True, True, False]
    assert not net[0]._forward_hooks


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        sp.csr_matrix,
        np.ndarray.tolist,
        lambda values: torch.tensor(values, requires_grad=True),
        lambda values: torch.utils.data.TensorDataset(torch.tensor(values), torch.zeros(50)),
    ],
)
def test_every_container_gives_the_same_embeddings(net, convert):
    embedder = ModuleEmbedder(net)
    assert_array_equal(embedder.transform(convert(X)), embedder.transform(X))


def test_pooling():
    maps = np.arange(2 * 3 * 4 * 5, dtype=np.uint8).reshape(2, 3, 4, 5)
    for pooling, expected in [
        ("auto", maps.mean(axis=(2, 3))),
        ("channels_last", maps.mean(axis=(1, 2))),
        ("flatten", maps.reshape(2, -1)),
    ]:
        assert_allclose(ModuleEmbedder(nn.Identity(), pooling=pooling).transform(maps), expected)
    assert ModuleEmbedder(nn.Conv1d(4, 7, 2)).transform(maps[0]).shape == (3, 7)
    table = nn.Embedding(9, 4)
    expected = table.weight.detach()[[1, 2, 8]].mean(dim=0)
    assert_allclose(ModuleEmbedder(table).transform([[1, 2, 8]])[0], expected, atol=1e-6)


class ChannelsLast(nn.Module):
    def forward(self, maps):
        return maps.movedim(1, -1)


@pytest.mark.parametrize("size", [(6, 6), (6, 9)])
@pytest.mark.parametrize("is_mixed", [False, True], ids=["convolution", "linear"])
def test_channels_are_found_on_the_last_axis(size, is_mixed):
    module = nn.Sequential(nn.Conv2d(3, 5, 1), ChannelsLast(), *[nn.Linear(5, 8)] * is_mixed)
    images = torch.rand(4, 3, *size)
    expected = module(images).detach().mean(dim=(1, 2))
    assert_allclose(ModuleEmbedder(module).transform(images), expected, atol=1e-6)


def test_a_fit_and_a_file_keep_the_axis_that_they_began_with(tmp_path):
    module, images = nn.Sequential(nn.Conv2d(3, 5, 1), ChannelsLast()), torch.rand(4, 3, 6, 6)
    earlier = ModuleEmbedder(module, pooling="channels_first").fit(images)
    expected = earlier.transform_to_file(images, tmp_path / "X.npy")
    assert_array_equal(earlier.set_params(pooling="auto").transform(images), expected)
    assert_array_equal(
        ModuleEmbedder(module).transform_to_file(images, tmp_path / "X.npy"), expected
    )
    assert (expected.shape[1], earlier.fit(images).n_features_out_) == (6, 5)


def test_equal_rows_are_embedded_once():
    module = Doubler()
    repeated = X[[0, 1, 0, 2, 1, 3, 3]]
    assert_allclose(ModuleEmbedder(module, batch_size=2).transform(repeated), 2 * repeated, 1e-6)
    assert module.n_rows == 4


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"layer": "head"}, "such as '0', '1', '2', '3'; got 'head'"),
        ({"module": nn.Linear}, "instance of torch.nn.Module"),
        ({"module": nn.Flatten(0)}, "first axis must be the batch"),
        ({"pooling": "max"}, "pooling must be one of"),
        ({"batch_size": 0}, "batch_size must be an integer"),
        ({"device": "cuda:99"}, "CUDA devices"),
    ],
)
def test_bad_parameters_are_named(net, parameters, message):
    with pytest.raises(ValueError, match=message):
        ModuleEmbedder(net).set_params(**parameters).fit(X)


def test_progress_bar_and_pandas_output(net, capsys):
    frame = pd.DataFrame(X, index=range(100, 150))
    result = ModuleEmbedder(net, verbose=1).set_output(transform="pandas").fit_transform(frame)
    assert list(result.columns) == ["moduleembedder0", "moduleembedder1", "moduleembedder2"]
    assert result.index.equals(frame.index)
    assert "50/50" in capsys.readouterr().err


def test_cuda_gives_the_cpus_result_and_leaves_the_module_there(net, cuda):
    on_cpu = ModuleEmbedder(net, device="cpu").transform(X)
    assert_allclose(ModuleEmbedder(net, device=cuda).transform(X), on_cpu, atol=1e-3)
    assert net[0].weight.device.type == "cpu"


def test_a_second_writer_is_refused(tmp_path):
    class Intruder(Doubler):
        def forward(self, batch):
            with pytest.raises(FileExistsError, match="Another extraction is writing"):
                ModuleEmbedder(Doubler()).transform_to_file(X, tmp_path / "e.npy")
            return super().forward(batch)

    result = ModuleEmbedder(Intruder(), batch_size=10).transform_to_file(X, tmp_path / "e.npy")
    assert_allclose(result, 2 * X, 1e-6)


@pytest.fixture
def interrupted(tmp_path):
    """A file whose extraction stopped after 30 of 50 rows."""
    broken = X.copy()
    broken[34, 0] = 99
    with pytest.raises(KeyboardInterrupt):
        ModuleEmbedder(Doubler(), batch_size=10).transform_to_file(broken, tmp_path / "e.npy")
    return tmp_path / "e.npy"


@pytest.mark.parametrize("n_rows", [30, 45, 50, 1200])
def test_an_extraction_resumes_though_later_rows_have_changed(interrupted, n_rows):
    assert not interrupted.exists()
    rows = np.vstack([X, np.random.default_rng(1).normal(size=(1200, 6))])[:n_rows]
    module = Doubler()
    result = ModuleEmbedder(module, batch_size=10).transform_to_file(rows, interrupted)
    assert isinstance(result, np.memmap)
    assert_allclose(np.load(interrupted), 2 * rows, 1e-6)
    assert module.n_rows == n_rows - 30 + 2  # two rows show that the model is the same
    assert sorted(file.name for file in interrupted.parent.iterdir()) == ["e.npy", "e.npy.json"]

    assert_array_equal(ModuleEmbedder(module).transform_to_file(rows, interrupted), result)
    assert module.n_rows == n_rows - 30 + 4


@pytest.mark.parametrize(
    ("factor", "rows", "message"),
    [(3, X, "another model"), (2, X[::-1], "other rows"), (2, X[:20], "other rows")],
)
def test_other_embeddings_are_neither_continued_nor_lost(interrupted, factor, rows, message):
    before = {file: file.read_bytes() for file in interrupted.parent.iterdir()}
    with pytest.raises(FileExistsError, match=message):
        ModuleEmbedder(Doubler(factor)).transform_to_file(rows, interrupted)
    assert {file: file.read_bytes() for file in interrupted.parent.iterdir()} == before


@pytest.mark.parametrize("name", ["e.npy", "e.npy.part", "e.npy.json"])
def test_a_foreign_file_is_kept(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        ModuleEmbedder(Doubler()).transform_to_file(X, tmp_path / "e.npy")
    assert (tmp_path / name).read_text() == "mine"


def test_a_record_from_a_later_release_is_refused(interrupted):
    record = interrupted.with_name("e.npy.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "format_version": 999}))
    with pytest.raises(ValueError, match="Upgrade"):
        ModuleEmbedder(Doubler()).transform_to_file(X, interrupted)


@pytest.fixture(scope="module")
def text_embedder():
    return TextEmbedder().fit(["a text"])


@pytest.mark.slow
def test_texts_match_the_librarys_embeddings(text_embedder):
    from sentence_transformers import SentenceTransformer

    texts = ["The cat sleeps.", "", "A kitten naps. " * 200, "Zinsen steigen 📈", "The cat sleeps."]
    result = text_embedder.transform(pd.Series(texts, index=[9, 3, 5, 1, 0]))
    assert_allclose(result, SentenceTransformer(text_embedder.model).encode(texts), atol=1e-5)
    assert_array_equal(result[0], result[4])


def test_a_text_pipeline_generalises_and_pickles_without_its_weights():
    train = pd.DataFrame({"text": ["a dog barks", "my cat purrs", "shares fell", "bank loans"]})
    features = make_column_transformer((TextEmbedder(), ["text"]))
    pipeline = clone(make_pipeline(features, LogisticRegression()))
    stored = pickle.dumps(pipeline.fit(train, ["pet", "pet", "money", "money"]))
    assert len(stored) < 50_000
    assert b"sklearn_noisyT.embedding._" not in stored
    new = pd.DataFrame({"text": ["interest rates", "a puppy"]})
    assert pickle.loads(stored).predict(new).tolist() == ["money", "pet"]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("one text", "must be a list of texts"),
        (["a", None, np.nan], "rows 1, 2 don't"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "one column"),
        ([], "no rows"),
    ],
)
def test_bad_texts_are_named(texts, message):
    with pytest.raises(ValueError, match=message):
        TextEmbedder().transform(texts)


@pytest.mark.parametrize("embedder", [TextEmbedder, ImageEmbedder])
def test_a_bad_model_is_named(embedder, tmp_path):
    rows = load_sample_images().filenames
    with pytest.raises(FileNotFoundError, match="no model folder"):
        embedder(tmp_path / "absent").fit(rows)
    with pytest.raises(OSError, match="Can't load"):
        embedder(tmp_path).fit(rows)
    with pytest.raises(ValueError, match="use ModuleEmbedder"):
        embedder(nn.Identity()).fit(rows)


def test_code_in_a_model_folder_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    (tmp_path / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()\nclass Layer: ...\n")
    modules = [{"idx": 0, "name": "0", "path": "", "type": "custom.Layer"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(OSError, match="trust_remote_code"):
        TextEmbedder(tmp_path).transform(["a text"])
    assert not marker.exists()


def test_images_match_the_librarys_embeddings(capsys):
    from transformers import AutoImageProcessor, AutoModel

    photos, embedder = load_sample_images(), ImageEmbedder()
    result = embedder.transform(photos.filenames)
    assert "Loading" not in capsys.readouterr().err
    pixels = AutoImageProcessor.from_pretrained(embedder.model)(
        [Image.fromarray(image) for image in photos.images], return_tensors="pt"
    )
    with torch.no_grad():
        expected = AutoModel.from_pretrained(embedder.model)(**pixels).pooler_output
    assert_allclose(result, expected, atol=1e-3)


@pytest.fixture(scope="module")
def classifier_folder(tmp_path_factory):
    from transformers import ViTConfig, ViTForImageClassification

    folder = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = ViTConfig(image_size=16, patch_size=8, num_hidden_layers=1, **sizes)
    ViTForImageClassification(config).save_pretrained(folder)
    # Written out, as the class that needs no torchvision has changed its name between releases.
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def test_a_classifiers_checkpoint_gives_the_same_embedding_at_every_load(classifier_folder):
    images = np.random.default_rng(0).integers(256, size=(3, 20, 30))
    first, second = (ImageEmbedder(classifier_folder).transform(images) for _ in range(2))
    assert first.shape == (3, 8)
    assert_array_equal(first, second)


def test_an_unreadable_image_is_named_and_the_work_before_it_is_kept(classifier_folder, tmp_path):
    photos = load_sample_images().filenames
    damaged = tmp_path / "damaged.jpg"
    shutil.copy(photos[0], damaged)
    damaged.write_bytes(damaged.read_bytes()[:30_000])
    embedder = ImageEmbedder(classifier_folder, batch_size=1)
    with pytest.raises(ValueError, match=r"damaged\.jpg \(row 2\).*truncated"):
        embedder.transform_to_file([*photos, damaged], tmp_path / "e.npy")
    assert json.loads((tmp_path / "e.npy.json").read_text())["n_done"] == 2
    with pytest.raises(FileNotFoundError, match=r"absent\.png"):
        embedder.transform([*photos, tmp_path / "absent.png"])


def test_every_form_of_an_image_gives_the_same_picture(tmp_path):
    colour = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(colour)).save(tmp_path / "turned.png", exif=exif)
    channels_first = torch.tensor(colour).permute(2, 0, 1) / 255
    for form in [tmp_path / "turned.png", channels_first, colour.astype(float), colour.tolist()]:
        assert_array_equal(open_image(form, 0), colour)

    grey = np.linspace(0, 255, 54).round().reshape(6, 9)
    Image.fromarray((grey * 16).astype(np.uint16)).save(tmp_path / "deep.png")
    for form in [tmp_path / "deep.png", grey[None], grey[:, :, None] / 255]:
        assert_array_equal(open_image(form, 0), np.dstack([grey] * 3))
    assert open_image(Image.new("RGBA", (2, 2)), 0).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((8, 8, 3)), "shape of one image"),
        (np.zeros((8, 64)), "one column of images"),
        (X[None], "row 0: its values run from -"),
        ([np.zeros((8, 8)), None], "row 1: it is None"),
        (np.zeros((2, 8, 8, 8)), r"shape is \(8, 8, 8\)"),
    ],
)
def test_bad_images_are_named(classifier_folder, images, message):
    with pytest.raises(ValueError, match=message):
        ImageEmbedder(classifier_folder).transform(images)
