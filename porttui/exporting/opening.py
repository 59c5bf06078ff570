"""Leave height and width open in the export of a model that turns pictures into pictures."""

from dataclasses import replace

from porttui import progress
from porttui.errors import PorttuiError
from porttui.graph.nodes import op_name
from porttui.media.layouts import layout_of
from porttui.planning.feeding import feeding_plan
from porttui.planning.port import Port
from porttui.running.dynamic import dynamic_port

# Smaller than this, or with fewer axes and no colour, a tensor is hardly a picture.
_SMALLEST_SIDE = 8


def is_picture(shape: tuple[int, ...]) -> bool:
    layout = layout_of(shape)
    return bool(layout and min(layout.size) >= _SMALLEST_SIDE and (len(shape) > 3 or layout.channels == 3))


def _sides(port: Port) -> dict[str, dict[str, int]]:
    """As `[model.dynamic]`, for each input that grows with the picture."""
    project, model = port.project, port.model
    if project.images.resize or not any(is_picture(array.shape) for array in model.inputs.values()):
        return {}
    try:
        plan = feeding_plan(project, model)
    except PorttuiError as error:
        progress.notice(f"The package will take arrays, but no pictures or video. {error}")
        return {}
    if plan.output is None or not is_picture(plan.outputs[plan.output].shape):
        return {}
    found = {}
    for name in model.arguments:
        if sides := plan.sides(name):
            if set(sides) & set(project.dynamic.get(name, {}).values()):
                return {}
            scale = plan.scale(name)[0]
            suffix = "" if scale == 1 else f"_{scale.numerator}_{scale.denominator}"
            found[name] = {f"picture_height{suffix}": sides[0], f"picture_width{suffix}": sides[1]}
    return found


def fixed_size_note(cause: object) -> None:
    progress.notice(f"Pictures of other sizes will be padded or tiled to the example's. {cause}")


def opened(port: Port) -> Port | None:
    """The port with those dimensions dynamic too. None if it has none, or fixes them."""
    if not (sides := _sides(port)):
        return None
    declared = port.project.dynamic
    dynamic = {name: declared.get(name, {}) | sides.get(name, {}) for name in declared | sides}
    progress.step("opening the model's height and width")
    try:
        project = replace(port.project, dynamic=dynamic)
        found = dynamic_port(Port(project, port.model, port.statuses, placed=list(port.plan.values())))
    except PorttuiError as error:
        fixed_size_note(error.message)
        return None
    for node, placement in found.plan.items():
        if not placement.on_max:
            fixed_size_note(f"With them open, {op_name(node)} is not on MAX: {placement.reason}")
            return None
    return found
