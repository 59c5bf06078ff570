"""A picture, a folder of frames or a video as the inputs of one call."""

import contextlib
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from porttui import progress
from porttui.errors import PorttuiError
from porttui.graph.model import Arrays
from porttui.importing.specs import InputSpec, Specs
from porttui.media.frames import Frame, values_of
from porttui.media.layouts import Layout, Size, layout_of, worded
from porttui.media.plans import is_state, is_time
from porttui.media.sources import Source, open_source
from porttui.prims.tensor import Array
from porttui.project import Project
from porttui.text import plural

# The longest side that a video gives an input of open size: the example is run many times.
_LONGEST_SIDE = 256
_MOST_FRAMES = 8


def _layout(spec: InputSpec, count: int, preferred: str | None) -> Layout | None:
    """A size that the model leaves open is 0."""
    shape = [n if isinstance(n, int) else 0 for n in (spec.shape if spec.shape is not None else [None] * 4)]
    return layout_of(shape, preferred, count)


def _takers(project: Project, source: Source, specs: Specs) -> dict[str, Layout]:
    """The inputs that take frames: those named, else all if each has its own, else those like the first."""
    video = project.video
    layouts = {name: _layout(spec, source.count, project.images.layout) for name, spec in specs.items()}
    found = {name: layout for name, layout in layouts.items() if layout is not None}
    if len(specs) > 1:
        found = {
            n: x for n, x in found.items() if n not in video.state and n != video.time and 1 not in x.size
        }
        if named := {name: found[name] for name in video.frames if name in found}:
            return named
        found = {name: layout for name, layout in found.items() if not is_state(name)} or found
    if not found:
        listed = ", ".join(map(str, specs.values()))
        raise PorttuiError(
            f"{source.path}: an input of {listed} is not an image or a clip.", "Give it as an .npz file."
        )
    if source.path.is_dir() and len(found) == len(specs) == source.count:
        return found
    first = min(found, key=lambda name: found[name].channels != 3)
    return {name: layout for name, layout in found.items() if specs[name] == specs[first]}


def _cut(frame: Frame, size: Size) -> Frame:
    """Its middle, mirrored out where it is too small."""
    spare = [(have - wanted) for have, wanted in zip(frame.size, size, strict=True)]
    pixels = np.pad(frame.pixels, [(0, 0), *((0, max(-n, 0)) for n in spare)], "reflect")
    top, left = (max(n, 0) // 2 for n in spare)
    return replace(frame, pixels=pixels[:, top : top + size[0], left : left + size[1]])


def _tensor(project: Project, source: Source, spec: InputSpec, layout: Layout, span: range) -> Array:
    dtype, settings = spec.dtype or np.dtype("float32"), project.images
    is_labels = dtype.kind in "iub" and layout.channels == 1
    with contextlib.closing(source.frames(layout.channels, is_labels)) as decoded:
        frames = list(itertools.islice(decoded, span.start, span.stop))
    first = frames[0]
    own = (
        first.size
        if source.path.is_dir() or source.count == 1
        else [min(n, _LONGEST_SIDE) for n in first.size]
    )
    size = layout.size[0] or own[0], layout.size[1] or own[1]
    if settings.resize:
        frames = [f if f.size == size else f.at(size, is_labels and dtype != np.uint8) for f in frames]
    elif odd := next((frame for frame in frames if frame.size != first.size), None):
        raise PorttuiError(
            f"{odd.name} is {worded(odd.size)}, and {first.name} is {worded(first.size)}.",
            "Give the frames one size, or set `resize = true` under [images] in port.toml.",
        )
    elif first.size != size:
        progress.notice(
            f"{source.path.name} is {worded(first.size)}, so the example is {worded(size)} from its middle. "
            "`resize = true` under [images] in port.toml would scale it."
        )
        frames = [_cut(frame, size) for frame in frames]
    return layout.pack([values_of(frame, dtype, settings) for frame in frames])


def _other(name: str, spec: InputSpec, path: Path) -> Array:
    if not spec.is_complete:
        hint = "Set it in `shapes` under [model] in port.toml, or give the inputs as an .npz file."
        raise PorttuiError(f"{path} gives no value for the input {name} ({spec}), whose shape is open.", hint)
    progress.notice(f"{path.name} gives no value for the input {name}, so it is {0.5 * is_time(name):g}.")
    return np.full(spec.sizes, 0.5 * is_time(name), spec.dtype)


def read_images(project: Project, path: Path, specs: Specs, own: Arrays) -> Arrays:
    """The first frames go to the inputs that take pictures, in order. The others keep their `own` values."""
    source = open_source(path)
    takers = _takers(project, source, specs)
    # An open batch takes a whole folder, and one frame of a video.
    spare = source.count // len(takers) or 1
    counts = {
        name: x.frames or (spare if path.is_dir() else min(spare, _MOST_FRAMES) if x.along == "T" else 1)
        for name, x in takers.items()
    }
    if (wanted := sum(counts.values())) > source.count:
        raise PorttuiError(
            f"{path} has {plural(source.count, 'image')}; the model takes {wanted}, as {', '.join(takers)}.",
            'Give that many, or each input its own in port.toml: inputs = { x = "a.png", y = "frames/" }',
        )
    spans = itertools.starmap(range, itertools.pairwise(itertools.accumulate(counts.values(), initial=0)))
    arrays = {
        n: _tensor(project, source, specs[n], x, span)
        for (n, x), span in zip(takers.items(), spans, strict=True)
    }
    arrays = {name: array for name, array in own.items() if InputSpec.of(array) == specs.get(name)} | arrays
    return {
        name: arrays[name] if name in arrays else _other(name, spec, path) for name, spec in specs.items()
    }
