"""A video's frames, through PyAV."""

import contextlib
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ..errors import PorttuiError
from .frames import Frame
from .pixels import with_channels

_DAMAGED = "The file is damaged or incomplete: copy it again, or repair it with ffmpeg."
# Their headers state the duration. Other containers' is a guess, or is measured on what the file holds.
_STATE_DURATION = ("mov", "matroska", "avi", "flv")
_PACKED = {(False, False): "rgb24", (False, True): "rgba", (True, False): "rgb48le", (True, True): "rgba64le"}


def opened(path: Path) -> Any:
    """A playlist or a colon in the name reaches nothing but files."""
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"}, metadata_errors="replace")


class Video:
    """Reads the packets once at the start, so that a cut file is refused before any work is done."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading("is not a video that can be read"), opened(path) as container:
            moving = [
                s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic
            ]
            if not moving:
                raise PorttuiError(f"{path} has no video stream.", "Check the file.")
            stream = moving[0]
            if stream.codec_context is None:
                message = f"{path}: its video has a codec that is unknown, or that PyAV cannot decode."
                raise PorttuiError(message, "Convert it to H.264 or FFV1 with a program that reads it.")
            self.index: int = stream.index
            self.rate: Fraction = stream.guessed_rate or stream.average_rate or Fraction(25)
            self.time_base: Fraction = stream.time_base
            self.aspect: Fraction | None = stream.sample_aspect_ratio
            self.count = self._counted(container, stream)
        with contextlib.closing(self._decoded()) as frames:
            if (first := next(frames, None)) is None:
                raise PorttuiError(f"{path} has no frame that can be decoded.", _DAMAGED)
        # It stands for the clip's pixel format, colours and rotation.
        self.first: av.VideoFrame = first
        self.depth: int = max(component.bits for component in first.format.components)
        self.has_alpha = any(component.is_alpha for component in first.format.components)
        self.turns = round(first.rotation / 90) % 4

    @contextlib.contextmanager
    def _reading(self, failure: str) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise PorttuiError(f"{self.path} {failure}: {error.strerror}.", _DAMAGED) from None

    def _counted(self, container: Any, stream: Any) -> int:
        count, end = 0, Fraction(0)
        for packet in container.demux():
            if packet.is_corrupt and packet.stream.index == stream.index:
                raise PorttuiError(f"{self.path} is cut short or damaged, after {count} frames.", _DAMAGED)
            if packet.size and (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, (stamp + (packet.duration or 0)) * packet.time_base)
            count += packet.stream.index == stream.index and packet.size > 0 and not packet.is_discard
        stated = Fraction(container.duration or 0, av.time_base)
        if container.format.name.startswith("avi"):
            stated = stream.frames * stream.time_base
        entries = stream.index_entries
        is_past = len(entries) > 0 and entries[-1].pos + entries[-1].size > container.size
        if is_past or (container.format.name.startswith(_STATE_DURATION) and end < stated - 2 / self.rate):
            message = f"{self.path} is cut short: it ends after {count} frames, at {float(end):.2f} s"
            raise PorttuiError(f"{message} of {float(stated):.2f} s.", _DAMAGED)
        return count

    def _decoded(self) -> Generator[av.VideoFrame, None, None]:
        with self._reading("cannot be opened"), opened(self.path) as container:
            stream = container.streams[self.index]
            decoder, done = stream.codec_context, 0
            tags = {key.lower(): value for key, value in stream.metadata.items()}
            if tags.get("alpha_mode") == "1" and decoder.name in (
                "vp8",
                "vp9",
            ):  # FFmpeg's own drop the alpha.
                decoder = av.CodecContext.create("libvpx" if decoder.name == "vp8" else "libvpx-vp9", "r")
            # By default a decoder conceals damage.
            decoder.options = {"err_detect": "crccheck+explode"}
            decoder.thread_type = "AUTO"
            for packet in container.demux(stream):
                with self._reading(f"cannot be decoded after frame {done}"):
                    frames = decoder.decode(packet)
                for frame in frames:
                    done += 1
                    if frame.is_corrupt:
                        raise PorttuiError(f"{self.path} is damaged at frame {done}.", _DAMAGED)
                    yield frame

    def frames(self, channels: int, may_be_labels: bool = False) -> Generator[Frame, None, None]:
        converter, packed = VideoReformatter(), _PACKED[self.depth > 8, self.has_alpha]
        before: Fraction | None = None
        with contextlib.closing(self._decoded()) as decoded:
            for index, frame in enumerate(decoded, 1):
                time = None if frame.pts is None else frame.pts * self.time_base
                if time is None or (before is not None and time <= before):
                    time = Fraction(0) if before is None else before + 1 / self.rate
                before, duration = time, frame.duration * self.time_base or 1 / self.rate
                rgb = converter.reformat(frame, format=packed, src_color_range=frame.color_range, threads=1)
                pixels = np.rot90(rgb.to_ndarray(), self.turns)
                alpha = pixels[..., 3] if self.has_alpha and channels != 4 else None
                planes = np.moveaxis(with_channels(pixels, channels), -1, 0)
                yield Frame(
                    planes,
                    f"frame {index} of {self.path}",
                    alpha,
                    time,
                    duration,
                    257 if self.depth > 8 else 1,
                )
