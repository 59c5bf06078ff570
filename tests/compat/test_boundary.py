"""No private name of another library is used outside porttui/compat."""

import ast
import re

import pytest

from porttui.toolchain import PACKAGE

# Of the standard library, and one of our own.
ALLOWED = {"_exit", "_fields", "_getframe", "_make", "_path", "_replace", "_porttui_parts"}
LOOKUPS = ("getattr", "hasattr", "setattr", "attrgetter", "methodcaller", "mock.patch.object")


def names_in(node):
    match node:
        # Ops are named by PyTorch's registry, as in a saved program.
        case ast.Attribute(owner, name) if not re.fullmatch(r"self|cls|.*\baten", ast.unparse(owner)):
            return [name]
        case ast.Import(aliases):
            return [part for alias in aliases for part in alias.name.split(".")]
        case ast.ImportFrom(module, aliases, 0) if not module.startswith("porttui"):
            return [*module.split("."), *(alias.name for alias in aliases)]
        case ast.Call(function, arguments) if ast.unparse(function) in LOOKUPS:
            return [str(a.value) for a in arguments if isinstance(a, ast.Constant)]
        case ast.Constant(str(code)):
            return re.findall(r"\b(?:torch|onnxscript|max|mojo)(?:\.\w+)*\.(_\w+)", code)
    return []


def private_names(source):
    names = {name for node in ast.walk(ast.parse(source)) for name in names_in(node)}
    # A class may reach into another instance of itself.
    own = {name for name in names if re.search(rf"self\.{re.escape(name)}\b[^\n(]* = ", source)}
    return {name for name in names if re.match("_[A-Za-z]", name)} - ALLOWED - own


@pytest.mark.parametrize(
    "source",
    [
        "op._schema",
        "self.model._execute",
        "import torch._dynamo",
        "from torch.utils import _pytree",
        "from max._core import graph",
        "getattr(x, '_version')",
        "code = 'from mojo._entrypoints import exec_mojo'",
    ],
)
def test_each_way_of_reaching_one_is_noticed(source):
    assert len(private_names(source)) == 1


def test_only_compat_uses_them():
    files = [*PACKAGE.rglob("*.py"), *(PACKAGE / "tui").resolve().rglob("*.py")]
    found = {str(file): private_names(file.read_text()) for file in files if file.parent.name != "compat"}
    assert len(found) > 300
    assert {file: names for file, names in found.items() if names} == {}
