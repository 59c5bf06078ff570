"""One call as a list of ops. Played back, it is a program with no Python in it, which can be exported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import traceback as fx_traceback

from porttui.compat.pytorch import pytree
from porttui.files import digest
from porttui.graph.model import Guard
from porttui.reference.structure import as_real

# MAX and PyTorch round a number differently.
_CLOSE = 2e-6


@dataclass(eq=False)
class Ref:
    """A tensor of the call."""

    # The steps whose results have as many rows as the data picks, and on which its shape depends.
    sized_by: frozenset["Step"] = frozenset()


@dataclass(eq=False)
class Step:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    # For `fx_traceback.annotate`.
    origin: dict[str, Any]
    results: list[Ref | None] = field(default_factory=list)
    # The sizes that the data picked, by result and axis, and whether an input took part.
    sizes: dict[tuple[int, int], int] = field(default_factory=dict)
    is_fed: bool = True
    # The line at which Python read one of those sizes.
    read_at: str | None = None
    # What it checks, if its result is a guard's.
    guard: Guard | None = None
    value: str = ""


def holds(tensor: torch.Tensor, value: Any) -> torch.Tensor:
    """Whether the tensor has that value, which is a number or nested lists of them."""
    if isinstance(value, bool):
        truth = tensor.reshape(1).bool()
        return truth if value else ~truth
    expected = torch.tensor(value, dtype=tensor.dtype, device=tensor.device).reshape(tensor.shape)
    same = tensor == expected
    if tensor.is_floating_point():
        same = (
            same
            | ((tensor - expected).abs() <= _CLOSE * expected.abs())
            | (tensor.isnan() & expected.isnan())
        )
    return (same if same.numel() == 1 else same.all()).reshape(1)


@dataclass
class Tape:
    inputs: list[Ref] = field(default_factory=list)
    constants: dict[Ref, torch.Tensor] = field(default_factory=dict)
    # The inputs and constants that a step writes to.
    written: set[Ref] = field(default_factory=set)
    steps: list[Step] = field(default_factory=list)
    outputs: dict[str, Ref] = field(default_factory=dict)

    # The first line at which Python took a value from the weights.
    weight_read_at: str = ""

    def _checks(self, all_sizes: bool) -> list[tuple[Guard, str]]:
        found = []
        for step in self.steps:
            if step.guard is not None:
                found.append((step.guard, step.value))
            elif step.is_fed and (step.read_at is not None or all_sizes):
                line = step.read_at or step.origin["line"]
                found += [(Guard(line, f"the data picks {n} rows"), str(n)) for n in step.sizes.values()]
        return found

    def guards(self, all_sizes: bool) -> list[Guard]:
        """With `all_sizes`, also those that Python did not read are fixed."""
        return [guard for guard, _ in self._checks(all_sizes)]

    def key(self, all_sizes: bool) -> str:
        """Two calls of one form that have the same key ran the same ops."""
        opaque = [
            str(step.function) for step in self.steps if getattr(step.function, "namespace", "") == "python"
        ]
        return digest([value for _, value in self._checks(all_sizes)], opaque)


class Playback(torch.nn.Module):
    """Gives the tape's outputs, and then, if it has guards, whether each holds."""

    def __init__(self, tape: Tape, all_sizes: bool) -> None:
        super().__init__()
        self._tape, self._all_sizes = [tape], all_sizes

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        (tape,) = self._tape
        values = tape.constants | dict(zip(tape.inputs, inputs, strict=True))
        values |= {ref: values[ref].clone() for ref in tape.written}
        checks = []
        for step in tape.steps:
            args, kwargs = pytree.tree_map_only(Ref, values.__getitem__, (step.args, step.kwargs))
            with fx_traceback.annotate(step.origin):
                results = pytree.tree_leaves(_play(step.function, args, kwargs))
                if step.read_at is not None or self._all_sizes or not step.is_fed:
                    for (index, axis), size in step.sizes.items():
                        found = torch.full((1,), results[index].shape[axis], dtype=torch.int64)
                        checks += [found.to(results[index].device) == size] * step.is_fed
                        results[index] = _with_size(results[index], axis, size)
            checks += results * (step.guard is not None)
            values |= {ref: x for ref, x in zip(step.results, results, strict=False) if ref is not None}
        outputs = tuple(as_real(values[ref]) for ref in tape.outputs.values())
        return (*outputs, torch.cat(checks)) if checks else outputs


def _play(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except (RuntimeError, ValueError):
        if function is not torch.ops.aten.view.default:
            raise
        return torch.reshape(*args)  # A traced tensor may be laid out otherwise than the real one was.


def _with_size(x: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """Cut or padded with zeros, so that a call whose guard fails still reaches the end."""
    padding = x.new_zeros([size if i == axis else n for i, n in enumerate(x.shape)])
    return torch.cat([x, padding], axis).index_select(axis, torch.arange(size, device=x.device))
