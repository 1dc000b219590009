"""Loading and running models from the Hugging Face Hub or a folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import to_host
from .._utils.layers import pool
from .._utils.optional import import_optional


class ImageModel(NamedTuple):
    processor: Any
    network: Any
    device: str
    has_pooler: bool


@contextmanager
def _loading(name: str, kind: str, verbose: bool) -> Iterator[None]:
    """Keep the library's progress bars quiet, and say which model failed."""
    from transformers.utils import logging

    is_path = os.path.isabs(name) or name.startswith(".") or name.count("/") > 1
    if is_path and not os.path.isdir(name):
        raise FileNotFoundError(f"There is no model folder {name}.")
    silence = not verbose and logging.is_progress_bar_enabled()
    if silence:
        logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        raise OSError(f"Can't load {name!r} as {kind} model: {error}") from error
    finally:
        if silence:
            logging.enable_progress_bar()


def load_text_model(name: str, device: str, verbose: bool) -> Any:
    library = import_optional("sentence_transformers", "text")
    with _loading(name, "a text", verbose):
        return library.SentenceTransformer(name, device=device, trust_remote_code=False)


def load_image_model(name: str, device: str, verbose: bool) -> ImageModel:
    import_optional("PIL", "images")
    library = import_optional("transformers", "images")
    with _loading(name, "an image", verbose):
        processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        network, report = library.AutoModel.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    # A classifier's checkpoint has no pooler, and the library fills one in with random weights.
    has_pooler = not any("pooler" in key for key in report["missing_keys"])
    network = getattr(network, "vision_model", network)  # of a model for images and text
    return ImageModel(processor, network.float().to(device).eval(), device, has_pooler)


def embed_images(model: ImageModel, images: Iterable[Any]) -> np.ndarray:
    import torch

    # One by one, so that a batch of large photographs is never in memory at full size.
    pixels = [
        model.processor(image, return_tensors="pt", input_data_format="channels_last").pixel_values
        for image in images
    ]
    batches = [torch.cat(pixels)] if len({each.shape for each in pixels}) == 1 else pixels
    vectors = []
    for batch in batches:
        with torch.inference_mode():
            output = model.network(pixel_values=batch.to(model.device))
        if not model.has_pooler:
            vectors.append(output.last_hidden_state[:, 0])
        else:
            vectors.append(pool(output.get("pooler_output", output.last_hidden_state), "auto"))
    return to_host(torch.cat(vectors))
