"""Build kernels into a shared library that Python calls, in a third of the time of a graph compile."""

import math
import string
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from porttui import prims as px
from porttui.extensions.declarations import Declaration
from porttui.extensions.kernel import MojoKernel
from porttui.files import digest, replacing
from porttui.toolchain import TEMPLATES, cache_folder, host_target, version
from porttui.workbench.compiler import mojo_build
from porttui.workbench.guarded import MESSAGE_BYTES

_ENTRY = """

@export
def {symbol}(words: Words, repeats: Int, message: Bytes) abi("C") -> Int32:
    initialize_runtime()
    try:
        {setup}
        for _ in range(repeats):
            {struct}.execute[{parameters}](
                {arguments}
            )
        {finish}
    except error:
        report(error, message)
        return 1
    return 0
"""


@dataclass(frozen=True)
class Instance:
    """One compilation of a kernel. Sizes are no part of it: the shim takes them at run time."""

    kernel: MojoKernel
    name: str
    parameters: tuple[tuple[str, Any], ...]
    # The dtype and rank of each.
    outputs: tuple[tuple[str, int], ...]
    inputs: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, kernel: MojoKernel, call: px.Tensor) -> "Instance":
        outputs = tuple((dtype.name, len(shape)) for dtype, shape in call.params["outputs"])
        inputs = tuple((x.dtype.name, x.rank) for x in call.inputs)
        return cls(kernel, call.params["kernel"].name, call.params["parameters"], outputs, inputs)

    @property
    def declaration(self) -> Declaration:
        return self.kernel.declarations[self.name]

    @property
    def symbol(self) -> str:
        return f"call_{digest(self.kernel.digest, self.name, self.parameters, self.outputs, self.inputs)}"

    def operand_names(self) -> list[str]:
        """A name for each output, then for each input."""
        return [name for name, _, tensors in self.grouped() for _ in tensors]

    def grouped(self) -> Iterator[tuple[str, str, list[tuple[str, int]]]]:
        """Each argument of `execute` with its role, and the tensors that go to it."""
        pending = [*self.outputs, *self.inputs]
        spare = len(pending) - len(self.declaration.with_role("output", "input", "scalar"))
        for operand in self.declaration.operands:
            count = {"context": 0, "variadic": spare}.get(operand.role, 1)
            yield operand.name, operand.role, pending[:count]
            del pending[:count]


def literal(value: object) -> str:
    if isinstance(value, str):
        return '"' + "".join(f"\\x{ord(c):02x}" if c in '"\\\x7f' or c < " " else c for c in value) + '"'
    if isinstance(value, float) and not math.isfinite(value):
        return "FloatLiteral." + (
            "nan" if math.isnan(value) else "infinity" if value > 0 else "negative_infinity"
        )
    return repr(value)


def _argument(role: str, tensors: list[tuple[str, int]], at: int) -> str:
    if role == "context":
        return "ctx"
    name, rank = tensors[0]
    dtype, places = f"DType.{name}", [at + k * (rank + 1) for k in range(len(tensors))]
    data = ", ".join(f"data[{dtype}](words, {place})" for place in places)
    sizes = ", ".join(f"sizes[{rank}](words, {place})" for place in places)
    if role == "scalar":
        return f"{data}[]"
    strides = f"IndexList[{rank}]({', '.join(['-1'] * (rank - 1) + ['1'] * min(rank, 1))})"
    if role != "variadic":
        return f"{role.title()}Tensor[static_spec=spec[{dtype}, {rank}, {strides}]()]({data}, {sizes})"
    each = (
        f"StaticTensorSpecInternal[{dtype}, {rank}](1, AddressSpace.GENERIC)",
        f"IndexList[{rank}](-1)",
        strides,
    )
    lists = ", ".join(f"ParameterList.of[{', '.join([item] * len(tensors))}]()" for item in each)
    specs = f"StaticTensorSpecList[dtype={dtype}, rank={rank}, {lists}]()"
    return f"VariadicTensors[{len(tensors)}, IOSpec.Input, static_specs={specs}]({{{data}}}, {{{sizes}}})"


def _entry(instance: Instance, target: str) -> str:
    declaration, arguments, at = instance.declaration, [], 0
    for _, role, tensors in instance.grouped():
        arguments.append(_argument(role, tensors, at))
        at += sum(rank + 1 for _, rank in tensors)
    given = {"target": target, "_trace_name": instance.name, **dict(instance.parameters)}
    parameters = [
        f"{name}={literal(value)}" for name, value in given.items() if name in declaration.parameters
    ]
    has_context = bool(declaration.with_role("context"))
    context = 'DeviceContext(api="cpu")' if target == "cpu" else "DeviceContext()"
    entry = _ENTRY.format(
        symbol=instance.symbol,
        setup=f"var ctx = {context}" if has_context else "",
        struct=f"Struct_{instance.symbol}",
        parameters=", ".join(parameters),
        arguments=",\n                ".join(arguments),
        finish="ctx.synchronize()" if has_context else "",
    )
    return entry.replace(".execute[](", ".execute(")


def _package(kernel: MojoKernel) -> str:
    """The folder's own name need not be an identifier, and might hide one of Mojo's packages."""
    return f"kernel_{kernel.digest}"


def _source(instances: Sequence[Instance], target: str) -> str:
    imports = []
    for instance in instances:
        parts = [_package(instance.kernel), *Path(instance.declaration.file).with_suffix("").parts]
        module = ".".join(f"`{part}`" for part in parts if part != "__init__")
        imports.append(f"from {module} import {instance.declaration.struct} as Struct_{instance.symbol}")
    template = string.Template((TEMPLATES / "kernel" / "shim.mojo.tmpl").read_text())
    entries = "".join(_entry(instance, target) for instance in instances)
    return template.substitute(imports="\n".join(imports), entries=entries, message_bytes=MESSAGE_BYTES)


def _compile(
    instances: Sequence[Instance], source: str, folder: Path, output: Path, flags: list[str]
) -> None:
    """From the sources as they were loaded, so that a save during the build cannot change what is built."""
    kernels = {folder / _package(instance.kernel): instance.kernel for instance in instances}
    for package, kernel in kernels.items():
        for name, text in kernel.sources.items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_text(text, encoding="utf-8")
    (folder / "shim.mojo").write_text(source, encoding="utf-8")
    first = instances[0]
    signature = (first.kernel.folder / first.declaration.file, first.declaration.line)
    mojo_build(
        folder / "shim.mojo", output, flags, {path: k.folder for path, k in kernels.items()}, signature
    )


def build_shim(instances: Sequence[Instance], sanitize: bool = False) -> Path:
    """The library, named by its content. Raises BuildFailed."""
    source = _source(instances, "cpu")
    flags = ["--emit", "shared-lib", *(["--sanitize", "address", "-g1"] if sanitize else [])]
    library = cache_folder() / "shims" / f"{digest(source, flags, version('mojo'), host_target())}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(prefix="porttui-") as folder, replacing(library) as partial:
            _compile(instances, source, Path(folder), partial, flags)
    return library


def launches_on(instances: Sequence[Instance], accelerator: str) -> bool:
    """Compile for a GPU that need not be here, and say if any code was made for it. Raises BuildFailed."""
    with tempfile.TemporaryDirectory(prefix="porttui-") as name:
        made = Path(name) / "made"
        made.mkdir()
        flags = ["--emit", "asm", "--target-accelerator", accelerator]
        _compile(instances, _source(instances, "gpu"), Path(name), made / "host.s", flags)
        # Beside the host's assembly, there is a file for each GPU function.
        return len(list(made.iterdir())) > 1


def original_path(path: str, kernel: MojoKernel) -> Path | None:
    """The user's file, for a path in a shim's debug information."""
    _, found, rest = path.partition(f"{_package(kernel)}/")
    return kernel.folder / rest if found else None
