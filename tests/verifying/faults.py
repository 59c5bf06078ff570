"""Subtle faults, planted in one node's MAX side and nowhere else."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from porttui import prims as px
from porttui.graph.nodes import dtype_of, static_shape
from porttui.planning.placement import Placement
from porttui.prims.passes.rewriting import rebuilt, rewrite


def _scaled(y, where):
    factors = np.ones(y.shape, y.dtype)
    factors[where] = 1.01
    return y * px.constant(factors)


def edge(y, peak):
    """The last row is 1% too large."""
    return _scaled(y, np.s_[..., -1, :])


def channel(y, peak):
    """The strongest channel is 0.1% too large."""
    factors = np.ones((y.shape[1],) + (1,) * (y.rank - 2), y.dtype)
    factors[peak[1]] = 1.001
    return y * px.constant(factors)


def epsilon(y, peak):
    """A layer norm adds 1e-2 to its variance."""
    return rewrite([y], lambda t, _: rebuilt(t, t.inputs, epsilon=1e-2) if t.op == "layer_norm" else None)[0]


def victims(port, fault, outputs):
    """The nodes whose result `fault` changes. `outputs` maps each node to its first reference output."""

    def suits(node):
        shape, y = static_shape(node.outputs[0]), np.abs(outputs[node])
        if (
            not port.is_static(node)
            or dtype_of(node.outputs[0]) != np.float32
            or len(shape) < 2
            or not y.any()
        ):
            return False
        if fault is epsilon:
            return node.op_type == "LayerNormalization"
        return np.isfinite(y).all() and (fault is channel or y[..., -1, :].max() > 0.1 * y.max())

    return list(filter(suits, port.plan))


def planted(fault, name, reference):
    peak = np.unravel_index(np.abs(reference).argmax(), reference.shape)
    return replaced(name, lambda y: fault(y, peak))


@contextmanager
def replaced(name, change):
    """The node's first result goes through `change`."""
    lower = Placement.lower

    def faulty(self, node, inputs, opset):
        first, *rest = lower(self, node, inputs, opset)
        return [change(first) if node.name == name else first, *rest]

    with mock.patch.object(Placement, "lower", faulty):
        yield
