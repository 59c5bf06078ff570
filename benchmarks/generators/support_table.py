"""Rewrite the support table in docs/ops.md from the registry. With --check, only compare."""

import sys
from pathlib import Path

import onnx

from porttui import lowerings
from porttui.files import write_atomically
from porttui.graph.nodes import RANDOM_OPS
from porttui.tracing.bodies import body_opset

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
MARKER = "<!-- The rest is written by benchmarks/generators/support_table.py. -->\n"


def table():
    first = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.since_version <= lowerings.NEWEST_OPSET:
            first[schema.name] = min(first.get(schema.name, schema.since_version), schema.since_version)
    rows = {}
    for (op, kind), versions in lowerings.registered().items():
        file = versions[max(versions)].__module__.rpartition(".")[2]
        place = f"[{file}](../porttui/lowerings/{file}.py)"
        rows[op] = (max(min(versions), first[op]), "Mojo kernel" if kind == "mojo" else "MAX", place)
    for op in first.keys() - rows.keys() - set(RANDOM_OPS):
        if body_opset(op, lowerings.NEWEST_OPSET) and not op.startswith("Sequence"):
            rows[op] = (first[op], "MAX", "ONNX's function body")
    lines = [
        f"{len(rows)} of ONNX's {len(first)} ops, up to opset {lowerings.NEWEST_OPSET}.",
        "",
        "| Op | From opset | Runs on | Defined in |",
        "|---|---|---|---|",
        *(
            f"| {op} | {since} | {runs_on} | {place} |"
            for op, (since, runs_on, place) in sorted(rows.items())
        ),
        "",
        f"No lowering: {', '.join(sorted(first.keys() - rows.keys()))}.",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    old = PAGE.read_text()
    new = old[: old.index(MARKER)] + MARKER + "\n" + table()
    if sys.argv[1:] == ["--check"]:
        sys.exit(int(new != old))
    write_atomically(PAGE, new)
