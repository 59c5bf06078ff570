"""Compare a result with its reference."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The largest error allowed, as a share of the reference's largest magnitude. Other dtypes must be equal.
TOLERANCES = {"float64": 1e-7, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
TOLERANCES |= {"complex128": TOLERANCES["float64"], "complex64": TOLERANCES["float32"]}
_CHUNK = 2**18


@dataclass(frozen=True)
class Comparison:
    match: bool
    # Why not, in words; on a match, empty or a warning about NaN.
    note: str
    limit: float
    # `absolute` over the reference's largest magnitude: the figure that `limit` bounds.
    error: float | None = None
    absolute: float | None = None
    cosine: float | None = None
    worst_index: tuple[int, ...] | None = None
    worst_actual: str = ""
    worst_expected: str = ""
    # Each is (in the result, in the reference).
    nans: tuple[int, int] = (0, 0)
    infs: tuple[int, int] = (0, 0)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def compare(actual: NDArray[Any], expected: NDArray[Any], tolerance: float | None = None) -> Comparison:
    """NaN and Inf must sit at the same places, and a reference that is all NaN proves nothing."""
    limit = TOLERANCES.get(expected.dtype.name, 0.0) if tolerance is None else tolerance
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        got, wanted = (f"{a.dtype.name}{list(a.shape)}" for a in (actual, expected))
        return Comparison(False, f"it is {got}, and should be {wanted}", limit)
    if expected.size == 0:
        return Comparison(True, "", limit, 0.0, 0.0)
    totals = _Totals()
    flat_actual, flat_expected = actual.reshape(-1), expected.reshape(-1)
    with np.errstate(all="ignore"):
        for start in range(0, expected.size, _CHUNK):  # In chunks, so that no float64 copy is held whole.
            totals.add(flat_actual[start : start + _CHUNK], flat_expected[start : start + _CHUNK], start)
        norms = float(np.sqrt(totals.squares[0]) * np.sqrt(totals.squares[1]))
    finite = bool(np.isfinite(totals.worst))
    # An all-zero reference has no scale, so the limit is taken as absolute.
    error = totals.worst / (totals.scale or 1.0)
    index = tuple(int(i) for i in np.unravel_index(totals.worst_at, expected.shape))
    got, wanted = str(flat_actual[totals.worst_at]), str(flat_expected[totals.worst_at])
    nans, infs = (totals.nans[0], totals.nans[1]), (totals.infs[0], totals.infs[1])
    match, note = error <= limit, ""
    if not match:
        note = f"element {list(index)} is {got}, and should be {wanted}"
    elif nans[1] == expected.size:
        match, note = False, "both sides are all NaN, which proves nothing"
    elif nans[1]:
        note = f"both sides hold {nans[1]} NaN, at the same places"
    return Comparison(
        match=match,
        note=note,
        limit=limit,
        error=error if finite else None,
        absolute=totals.worst if finite else None,
        cosine=totals.dot / norms if 0 < norms < np.inf else None,
        worst_index=index,
        worst_actual=got,
        worst_expected=wanted,
        nans=nans,
        infs=infs,
    )


def worst_of(comparisons: Sequence[Comparison]) -> Comparison:
    return max(comparisons, key=lambda c: (not c.match, c.error is None, bool(c.note), c.error or 0))


class _Totals:
    def __init__(self) -> None:
        self.worst, self.worst_at, self.scale, self.dot = 0.0, 0, 0.0, 0.0
        self.squares, self.nans, self.infs = [0.0, 0.0], [0, 0], [0, 0]

    def add(self, actual: NDArray[Any], expected: NDArray[Any], start: int) -> None:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        sides = [actual.astype(wide), expected.astype(wide)]
        difference = np.abs(sides[0] - sides[1])
        if expected.dtype.kind in "iu":  # float64 cannot tell large integers apart.
            difference = np.maximum(difference, actual != expected)
        if not np.isfinite(difference).all():
            same = (sides[0] == sides[1]) | (np.isnan(sides[0]) & np.isnan(sides[1]))
            difference = np.where(same, 0, np.where(np.isnan(difference), np.inf, difference))
            for i, side in enumerate(sides):
                self.nans[i] += int(np.isnan(side).sum())
                self.infs[i] += int(np.isinf(side).sum())
                side[~np.isfinite(side)] = 0
        if (worst := float(difference.max())) > self.worst:
            self.worst, self.worst_at = worst, start + int(difference.argmax())
        self.scale = max(self.scale, float(np.abs(sides[1]).max()))
        self.dot += float((sides[0].conj() * sides[1]).real.sum())
        for i, side in enumerate(sides):
            self.squares[i] += float((np.abs(side) ** 2).sum())
