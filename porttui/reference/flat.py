"""One call of a module as a function of a flat list of tensors, which leaves the module as it was."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from porttui.graph.model import Arrays
from porttui.reference.state import State
from porttui.reference.structure import (
    Attribute,
    Keys,
    Leaf,
    as_tensor,
    dotted,
    form_of,
    is_number,
    leaves,
    parts,
    rebuilt,
)
from porttui.reference.subject import Arguments, Signature, Subject
from porttui.reference.tensors import to_numpy

# The arguments by name, and then the state by place.
Values = dict[str, Any]
# Runs the call, and leaves the new state in the values.
Invoke = Callable[[Values], Any]


@dataclass
class Outcome:
    """What a call gave and changed."""

    result: Any
    after: Values
    # Before the call: each leaf by name, and each container by its keys.
    given: dict[str, Any]
    containers: dict[Keys, Any]

    @cached_property
    def result_names(self) -> dict[Keys, str]:
        """For its tensors and numbers."""
        names: dict[Keys, str] = {}
        taken, index, numbers = set[str](), 0, count()
        for path, leaf in leaves(self.result):
            if (is_tensor := isinstance(leaf, torch.Tensor)) or is_number(leaf):
                name = dotted(path)
                if not any(isinstance(key, str) for key in path):
                    name = f"output_{index}" if is_tensor else f"number_{next(numbers)}"
                names[path] = next(n for i in count() if (n := f"{name}_{i}" if i else name) not in taken)
                taken.add(names[path])
                index += is_tensor and not any(isinstance(key, Attribute) for key in path)
        return names

    def results(self) -> dict[str, Any]:
        return {self.result_names[p]: leaf for p, leaf in leaves(self.result) if p in self.result_names}

    def changes_containers(self) -> bool:
        """Whether anything was put into the arguments or the state, or taken out."""
        now = {dotted(path): leaf for path, leaf in leaves(self.after)}
        return now.keys() != self.given.keys() or any(
            leaf is not self.given[name] for name, leaf in now.items()
        )

    def outputs(self) -> dict[str, Any]:
        """All that a graph may give: `x.after` is a tensor that was given, and `x.next` what is there now."""
        found = {f"{name}.after": leaf for name, leaf in self.given.items()}
        return found | {f"{dotted(path)}.next": leaf for path, leaf in leaves(self.after)} | self.results()


class Calling:
    """How a module's calls become inputs: its arguments by name, and then its state."""

    def __init__(self, subject: Subject, places: Iterable[str] = (), numbers: Iterable[str] = ()) -> None:
        self.subject, self.signature, self.state = subject, Signature(subject), State(subject, places)
        # The arguments that are inputs although they are no tensors.
        self.numbers = {*subject.numbers, *numbers}

    def values(self, call: Arguments) -> Values:
        return self.signature.bind(*call) | self.state.read()

    def is_input(self, path: Keys, leaf: Any) -> bool:
        return isinstance(leaf, torch.Tensor) or (is_number(leaf) and self._takes_number(path))

    def _takes_number(self, path: Keys) -> bool:
        return path[0] in self.state.places or dotted(path) in self.numbers

    def forms_of(self, values: Values) -> tuple[str, str]:
        """Of the arguments and of the state. Calls of other forms need other graphs."""
        arguments = {name: values[name] for name in sorted(values) if name not in self.state.places}
        state = {name: values[name] for name in sorted(self.state.places) if name in values}
        return repr(form_of(arguments, self._takes_number)), repr(form_of(state, self._takes_number))


class FlatModule(torch.nn.Module):
    """Takes the inputs of one call in a row, and returns its outputs in a row."""

    def __init__(self, calling: Calling, call: Arguments) -> None:
        super().__init__()
        self.calling, self.net, values = calling, calling.subject.net, calling.values(call)
        self.forms = calling.forms_of(values)
        self._by_position = len((calling.subject.calls[0] if self.exported else call)[0])
        found = {path: leaf for path, leaf in leaves(values) if calling.is_input(path, leaf)}
        # The example of each input. One on the meta device has no values; a scalar there has no shape either.
        self.examples = {dotted(path): as_tensor(leaf) for path, leaf in found.items()}
        self.state_inputs = [dotted(path) for path in found if path[0] in calling.state.places]
        self.fixed = {
            dotted(path): leaf
            for path, leaf in leaves(values)
            if path not in found and path[0] not in calling.state.places
        }
        self._kinds = {path: _kind(leaf, dotted(path) in calling.numbers) for path, leaf in found.items()}
        self._values = rebuilt(values, lambda path, leaf: Leaf() if path in found else leaf)
        # The module's attributes that its caller has changed since it was loaded, as Python writes them.
        self.altered: tuple[tuple[str, str], ...] = ()
        # The inputs that it writes to.
        self.written: Sequence[str] = ()
        # Whether a trace has met a Python number among the results that depends on the inputs' values.
        self.returns_data = False

    @property
    def subject(self) -> Subject:
        return self.calling.subject

    @property
    def exported(self) -> torch.export.ExportedProgram | None:
        return self.subject.exported

    def example_arrays(self) -> Arrays:
        """Copies, since a later call may write to the state's tensors."""
        return {name: to_numpy(tensor).copy() for name, tensor in self.examples.items()}

    def fixed_texts(self) -> dict[str, str]:
        """The arguments that are no inputs, and the altered attributes, as Python writes them."""
        return {name: repr(value)[:200] for name, value in self.fixed.items()} | dict(self.altered)

    def on(self, tensors: Sequence[torch.Tensor]) -> "FlatModule":
        """The call with those arguments, from the module's present state."""
        return FlatModule(self.calling, self.arguments(self.values(tensors)))

    def advanced(self) -> "FlatModule":
        """The same call again, after this one has left its state in the module."""
        tensors = list(self.examples.values())
        self.calling.state.write(self.outcome([x.clone() for x in tensors]).after)
        return self.on(tensors)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.in_a_row(self.invoke, tensors)

    def in_a_row(self, invoke: Invoke, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """For a trace: the results, and then the arguments that it writes to, which it is given as copies."""
        pairs = zip(self.examples, tensors, strict=True)
        outcome = self.outcome([x.clone() if name in self.written else x for name, x in pairs], invoke)
        self.returns_data |= any(_comes_from_data(leaf) for _, leaf in leaves(outcome.result))
        results = [leaf for leaf in outcome.results().values() if isinstance(leaf, torch.Tensor)]
        return tuple(map(as_tensor, (*results, *(outcome.given[name] for name in self.written))))

    def values(self, tensors: Sequence[torch.Tensor]) -> Values:
        given = {p: kind(x) for (p, kind), x in zip(self._kinds.items(), tensors, strict=True)}
        found: Values = rebuilt(self._values, lambda path, leaf: given.get(path, leaf))
        return found

    def outcome(self, tensors: Sequence[torch.Tensor], invoke: Invoke | None = None) -> Outcome:
        values = self.values(tensors)
        found = list(parts(values))
        given = {dotted(path): part for path, part, is_leaf in found if is_leaf}
        containers = {path: part for path, part, is_leaf in found if not is_leaf}
        return Outcome((invoke or self.invoke)(values), values, given, containers)

    def arguments(self, values: Values) -> Arguments:
        named = {name: x for name, x in values.items() if name not in self.calling.state.places}
        return self.calling.signature.unbind(named, self._by_position)

    def invoke(self, values: Values) -> Any:
        args, kwargs = self.arguments(values)
        with self.calling.state.trying(values):
            return self.subject.run(*args, **kwargs)

    def move_to(self, device: torch.device) -> None:
        if self.exported is not None and device.type != "cpu":
            self.net = move_to_device_pass(self.exported, device).module()
            self.calling = Calling(self.subject._replace(net=self.net), self.calling.state.places)
        self.to(device)


def _kind(leaf: Any, is_number: bool) -> Callable[[torch.Tensor], Any]:
    """From a graph's tensor to what the model takes."""
    if is_number or not isinstance(leaf, torch.Tensor):
        return lambda x: x.item()
    return torch.view_as_complex if leaf.is_complex() else lambda x: x


def _comes_from_data(leaf: Any) -> bool:
    if not isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool):
        return False
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols  # Slow, and loaded by now.

    return bool(free_unbacked_symbols(leaf))
