import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from sklearn_noisyT.embedding import ModuleEmbedder, TextEmbedder

pytestmark = pytest.mark.models

TEXTS = ["My card was declined.", "Where is it?", *(n * "A kitten naps. " for n in range(1, 30))]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The default model in bfloat16, and with a default prompt."""
    from sentence_transformers import SentenceTransformer

    folder = tmp_path_factory.mktemp("models")
    model = SentenceTransformer(
        TextEmbedder().model, prompts={"query": "query: "}, default_prompt_name="query"
    )
    model.save(str(folder / "prompted"), create_model_card=False)
    model.default_prompt_name = None
    model.bfloat16().save(str(folder / "bfloat16"), create_model_card=False)
    return folder


@pytest.mark.slow
def test_a_bfloat16_model_knows_its_own_file_from_anothers(folders, tmp_path):
    embedder = TextEmbedder(folders / "bfloat16")
    written = embedder.transform_to_file(TEXTS, tmp_path / "e.npy")
    assert_array_equal(embedder.transform_to_file(TEXTS, tmp_path / "e.npy"), written)
    with pytest.raises(FileExistsError, match="another model"):
        embedder.set_params(prompt="query: ").transform_to_file(TEXTS, tmp_path / "e.npy")


class BatchDependent(nn.Linear):
    """Is off by 2% in a small batch, as a deep network in bfloat16 can be."""

    def forward(self, batch):
        return super().forward(batch) * (1.02 if len(batch) < 5 else 1)


def test_only_a_module_of_low_precision_may_round_coarsely(tmp_path):
    X, module = np.random.default_rng(0).normal(size=(9, 6)), BatchDependent(6, 4)
    written = ModuleEmbedder(module).transform_to_file(X, tmp_path / "e.npy")
    with pytest.raises(FileExistsError, match="another model"):
        ModuleEmbedder(module).transform_to_file(X, tmp_path / "e.npy")
    coarse = ModuleEmbedder(module.to(torch.bfloat16))
    assert_array_equal(coarse.transform_to_file(X, tmp_path / "e.npy"), written)


@pytest.mark.slow
def test_a_prompt_is_put_before_every_text(folders):
    texts, embedder = TEXTS[:2], TextEmbedder()
    plain = embedder.transform(texts)
    prompted = embedder.transform([f"query: {text}" for text in texts])
    assert_allclose(embedder.set_params(prompt="query: ").transform(texts), prompted, atol=1e-6)

    embedder = TextEmbedder(folders / "prompted")
    assert_allclose(embedder.transform(texts), prompted, atol=1e-6)
    assert_allclose(embedder.set_params(prompt="").transform(texts), plain, atol=1e-6)


def test_a_bad_prompt_is_named():
    with pytest.raises(ValueError, match="prompt must be a string or None"):
        TextEmbedder(prompt=["query: "]).fit(TEXTS)


def test_a_pickle_from_before_prompts_has_none():
    embedder = TextEmbedder()
    del embedder.prompt
    assert pickle.loads(pickle.dumps(embedder)).get_params()["prompt"] is None
