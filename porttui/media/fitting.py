"""Run a model on a picture of any size: whole, padded or in tiles."""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import PorttuiError
from ..prims.tensor import Array, Shape
from .layouts import Size, worded
from .plans import Plan, is_simple
from .reach import peak_bytes
from .spans import Side, Spans, Tracer, blended, one_span, periods, rounded_up

Arrays = dict[str, Array]
Call = Callable[[Arrays], Arrays]
# What a call may hold, by `peak_bytes`, before exact tiles are looked for.
_TILE_BYTES = 2**31
# Blending is approximate, so it waits for a call that would hold this share of the memory.
_BLENDING_SHARE = 0.5


class Sizing(NamedTuple):
    """What is known of the sizes that a model takes."""

    # The outputs' shapes for inputs of these, or None if it refuses them.
    outputs_for: Callable[[Mapping[str, Shape]], Mapping[str, Shape] | None]
    trace: Tracer


def _part(array: Array, sides: tuple[int, int], rows: slice, columns: slice) -> Array:
    return array[(slice(None),) * sides[0] + (rows, columns)]


@dataclass(frozen=True)
class Fit:
    plan: Plan
    size: Size
    rows: Spans
    columns: Spans

    @property
    def padded(self) -> Size:
        return self.rows.length, self.columns.length

    @property
    def tiles(self) -> int:
        return len(self.rows.starts) * len(self.columns.starts)

    @property
    def is_blended(self) -> bool:
        return self.rows.cuts is None or self.columns.cuts is None

    def notes(self) -> Iterator[str]:
        if self.padded != self.size:
            yield (
                f"The model does not take {worded(self.size)}, so pictures are mirrored out to "
                f"{worded(self.padded)}, and the result is cropped."
            )
        tiles = f"{self.tiles} tiles of {worded((self.rows.tile, self.columns.tile))}"
        if self.is_blended:
            yield (
                f"The result is approximate: {tiles} are blended, as the graph does not show that a pixel "
                "depends only on what one tile holds."
            )
        elif self.tiles > 1:
            whole = "whole" if self.padded == self.size else "padded"
            yield f"It runs in {tiles}, which overlap so that the result is exactly the {whole} picture's."

    def pad(self, pixels: Array) -> Array:
        """A frame as [C, H, W]."""
        amounts = [(0, 0), *((0, new - old) for old, new in zip(self.size, self.padded, strict=True))]
        return pixels if self.padded == self.size else np.pad(pixels, amounts, "reflect")

    def crop(self, name: str, output: Array) -> Array:
        if self.padded == self.size or not (sides := self.plan.sides(name, True)):
            return output
        shape = self.plan.shape(name, self.size, True)
        return _part(output, sides, slice(shape[sides[0]]), slice(shape[sides[1]]))

    def run(self, call: Call, inputs: Arrays) -> Arrays:
        """At the padded size. State is stitched too, so a tile sees its neighbours' on the next call."""
        if self.tiles == 1:
            return call(inputs)
        plan, results = self.plan, {}
        for name in plan.stitched:
            dtype = np.float32 if self.is_blended else plan.outputs[name].dtype
            results[name] = np.zeros(plan.shape(name, self.padded, True), dtype)
        weights = {
            name: [
                spans.weights(scale) for spans, scale in zip(self._both, plan.scale(name, True), strict=True)
            ]
            for name in (results if self.is_blended else ())
        }
        for place in itertools.product(*(range(len(spans.starts)) for spans in self._both)):
            box = [(s.starts[i], s.starts[i] + s.tile) for s, i in zip(self._both, place, strict=True)]
            outputs = call(
                {name: np.ascontiguousarray(self._within(name, x, box)) for name, x in inputs.items()}
            )
            for name, whole in results.items():
                if self.is_blended:
                    share = np.outer(*(w[i] for w, i in zip(weights[name], place, strict=True)))
                    share = share.reshape(
                        share.shape + (1,) * (whole.ndim - 1 - (plan.sides(name, True) or (0, 0))[1])
                    )
                    self._within(name, whole, box, True)[...] += outputs[name] * share
                else:
                    kept = [
                        (s.cuts[i], s.cuts[i + 1]) for s, i in zip(self._both, place, strict=True) if s.cuts
                    ]
                    own = [(a - start, b - start) for (a, b), (start, _) in zip(kept, box, strict=True)]
                    self._within(name, whole, kept, True)[...] = self._within(name, outputs[name], own, True)
        for name, whole in results.items():
            dtype = plan.outputs[name].dtype
            results[name] = (whole.round() if dtype.kind in "iub" else whole).astype(dtype, copy=False)
        return results

    @property
    def _both(self) -> tuple[Spans, Spans]:
        return self.rows, self.columns

    def _within(self, name: str, array: Array, box: list[tuple[int, int]], is_output: bool = False) -> Array:
        if not (sides := self.plan.sides(name, is_output)):
            return array
        scales = self.plan.scale(name, is_output)
        return _part(
            array, sides, *(slice(int(a * k), int(b * k)) for (a, b), k in zip(box, scales, strict=True))
        )


def _taken(plan: Plan, sizing: Sizing, size: Size) -> Size | None:
    """The least size from this one up at which the outputs keep their proportions."""
    example = plan.layout.size
    multiples = [(n, n) for n in periods(math.gcd(*example))] + [example]
    choices = {(rounded_up(size[0], rows), rounded_up(size[1], columns)) for rows, columns in multiples}
    for choice in sorted(choices, key=lambda choice: (math.prod(choice), choice)):
        found = None if choice == example else sizing.outputs_for(plan.shapes(choice))
        wanted = {name: plan.shape(name, choice, True) for name in plan.stitched}
        if choice == example or (found and all(found[name] == shape for name, shape in wanted.items())):
            return choice
    return None


def _whole(plan: Plan, size: Size, padded: Size) -> Fit:
    return Fit(plan, size, one_span(padded[0]), one_span(padded[1]))


def _tiled(plan: Plan, sizing: Sizing, size: Size, padded: Size, tile: int | None) -> Fit:
    """For a model that takes the padded picture whole."""
    trace = sizing.trace(plan.shapes(padded))
    peak = peak_bytes(list(trace[1].values())) if trace else 0
    if not tile and peak <= _TILE_BYTES:
        return _whole(plan, size, padded)
    sides = [Side(plan, sizing.trace, side) for side in (0, 1)]
    most = tile or max(math.isqrt(math.prod(padded) * _TILE_BYTES // peak), min(plan.layout.size))
    for limit in [most] if tile else [most, most * 3 // 2, most * 2]:
        if (rows := sides[0].exact(padded[0], limit)) and (columns := sides[1].exact(padded[1], limit)):
            return Fit(plan, size, rows, columns)
    if not tile and peak <= _BLENDING_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return _whole(plan, size, padded)
    wanted = [min(rounded_up(most, side.unit), length) for side, length in zip(sides, padded, strict=True)]
    tiles = _taken(plan, sizing, (wanted[0], wanted[1])) or plan.layout.size
    return Fit(plan, size, *(blended(n, t, side.unit) for n, t, side in zip(size, tiles, sides, strict=True)))


def fit_for(plan: Plan, sizing: Sizing, size: Size, tile: int | None, has_state: bool, source: object) -> Fit:
    """`tile` bounds a tile's side. State that the model keeps inside (`has_state`) cannot be tiled."""
    example = plan.layout.size
    if size == example and not tile:
        return _whole(plan, size, size)
    misfit = f"{source} is {worded(size)}, and the model takes {worded(example)}"
    if plan.output is None or not all(map(is_simple, plan.scale(plan.output, True))):
        if tile:
            raise PorttuiError("The model's output does not grow with its input.", "Leave out --tile.")
        if sizing.outputs_for(plan.shapes(size)) is None:
            hint = "Resize it, or set `resize = true` under [images] in port.toml."
            raise PorttuiError(f"{misfit}.", hint)
        return _whole(plan, size, size)
    padded = _taken(plan, sizing, size)
    if has_state or not all(
        source in plan.frames or source in plan.stitched for source in plan.state.values()
    ):
        if padded is None or tile:
            message = f"{misfit}; " * (padded is None) + "the model's state cannot be split into tiles."
            hint = (
                "Leave out --tile." if padded else "Port it at this size, or with height and width dynamic."
            )
            raise PorttuiError(message[0].upper() + message[1:] if padded else message, hint)
        return _whole(plan, size, padded)
    if padded is not None:
        return _tiled(plan, sizing, size, padded, tile)
    sides = [Side(plan, sizing.trace, side) for side in (0, 1)]
    if (rows := sides[0].fixed(size[0])) and (columns := sides[1].fixed(size[1])):
        return Fit(plan, size, rows, columns)
    return Fit(
        plan, size, *(blended(n, t, side.unit) for n, t, side in zip(size, example, sides, strict=True))
    )
