import hashlib
import json
import struct
import threading
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_sample_images

from sklearn_noisyT.embedding import ImageEmbedder, _images, _pretrained
from sklearn_noisyT.embedding._images import open_image

pytestmark = pytest.mark.models

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
VIT = {**SIZES, "image_size": 16, "patch_size": 4, "initializer_range": 0.5}
VIT_PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def save(network, processor, folder):
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return network.eval()


@pytest.fixture
def vit(tmp_path):
    """A network that is saved in tmp_path."""
    return save(transformers.ViTModel(transformers.ViTConfig(**VIT)), VIT_PROCESSOR, tmp_path)


def random_image(height, width):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def vit_input(images):
    resized = np.stack([image.resize((16, 16), Image.Resampling.BILINEAR) for image in images])
    return torch.tensor(resized).permute(0, 3, 1, 2) / 127.5 - 1


@pytest.mark.parametrize("shape", [(20, 30), (3, 9), (1, 9), (9, 3), (9, 1), (3, 3), (1, 1)])
def test_no_side_of_an_image_is_taken_for_its_channels(vit, tmp_path, shape):
    image = random_image(*shape)
    expected = vit(vit_input([image])).pooler_output.detach()
    assert_allclose(ImageEmbedder(tmp_path).transform([image]), expected, atol=0.02)


def test_a_timm_model_gives_timms_embeddings(tmp_path):
    timm = pytest.importorskip("timm")
    settings = timm.get_pretrained_cfg("test_resnet").to_dict()
    config = transformers.TimmWrapperConfig(architecture="test_resnet", pretrained_cfg=settings)
    wrapper = transformers.TimmWrapperModel(config)
    wrapper.save_pretrained(tmp_path)
    network = wrapper.timm_model.eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = [random_image(*shape) for shape in [(20, 30), (3, 9), (1, 9), (3, 3)]]
    expected = network(torch.stack([transform(image) for image in images])).detach()
    assert_allclose(ImageEmbedder(tmp_path).transform(images), expected, atol=1e-5)


def test_a_masked_autoencoder_sees_every_patch_and_draws_no_random_numbers(tmp_path):
    config = transformers.ViTMAEConfig(**VIT)
    network = save(transformers.ViTMAEModel(config), VIT_PROCESSOR, tmp_path)
    images, embedder = [random_image(16, 16)], ImageEmbedder(tmp_path)
    result, state = embedder.transform(images), torch.get_rng_state()
    assert_array_equal(embedder.transform(images), result)
    assert torch.equal(torch.get_rng_state(), state)
    network.config.mask_ratio = 0.0
    tokens = network(vit_input(images)).last_hidden_state.detach()
    assert tokens.shape == (1, 17, 8)
    assert_allclose(result, tokens.mean(dim=1), atol=1e-5)


def test_the_network_gets_the_processors_masks_and_shapes(tmp_path):
    vision = {**SIZES, "patch_size": 4, "num_patches": 16}
    config = transformers.Siglip2Config(text_config=SIZES, vision_config=vision)
    settings = {"image_processor_type": "Siglip2ImageProcessor", "patch_size": 4}
    network = save(transformers.Siglip2Model(config), {**settings, "max_num_patches": 16}, tmp_path)
    images = [random_image(20, 30), random_image(50, 10)]
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path)(images, return_tensors="pt")
    assert not inputs["pixel_attention_mask"].all()
    expected = network.get_image_features(**inputs).pooler_output.detach()
    assert_allclose(ImageEmbedder(tmp_path).transform(images), expected, atol=1e-5)


def write_deep_png(path, pixels, orientation=1):
    """Pillow writes no 16-bit colours."""
    height, width, n_channels = pixels.shape
    colour_type = {2: 4, 3: 2, 4: 6}[n_channels]
    exif = Image.Exif()
    exif[0x0112] = orientation
    chunks = [
        b"IHDR" + struct.pack(">2I5B", width, height, 16, colour_type, 0, 0, 0),
        b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0"),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)),
        b"IEND",
    ]
    framed = [struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def write_deep_tiff(path, pixels, order, compressed):
    height, width, _ = pixels.shape
    data = pixels.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if compressed else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2}
    tags |= {273: 8, 277: 3, 279: len(data)}
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    entries = b"".join(struct.pack(f"{order}2HI2H", tag, 3, 1, tags[tag], 0) for tag in tags)
    path.write_bytes(header + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))
    return path


# Every byte value, and the same picture in 12 of 16 bits.
COLOURS = np.linspace(0, 255, 6 * 16 * 3).round().reshape(6, 16, 3)
DEEP = 300 + 15 * COLOURS


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compressed", [False, True])
def test_a_16_bit_colour_tiff_is_stretched(tmp_path, order, compressed):
    path = write_deep_tiff(tmp_path / "deep.tif", DEEP, order, compressed)
    assert_array_equal(open_image(path, 0), COLOURS)


def test_a_16_bit_colour_png_is_stretched_and_turned(tmp_path):
    path = write_deep_png(tmp_path / "deep.png", np.rot90(DEEP), orientation=6)
    assert_array_equal(open_image(path, 0), COLOURS)


@pytest.mark.parametrize("channels", [[0, 1, 2], [0]])
def test_16_bit_transparency_is_left_out_of_the_stretch(tmp_path, channels):
    deep = DEEP[:, :, channels]
    alpha = np.full((6, 16, 1), 65535)
    alpha[2, 5] = 0
    expected = np.round(255 * (deep - deep.min()) / np.ptp(deep))
    expected[2, 5] = 255
    path = write_deep_png(tmp_path / "deep.png", np.dstack([deep, alpha]))
    assert_array_equal(open_image(path, 0), np.broadcast_to(expected, (6, 16, 3)))


@pytest.mark.parametrize(("settings", "size"), [({}, (80, 54)), ({"do_resize": False}, (640, 427))])
def test_a_jpeg_is_reduced_only_for_a_processor_that_shrinks_it(vit, tmp_path, settings, size):
    save(vit, {**VIT_PROCESSOR, **settings}, tmp_path)
    model = _pretrained.load_image_model(str(tmp_path), "cpu", False)
    model = model._replace(processor=lambda pixels, **_: pixels.shape[:0:-1])
    assert _pretrained.prepare_images(model, {0: load_sample_images().filenames[0]}) == [size]


def test_a_reduced_photograph_has_nearly_the_embedding_of_the_whole(tmp_path):
    Image.fromarray(load_sample_images().images[0]).resize((3001, 2003)).save(tmp_path / "a.jpg")
    reduced, whole = ImageEmbedder().transform([tmp_path / "a.jpg", Image.open(tmp_path / "a.jpg")])
    assert not np.array_equal(reduced, whole)
    assert reduced @ whole > 0.999 * np.linalg.norm(reduced) * np.linalg.norm(whole)


def test_threads_keep_the_order_of_rows_and_the_warning_filters(vit, tmp_path, monkeypatch):
    paths = load_sample_images().filenames
    embedder = ImageEmbedder(tmp_path)
    expected = np.vstack([embedder.transform([path]) for path in paths])
    both_are_open, as_seen = threading.Barrier(2, timeout=30), _images._as_seen

    def meet(image):
        both_are_open.wait()
        return as_seen(image)

    monkeypatch.setattr(_images, "_as_seen", meet)
    monkeypatch.setattr(_pretrained, "thread_count", lambda *_: 2)
    filters = list(warnings.filters)
    assert_allclose(embedder.transform(paths), expected, atol=1e-5)
    assert warnings.filters == filters


def test_a_file_from_before_reduced_decoding_is_continued_as_it_was_begun(vit, tmp_path):
    china, flower = map(Path, load_sample_images().filenames)
    paths = [china, write_deep_png(tmp_path / "deep.png", DEEP), flower]
    embedder = ImageEmbedder(tmp_path)
    expected = embedder.transform([Image.open(path) for path in paths])
    assert not np.allclose(embedder.transform(paths)[:2], expected[:2], atol=0.05)
    with (tmp_path / "e.npy.part").open("wb") as file:
        np.save(file, expected[:2])
    digests = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in paths[:2])
    record = {"format_version": 1, "n_done": 2, "rows_digest": hashlib.sha256(digests).hexdigest()}
    (tmp_path / "e.npy.json").write_text(json.dumps(record))
    for _ in ("resumed", "reopened"):
        assert_allclose(embedder.transform_to_file(paths, tmp_path / "e.npy"), expected, atol=1e-5)
    for _ in ("new", "reopened"):
        result = embedder.transform_to_file(paths, tmp_path / "new.npy")
        assert_array_equal(result, embedder.transform(paths))
