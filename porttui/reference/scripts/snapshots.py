"""A module at one moment: a copy of it, and the traits by which to tell that it has changed."""

import copy
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from porttui.compat.pytorch import write_count

T = TypeVar("T")
# By the path of each weight, buffer and attribute.
Traits = dict[str, str]
_PLAIN = (bool, int, float, str, type(None))
_MOST_ITEMS = 256
_TORCHS_OWN = set(vars(torch.nn.Module())) - {"training"}


class _Detaching(TorchFunctionMode):
    """PyTorch refuses to copy a tensor that has a gradient's history."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def copied(value: T) -> T:
    """A deep copy. What cannot be copied, such as a lock or a loaded library, is shared."""
    with torch.inference_mode(False), _Detaching():
        try:
            return copy.deepcopy(value)
        except Exception:
            return copy.deepcopy(value, {id(part): part for part in _uncopyable(value, set())})


def _uncopyable(value: Any, seen: set[int]) -> list[Any]:
    if id(value) in seen or isinstance(value, (torch.Tensor, type, *_PLAIN)):
        return []
    seen.add(id(value))
    if isinstance(value, torch.nn.Module | dict | list | tuple):
        held = vars(value) if isinstance(value, torch.nn.Module) else value
        parts = held.values() if isinstance(held, dict) else held
        return [found for part in parts for found in _uncopyable(part, seen)]
    try:
        copy.deepcopy(value)
    except Exception:
        return [value]
    return []


def content(tensor: torch.Tensor) -> str:
    """The same in any process, and on any device."""
    if tensor.is_meta or tensor.layout != torch.strided or torch.nn.parameter.is_lazy(tensor):
        return str(tensor.dtype)
    dense = (tensor.dequantize() if tensor.is_quantized else tensor).detach().cpu().resolve_conj()
    data = dense.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8).numpy().data
    return f"{tensor.dtype} {list(tensor.shape)} {zlib.crc32(data)}"


def identity(tensor: torch.Tensor) -> str:
    """Costs nothing, and changes when the tensor is replaced or written to."""
    is_dense = tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
    return f"{is_dense and tensor.data_ptr()} {tensor.is_inference() or write_count(tensor)}"


def traits(net: torch.nn.Module, describe: Callable[[torch.Tensor], str], settings: bool = True) -> Traits:
    """Without `settings`, it leaves out the values of attributes that are numbers, strings or None."""

    def described(value: Any, depth: int) -> str:
        if isinstance(value, torch.Tensor):
            return describe(value)
        if isinstance(value, list | tuple | dict) and depth and len(value) <= _MOST_ITEMS:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            # A configuration's private keys, such as the path that it was read from, change no result.
            public = [(k, x) for k, x in items if isinstance(k, str | int) and not str(k).startswith("_")]
            return str([(key, described(item, depth - 1)) for key, item in public])
        return repr(value) if isinstance(value, _PLAIN) else type(value).__name__

    found = {name: describe(tensor) for name, tensor in (*net.named_parameters(), *net.named_buffers())}
    for path, module in net.named_modules():
        for name in vars(module).keys() - _TORCHS_OWN:
            value = vars(module)[name]
            is_left_out = not settings and name != "training" and isinstance(value, _PLAIN)
            found[f"{path}.{name}" if path else name] = "" if is_left_out else described(value, 3)
    return found


def differences(before: Traits, after: Traits) -> list[str]:
    return sorted({name for name, _ in before.items() ^ after.items()})
