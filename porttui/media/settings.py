"""The `[images]` and `[video]` tables of port.toml, which an export keeps in its manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

LAYOUTS = ("HW", "CHW", "HWC", "NCHW", "NHWC", "NCTHW", "NTCHW", "NTHWC")
FEEDS = ("frame", "pair", "window", "clip")


@dataclass(frozen=True)
class ImageSettings:
    """Pixels become `(pixel * scale - mean) / std`."""

    resize: bool = False
    # By default 1/255, or 1/65535 for 16 bits.
    scale: float | None = None
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    # "rgb" or "bgr". `mean` and `std` are in this order.
    channels: str = "rgb"
    layout: str | None = None
    # The output's values for black and white. An import does not depend on it.
    output_range: Sequence[float] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class VideoSettings:
    """What is not set is inferred from the model's inputs and outputs."""

    feed: str | None = None
    # The inputs that take frames, oldest first.
    frames: Sequence[str] = ()
    # The output that is the picture.
    output: str | None = None
    # For each input that carries state, the output or the input of the call before that it is given.
    state: dict[str, str] = field(default_factory=dict)
    # A pair's input for the moment between its frames, from 0 to 1.
    time: str | None = None
    # How many times a pair raises the frame rate.
    factor: int = 2
    # The frames at each end of a clip that are context only.
    overlap: int = 0


@dataclass(frozen=True)
class Encoding:
    """Of a video that is written. By default its suffix decides."""

    codec: str | None = None
    crf: float | None = None
