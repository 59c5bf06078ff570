"""How a port is fed frames."""

from porttui.graph.model import Model
from porttui.graph.nodes import dtype_of, static_shape
from porttui.media.plans import Plan, plan_for
from porttui.prims import Type
from porttui.project import Project


def feeding_plan(project: Project, model: Model) -> Plan:
    """An output whose shape depends on the data is neither a picture nor state."""
    inputs = {name: Type(array.dtype, array.shape) for name, array in model.arguments.items()}
    outputs = {
        name: Type(dtype, shape)
        for name, value in zip(model.output_names, model.graph.outputs, strict=True)
        if (dtype := dtype_of(value)) is not None and (shape := static_shape(value)) is not None
        if name not in model.path.hidden
    }
    return plan_for(inputs, outputs, project.images, project.video)
