"""Image files and folders of frames as model inputs."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porttui.errors import PorttuiError
from porttui.graph.model import Arrays
from porttui.importing.pixels import MODES, read_pixels, resized
from porttui.importing.specs import InputSpec, Specs
from porttui.media.settings import ImageSettings
from porttui.text import plural

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
# By rank, most usual first. A layout fits if its C could be an image's channels.
_LAYOUTS = {2: ["HW"], 3: ["CHW", "HWC"], 4: ["NCHW", "NHWC"], 5: ["NCTHW", "NTCHW", "NTHWC"]}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def frames_in(path: Path) -> list[Path]:
    """In natural order, so that frame10 follows frame9."""
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if is_image(file) and not file.name.startswith(".")]
    return sorted(
        files, key=lambda f: (re.sub(r"[0-9]+", lambda n: n[0].zfill(20), f.stem.casefold()), f.name)
    )


def read_images(path: Path, specs: Specs, settings: ImageSettings) -> Arrays:
    """A model with several inputs takes one image for each, in order."""
    files = frames_in(path)
    if not files or (len(specs) != 1 and len(files) != len(specs)):
        hint = 'Give each input its own in port.toml: inputs = { first = "a.png", second = "frames/" }'
        raise PorttuiError(
            f"{path} has {plural(len(files), 'image')}; the model takes {', '.join(specs)}.", hint
        )
    groups = [files] if len(specs) == 1 else [[file] for file in files]
    return {
        name: _stack(path, group, specs[name], settings) for name, group in zip(specs, groups, strict=True)
    }


def _layout(path: Path, spec: InputSpec, count: int) -> tuple[str, dict[str, int]]:
    """The order of the axes, and the sizes that the model fixes."""
    if spec.shape is None:
        return "NCHW", {}
    layouts = [
        (layout, dict(zip(layout, spec.shape, strict=True))) for layout in _LAYOUTS.get(len(spec.shape), [])
    ]
    sized = [(layout, {a: n for a, n in dims.items() if isinstance(n, int)}) for layout, dims in layouts]
    fitting = [(layout, sizes) for layout, sizes in sized if sizes.get("C", 3) in MODES]
    if not fitting:
        raise PorttuiError(
            f"{path}: an input of {spec} is not an image or a clip.", "Give it as an .npz file."
        )
    return min(fitting, key=lambda f: ("C" not in f[1], f[1].get("T", count) != count, f[1].get("C") != 3))


def _stack(path: Path, files: list[Path], spec: InputSpec, settings: ImageSettings) -> NDArray[Any]:
    layout, sizes = _layout(path, spec, len(files))
    along = "T" if "T" in layout else "N"
    wanted = sizes.get(along, len(files)) if along in layout else 1
    if wanted != len(files):
        raise PorttuiError(
            f"{path} has {plural(len(files), 'image')}; {spec} takes {wanted}.", "Give that many."
        )
    channels = sizes.get("C", 3) if "C" in layout else 1
    if not {len(settings.mean), len(settings.std)} <= {1, channels}:
        raise PorttuiError(
            f"`mean` and `std` do not fit {plural(channels, 'channel')}.", "Mend [images] in port.toml."
        )
    dtype = spec.dtype or np.dtype("float32")
    pixels = np.stack([_frame(file, channels, dtype, sizes, settings) for file in files])
    held = "NTHWC" if along == "T" else "TNHWC"
    return np.asarray(np.einsum(f"{held}->{layout}", pixels[None]), dtype)


def _frame(
    file: Path, channels: int, dtype: np.dtype[Any], sizes: dict[str, int], settings: ImageSettings
) -> NDArray[Any]:
    """As [H, W, C]. The first frame fixes whichever of `sizes` the model leaves open."""
    is_whole = dtype.kind in "iub"
    pixels, is_labels = read_pixels(file, channels, may_be_labels=is_whole and channels == 1)
    height, width, _ = pixels.shape
    size = sizes.setdefault("W", width), sizes.setdefault("H", height)
    if (width, height) != size:
        if not settings.resize:
            message = f"{file} is expected to be {size[0]}x{size[1]}, but is {width}x{height}."
            raise PorttuiError(
                message, "Set `resize = true` under [images] in port.toml, or resize the file."
            )
        # Between two labels there is no third.
        pixels = resized(
            pixels, size, nearest=is_labels or (is_whole and channels == 1 and dtype != np.uint8)
        )
    if dtype.kind in "iu" and pixels.max() > np.iinfo(dtype).max:
        message = f"{file} has values up to {pixels.max()}, which an input of {dtype.name} cannot hold."
        raise PorttuiError(message, "Save it with values that fit, or give it as an .npz file.")
    if is_whole:
        return pixels
    mean, std = (np.array(numbers, np.float32) for numbers in (settings.mean, settings.std))
    return np.asarray((pixels * np.float32(settings.scale or 1 / np.iinfo(pixels.dtype).max) - mean) / std)
