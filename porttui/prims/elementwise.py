"""Elementwise primitives, each defined twice: in numpy, which says what it means, and in MAX ops."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .movement import reshape
from .tensor import Array, Declined, Operand, Tensor, constant, is_float


class Function(NamedTuple):
    # The dtypes it takes: f for floats, i for integers, b for bool.
    kinds: str
    in_numpy: Callable[..., Any]
    # Called with `max.graph.ops` and the operands. None means the `arithmetic` Mojo kernel.
    in_max: Callable[..., Any] | None
    gives_bool: bool = False


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _gelu_tanh(x: Any, tanh: Callable[[Any], Any] = np.tanh) -> Any:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _winner(ops: Any, a: Any, b: Any, a_wins: Any) -> Any:
    """MAX's own max and min drop NaN. So does its `<`, which is "not >=": only `>` is used here."""
    return ops.where(ops.logical_or(a_wins, ops.is_nan(a)) if a.dtype.is_float() else a_wins, a, b)


def _keeping_nan(name: str) -> Callable[..., Any]:
    """For the ops that MAX makes a number of NaN in."""
    return lambda ops, x: ops.where(ops.is_nan(x), x, getattr(ops, name)(x))


def _gelu_tanh_in_max(ops: Any, x: Any) -> Any:
    """MAX's own loses its digits in the negative tail, where 1 + tanh cancels."""
    return x * ops.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


def _builtin(name: str) -> Callable[..., Any]:
    return lambda ops, *operands: getattr(ops, name)(*operands)


FUNCTIONS: dict[str, Function] = {
    "abs": Function("fi", np.abs, _builtin("abs")),
    "neg": Function("fi", np.negative, _builtin("negate")),
    "exp": Function("f", np.exp, _keeping_nan("exp")),
    "log": Function("f", np.log, _builtin("log")),
    "log1p": Function("f", np.log1p, _builtin("log1p")),
    "sqrt": Function("f", np.sqrt, _builtin("sqrt")),
    "sin": Function("f", np.sin, _builtin("sin")),
    "cos": Function("f", np.cos, _builtin("cos")),
    "atan": Function("f", np.arctan, None),
    "tanh": Function("f", np.tanh, _keeping_nan("tanh")),
    "erf": Function("f", _erf, _builtin("erf")),
    "floor": Function("f", np.floor, _builtin("floor")),
    "ceil": Function("f", np.ceil, _builtin("ceil")),
    "round": Function("f", np.rint, _builtin("round")),
    "sigmoid": Function("f", lambda x: 1 / (1 + np.exp(-x)), _keeping_nan("sigmoid")),
    "relu": Function("fi", lambda x: np.maximum(x, 0), lambda ops, x: ops.where(ops.greater(0, x), 0, x)),
    "gelu": Function("f", lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))), _builtin("gelu")),
    "gelu_tanh": Function("f", _gelu_tanh, _gelu_tanh_in_max),
    "silu": Function("f", lambda x: x / (1 + np.exp(-x)), _builtin("silu")),
    "leaky_relu": Function(
        "f", lambda x, a: np.where(x > 0, x, x * a), lambda ops, x, a: ops.where(x > 0, x, x * a)
    ),
    "is_nan": Function("f", np.isnan, _builtin("is_nan"), gives_bool=True),
    "is_inf": Function("f", np.isinf, _builtin("is_inf"), gives_bool=True),
    "add": Function("fi", np.add, _builtin("add")),
    "sub": Function("fi", np.subtract, _builtin("sub")),
    "mul": Function("fi", np.multiply, _builtin("mul")),
    "div": Function("f", np.divide, _builtin("div")),
    "pow": Function("f", np.power, None),
    "maximum": Function("fi", np.maximum, lambda ops, a, b: _winner(ops, a, b, a > b)),
    "minimum": Function("fi", np.minimum, lambda ops, a, b: _winner(ops, a, b, b > a)),
    # MAX divides integers in float64, and has no bitwise ops. Division by zero gives zero.
    "int_div": Function("i", _divide, None),
    "int_pow": Function("i", lambda a, b: np.where((b >= 0) | (np.abs(a) == 1), a ** np.abs(b), 0), None),
    # The remainder takes the sign of the dividend, as in C.
    "fmod": Function("fi", np.fmod, None),
    "bit_and": Function("i", np.bitwise_and, None),
    "bit_or": Function("i", np.bitwise_or, None),
    "bit_xor": Function("i", np.bitwise_xor, None),
    "shift_left": Function("i", np.left_shift, None),
    "shift_right": Function("i", np.right_shift, None),
    "equal": Function("fib", np.equal, _builtin("equal"), gives_bool=True),
    "greater": Function("fi", np.greater, _builtin("greater"), gives_bool=True),
    "greater_equal": Function("fi", np.greater_equal, _builtin("greater_equal"), gives_bool=True),
    "and": Function("b", np.logical_and, _builtin("logical_and")),
    "or": Function("b", np.logical_or, _builtin("logical_or")),
    "xor": Function("b", np.logical_xor, _builtin("logical_xor")),
    "not": Function("b", np.logical_not, _builtin("logical_not")),
    "where": Function("fib", np.where, _builtin("where")),
}

# MAX's versions of these are accurate to float32 only, so float64 takes the C library's.
APPROXIMATED = ("exp", "log", "log1p", "sin", "cos", "tanh", "erf")
_COMPOSED: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": lambda x: 1 / (1 + apply("exp", -x)),
    "silu": lambda x: x / (1 + apply("exp", -x)),
    "gelu": lambda x: 0.5 * x * (1 + apply("erf", x / math.sqrt(2))),
    "gelu_tanh": lambda x: _gelu_tanh(x, lambda inner: apply("tanh", inner)),
}


def wide_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Halves compute in float32 and narrow integers in int64: exact enough, and far fewer kernels."""
    if dtype.name in ("float16", "bfloat16"):
        return np.dtype(np.float32)
    return np.dtype(np.int64) if dtype.kind in "iu" and dtype.itemsize < 8 else dtype


def widened(x: Tensor) -> Tensor:
    return cast(x, wide_dtype(x.dtype))


def narrowed(result: Tensor, like: Tensor) -> Tensor:
    """Undo `widened(like)` on a result; results of another kind, such as indices, stay as they are."""
    return cast(result, like.dtype) if result.dtype == wide_dtype(like.dtype) else result


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Floats become integers by truncation, and anything but zero is true."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    # Every narrow type converts through its wide one, so the pairs to compile stay few.
    for hub in (wide_dtype(x.dtype), wide_dtype(dtype)):
        if hub not in (x.dtype, dtype):
            return cast(cast(x, hub), dtype)
    if dtype.kind == "b":
        return ~apply("equal", x, 0)
    return Tensor("cast", [x], dtype, x.shape)


def _aligned(name: str, operands: list[Tensor], dtype: DTypeLike) -> Tensor:
    try:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
    except ValueError:
        raise Declined(f"shapes {[list(x.shape) for x in operands]} do not broadcast") from None
    operands = [reshape(x, (1,) * (len(shape) - x.rank) + x.shape) for x in operands]
    return Tensor("elementwise", operands, dtype, shape, function=name)


def _of_one_dtype(operands: tuple[Operand, ...]) -> list[Tensor]:
    dtypes = {x.dtype for x in operands if isinstance(x, Tensor)}
    if len(dtypes) != 1:
        raise Declined(f"operands must share one dtype, not {sorted(d.name for d in dtypes)}")
    wide = wide_dtype(*dtypes)
    return [cast(x, wide) if isinstance(x, Tensor) else constant(x, wide) for x in operands]


def apply(name: str, *operands: Operand) -> Tensor:
    """One of `FUNCTIONS`."""
    like = next(x for x in operands if isinstance(x, Tensor))
    kind = "f" if is_float(like.dtype) else "b" if like.dtype.kind == "b" else "i"
    if kind == "i" and f"int_{name}" in FUNCTIONS:
        name = f"int_{name}"
    function = FUNCTIONS[name]
    if kind not in function.kinds:
        raise Declined(f"{name} is not defined for {like.dtype.name}")
    wide = _of_one_dtype(operands)
    if like.dtype == np.float64 and name in _COMPOSED:
        return _COMPOSED[name](*wide)
    return narrowed(_aligned(name, wide, bool if function.gives_bool else wide[0].dtype), like)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """At least one of the two choices is a tensor."""
    choices = _of_one_dtype((if_true, if_false))
    like = next(x for x in (if_true, if_false) if isinstance(x, Tensor))
    return narrowed(_aligned("where", [cast(condition, bool), *choices], choices[0].dtype), like)


def maximum(a: Operand, b: Operand) -> Tensor:
    return apply("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return apply("minimum", a, b)


def clip(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)
