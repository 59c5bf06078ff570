"""The line of Python that a node is shown with."""

import pytest
from programs import program

from porttui.graph.nodes import FILE_KEY, LINE_KEY
from porttui.importing import load_model

LIBRARY = """import torch
def squash(x):
    return x.sigmoid()
class Layer(torch.nn.Module):
    def forward(self, x):
        return self.inner(x)
    def inner(self, x):
        return x.exp()
"""
HELPERS = """import sys, pathlib
sys.path.append(str(pathlib.Path(__file__).parent / "site-packages"))
import origin_library
def warp(x):
    y = x.tanh()
    return origin_library.squash(y)
"""


@pytest.mark.parametrize("check", ["", "; assert x.isfinite().all()"], ids=["traced", "recorded"])
def test_it_is_the_models_own_line_that_calls_the_op(tmp_path, check):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "origin_library.py").write_text(LIBRARY)
    (tmp_path / "origin_helpers.py").write_text(HELPERS)
    project = program(
        tmp_path,
        f"y = self.layer(origin_helpers.warp(x)).relu(){check}; return y",
        setup="self.layer = origin_helpers.origin_library.Layer()",
        before="import origin_helpers",
    )
    lines = {
        node.op_type: (node.metadata_props[FILE_KEY].rpartition("/")[2], int(node.metadata_props[LINE_KEY]))
        for node in load_model(project).nodes
    }
    assert {op: lines[op] for op in ("Tanh", "Sigmoid", "Exp", "Relu")} == {
        "Tanh": ("origin_helpers.py", 5),
        "Sigmoid": ("origin_helpers.py", 6),  # Not the library function that it calls.
        "Exp": ("origin_library.py", 8),  # A library's module is part of the model.
        "Relu": ("net.py", 4),
    }
