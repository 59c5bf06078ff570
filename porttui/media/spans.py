"""Where the tiles lie along one side of a picture."""

import itertools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..prims.tensor import Array, Shape, Tensor
from .plans import Plan
from .reach import hashes, mixed, summed

# The model's inputs and outputs by name, at the given shapes. None if it has no graph for them.
Trace = tuple[dict[str, Tensor], dict[str, Tensor]]
Tracer = Callable[[Mapping[str, Shape]], Trace | None]
_LONGEST_PERIOD = 128


class Spans(NamedTuple):
    # Of the picture, with any padding.
    length: int
    tile: int
    starts: list[int]
    # Tile i gives the result from cuts[i] to cuts[i + 1]. None if the tiles are blended.
    cuts: list[int] | None

    def weights(self, scale: Fraction) -> list[Array]:
        """For blending: each falls towards its tile's edges, and they sum to 1 everywhere."""
        size = int(self.tile * scale)
        ramp = np.minimum(np.arange(size) + 0.5, size - 0.5 - np.arange(size)) ** 2
        total, starts = np.zeros(int(self.length * scale)), [int(start * scale) for start in self.starts]
        for start in starts:
            total[start : start + size] += ramp
        return [(ramp / total[start : start + size]).astype(np.float32) for start in starts]


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def periods(example: int) -> list[int]:
    """The multiples that a model may need, if it takes the example's size."""
    return [n for n in range(1, _LONGEST_PERIOD + 1) if example % n == 0 or n & (n - 1) == 0]


def one_span(length: int) -> Spans:
    return Spans(length, length, [0], [0, length])


def blended(length: int, tile: int, unit: int) -> Spans:
    """They overlap by a quarter or more, and start at multiples of `unit`."""
    if length <= tile:
        return one_span(tile)
    length = tile + rounded_up(length - tile, unit)
    step = max(tile * 3 // 4 // unit, 1) * unit
    return Spans(length, tile, [*range(0, length - tile, step), length - tile], None)


class Side:
    """Side 0 is the height. The model is traced with the example's size on the other side."""

    def __init__(self, plan: Plan, tracer: Tracer, side: int) -> None:
        self._plan, self._tracer, self._side = plan, tracer, side
        self._example = plan.layout.size[side]
        self._traces: dict[int, Trace | None] = {}
        scales = [plan.scale(name)[side] for name in plan.inputs if plan.sides(name)]
        self._scales = {name: plan.scale(name, True)[side] for name in plan.stitched}
        # A shift by this many pixels is one by whole elements in every tensor.
        self.unit = math.lcm(*(scale.denominator for scale in (*scales, *self._scales.values())))

    def _rows(self, size: int, start: int, changed: bool = False) -> dict[str, Array] | None:
        """A hash for each row of each output, for a tile at `start`. `changed` alters the first row."""
        plan, side = self._plan, self._side
        if size not in self._traces:
            both = (size, plan.layout.size[1]) if side == 0 else (plan.layout.size[0], size)
            self._traces[size] = self._tracer(plan.shapes(both))
        if (trace := self._traces[size]) is None:
            return None
        given = {}
        for index, (name, t) in enumerate(trace[0].items()):
            if sides := plan.sides(name):
                first = int(start * plan.scale(name)[side]) + (index << 32)
                rows = mixed(np.arange(first, first + t.shape[sides[side]], dtype=np.uint64))
                rows[:changed] = 0
                given[t] = rows.reshape([-1 if axis == sides[side] else 1 for axis in range(t.rank)])
        found = {}
        for name, x in zip(
            self._scales, hashes(given, [trace[1][name] for name in self._scales]), strict=True
        ):
            axis = (plan.sides(name, True) or ())[side]
            found[name] = summed(x, (other for other in range(x.ndim) if other != axis)).ravel()
            if len(found[name]) != size * self._scales[name]:
                return None
        return found

    def _agreeing(self, tile: int, start: int, reference: Mapping[str, Array]) -> range:
        """The longest run of a tile's pixels whose results are those of the reference."""
        if (rows := self._rows(tile, start)) is None:
            return range(0)
        good = np.ones(tile, bool)
        for name, scale in self._scales.items():
            theirs = reference[name][int(start * scale) :][: len(rows[name])]
            wrong = np.ones(len(rows[name]), bool)
            wrong[: len(theirs)] = rows[name][: len(theirs)] != theirs
            good &= ~wrong.repeat(scale.denominator).reshape(tile, scale.numerator).any(1)
        edges = np.flatnonzero(np.diff(good, prepend=False, append=False)).reshape(-1, 2).tolist()
        return max((range(*run) for run in edges), key=len, default=range(0))

    def _periods(self) -> list[int]:
        return [period for period in periods(self._example) if period % self.unit == 0]

    def _cut(self, length: int, tile: int, period: int, before: int, after: int) -> Spans | None:
        before, after = rounded_up(before, self.unit), rounded_up(after, self.unit)
        if (step := (tile - before - after) // period * period) <= 0:
            return None
        starts = [*range(0, length - tile, step), length - tile]
        return Spans(length, tile, starts, [0, *(start + before for start in starts[1:]), length])

    def fixed(self, length: int) -> Spans | None:
        """Exact tiles of the example's size, which is the only one that the model takes."""
        tile = self._example
        if length <= tile:
            return one_span(tile)
        if (reference := self._rows(tile, 0)) is None:
            return None
        for period in self._periods():
            # Rows that come from padding alone agree at any shift, so they are no evidence.
            moved = self._rows(tile, period) or {}
            telling = {name: np.where(rows == moved[name], 0, rows) for name, rows in reference.items()}
            if period < tile and len(good := self._agreeing(tile, period, telling)) >= period:
                padded = tile + rounded_up(length - tile, period)
                return self._cut(padded, tile, period, good.start, tile - period - good.stop)
        return None

    def exact(self, length: int, most: int) -> Spans | None:
        """Tiles of at most that size, each of which is compared with the whole picture."""
        if length <= most:
            return one_span(length)
        whole, other = self._rows(length, 0), self._rows(length, 0, changed=True)
        if (
            whole is None
            or other is None
            or any(x[len(x) // 2] != other[n][len(x) // 2] for n, x in whole.items())
        ):
            return None
        for period in self._periods():
            tile = length - rounded_up(length - most, period)
            # In the middle of the picture, and at an odd multiple of the period.
            start = ((length - tile) // period // 2 | 1) * period
            if tile <= 0 or not (good := self._agreeing(tile, start, whole)):
                continue
            before, after = good.start, tile - good.stop
            if start + tile == length:  # Its far edge is the picture's, so the first tile shows that margin.
                after = tile - self._agreeing(tile, 0, whole).stop
            if (spans := self._cut(length, tile, period, before, after)) is None:
                continue
            # As many tiles, but no larger than they need be.
            count, margin = len(spans.starts), before + after + 2 * self.unit + period
            least = length - (length - (length + (count - 1) * margin) // count - 1) // period * period
            for found in (self._cut(length, min(least, tile), period, before, after), spans):
                if found and self._holds(found, whole):
                    return found
        return None

    def _holds(self, spans: Spans, whole: Mapping[str, Array]) -> bool:
        for start, (first, end) in zip(spans.starts, itertools.pairwise(spans.cuts or ()), strict=True):
            good = self._agreeing(spans.tile, start, whole)
            if not good.start <= first - start <= end - start <= good.stop:
                return False
        return True
