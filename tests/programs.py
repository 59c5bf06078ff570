"""PyTorch factories that are written on the spot."""

import textwrap

from onnx_models import project_of

_SOURCE = """import random, torch, torch.nn.functional as F
class Net(torch.nn.Module):
    def forward(self, {arguments}):
{body}
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear({width}, {width})
{setup}
{before}
def build():
    return Net(), {inputs}
"""
# The line of net.py on which a body starts.
FIRST_LINE = 4


def program(
    folder, body, inputs="torch.randn(2, 8)", setup="", before="", arguments="x", width=8, settings=""
):
    """A project whose model has the layer `fc`, and a forward() with this body."""
    indented = {name: textwrap.indent(text, " " * 8) for name, text in {"body": body, "setup": setup}.items()}
    folder.mkdir(exist_ok=True)
    source = _SOURCE.format(
        arguments=arguments, width=width, before=textwrap.dedent(before), inputs=inputs, **indented
    )
    (folder / "net.py").write_text(source)
    (folder / "port.toml").write_text(f'[model]\npath = "net.py:build"\n{settings}')
    return project_of(folder, "net.py:build", settings)
