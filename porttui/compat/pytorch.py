"""The private names of PyTorch, but for its ONNX exporter's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from traceback import FrameSummary, StackSummary
from typing import Any
from unittest import mock

import torch
from torch._C import _dispatch_has_kernel as has_kernel
from torch._C import _should_allow_numbers_as_tensors as takes_numbers_as_tensors
from torch._C import parse_schema
from torch._decomp import decomposition_table
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload
from torch._subclasses import FakeTensorMode
from torch.fx.proxy import TracerBase
from torch.jit._fuser import optimized_execution
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

schema_of = attrgetter("_schema")
# How many times a tensor has been written to.
write_count = attrgetter("_version")
forward_hooks = attrgetter("_forward_hooks")
# The dicts that hold a module's own buffers and parameters.
tensor_holders = attrgetter("_buffers", "_parameters")
# While this lasts, a dispatch mode is given ops such as `linear` and `layer_norm`, and not their parts.
whole_ops = torch._C._AutoDispatchBelowAutograd
# While this lasts, TorchScript calls each op, and fuses none.
unoptimised_scripts = partial(optimized_execution, False)


@contextmanager
def real_tensors() -> Iterator[None]:
    """Inside a trace, compute at once and record nothing."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


@contextmanager
def stack_traces_of(pick: Callable[[StackSummary], list[FrameSummary]]) -> Iterator[None]:
    """Inside, a traced node records the frames that `pick` picks. PyTorch keeps only those named forward."""

    def kept(tracer: object, stack: StackSummary) -> StackSummary:
        return StackSummary.from_list(pick(stack))

    with mock.patch.object(TracerBase, "_filter_traceback_frames", kept):
        yield


def custom_op_function(name: str) -> Any:
    """What `torch.library.custom_op` decorated; None for any other op."""
    return OPDEFS[name]._init_fn if name in OPDEFS else None


def script_method(module: Any, name: str) -> Any:
    return module._c._get_method(name)


def script_class_name(value: Any) -> str:
    return str(value._type().name()) if isinstance(value, torch.ScriptObject) else ""  # type: ignore[attr-defined]


def graph_inputs(exported: Any, args: Any, kwargs: Any) -> Any:
    """What an exported program's `graph_module` takes: its weights, then the arguments in a row."""
    return exported._graph_module_flat_inputs(args, kwargs)
