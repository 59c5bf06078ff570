"""The recorded paths that an export ships beside the example's, and the calls that test them in turn."""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from porttui import progress
from porttui.files import digest
from porttui.graph.model import Arrays, Model
from porttui.importing.inputs import samples
from porttui.planning.port import Port
from porttui.reference.yardstick import Yardstick
from porttui.running import Hybrid
from porttui.running.dynamic import port_of
from porttui.standalone.cases import SelfTestCase
from porttui.text import plural


class Recorded(NamedTuple):
    # The example's comes first. Each has the cases that are known for it already.
    ports: list[Port]
    cases: list[list[SelfTestCase]]
    # From the first call on: the path of each, and its place among that path's cases.
    sequence: list[tuple[int, int]]
    first_form: str
    first_state: Arrays


def recorded_paths(port: Port) -> Recorded | None:
    """None for a model that one graph stands for."""
    project, main = port.project, port.model
    if main.kind == "onnx":
        return None
    from porttui.importing.paths import stored_paths

    stored = [model for model in stored_paths(project, main) if _is_wanted(model, main)]
    if main.path.is_only_one and not stored and not project.script and not main.path.numbers:
        return None
    from porttui.reference.flat import FlatModule
    from porttui.reference.tensors import to_numpy
    from porttui.running.consecutive import SideBySide

    both = SideBySide(Hybrid(port))
    start = FlatModule(both.paths.calling, both.paths.calling.subject.example)
    state = {name: to_numpy(start.examples[name]).copy() for name in start.state_inputs}
    found = Recorded([port], [[]], [], digest(start.forms[1]), state)
    keys = [main.path.key]

    def add(own: Port, inputs: Arrays, yardstick: Yardstick) -> tuple[int, int]:
        if own.model.path.key not in keys:
            keys.append(own.model.path.key)
            found.ports.append(Port(replace(project, dynamic={}), own.model, own.statuses))
            found.cases.append([])
        cases = found.cases[index := keys.index(own.model.path.key)]
        cases.append(SelfTestCase(list(inputs.values()), list(yardstick.expected), yardstick.noises()))
        return index, len(cases) - 1

    for call in both.calls(samples(project, main), further=True)[0]:
        found.sequence.append(add(call.hybrid.port, call.given, call.yardstick))
    places = both.paths.calling.state.places.keys()
    if left := [model for model in stored if model.path.places.keys() != places]:
        progress.notice(
            f"Left out: {plural(len(left), 'path')} with state that the project's inputs never use."
        )
    for model in stored:
        if model.path.key not in keys and model.path.places.keys() == places:
            own = port_of(port, model)
            yardstick = Yardstick(
                own.model, project.device, own.model.graph, [*model.inputs.values()], model.expected
            )
            add(own, model.inputs, yardstick)
    return found if len(keys) > 1 or not main.path.is_only_one or main.path.numbers else None


def _is_wanted(model: Model, main: Model) -> bool:
    """Not for other sizes or types, which `[model.dynamic]` is for, nor for a module that was altered."""
    own, usual = model.arguments, main.arguments
    is_alike = all(
        own[n].shape == usual[n].shape and own[n].dtype == usual[n].dtype for n in own.keys() & usual
    )
    return is_alike and not any(name.startswith("self.") for name in model.path.fixed)


def described(model: Model) -> dict[str, Any]:
    """For the manifest."""
    facts: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(model.path))
    facts["guards"] = [(line.rpartition("/")[2], text) for line, text in facts["guards"]]
    facts["places"] = list(facts["places"])
    return {key: facts[key] for key in _SHIPPED}


_SHIPPED = ("guards", "fixed", "numbers", "places", "state", "before", "after", "carried", "hidden")
