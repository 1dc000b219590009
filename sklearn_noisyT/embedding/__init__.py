"""Transformers that turn images, text or a torch module's input into embeddings."""

from typing import Any

import numpy as np

from .._inputs.parameters import check_option
from .._utils.layers import POOLINGS, embed_at_layer, find_layer, place_module
from ._base import Embedder, PretrainedEmbedder
from ._images import image_digest
from ._pretrained import embed_images, load_image_model, load_text_model
from ._rows import array_digest, digest, image_rows, module_rows, text_rows
from ._storage import EmbeddingFile

__all__ = ["ImageEmbedder", "ModuleEmbedder", "TextEmbedder"]


def _coarsest_epsilon(module: Any) -> float:
    """Return the machine epsilon of a torch module's least precise weights."""
    import torch

    dtypes = {weights.dtype for weights in module.parameters() if weights.is_floating_point()}
    return max((torch.finfo(dtype).eps for dtype in dtypes), default=0.0)


class ImageEmbedder(PretrainedEmbedder):
    """Embed images with a pretrained vision model. Needs the ``images`` extra.

    X holds one image a row: a path, a PIL image, or an array or tensor of shape (height, width),
    (height, width, channels) or (channels, height, width), with values from 0 to 255 or floats
    from 0 to 1. Sizes may differ.

    Parameters
    ----------
    model : str or path, default="facebook/dinov2-small"
        A name on the Hugging Face Hub, or a folder that ``save_pretrained`` wrote.
    batch_size : int, default=32
        The number of images that pass through the model at once.
    device : str or torch.device, default="auto"
        Where the model runs. "auto" is CUDA where there is one.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    n_features_out_ : int
        The length of an embedding.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn_noisyT.embedding import ImageEmbedder
    >>> ImageEmbedder().fit_transform(load_sample_images().filenames).shape
    (2, 384)
    """

    def __init__(
        self,
        model: Any = "facebook/dinov2-small",
        *,
        batch_size: int = 32,
        device: Any = "auto",
        verbose: int = 0,
    ) -> None:
        super().__init__(model, batch_size=batch_size, device=device, verbose=verbose)

    _rows = staticmethod(image_rows)
    _digest = staticmethod(image_digest)
    _load = staticmethod(load_image_model)

    def _embed(self, model: Any, items: dict[int, Any]) -> np.ndarray:
        return embed_images(model, items)

    def _model_for_file(self, model: Any, file: EmbeddingFile) -> Any:
        return model._replace(**file.image_decoding)


class TextEmbedder(PretrainedEmbedder):
    """Embed texts with a Sentence Transformers model. Needs the ``text`` extra.

    X holds one string a row. A text is cut at the model's limit: 256 tokens for the default,
    which was trained on English.

    Parameters
    ----------
    model : str or path, default="sentence-transformers/all-MiniLM-L6-v2"
        A name on the Hugging Face Hub, or a folder that holds a saved model.
    batch_size : int, default=32
        The number of texts that pass through the model at once.
    device : str or torch.device, default="auto"
        Where the model runs. "auto" is CUDA where there is one.
    verbose : int, default=0
        Whether to show a progress bar.
    prompt : str, default=None
        What is put before every text, such as ``"query: "`` for the E5 models. None takes the
        default prompt in the model's own configuration, if it has one; ``""`` takes none.

    Attributes
    ----------
    n_features_out_ : int
        The length of an embedding.

    Examples
    --------
    >>> from sklearn_noisyT.embedding import TextEmbedder
    >>> TextEmbedder().fit_transform(["My card was declined.", "Where is my parcel?"]).shape
    (2, 384)
    """

    # The library sorts the texts of one call by length, which saves padding.
    _batches_a_step = 16

    def __init__(
        self,
        model: Any = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        batch_size: int = 32,
        device: Any = "auto",
        verbose: int = 0,
        prompt: str | None = None,
    ) -> None:
        super().__init__(model, batch_size=batch_size, device=device, verbose=verbose)
        self.prompt = prompt

    _rows = staticmethod(text_rows)
    _load = staticmethod(load_text_model)

    @staticmethod
    def _digest(item: Any, row: int) -> bytes:
        return digest(item.encode())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not isinstance(self.prompt, str | None):
            raise ValueError(f"prompt must be a string or None; got {self.prompt!r:.60}.")

    def _embed(self, model: Any, items: dict[int, Any]) -> np.ndarray:
        texts = list(items.values())
        return model.encode(
            texts, prompt=self.prompt, batch_size=self.batch_size, show_progress_bar=False
        )

    def _epsilon(self, model: Any) -> float:
        return _coarsest_epsilon(model)


class ModuleEmbedder(Embedder):
    """Embed rows with what a layer of a torch module puts out.

    X is an array, a tensor or a DataFrame with one input a row, or a ``Dataset`` whose items are
    inputs or (input, label) pairs. The module runs in evaluation mode and is left as it was.

    Parameters
    ----------
    module : torch.nn.Module
        The network, with its trained weights.
    layer : str, default=None
        A name from ``module.named_modules()``. None takes the module's own output. Of a tuple or
        a dict, the first entry counts; of a layer that runs more than once, the last run.
    pooling : {"auto", "channels_first", "channels_last", "flatten"}, default="auto"
        How an output with more than two axes becomes a vector. "channels_first" averages all but
        the second axis, as suits convolutions; "channels_last" all but the last, as suits tokens.
        "auto" finds the channels by the widths of the module's layers, or else by the shape. After
        :meth:`fit`, and in a file that has been begun, it keeps the axis that it took then.
    batch_size : int, default=256
        The number of rows that pass through the module at once.
    device : str or torch.device, default="auto"
        Where the module runs; a module that lives elsewhere is copied. "auto" is CUDA where there
        is one.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    n_features_out_ : int
        The length of an embedding.

    Examples
    --------
    >>> import torch
    >>> from sklearn_noisyT.embedding import ModuleEmbedder
    >>> net = torch.nn.Sequential(torch.nn.Linear(64, 16), torch.nn.ReLU(), torch.nn.Linear(16, 10))
    >>> ModuleEmbedder(net, layer="1").fit_transform(torch.rand(5, 64)).shape
    (5, 16)
    """

    def __init__(
        self,
        module: Any,
        *,
        layer: str | None = None,
        pooling: str = "auto",
        batch_size: int = 256,
        device: Any = "auto",
        verbose: int = 0,
    ) -> None:
        self.module = module
        self.layer = layer
        self.pooling = pooling
        self.batch_size = batch_size
        self.device = device
        self.verbose = verbose

    _rows = staticmethod(module_rows)
    _digest = staticmethod(array_digest)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option(self.pooling, "pooling", POOLINGS)
        find_layer(self.module, self.layer)

    def _model(self, device: str) -> Any:
        return place_module(self.module, device), device, getattr(self, "n_features_out_", None)

    def _model_for_file(self, model: Any, file: EmbeddingFile) -> Any:
        module, device, width = model
        return module, device, file.stored_rows().shape[1] if file.n_done else width

    def _embed(self, model: Any, items: dict[int, Any]) -> np.ndarray:
        module, device, width = model
        return embed_at_layer(module, self.layer, self.pooling, [*items.values()], device, width)

    def _epsilon(self, model: Any) -> float:
        return _coarsest_epsilon(self.module)
