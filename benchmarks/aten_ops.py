"""Import PyTorch's samples of its ops, and list those that would not run wholly on MAX. Compiles nothing.

    python benchmarks/aten_ops.py FOLDER [--complex] [--only PATTERN...]

It takes the core ATen ops, `nn.functional`, `fft` and some others that vision models call. An op passes if
its import gives PyTorch's results and the report lists no fallback. PyTorch's samples need `expecttest`.
"""

import fnmatch
import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import torch
from batching import run_all, summarise
from commands import parser_for
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from porttui.jobs import init
from porttui.planning.port import open_port

OPS = {op.full_name: op for op in op_db}
SAMPLES = 4
OTHERS = """
    __getitem__ angle argsort bucketize cdist chunk complex conj cross cummax cumprod diag_embed einsum
    expand_as flatten histc hypot imag index_add index_copy index_fill istft kthvalue lerp linalg.inv
    linalg.norm linalg.vector_norm logsumexp masked_fill masked_scatter matmul median meshgrid movedim
    nan_to_num narrow norm outer polar quantile real repeat_interleave reshape roll rot90 searchsorted split
    stack std std_mean stft take_along_dim tensordot tile transpose tril unbind unfold var_mean
    view_as_complex view_as_real zeros zeros_like
"""
# Their results are not defined, or are for training only.
LEFT_OUT = (
    "*empty*",
    "*_loss*",
    "*entropy*",
    "*partial_views",
    "*dropout*",
    "*backward*",
    "resize_*",
    "*rand*",
    "*rrelu*",
    "*fractional*",
)


def is_wanted(op):
    packet = getattr(torch.ops.aten, op.aten_name or op.name, None)
    is_core = packet is not None and any(
        torch.Tag.core in getattr(packet, o).tags for o in packet.overloads()
    )
    is_listed = is_core or op.name.startswith(("nn.functional.", "fft.")) or op.name in OTHERS.split()
    return is_listed and not any(fnmatch.fnmatch(op.full_name, pattern) for pattern in LEFT_OUT)


def is_data(leaf):
    return isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())


def as_real(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


class Samples(torch.nn.Module):
    """Calls the op on several samples. Their floats are the model's inputs, complex ones as pairs."""

    def __init__(self, op, calls):
        super().__init__()
        self.call, (self.leaves, self.layout) = op.op, pytree.tree_flatten(calls)

    def forward(self, *inputs):
        given = iter(inputs)
        leaves = [
            x if not is_data(x) else torch.view_as_complex(next(given)) if x.is_complex() else next(given)
            for x in self.leaves
        ]
        results = [self.call(*args, **kwargs) for args, kwargs in pytree.tree_unflatten(leaves, self.layout)]
        return [as_real(x) for x in pytree.tree_leaves(results) if isinstance(x, torch.Tensor)]


def make(name, dtype):
    torch.manual_seed(0)
    calls = [((s.input, *s.args), s.kwargs) for s in OPS[name].sample_inputs("cpu", dtype)]
    tensors = [[x for x in pytree.tree_leaves(call) if isinstance(x, torch.Tensor)] for call in calls]
    calls = [
        c
        for c, xs in zip(calls, tensors, strict=True)
        if all(x.numel() for x in xs) and (not xs or xs[0].ndim)
    ]
    calls = [call for call in calls if not call[1].get("dropout_p")]
    module = Samples(OPS[name], calls[:: -(-len(calls) // SAMPLES)])
    inputs = tuple(as_real(x).detach().contiguous().clone() for x in module.leaves if is_data(x))
    return module, inputs or (torch.zeros(1),)


def check(name, dtype, project):
    shutil.rmtree(project, ignore_errors=True)
    project.mkdir(parents=True)
    factory = f"import torch\nimport aten_ops\n\ndef make():\n    return aten_ops.make({name!r}, {dtype})\n"
    (project / "model.py").write_text(factory)
    init.run(project, "model.py:make")
    port = open_port(project)
    reasons = {f"{node.op_type}: {place.reason}" for node, place in port.plan.items() if not place.on_max}
    notes = [note for note in port.model.notes if "differs from PyTorch, and" in note]
    verdict = "WRONG" if notes else "fallback" if reasons else "pass"
    return {"verdict": verdict, "detail": "; ".join(notes or sorted(reasons))}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--complex", action="store_true", help="take the complex64 samples, not float32")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN")
    parser.add_argument("--retry", action="store_true", help="run again those that did not pass")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.modules["aten_ops"] = sys.modules[__name__]
    dtype = torch.complex64 if arguments.complex else torch.float32
    folder = arguments.folder.resolve() / str(dtype)
    checks = {
        name: partial(check, name, dtype, folder / name)
        for name, op in OPS.items()
        if is_wanted(op) and op.supports_dtype(dtype, "cpu")
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.only)
    }
    retried = ("fallback", "WRONG", "error") if arguments.retry else ()
    return int(bool(summarise(run_all(checks, folder / "results.jsonl", retried))["WRONG"]))


if __name__ == "__main__":
    sys.exit(main())
