"""Carry a video's sound, subtitles and tags over to the result."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import av

_OPUS_RATE = 48000
# FFmpeg does not list them.
_IN_MPEG_TS = ("aac", "ac3", "eac3", "mp2", "mp3", "opus")


class Sound:
    """Packets are copied as they are, unless the new container cannot hold their codec."""

    def __init__(self, source: Any, target: Any, note: Callable[[str], None]) -> None:
        self._target = target
        self._copied: dict[int, Any] = {}
        self._encoded: dict[int, Any] = {}
        target.metadata.update(source.metadata)
        for stream in (*source.streams.audio, *source.streams.subtitles):
            name = stream.codec_context and stream.codec_context.codec.canonical_name
            if name in (_IN_MPEG_TS if target.format.name == "mpegts" else target.supported_codecs):
                self._copied[stream.index] = new = target.add_stream_from_template(stream, opaque=True)
            elif name and stream.type == "audio":
                codec, rate = (
                    ("libopus", _OPUS_RATE) if target.format.name == "webm" else ("aac", stream.rate)
                )
                rate = rate if rate in (av.Codec(codec, "w").audio_rates or ()) else _OPUS_RATE
                layout = {1: "mono", 2: "stereo"}.get(stream.channels, stream.layout.name)
                self._encoded[stream.index] = new = target.add_stream(codec, rate, layout=layout)
                note(f"The container does not hold {name} sound, so that is encoded again with {codec}.")
            else:
                note(f"The container cannot hold the {stream.type} stream ({name}); it is left out.")
                continue
            new.metadata.update(stream.metadata)
        kept = [source.streams[index] for index in (*self._copied, *self._encoded)]
        self._packets = source.demux(kept) if kept else iter(())
        self._next = next(self._packets, None)

    def copy_until(self, time: Fraction | None) -> None:
        """In step with the pictures, or the container would keep one in memory. None is the end."""
        while (packet := self._next) is not None:
            if time is not None and packet.dts is not None and packet.dts * packet.time_base > time:
                return
            if stream := self._encoded.get(packet.stream.index):
                for frame in packet.decode():
                    self._target.mux(stream.encode(frame))
            elif packet.size:
                packet.stream = self._copied[packet.stream.index]
                self._target.mux(packet)
            self._next = next(self._packets, None)
        for stream in self._encoded.values() if time is None else ():
            self._target.mux(stream.encode(None))
