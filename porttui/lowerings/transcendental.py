"""Exponentials, logarithms and trigonometry. Composed forms stay accurate near zero and at the extremes."""

import math

from .. import prims as px
from ..prims import Tensor
from .registry import lowering


@lowering("Sqrt")
def sqrt(x: Tensor) -> Tensor:
    return px.apply("sqrt", x)


@lowering("Exp")
def exp(x: Tensor) -> Tensor:
    return px.apply("exp", x)


@lowering("Expm1", 29, widen=True)
def expm1(x: Tensor) -> Tensor:
    return px.where(px.apply("abs", x) < 1, tanh(x * 0.5) * (exp(x) + 1), exp(x) - 1)


@lowering("Log")
def log(x: Tensor) -> Tensor:
    return px.apply("log", x)


@lowering("Log1p", 29)
def log1p(x: Tensor) -> Tensor:
    return px.apply("log1p", x)


@lowering("Erf", 9)
def erf(x: Tensor) -> Tensor:
    return px.apply("erf", x)


@lowering("Sin")
def sin(x: Tensor) -> Tensor:
    return px.apply("sin", x)


@lowering("Cos")
def cos(x: Tensor) -> Tensor:
    return px.apply("cos", x)


@lowering("Tan", widen=True)
def tan(x: Tensor) -> Tensor:
    return sin(x) / cos(x)


@lowering("Asin", widen=True)
def asin(x: Tensor) -> Tensor:
    return atan(x / sqrt((1 - x) * (1 + x)))


@lowering("Acos", widen=True)
def acos(x: Tensor) -> Tensor:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


@lowering("Atan")
def atan(x: Tensor) -> Tensor:
    return px.apply("atan", x)


@lowering("Sinh", 9, widen=True)
def sinh(x: Tensor) -> Tensor:
    return tanh(x) * cosh(x)


@lowering("Cosh", 9, widen=True)
def cosh(x: Tensor) -> Tensor:
    root = exp(px.apply("abs", x) * 0.5)  # exp(x) itself overflows before cosh(x) does.
    return root * 0.5 * root + 0.5 / root / root


@lowering("Tanh")
def tanh(x: Tensor) -> Tensor:
    return px.apply("tanh", x)


@lowering("Asinh", 9, widen=True)
def asinh(x: Tensor) -> Tensor:
    size = px.apply("abs", x)
    result = px.where(size > 1e9, log(size) + math.log(2), log1p(size + x * x / (1 + sqrt(1 + x * x))))
    return px.where(x < 0, -result, result)


@lowering("Acosh", 9, widen=True)
def acosh(x: Tensor) -> Tensor:
    return px.where(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


@lowering("Atanh", 9, widen=True)
def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) * 0.5
