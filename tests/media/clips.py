"""Make and read small videos with PyAV, and run a function of arrays through the media code."""

from fractions import Fraction

import av
import numpy as np

from porttui.media import sinks, streaming
from porttui.media.feeding import Feeder
from porttui.media.fitting import Sizing, fit_for
from porttui.media.plans import plan_for
from porttui.media.settings import Encoding, ImageSettings, VideoSettings
from porttui.media.sources import open_source
from porttui.prims.tensor import Type

PICTURE = (1, 3, 16, 16)


def scene(count, height=32, width=48):
    """[T, H, W, 3] of uint8: smooth colours that drift, and no symmetry."""
    t, y, x = np.ogrid[:count, :height, :width]
    planes = [
        np.sin((x + 2 * t) / 17 + phase) * np.cos((y - t) / 23 + 2 * phase) for phase in (0.3, 1.4, 2.9)
    ]
    return (128 + 100 * np.stack(planes, -1)).astype(np.uint8)


def save_video(
    path, frames, codec="libx264", pixels="yuv420p", times=None, sound=None, rotation=0, options=None, **tags
):
    """`times` are in milliseconds; by default it has 30000/1001 frames a second."""
    rate = Fraction(30000, 1001)
    with av.open(path, "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate)
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], pixels
        stream.codec_context.time_base = base = Fraction(1, 1000) if times else 1 / rate
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        audio = container.add_stream(sound, 48000, layout="mono") if sound else None
        for index, array in enumerate(frames):
            packed = "rgba" if array.shape[-1] == 4 else "rgb48le" if array.itemsize == 2 else "rgb24"
            frame = av.VideoFrame.from_ndarray(array, packed)
            frame.colorspace = stream.colorspace
            frame = frame.reformat(format=pixels, dst_color_range=stream.color_range)
            frame.pts, frame.time_base = times[index] if times else index, base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio:
            tone = np.sin(np.arange(int(48000 * len(frames) / rate), dtype=np.float32) / 20)[None] / 2
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.rate, frame.pts = 48000, 0
            container.mux([*audio.encode(frame), *audio.encode(None)])
    return path


def decoded(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


def pixels_of(path, packed="rgb24"):
    return np.stack([frame.to_ndarray(format=packed) for frame in decoded(path)])


def sound_of(path):
    with av.open(path) as container:
        return [
            (packet.pts * packet.time_base, bytes(packet))
            for packet in container.demux(audio=0)
            if packet.size
        ]


def plan_of(inputs, outputs, images=None, **video):
    inputs, outputs = ({n: Type(np.dtype("f4"), s) for n, s in side.items()} for side in (inputs, outputs))
    return plan_for(inputs, outputs, images or ImageSettings(), VideoSettings(**video))


def convert(source, path, function=lambda x: {"y": x}, plan=None, **encoding):
    """As a package does it, for a function that takes any size. Returns the notes."""
    plan, notes = plan or plan_of({"x": PICTURE}, {"y": PICTURE}), []

    def outputs_for(shapes):
        return {n: y.shape for n, y in function(**{n: np.zeros(s, "f4") for n, s in shapes.items()}).items()}

    sinks.check_destination(path, source)
    streaming.check_job(plan, opened := open_source(source), path)
    fit = fit_for(
        plan, Sizing(outputs_for, lambda shapes: None), streaming.size_of(plan, opened), None, False, source
    )
    with (
        streaming.writing(plan, opened, path, Encoding(**encoding), notes.append) as write,
        streaming.reading(fit, opened) as frames,
    ):
        for result in Feeder(fit, lambda inputs: function(**inputs), {})(frames):
            write(result)
    return notes
