"""ONNX ops as plain functions of primitives, in files by family.

A lowering takes the node's inputs in order (None for an absent one) and its attributes as keywords, and
returns a tensor or a list of them. A subgraph attribute is a function from tensors to a list of tensors.
One that has an `outputs` parameter is told how many results are wanted.
This package imports only numpy and `prims`, because exports ship it.
"""

from .registry import NEWEST_OPSET, Lowering, find, registered

__all__ = ["NEWEST_OPSET", "Lowering", "find", "registered"]
