"""Loading and running models from the Hugging Face Hub or a folder."""

import inspect
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import to_host
from .._utils.layers import pool
from .._utils.messages import import_optional
from .._utils.threads import thread_count
from ._images import open_image

# The processor's own filter does the last of the shrinking, which keeps the embeddings close.
_DRAFT_MARGIN = 2
_MAX_THREADS = 8  # as each may hold a picture at its full size
# The vision tower of SigLIP 2 has this name for its mask in transformers 5.0.
_OTHER_NAMES = {"pixel_attention_mask": "attention_mask"}


class ImageModel(NamedTuple):
    processor: Any
    network: Any
    device: str
    has_pooler: bool
    draft: int | None  # this and the next are passed to open_image
    deep_colour: bool = True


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
    if network.config.model_type == "vit_mae":
        network.config.mask_ratio = 0.0  # or it hides most patches at random, as in training
    network = network.float().to(device).eval()
    return ImageModel(processor, network, device, has_pooler, _draft_size(processor))


def _draft_size(processor: Any) -> int | None:
    """Return how many pixels a side the processor needs, or None if it may need them all."""
    if hasattr(processor, "data_config"):  # of a timm model
        sides = processor.data_config["input_size"][1:]
    elif getattr(processor, "do_resize", False) and getattr(processor, "size", None):
        sides = [side for side in dict(processor.size).values() if side]
    else:
        return None
    return int(_DRAFT_MARGIN * max(sides))


def _prepare_image(model: ImageModel, item: Any, row: int) -> Any:
    image = open_image(item, row, draft=model.draft, deep_colour=model.deep_colour)
    # Processors guess where the channels are, and take the first axis in case of doubt, as for an
    # image 3 pixels high. Not all of them can be told with input_data_format.
    channels_first = np.array(image).transpose(2, 0, 1)
    return model.processor(channels_first, return_tensors="pt")


def prepare_images(model: ImageModel, items: dict[int, Any]) -> list[Any]:
    """Decode and resize images in threads, each of which holds one large picture at a time."""
    import torch

    n_threads = thread_count(None, min(torch.get_num_threads(), _MAX_THREADS))
    # open_image changes the warning filters, which threads share and would restore out of order.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(n_threads) as threads:
        return list(threads.map(partial(_prepare_image, model), items.values(), items.keys()))


def _network_inputs(network: Any, prepared: list[Any]) -> dict[str, Any]:
    """Join into one batch whatever the processor gave that the network takes."""
    import torch

    accepted = inspect.signature(network.forward).parameters
    inputs = {}
    for key in prepared[0]:
        name = key if key in accepted else _OTHER_NAMES.get(key, key)
        if name in accepted:
            inputs[name] = torch.cat([image[key] for image in prepared])
    if network.config.model_type == "vit_mae":
        # It orders the patches by this noise, which it would otherwise draw at random.
        n_patches = network.embeddings.patch_embeddings.num_patches
        inputs["noise"] = torch.arange(n_patches).expand(len(prepared), -1)
    return inputs


def embed_images(model: ImageModel, items: dict[int, Any]) -> np.ndarray:
    import torch

    prepared = prepare_images(model, items)
    shapes = {image["pixel_values"].shape for image in prepared}
    batches = [prepared] if len(shapes) == 1 else [[image] for image in prepared]
    vectors = []
    for batch in batches:
        inputs = _network_inputs(model.network, batch)
        inputs = {name: tensor.to(model.device) for name, tensor in inputs.items()}
        with torch.inference_mode():
            output = model.network(**inputs)
        if not model.has_pooler:
            vectors.append(output.last_hidden_state[:, 0])
        else:
            vectors.append(pool(output.get("pooler_output", output.last_hidden_state), "auto"))
    return to_host(torch.cat(vectors))
