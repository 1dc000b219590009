"""Reading an image, in whatever form it comes, as the RGB picture that a viewer shows."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.arrays import to_host
from .._utils.messages import import_optional
from ._rows import array_digest, digest

_OVERSHOOT = 0.25  # resampling leaves floats a little outside 0 to 1
_TRANSPOSES = {  # by EXIF orientation
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# Pillow keeps the high byte of a 16-bit colour. In the opposite byte order, it keeps the low one.
_OPPOSITE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTE_MODES = {
    f"{bands};16{order}": f"{bands};16{opposite}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, opposite in _OPPOSITE_ORDER.items()
}
_GREY_AND_ALPHA = "LA;16B"
_LOW_BYTE_MODES[_GREY_AND_ALPHA] = "RGBA"  # it has no opposite, so its four bytes are read as is


def image_digest(item: Any, row: int) -> bytes:
    if isinstance(item, str | os.PathLike):
        return digest(Path(item).read_bytes())
    return array_digest(open_image(item, row), row)


def _stretch(pixels: np.ndarray) -> np.ndarray:
    """Deep images seldom use their whole range, and Pillow would clip them to white."""
    pixels = np.nan_to_num(pixels.astype(float))
    pixels -= pixels.min()
    return (255 * pixels / (pixels.max() or 1)).round().astype(np.uint8)


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == np.uint16:
        return _stretch(pixels)
    low, high = float(pixels.min()), float(pixels.max())
    top = 1 if pixels.dtype.kind in "bf" and high <= 1 + _OVERSHOOT else 255
    if not -_OVERSHOOT * min(top, high) <= low <= high <= top * (1 + _OVERSHOOT):
        raise ValueError(
            f"its values run from {low:.3g} to {high:.3g}, not from 0 to 1 or 0 to 255. Pass "
            "images that have not been normalised"
        )
    return np.clip(pixels * (255 / top), 0, 255).round().astype(np.uint8)


def _pixels(item: Any) -> np.ndarray:
    pixels = np.asarray(to_host(item))
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"it is {item!r:.60}, not a path, a PIL image or an array")
    if pixels.ndim == 3 and pixels.shape[2] > 4 >= pixels.shape[0]:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)):
        raise ValueError(f"its shape is {pixels.shape}, not (height, width[, channels])")
    return _as_bytes(pixels)


def _upright(image: Any) -> Any:
    """``ImageOps.exif_transpose`` would also write the tags anew, and fail on a mistyped one."""
    from PIL import ExifTags, Image

    image.load()  # which turns a TIFF file, and removes its tag
    name = _TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation))
    if name is None:
        return image
    turned = image.transpose(Image.Transpose[name])
    turned.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return turned


def _raw_mode(image: Any) -> str | None:
    """Return Pillow's name for the layout of the pixels in a PNG or TIFF file not yet loaded."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    arguments = image.tile[0][3]
    return arguments if image.format == "PNG" else arguments[0]


def _with_raw_mode(tile: Any, mode: str) -> Any:
    *position, arguments = tile
    arguments = mode if isinstance(arguments, str) else (mode, *arguments[1:])
    make_tile = getattr(tile, "_make", tuple)  # a named tuple, or in Pillow 10 a plain one
    return make_tile([*position, arguments])


def _stretch_colour(image: Any, path: Any, raw_mode: str) -> Any:
    """Read all 16 bits of a file's colours, and stretch them. Transparency stays as it is."""
    from PIL import Image

    pixels = np.array(_upright(image))
    with Image.open(path) as again:
        again.tile = [_with_raw_mode(tile, _LOW_BYTE_MODES[raw_mode]) for tile in again.tile]
        second_reading = np.asarray(_upright(again))
    low_bytes = second_reading[:, :, [1] if raw_mode == _GREY_AND_ALPHA else [0, 1, 2]]
    colours = 256 * pixels[:, :, :3].astype(np.uint16) + low_bytes
    colours -= colours.min()
    # A table of the levels takes far less memory than the whole picture in floats.
    levels = _stretch(np.arange(int(colours.max()) + 1))
    pixels[:, :, :3] = levels[colours]
    return Image.fromarray(pixels)


def _as_seen(image: Any) -> Any:
    from PIL import Image

    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_stretch(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def open_image(item: Any, row: int, *, draft: int | None = None, deep_colour: bool = True) -> Any:
    """Return an upright RGB image.

    With ``draft``, a JPEG file is decoded at a half, a quarter or an eighth of its size, as long as
    both sides keep that many pixels. With ``deep_colour``, a file's 16-bit colours are stretched.
    """
    pillow = import_optional("PIL.Image", "images")
    is_path = isinstance(item, str | os.PathLike)
    try:
        if not is_path:
            is_image = isinstance(item, pillow.Image)
            return _as_seen(item if is_image else pillow.fromarray(_pixels(item)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of damaged metadata, which leaves the picture whole
            with pillow.open(item) as image:
                if draft:
                    image.draft(None, (draft, draft))
                raw_mode = _raw_mode(image)
                if deep_colour and raw_mode in _LOW_BYTE_MODES and image.mode in ("RGB", "RGBA"):
                    return _as_seen(_stretch_colour(image, item, raw_mode))
                return _as_seen(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds, and none names the file
        name = f"{os.fspath(item)} (row {row})" if is_path else f"in row {row}"
        unknown = isinstance(error, pillow.UnidentifiedImageError)
        reason = "it is damaged, or in a format that Pillow does not read" if unknown else error
        raise ValueError(f"Can't read the image {name}: {reason}.") from error
