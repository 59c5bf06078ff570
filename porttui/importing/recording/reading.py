"""The ways in which Python takes something from a tensor without an op, made to tell the recorder."""

import itertools
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

from porttui.compat.pytorch import pytree, real_tensors
from porttui.importing.recording.frames import is_own
from porttui.importing.recording.numbers import Number, dtype_of, element, following, plain
from porttui.importing.recording.recorder import Recorder
from porttui.project.sources import torch_folder

# A longer list is one guard.
_MOST_NUMBERS = 64
Method = Callable[..., Any]
# The globals of files, by their paths.
Scopes = dict[str, dict[str, Any]]
_BY_IDENTITY = re.compile(r"\bis (not )?(float|int)\b")


class _Reads:
    """Each method takes the place of one of Tensor's, which it is given first."""

    def __init__(self, recorder: Recorder, follows_numbers: bool, casting: Scopes) -> None:
        self._recorder, self._follows_numbers, self._casting = recorder, follows_numbers, casting

    def quietly(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        with self._recorder.paused(), real_tensors():
            return original(*args, **kwargs)

    def value(self, original: Method, tensor: torch.Tensor) -> Any:
        value = self.quietly(original, tensor)
        if (ref := self._recorder.source_of(tensor)) is not None:
            if isinstance(value, int) and not isinstance(value, bool) and tensor.is_floating_point():
                ref = self._recorder.derived(lambda x: x.to(torch.int64), ref)
            self._recorder.guard(ref, value)
        return value

    def cast(self, original: Method, tensor: torch.Tensor) -> Any:
        """Python needs a real number here, so the next recording gives that file a `float` of its own."""
        caller = sys._getframe(2)
        file, may_follow = caller.f_code.co_filename, self._follows_numbers and self._recorder.is_fed(tensor)
        is_named = {"float", "int"} & set(caller.f_code.co_names)
        if (
            may_follow
            and is_named
            and is_own(file)
            and not _BY_IDENTITY.search("".join(linecache.getlines(file)))
        ):
            self._casting[file] = caller.f_globals
        return self.value(original, tensor)

    def numbers(self, original: Method, tensor: torch.Tensor) -> Any:
        is_simple = tensor.dtype != torch.bool and not tensor.is_complex() and tensor.numel() <= _MOST_NUMBERS
        if not (self._follows_numbers and is_simple and (ref := self._recorder.source_of(tensor))):
            return self.value(original, tensor)
        values, shape = pytree.tree_flatten(self.quietly(original, tensor))
        refs = [self._recorder.derived(element, ref, i, dtype_of(x)) for i, x in enumerate(values)]
        return pytree.tree_unflatten(
            [Number(self._recorder, *x) for x in zip(values, refs, strict=True)], shape
        )

    def size(self, original: Method, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        self._recorder.read_size(tensor)
        return original(tensor, *args, **kwargs)

    def memory(self, original: Method, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        found = self.quietly(original, tensor, *args, **kwargs)
        # PyTorch's own layers only compare addresses.
        if not sys._getframe(2).f_code.co_filename.startswith(f"{torch_folder()}nn/"):
            self._recorder.lend(tensor, may_be_filled=isinstance(found, np.ndarray))
        return found

    def alias(self, _: Method, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()

    def replace(self, original: Method, tensor: torch.Tensor, new: torch.Tensor) -> None:
        ref = self._recorder.ref_of(new)
        self.quietly(original, tensor, new)
        self.quietly(self._recorder.bind, tensor, ref, is_fed=False)

    def gathered(self, original: Method, data: Any, *args: Any, **kwargs: Any) -> Any:
        """`torch.tensor` reads the items of a list where no mode sees it."""
        items = pytree.tree_leaves(data) if isinstance(data, list | tuple) or type(data) is Number else []
        if not any(type(x) is Number or isinstance(x, torch.Tensor) for x in items):
            return original(data, *args, **kwargs)
        like = self.quietly(
            original, pytree.tree_map(lambda x: x.value if type(x) is Number else x, data), *args, **kwargs
        )
        parts = [x.tensor(like.dtype) if type(x) is Number and x.is_live else plain(x) for x in items]
        parts = [original(x).to(like.device, like.dtype).reshape(-1) for x in parts]
        return torch.cat(parts).reshape(like.shape)


@contextmanager
def reads_noted(recorder: Recorder, follows_numbers: bool, casting: Scopes) -> Iterator[None]:
    """`casting` has the files whose `float(x)` and `int(x)` are followed too. More may be added."""
    reads = _Reads(recorder, follows_numbers, casting)

    def noting(handler: Method, original: Method) -> Method:
        return lambda *args, **kwargs: (
            handler(original, *args, **kwargs)
            if recorder.is_recording and args
            else original(*args, **kwargs)
        )

    handlers: dict[tuple[str, ...], Method] = {
        ("__bool__", "__index__"): reads.value,
        ("__float__", "__int__"): reads.cast,
        ("item", "tolist"): reads.numbers,
        ("__len__", "nelement", "numel", "size"): reads.size,
        ("__dlpack__", "data_ptr", "numpy"): reads.memory,
        ("__repr__",): reads.quietly,
    }
    tensor: Any = torch.Tensor
    new: dict[str, Any] = {n: noting(h, getattr(tensor, n)) for names, h in handlers.items() for n in names}
    new["shape"] = property(noting(reads.size, tensor.shape.__get__))
    new["data"] = property(
        noting(reads.alias, tensor.data.__get__), noting(reads.replace, tensor.data.__set__)
    )
    with ExitStack() as patches:
        patches.enter_context(mock.patch.multiple(tensor, **new))
        for name in ("tensor", "as_tensor"):
            patches.enter_context(
                mock.patch.object(torch, name, noting(reads.gathered, getattr(torch, name)))
            )
        for scope, kind in itertools.product(list(casting.values()), (float, int)):
            if kind.__name__ not in scope:
                scope[kind.__name__] = following(kind)
                patches.callback(scope.pop, kind.__name__)
        patches.enter_context(mock.patch.object(torch, "cond", _branch))
        yield


def _branch(condition: Any, if_true: Method, if_false: Method, operands: Any = ()) -> Any:
    return (if_true if condition else if_false)(*operands)
