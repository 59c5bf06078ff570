"""The rows of the tree, by op type or by module. Children are made only when they are shown."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from porttui.tui.look import CHECKS
from porttui.tui.snapshot import Json, Snapshot

GROUPS = {"fallback": "Blocks a torch-free build", "mojo": "Mojo kernels", "max": "On MAX"}
# More children than this are split into pages, so that opening a row takes the same time in any model.
PAGE = 200


@dataclass(eq=False)
class Row:
    # The same from one snapshot to the next, so that the cursor and the open rows stay put.
    key: str
    label: str
    # "group", "op", "module", "page" or "node".
    kind: str
    count: int
    # A place, or "mixed".
    runs_on: str
    check: str
    # What commands call it. A group or a page has no name.
    selector: str | None = None
    # Indices into the snapshot's nodes.
    nodes: Sequence[int] = ()
    # The report's row for its op, if it is all one op.
    op: Json = field(default_factory=dict)
    note: str = ""
    make_children: Callable[[], list["Row"]] | None = None

    @cached_property
    def children(self) -> list["Row"]:
        return self.make_children() if self.make_children else []


def _worst(checks: set[str]) -> str:
    return next((check for check in CHECKS if check in checks), "untested")


def _matches(query: str, *fields: object) -> bool:
    haystack = " ".join(map(str, fields)).lower()
    return all(word in haystack for word in query.lower().split())


class Rows:
    """Both views of one snapshot under one filter. Building it visits every node, so do that in a thread."""

    def __init__(self, snapshot: Snapshot, query: str = "") -> None:
        self.snapshot, self.query = snapshot, query
        self._ops = snapshot.ops
        fields = ("op", "name", "module", "module_class", "runs_on", "check")
        kept = [i for i, n in enumerate(snapshot.nodes) if not query or _matches(query, *map(n.get, fields))]
        self.by_type = self._by_type(kept)
        self.by_module = self._inside(kept, "")

    def _summed(self, key: str, label: str, kind: str, nodes: Sequence[int]) -> Row:
        entries = [self.snapshot.nodes[i] for i in nodes]
        places, ops = {n["runs_on"] for n in entries}, {n["row"] for n in entries}
        row = Row(key, label, kind, len(nodes), "mixed", _worst({n["check"] for n in entries}), nodes=nodes)
        row.runs_on = places.pop() if len(places) == 1 else "mixed"
        row.op = self._ops[ops.pop()] if len(ops) == 1 else {}
        return row

    def _node(self, index: int, by_module: bool) -> Row:
        node = self.snapshot.nodes[index]
        label, note = (
            (node["op"], node["name"]) if by_module else (node["module"] or node["name"], node["name"])
        )
        row = self._summed(f"node {node['name']}", label, "node", [index])
        row.selector, row.note = node["name"], note if note != label else ""
        return row

    def _paged(self, key: str, nodes: Sequence[int], by_module: bool) -> list[Row]:
        if len(nodes) <= PAGE:
            return [self._node(index, by_module) for index in nodes]
        size = PAGE if len(nodes) <= PAGE * PAGE else PAGE * PAGE
        pages = []
        for start in range(0, len(nodes), size):
            part = nodes[start : start + size]
            pages.append(
                self._summed(f"{key} {start}+{size}", f"{start + 1:,} to {start + len(part):,}", "page", part)
            )
            pages[-1].make_children = partial(self._paged, pages[-1].key, part, by_module)
        return pages

    def _by_type(self, kept: list[int]) -> list[Row]:
        members: dict[int, list[int]] = {}
        for index in kept:
            members.setdefault(self.snapshot.nodes[index]["row"], []).append(index)
        groups: dict[str, list[Row]] = {place: [] for place in GROUPS}
        seen: set[str] = set()
        for number, op in enumerate(self._ops):
            nodes = members.get(number, [])
            if self.query and not nodes and (self.snapshot.nodes or not _matches(self.query, op["op"])):
                continue
            key = f"op {op['op']}" + (f" {number}" if op["op"] in seen else "")
            seen.add(op["op"])
            row = Row(
                key,
                op["op"],
                "op",
                len(nodes) or op["count"],
                op["runs_on"],
                op["check"],
                op["op"],
                nodes,
                op,
            )
            row.make_children = (
                partial(list, self._paged(key, nodes, False))
                if len(nodes) > PAGE
                else partial(self._paged, key, nodes, False)
            )
            groups[op["runs_on"]].append(row)
        return [
            Row(
                f"group {place}",
                GROUPS[place],
                "group",
                sum(r.count for r in rows),
                place,
                _worst({r.check for r in rows}),
                make_children=partial(list, rows),
            )
            for place, rows in groups.items()
            if rows
        ]

    def _inside(self, nodes: Sequence[int], prefix: str) -> list[Row]:
        """The modules and nodes directly under `prefix`, in running order."""
        parts: dict[str, list[int]] = {}
        for index in nodes:
            parts.setdefault(
                self.snapshot.nodes[index]["module"][len(prefix) :].partition(".")[0], []
            ).append(index)
        own = self._paged(f"in {prefix}", parts.pop("", []), True)
        modules = [self._module(prefix + name, name, members) for name, members in parts.items()]
        return sorted([*own, *self._folded(modules, prefix)], key=lambda row: row.nodes[0])

    def _module(self, path: str, name: str, nodes: list[int]) -> Row:
        row = self._summed(f"module {path}", name, "module", nodes)
        entries = (self.snapshot.nodes[index] for index in nodes)
        row.selector, row.note = path, next((n["module_class"] for n in entries if n["module"] == path), "")
        inside = partial(self._inside, nodes, f"{path}.")
        row.make_children = partial(list, inside()) if len(nodes) > PAGE else inside
        return row

    def _folded(self, modules: list[Row], prefix: str) -> list[Row]:
        """Numbered neighbours with the same ops become one row."""

        def structure(row: Row) -> object:
            return [self.snapshot.nodes[i]["op"] for i in row.nodes] if row.label.isdecimal() else row.key

        rows = []
        for _, run in itertools.groupby(modules, structure):
            first, *others = same = list(run)
            if others:
                label = f"{first.label} to {others[-1].label}"
                first = self._summed(
                    f"{first.key} repeated", label, "module", [i for r in same for i in r.nodes]
                )
                first.note, first.make_children = f"{len(same)} alike", partial(list, same)
                first.selector = f"{prefix}*" if prefix and len(same) == len(modules) else None
            rows.append(first)
        return rows
