"""Write frames as a video, through PyAV, with all that the source says about them and its sound."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from ..errors import PorttuiError
from ..prims.tensor import Array
from .decoding import Video, opened
from .frames import Frame
from .settings import Encoding
from .sound import Sound

# By suffix, the codecs to try. The first that keeps the alpha and the bit depth is taken.
_CODECS = {".webm": ["libvpx-vp9"], ".mov": ["libx264", "prores_ks"], ".mkv": ["libx264", "ffv1"]}
_CODECS |= {".mp4": ["libx264", "libx265"], ".m4v": ["libx264"], ".ts": ["libx264"]}
_OPTIONS = {
    # On a CPU the encoder takes its time from the model. The next slower preset takes 60% more.
    "libx264": {"crf": "18", "preset": "superfast"},
    "libx265": {"crf": "18", "preset": "veryfast", "x265-params": "log-level=error"},
    "libvpx-vp9": {"crf": "22", "b": "0", "cpu-used": "4"},
}
# These list more formats with alpha than they write, or than players read.
_ALPHA = {"libx265": [], "libvpx-vp9": ["yuva420p"]}
# FFmpeg's numbers for colour matrices.
_RGB, _BT709, _UNSPECIFIED, _BT601 = 0, 1, 2, 6
_HD_ROWS = 577
_KEEP_ROTATION = (".mp4", ".m4v", ".mov", ".mkv", ".webm")


def _depth(pixels: av.VideoFormat) -> int:
    return max(component.bits for component in pixels.components)


def _has_alpha(pixels: av.VideoFormat) -> bool:
    return any(component.is_alpha for component in pixels.components)


def _chroma(pixels: av.VideoFormat) -> tuple[int, int]:
    """How many pixels share their colour, down and across."""
    return 8 // pixels.chroma_height(8), 8 // pixels.chroma_width(8)


def codecs_for(path: Path, encoding: Encoding) -> list[str]:
    if encoding.codec is None and path.suffix.lower() not in _CODECS:
        hint = f"Name a {', '.join(_CODECS)} file, or choose a codec with --codec."
        raise PorttuiError(f"{path}: no codec is set for {path.suffix} files.", hint)
    names = [encoding.codec] if encoding.codec else _CODECS[path.suffix.lower()]
    with contextlib.suppress(ValueError):
        if av.Codec(names[0], "w").type == "video" and av.Codec(names[0], "w").video_formats:
            return names
    raise PorttuiError(f"{names[0]!r} is not a video encoder of PyAV.", "Try libx264, libx265 or ffv1.")


def planar(planes: Array) -> av.VideoFrame:
    """From RGB or RGBA as [C, H, W], with no interleaving."""
    name = ("gbrp" if len(planes) == 3 else "gbrap") + "16le" * (planes.dtype == np.uint16)
    frame = av.VideoFrame(planes.shape[2], planes.shape[1], name)
    for plane, channel in zip(frame.planes, (1, 2, 0, 3), strict=False):
        rows = np.asarray(memoryview(plane)).view(planes.dtype).reshape(plane.height, -1)
        rows[:, : plane.width] = planes[channel]
    return frame


class Encoder:
    """Its streams are made for the first frame."""

    def __init__(
        self,
        container: Any,
        path: Path,
        source: Video | None,
        rate: Fraction,
        factor: int,
        encoding: Encoding,
        note: Callable[[str], None],
    ) -> None:
        self._container, self._path, self._source, self._note = container, path, source, note
        self._rate, self._encoding = rate * factor, encoding
        # AVI has no timestamps: it counts frames.
        is_timed = path.suffix.lower() != ".avi"
        self._time_base = (source.time_base if source and is_timed else 1 / rate) / factor
        self._turns = source.turns if source and path.suffix.lower() in _KEEP_ROTATION else 0
        self._converter, self._closing = VideoReformatter(), contextlib.ExitStack()
        self._stream: Any = None
        self._sound: Sound | None = None
        self._durations: dict[int, int] = {}

    def _format(self, planes: Array) -> tuple[str, av.VideoFormat]:
        source, size = self._source, planes.shape[1:]
        depth = source.depth if source else 8 * planes.itemsize
        chroma = (
            _chroma(source.first.format) if source and len(source.first.format.components) > 2 else (2, 2)
        )
        is_rgb = not source or source.first.format.is_rgb

        def losses(choice: tuple[str, av.VideoFormat]) -> tuple[Any, ...]:
            codec, pixels = choice
            own = _chroma(pixels)
            return (
                codec != "libvpx-vp9" and bool(size[0] % own[0] or size[1] % own[1]),
                _has_alpha(pixels) != (len(planes) == 4),
                # Players take 10 bits, so 16-bit pictures get no more from a lossy codec.
                max((depth if source or self._encoding.codec else min(depth, 10)) - _depth(pixels), 0),
                codecs.index(codec),
                pixels.is_rgb != (is_rgb and codec not in _OPTIONS),
                own != chroma,
                _depth(pixels),
            )

        codecs = codecs_for(self._path, self._encoding)
        choices = [(codec, pixels) for codec in codecs for pixels in av.Codec(codec, "w").video_formats or ()]
        usable = [
            (codec, pixels)
            for codec, pixels in choices
            if len(pixels.components) > 2
            and (not _has_alpha(pixels) or pixels.name in _ALPHA.get(codec, [pixels.name]))
        ]
        codec, pixels = min(usable or choices, key=losses)
        if len(planes) == 4 and not _has_alpha(pixels):
            self._note(f"{codec} holds no alpha, so it is dropped. A .mov, .mkv or .webm file keeps it.")
        if _depth(pixels) < depth:
            self._note(
                f"{self._path.name} has {_depth(pixels)} bits, not {depth}. --codec ffv1 keeps them all."
            )
        return codec, pixels

    def _start(self, planes: Array) -> None:
        source, (codec, pixels) = self._source, self._format(planes)
        options = _OPTIONS.get(codec, {}) | (
            {} if self._encoding.crf is None else {"crf": str(self._encoding.crf)}
        )
        self._stream = stream = self._container.add_stream(codec, self._rate, options)
        stream.height, stream.width = planes.shape[1:]
        stream.pix_fmt, stream.thread_type = pixels.name, "AUTO"
        stream.time_base = stream.codec_context.time_base = self._time_base
        stream.colorspace, stream.color_range = _BT709, ColorRange.MPEG
        if source:
            first = source.first
            stream.color_primaries, stream.color_trc = first.color_primaries, first.color_trc
            if not first.format.is_rgb and not first.format.has_palette:
                stream.colorspace, stream.color_range = first.colorspace, first.color_range
                # Players guess an unstated matrix from the size, so an upscaled clip must state it.
                if first.colorspace == _UNSPECIFIED and first.height < _HD_ROWS <= stream.height:
                    stream.colorspace = _BT601
            if source.aspect:
                is_turned = (source.turns - self._turns) % 2
                stream.codec_context.sample_aspect_ratio = 1 / source.aspect if is_turned else source.aspect
            if self._turns == source.turns and (matrix := first.side_data.get("DISPLAYMATRIX")):
                stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
            self._sound = Sound(self._closing.enter_context(opened(source.path)), self._container, self._note)
        if pixels.is_rgb:
            stream.colorspace, stream.color_range = _RGB, ColorRange.JPEG

    def write(self, frame: Frame) -> None:
        planes = frame.pixels if len(frame.pixels) > 1 else np.broadcast_to(frame.pixels, (3, *frame.size))
        planes = planes if frame.alpha is None else np.concatenate([planes, frame.alpha[None]])
        planes = np.rot90(planes, -self._turns, (1, 2))
        if self._stream is None:
            self._start(planes)
        stream, rgb = self._stream, planar(planes)
        rgb.colorspace = stream.colorspace  # The conversion takes its matrix from here.
        converted = self._converter.reformat(
            rgb,
            format=stream.pix_fmt,
            src_color_range=ColorRange.JPEG,
            dst_color_range=stream.color_range,
            interpolation=Interpolation.BILINEAR,
            threads=1,
        )
        converted.pts, converted.time_base = round(frame.time / self._time_base), self._time_base
        self._durations[converted.pts] = round(frame.duration / self._time_base)
        self._mux(stream.encode(converted))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
            if self._sound:
                self._sound.copy_until(packet.dts * packet.time_base)
            self._container.mux(packet)

    def finish(self) -> None:
        self._mux(self._stream.encode(None))
        if self._sound:
            self._sound.copy_until(None)

    def close(self) -> None:
        self._closing.close()


@contextlib.contextmanager
def failures_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, ValueError) as error:
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(path)) from None
        cause = getattr(error, "strerror", None) or error
        raise PorttuiError(
            f"{path} cannot be written: {cause}.", "Try an .mkv file, or another --codec."
        ) from None


@contextlib.contextmanager
def container_at(partial: Path) -> Iterator[Any]:
    container = av.open(f"file:{partial}", "w")
    try:
        yield container
    except BaseException:
        with contextlib.suppress(av.FFmpegError):  # The first error is the one to report.
            container.close()
        raise
    container.close()


def encoded_picture(planes: Array, codec: str) -> bytes:
    """16-bit colour, which Pillow does not write."""
    context: Any = av.CodecContext.create(codec, "w")
    context.height, context.width = planes.shape[1:]
    context.pix_fmt = ("rgb48" if len(planes) == 3 else "rgba64") + ("be" if codec == "png" else "le")
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.moveaxis(planes, 0, -1)), context.pix_fmt)
    return b"".join(map(bytes, [*context.encode(frame), *context.encode(None)]))
