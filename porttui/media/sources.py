"""A picture, a folder of frames or a video, as frames."""

import re
from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import Protocol

import numpy as np

from ..errors import PorttuiError
from .frames import Frame
from .pixels import is_animated, needing_extra, read_alpha, read_pixels

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_VIDEOS = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".flv"}
_VIDEOS |= {".wmv", ".y4m", ".ogv", ".3gp", ".mxf", ".nut"}
# Of a folder, which has none of its own.
FOLDER_RATE = Fraction(25)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS


def is_media(path: Path) -> bool:
    return path.is_dir() or is_image(path) or is_video(path)


def frames_in(path: Path) -> list[Path]:
    """In natural order, so that frame10 follows frame9."""
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if is_image(file) and not file.name.startswith(".")]
    return sorted(
        files, key=lambda f: (re.sub(r"[0-9]+", lambda n: n[0].zfill(20), f.stem.casefold()), f.name)
    )


class Source(Protocol):
    path: Path
    count: int
    rate: Fraction

    def frames(self, channels: int, may_be_labels: bool = False) -> Generator[Frame, None, None]: ...


class Pictures:
    def __init__(self, path: Path, rate: Fraction = FOLDER_RATE) -> None:
        self.path, self.files, self.rate = path, frames_in(path), rate
        self.count = len(self.files)
        if not self.files:
            raise PorttuiError(
                f"{path} has 0 images.", f"Name a folder of {', '.join(_IMAGES[:3])} or such files."
            )

    def frames(self, channels: int, may_be_labels: bool = False) -> Generator[Frame, None, None]:
        for index, file in enumerate(self.files):
            pixels, is_labels = read_pixels(file, channels, may_be_labels)
            alpha = None if channels == 4 else read_alpha(file)
            time = index / self.rate
            yield Frame(
                np.moveaxis(pixels, -1, 0), str(file), alpha, time, 1 / self.rate, is_labels=is_labels
            )


def open_source(path: Path, rate: Fraction | None = None) -> Source:
    """`rate` is a folder's."""
    if not path.exists():
        raise PorttuiError(f"{path} does not exist.", "Check the path.")
    if not path.is_dir() and not path.is_file():
        raise PorttuiError(f"{path} is no file or folder.", "Check the path.")
    if path.is_dir() or (is_image(path) and not (path.suffix.lower() == ".gif" and is_animated(path))):
        return Pictures(path, rate or FOLDER_RATE)
    with needing_extra(path):
        from .decoding import Video

    return Video(path)
