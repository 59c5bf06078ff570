"""A frame's pixels as a model's values, and back."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from ..errors import PorttuiError
from ..prims.tensor import Array
from ..text import plural
from .layouts import Size
from .pixels import resized
from .settings import ImageSettings

# So many values at a time stay in the cache between numpy's passes.
_BLOCK = 2**17


@dataclass(frozen=True)
class Frame:
    # [C, H, W] of uint8 or uint16: grey, RGB or RGBA, and upright.
    pixels: Array
    # In messages.
    name: str
    # [H, W], if the file has one and the model does not take it.
    alpha: Array | None = None
    # In seconds.
    time: Fraction = Fraction(0)
    duration: Fraction = Fraction(0)
    # Video of over 8 bits is spread over 16, yet `scale` and integer inputs count 255 for white.
    unit: int = 1
    is_labels: bool = False

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[2]

    def at(self, size: Size, nearest: bool = False) -> "Frame":
        # Between two labels there is no third.
        pixels = resized(np.moveaxis(self.pixels, 0, -1), size[::-1], nearest or self.is_labels)
        return replace(self, pixels=np.moveaxis(pixels, -1, 0))


def _in_order(planes: Array, settings: ImageSettings) -> Array:
    if settings.channels == "rgb" or len(planes) == 1:
        return planes
    return planes[::-1] if len(planes) == 3 else planes[[2, 1, 0, 3]]


def _scale(frame: Frame, settings: ImageSettings) -> float:
    return settings.scale / frame.unit if settings.scale else 1 / np.iinfo(frame.pixels.dtype).max


def _moments(settings: ImageSettings, channels: int) -> tuple[Array, Array]:
    if not {len(settings.mean), len(settings.std)} <= {1, channels}:
        message = f"`mean` and `std` do not fit {plural(channels, 'channel')}."
        raise PorttuiError(message, "Mend [images] in port.toml.")
    mean, std = (np.array(numbers, np.float32).reshape(-1, 1, 1) for numbers in (settings.mean, settings.std))
    return mean, std


def values_of(frame: Frame, dtype: np.dtype[Any], settings: ImageSettings) -> Array:
    """As [C, H, W]. An integer input gets the pixels as they are stored."""
    pixels, (mean, std) = _in_order(frame.pixels, settings), _moments(settings, len(frame.pixels))
    if dtype.kind in "iub":
        pixels = pixels if frame.unit == 1 else np.rint(pixels / frame.unit)
        if dtype.kind != "b" and pixels.max() > np.iinfo(dtype).max:
            message = (
                f"{frame.name} has values up to {pixels.max()}, which an input of {dtype.name} cannot hold."
            )
            raise PorttuiError(message, "Save it with values that fit, or give it as an .npz file.")
        return pixels.astype(dtype, order="C")
    values = pixels.astype(np.float32, order="C")
    values *= np.float32(_scale(frame, settings))
    if mean.any() or (std != 1).any():
        values -= mean
        values /= std
    return values.astype(dtype, copy=False)


def black_and_white(values: Array, like: Frame, settings: ImageSettings) -> tuple[Array, Array]:
    """The values of black and white: those of the input, unless the output is another kind of picture."""
    white = np.iinfo(like.pixels.dtype).max
    if settings.output_range:
        low, high = settings.output_range
    elif values.dtype.kind in "iu":
        low, high = 0, white // like.unit
    elif values.dtype.kind == "b" or len(values) != len(like.pixels):
        low, high = 0, 1
    else:
        mean, std = _moments(settings, len(values))
        return -mean / std, (white * _scale(like, settings) - mean) / std
    return np.array(low), np.array(high)


def frame_of(values: Array, like: Frame, settings: ImageSettings) -> Frame:
    """From a model's [C, H, W], with the bit depth, alpha and time of `like`."""
    white, (low, high) = np.iinfo(like.pixels.dtype).max, black_and_white(values, like, settings)
    gains = np.broadcast_to(white / (high - low), (len(values), 1, 1)).astype(np.float32)
    shifts = (0.5 - low * gains).astype(np.float32)
    pixels, step = np.empty(values.shape, like.pixels.dtype), max(_BLOCK // values.shape[2], 1)
    for plane, target, gain, shift in zip(values, pixels, gains, shifts, strict=True):
        for row in range(0, len(plane), step):
            block = np.multiply(plane[row : row + step], gain.item(), dtype=np.float32)
            block += shift.item()
            try:
                with np.errstate(invalid="raise"):
                    target[row : row + step] = block.clip(0, white, out=block)
            except FloatingPointError:
                raise PorttuiError(
                    f"The model gives NaN for {like.name}.", "Check its weights and inputs."
                ) from None
    alpha = None if len(values) == 4 else like.pixels[3] if len(like.pixels) == 4 else like.alpha
    if alpha is not None and alpha.shape != values.shape[1:]:
        alpha = resized(alpha[..., None], (values.shape[2], values.shape[1]), False)[..., 0]
    return replace(like, pixels=_in_order(pixels, settings), alpha=alpha, is_labels=False)
