"""The values that an image file holds, at its own bit depth."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import MISSING_TOOL, PorttuiError, root_cause

MODES: dict[Any, str] = {1: "L", 3: "RGB", 4: "RGBA"}
# As Pillow makes grey.
_LUMA = (0.299, 0.587, 0.114)


@contextlib.contextmanager
def needing_extra(path: Path) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        hint = "Run: pip install av pillow"
        raise PorttuiError(
            f"{path} needs the module {error.name}, of the `media` extra.", hint, MISSING_TOOL
        ) from None


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    with needing_extra(file):
        from PIL import Image
    try:
        with Image.open(file) as image:
            yield image
    except Exception as error:  # Each of Pillow's decoders has its own.
        raise PorttuiError(
            f"{file} cannot be read as an image: {root_cause(error)}", "Check the file."
        ) from None


def is_animated(file: Path) -> bool:
    with _opened(file) as image:
        return bool(getattr(image, "is_animated", False))


def colour_profile(file: Path) -> bytes | None:
    with _opened(file) as image:
        return image.info.get("icc_profile") or None


def read_alpha(file: Path) -> NDArray[Any] | None:
    with _opened(file) as image:
        if not image.has_transparency_data:
            return None
    return read_pixels(file, 4, False)[0][..., 3]


def read_pixels(file: Path, channels: int, may_be_labels: bool) -> tuple[NDArray[Any], bool]:
    """[H, W, C] of uint8 or uint16; and whether they are labels, which are a palette's indices or 0 and 1."""
    with _opened(file) as opened:
        from PIL import ImageOps

        is_deep = ";16" in _layout(opened) and opened.mode in ("RGB", "RGBA") and opened.format != "BMP"
        image = ImageOps.exif_transpose(opened)
        if is_deep:
            return with_channels(np.asarray(image, np.uint16) << 8 | _low_bytes(file), channels), False
        # Pillow gives a 16-bit PGM the 32-bit mode.
        if image.mode.startswith("I;16") or (image.mode == "I" and opened.format == "PPM"):
            return with_channels(np.asarray(image).astype(np.uint16)[..., None], channels), False
        if image.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits, and only 8 or 16 are read")
        is_labels = may_be_labels and image.mode in ("P", "1")
        pixels = np.asarray(image if is_labels else image.convert(MODES[channels]), np.uint8)
        return np.atleast_3d(pixels), is_labels


def _layout(image: Any) -> str:
    """How the file packs a pixel, such as "RGB;16B"."""
    given = image.tile[0].args if image.tile else ""
    return str(given[0] if isinstance(given, tuple) else given)


def _low_bytes(file: Path) -> NDArray[Any]:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""
    from PIL import Image, ImageOps

    with Image.open(file) as image:
        layout = _layout(image)
        if layout.partition(";")[0] not in ("RGB", "RGBA"):
            raise ValueError("of 16-bit images, only grey, RGB and RGBA are read")
        swapped = layout[:-1] + ("L" if layout.endswith("B") else "B")
        image.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in image.tile
        ]
        return np.asarray(ImageOps.exif_transpose(image))


def with_channels(pixels: NDArray[Any], channels: int) -> NDArray[Any]:
    colour = np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))
    if channels == 1:
        return np.asarray(np.rint(colour @ _LUMA), pixels.dtype)[..., None]
    if pixels.shape[-1] >= channels or channels == 3:
        return colour if channels == 3 else pixels
    return np.concatenate([colour, np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)], -1)


def resized(pixels: NDArray[Any], size: tuple[int, int], nearest: bool) -> NDArray[Any]:
    from PIL import Image

    how = Image.Resampling.NEAREST if nearest else Image.Resampling.BILINEAR
    is_whole = pixels.dtype == np.uint8 and pixels.shape[-1] > 1
    planes = [pixels] if is_whole else np.moveaxis(pixels, -1, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).resize(size, how)) for plane in planes])
