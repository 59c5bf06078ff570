"""Build kernels into a shared library that Python calls, in a fraction of a graph compile's time."""

import math
import string
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from porttui import prims as px
from porttui.extensions.declarations import Declaration
from porttui.extensions.kernel import MojoKernel
from porttui.files import digest
from porttui.kernel_tests.compiler import SUPPORT_PACKAGE, Package, mojo_build, package_name
from porttui.kernel_tests.guarded import MESSAGE_BYTES
from porttui.kernel_tests.libraries import BuildKind, remember, start_build
from porttui.kernel_tests.stand_ins import with_max
from porttui.runtime.mojo import BuildFailed
from porttui.toolchain import TEMPLATES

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
        report(error, message, {room})
        return 1
    return 0
"""
_GPU_ENTRY = """

@export
def {symbol}(words: Words, repeats: Int, message: Bytes, layout: Words) abi("C") -> Int32:
    initialize_runtime()
    try:
        var device = DeviceContext(layout.unsafe_load(0))
        var moved = OnDevice(device, words, layout)

        def call(ctx: DeviceContext) raises {{imm}}:
            {struct}.execute[{parameters}](
                {arguments}
            )

        moved.finish(device, device.execution_time(call, repeats))
    except error:
        report(error, message, {room})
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
        return f"call_{digest(self.name, self.parameters, self.outputs, self.inputs)}"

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
    if role == "scalar":
        return f"data[DType.{name}](words, {at})[]"
    count = f", {len(tensors)}" if role == "variadic" else ""
    return f"{role}_at[DType.{name}, {rank}{count}](words, {at})"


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
    entry = (_ENTRY if target == "cpu" else _GPU_ENTRY).format(
        symbol=instance.symbol,
        room=MESSAGE_BYTES,
        setup='var ctx = DeviceContext(api="cpu")' if has_context else "",
        struct=f"Struct_{instance.symbol}",
        parameters=", ".join(parameters),
        arguments=",\n                ".join(arguments),
        finish="ctx.synchronize()" if has_context else "",
    )
    return entry.replace(".execute[](", ".execute(")


def _kernels(instances: Sequence[Instance]) -> list[MojoKernel]:
    return list(dict.fromkeys(instance.kernel for instance in instances))


def _packages(instances: Sequence[Instance]) -> list[Package]:
    return [Package(kernel.folder, kernel.sources) for kernel in _kernels(instances)]


def _source(instances: Sequence[Instance], target: str) -> str:
    imports = [] if target == "cpu" else [f"from {SUPPORT_PACKAGE}.device import OnDevice"]
    kernels = _kernels(instances)
    for instance in instances:
        file = Path(instance.declaration.file).with_suffix("")
        parts = [package_name(kernels.index(instance.kernel)), *file.parts]
        module = ".".join(f"`{part}`" for part in parts if part != "__init__")
        imports.append(f"from {module} import {instance.declaration.struct} as Struct_{instance.symbol}")
    template = string.Template((TEMPLATES / "kernel" / "shim.mojo.tmpl").read_text())
    entries = "".join(_entry(instance, target) for instance in instances)
    return template.substitute(imports="\n".join(imports), entries=entries)


@contextmanager
def _blaming_the_signature(instance: Instance) -> Iterator[None]:
    """An error in the shim itself means that `execute` cannot be called as it is declared."""
    try:
        yield
    except BuildFailed as failure:
        for found in failure.diagnostics:
            if not found["line"]:
                found.update(
                    file=str(instance.kernel.folder / instance.declaration.file),
                    line=instance.declaration.line,
                )
        raise


def build_shim(
    project_folder: Path, instances: Sequence[Instance], kind: BuildKind, accelerator: str | None = None
) -> Path:
    """For the CPU, or for a GPU such as "sm_90". Raises BuildFailed."""
    source = _source(instances, "gpu" if accelerator else "cpu")
    library, building = start_build(source, _packages(instances), kind, accelerator)
    for kernel, package in zip(_kernels(instances), _packages(instances), strict=True):
        if accelerator:  # `start_early` builds for the CPU.
            break
        own = [instance for instance in instances if instance.kernel is kernel]
        remember(project_folder, kernel.op, _source(own, "cpu"), package)
    with _blaming_the_signature(instances[0]):
        building.result()
    return library


def launches_on(instances: Sequence[Instance], accelerator: str) -> bool:
    """Compile for a GPU that need not be here, and say if any code was made for it. Raises BuildFailed."""
    with tempfile.TemporaryDirectory(prefix="porttui-") as name, _blaming_the_signature(instances[0]):
        (made := Path(name) / "made").mkdir()
        flags = ["--emit", "asm", "--target-accelerator", accelerator]
        shim = with_max(_source(instances, "gpu"), _packages(instances))
        mojo_build(shim, Path(name), made / "host.s", flags)
        # Beside the host's assembly, there is a file for each GPU function.
        return len(list(made.iterdir())) > 1
