"""Fourier transforms. A complex tensor has its real and imaginary parts along the last axis."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import prims as px
from ..prims import Tensor
from .common import integer, pad_axis, stack
from .registry import lowering

# The kernel's time for each sample grows with the length's prime factors.
_LARGEST_RADIX = 160


def _is_smooth(length: int) -> bool:
    for factor in range(2, _LARGEST_RADIX):
        while length % factor == 0:
            length //= factor
    return length == 1


def _kernel(x: Tensor, length: int, inverse: bool, samples: int, parts: int = 2) -> Tensor:
    """From [outer, given, inner, 1 or 2] to [outer, samples, inner, parts]."""
    angles = np.arange(length) * (2 * math.pi / length) * (1 if inverse else -1)
    roots = np.vstack([np.stack([np.cos(angles), np.sin(angles)], 1), [1 / length if inverse else 1, 0]])
    output = (x.dtype, (x.shape[0], samples, x.shape[2], parts))
    return px.custom(px.library_kernel("dft"), [x, px.constant(roots, x.dtype)], [output])[0]


def _times(x: Tensor, factors: NDArray[Any]) -> Tensor:
    x, c, s = pad_axis(x, 3, 0, 2 - x.shape[3]), factors.real[:, None], factors.imag[:, None]
    return stack([x[..., 0] * c - x[..., 1] * s, x[..., 0] * s + x[..., 1] * c], -1)


def _bluestein(x: Tensor, length: int, inverse: bool, samples: int, parts: int) -> Tensor:
    """`_kernel` for a length with a large prime factor, as a convolution of a power-of-two length."""
    steps, size = np.arange(length), 1 << (2 * length - 1).bit_length()
    chirp = np.exp((1j if inverse else -1j) * math.pi * (steps * steps % (2 * length)) / length)
    response = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    # The real part of half a spectrum's transform is right once the bins that have a mirror count twice.
    weights = chirp if parts == 2 else (chirp * np.where(2 * steps % length, 2, 1))[: length // 2 + 1]
    spectrum = _kernel(_times(x[:, : len(weights)], weights[: x.shape[1]]), size, False, size)
    convolved = _kernel(_times(spectrum, np.fft.fft(response)), size, True, samples)
    return _times(convolved, chirp[:samples] / (length if inverse else 1))[..., :parts]


@lowering("DFT", 20, kind="mojo", widen=True)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    axis = x.axis(-2 if axis is None else integer(axis))
    is_real_output = bool(inverse and onesided)
    default = 2 * (x.shape[axis] - 1) if is_real_output else x.shape[axis]
    n = default if length is None else integer(length)
    if axis == x.rank - 1 or x.shape[-1] not in (1, 2) or n < 1 or not x.size:
        raise px.Declined(f"{x} has no transform of length {n} along axis {axis}")
    samples, parts = n // 2 + 1 if onesided and not inverse else n, 1 if is_real_output else 2
    before, after = x.shape[:axis], x.shape[axis + 1 : -1]
    signals = px.reshape(x, (math.prod(before), x.shape[axis], math.prod(after), x.shape[-1]))
    y = (_kernel if _is_smooth(n) else _bluestein)(signals, n, bool(inverse), samples, parts)
    return px.reshape(y, (*before, samples, *after, parts))


@lowering("DFT", 17, kind="mojo")
def legacy_dft(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@lowering("STFT", 17, kind="mojo", widen=True)
def stft(
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    size = integer(length) if length is not None else signal.shape[1] if window is None else window.size
    signal = signal if signal.rank == 3 else signal[..., None]
    frames = px.gather(
        signal, np.add.outer(np.arange(0, signal.shape[1] - size + 1, integer(step)), np.arange(size)), 1
    )
    return dft(frames if window is None else frames * window[:, None], onesided=onesided)
