"""Run code that was written for CUDA on the CPU, where a model is imported."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from porttui.compat.pytorch import pytree
from porttui.project import Project
from porttui.reference.tensors import torch_device


def cuda_on_cpu(project: Project) -> AbstractContextManager[object]:
    """For the import of a project on a GPU."""
    return nullcontext() if project.device == "cpu" else _CudaOnCpu(project.device)


def if_no_gpu_is_seen(project: Project) -> AbstractContextManager[object]:
    """For any other run of its code."""
    return nullcontext() if torch.cuda.device_count() else cuda_on_cpu(project)


def _on_cpu(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return torch.device("cpu") if is_cuda else value


class _CudaOnCpu(TorchFunctionMode):
    """What is put on "cuda" stays on the CPU. An op with only a CUDA kernel is given copies on the GPU."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        args = list(map(_on_cpu, args)) if func is torch.Tensor.to else args
        kwargs = {key: _on_cpu(value) if key == "device" else value for key, value in (kwargs or {}).items()}
        try:
            return func(*args, **kwargs)
        except NotImplementedError as error:
            op: Any = getattr(func, "default", func)
            is_cuda_only = "from the 'CPU' backend" in str(error) and hasattr(op, "overloadpacket")
            if not (is_cuda_only and torch.cuda.device_count()):
                raise
        # As a kernel, so that whatever records the call sees the op and not the copies.
        torch.library.register_kernel(op, "cpu", _by_way_of(torch_device(self._device), op))
        return func(*args, **kwargs)


def _by_way_of(device: torch.device, op: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        copies = {id(x): x.to(device, copy=True) for x in given}
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: copies[id(x)], (args, kwargs))
        result = op(*args, **kwargs)
        for x in given:  # It may have written to its arguments.
            if not torch.equal(x, after := copies[id(x)].cpu()):
                x.copy_(after)
        return pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, result)

    return kernel
