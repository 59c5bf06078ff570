"""A Python number that comes from a tensor. Its arithmetic stays in the graph; any other use is a guard."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from porttui.compat.pytorch import pytree
from porttui.importing.recording.recorder import Recorder
from porttui.importing.recording.tape import Ref
from porttui.reference.structure import Leaf, is_number

ARITHMETIC = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
}
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_WITH_TENSORS = {*ARITHMETIC, *COMPARISONS, "div"}


def dtype_of(*numbers: Any) -> torch.dtype:
    return torch.float64 if any(isinstance(number, float) for number in numbers) else torch.int64


def element(tensor: torch.Tensor, index: int, dtype: torch.dtype) -> torch.Tensor:
    return (tensor.reshape(()) if tensor.numel() == 1 else tensor.reshape(-1)[index]).to(dtype)


def _computed(function: Callable[..., Any], dtype: torch.dtype, *operands: Any) -> Any:
    return function(*(x.to(dtype) if isinstance(x, torch.Tensor) else x for x in operands))


class Number(Leaf):
    def __init__(self, recorder: Recorder, value: int | float, ref: Ref) -> None:
        self.recorder, self.value, self.ref, self._is_fixed = recorder, value, ref, False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes it for what it stands for."""
        return type(self.value)

    @property
    def is_live(self) -> bool:
        return self.recorder.is_recording and not self._is_fixed

    def read(self) -> Any:
        if self.is_live:
            self.recorder.guard(self.ref, self.value)
            self._is_fixed = True
        return self.value

    def _apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        live = [x for x in operands if type(x) is Number and x.is_live]
        if tensors := [x for x in operands if isinstance(x, torch.Tensor)]:
            return function(*(self.beside(tensors[0]) if x is self else x for x in operands))
        if not live or not all(is_number(x) or isinstance(x, bool) for x in operands):
            return function(*map(plain, operands))
        values = [x.value if type(x) is Number else x for x in operands]
        result = function(*values)
        if isinstance(result, complex) or (isinstance(result, int) and abs(result) >= 2**63):
            return function(*map(plain, operands))
        refs = [
            x.ref if type(x) is Number and x.is_live else v for x, v in zip(operands, values, strict=True)
        ]
        ref = self.recorder.derived(partial(_computed, function, dtype_of(result, *values)), *refs)
        if isinstance(result, bool):
            self.recorder.guard(ref, result)
            return result
        return Number(self.recorder, result, ref)

    def beside(self, tensor: torch.Tensor) -> Any:
        """As the operand of a tensor op, in the type that PyTorch would give the number."""
        return self.tensor(torch.result_type(tensor, self.value)) if self.is_live else self.value

    def tensor(self, dtype: torch.dtype) -> torch.Tensor:
        return self.recorder.stand_for(self.ref, self.value).to(dtype)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_operator = getattr(function, "__name__", "").strip("_") in _WITH_TENSORS
        if is_operator and len(args) == 2 and isinstance(args[0], torch.Tensor) and type(args[1]) is Number:
            args = args[0], args[1].beside(args[0])
        args, kwargs = pytree.tree_map(plain, (args, kwargs or {}))
        return function(*args, **kwargs)

    def __bool__(self) -> bool:
        return bool(self._apply(operator.ne, self, 0))

    def __format__(self, spec: str) -> str:
        # A float is formatted for a log; an int may also be part of a key or a name.
        return format(self.value if isinstance(self.value, float) else self.read(), spec)

    def __repr__(self) -> str:
        return format(self)

    def __copy__(self) -> "Number":
        return self

    def __deepcopy__(self, _: object) -> "Number":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        getattr(self.value, name)
        return getattr(self.read(), name)


def plain(value: Any) -> Any:
    return value.read() if type(value) is Number else value


def following(kind: type) -> type:
    """Stands for `float` or `int`, and makes a `Number` of a tensor."""

    class Alike(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            is_tensor = len(args) == 1 and isinstance(args[0], torch.Tensor) and args[0].numel() == 1
            value = args[0].item() if is_tensor else args[0] if len(args) == 1 else None
            if type(value) is not Number or not value.is_live:
                return kind(*args, **kwargs)
            converted = kind(value.value)
            return Number(
                value.recorder, converted, value.recorder.derived(element, value.ref, 0, dtype_of(converted))
            )

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, kind)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is kind

        def __hash__(cls) -> int:
            return hash(kind)

    return Alike(kind.__name__, (kind,), {})


def _define(name: str, method: Callable[..., Any]) -> None:
    setattr(Number, f"__{name}__", method)


for _name, _function in (ARITHMETIC | COMPARISONS | {"neg": operator.neg, "abs": abs}).items():
    _define(_name, lambda self, *others, f=_function: self._apply(f, self, *others))
    if _name in ARITHMETIC:
        _define(f"r{_name}", lambda self, other, f=_function: self._apply(f, other, self))
_READERS: list[Any] = [int, float, hash, round, divmod, operator.index, math.floor, math.ceil, math.trunc]
for _function in (*_READERS, operator.and_, operator.or_, operator.lshift, operator.rshift):
    _define(_function.__name__.strip("_"), lambda self, *rest, f=_function: f(self.read(), *map(plain, rest)))
