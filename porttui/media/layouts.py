"""Where a tensor keeps its frames, channels, rows and columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..prims.tensor import Array, Shape
from .settings import LAYOUTS

Size = tuple[int, int]
_MOST_STACKED = 9


def worded(size: Size) -> str:
    return f"{size[1]}x{size[0]}"


@dataclass(frozen=True)
class Layout:
    """A size of 0 is one that the model leaves open."""

    axes: str
    shape: Shape

    def _of(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def channels(self) -> int:
        """Of one frame. More than four are colour frames, one after another."""
        return self._of("C") if 0 < self._of("C") <= 4 else 3

    @property
    def along(self) -> str:
        """The axis that holds its frames."""
        return "T" if "T" in self.axes else "C" if self._of("C") > 4 else "N"

    @property
    def frames(self) -> int:
        return self._of("C") // 3 if self.along == "C" else self._of(self.along)

    @property
    def size(self) -> Size:
        """Height and width."""
        return self._of("H"), self._of("W")

    @property
    def sides(self) -> tuple[int, int]:
        """The axes of height and width."""
        return self.axes.index("H"), self.axes.index("W")

    def pack(self, frames: Sequence[Array]) -> Array:
        """From frames as [C, H, W]. A batch that does not hold the frames repeats them."""
        stacked = np.stack(frames) if frames[1:] else frames[0][None]
        stacked = stacked.reshape(1, -1, *stacked.shape[2:]) if self.along == "C" else stacked
        held = "TNCHW" if self.along == "N" else "NTCHW"
        whole = np.broadcast_to(stacked, (1 if self.along == "N" else self._of("N") or 1, *stacked.shape))
        whole = stacked[None] if len(whole) == 1 else whole
        whole = whole.transpose(
            [held.index(a) for a in (*(a for a in held if a not in self.axes), *self.axes)]
        )
        return np.ascontiguousarray(whole[(0,) * (5 - len(self.axes))])

    def unpack(self, tensor: Array) -> Array:
        """As [frames, C, H, W]."""
        axes = "".join(axis for axis in "NTCHW" if axis not in self.axes) + self.axes
        whole = tensor[(None,) * (5 - tensor.ndim)].transpose([axes.index(axis) for axis in "NTCHW"])
        frames = whole[:, 0] if self.along == "N" else whole[0]
        return frames.reshape(-1, self.channels, *frames.shape[2:]) if self.along == "C" else frames


def layout_of(shape: Sequence[int], preferred: str | None = None, count: int | None = None) -> Layout | None:
    """None if no axis could hold a picture's channels. Of several readings, one with `count` frames wins."""
    readings = [Layout(axes, tuple(shape)) for axes in LAYOUTS if len(axes) == len(shape)]

    def channels(layout: Layout) -> int:
        return dict(zip(layout.axes, shape, strict=True)).get("C", 1)

    fitting = [layout for layout in readings if channels(layout) in (0, 1, 3, 4)] or [
        layout
        for layout in readings
        if layout.axes in ("NCHW", preferred) and channels(layout) in range(6, 3 * _MOST_STACKED + 1, 3)
    ]
    return min(
        fitting,
        key=lambda x: (
            x.axes != preferred,
            channels(x) == 0,
            x.along == "T" and count not in (None, x.frames or count),
            x.channels != 3,
        ),
        default=None,
    )
