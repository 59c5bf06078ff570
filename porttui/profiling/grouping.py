"""Set the two sides' times beside each other: by group of nodes, by op type and by module."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from porttui.profiling.attribution import Breakdown, Cost, Piece
from porttui.records import Json
from porttui.records.timing import GroupRow, Inner, ModuleRow, TypeRow

SIDES = ("port", "torch")
OVERHEADS = {
    "hand-over": "hand-overs",
    "layout": "layout changes",
    "launch": "calling MAX",
    "between": "between MAX's kernels",
    "idle": "GPU idle",
    "unattributed": "unattributed",
}
_MOST_TYPES = 5


class Node(NamedTuple):
    name: str
    op: str
    module: str
    shapes: str
    runs_on: str


@dataclass
class Group:
    """Nodes that one side or the other does not time apart; or, with no nodes, a kind of overhead."""

    op: str
    # "op", "extra" for work that belongs to no node, or one of OVERHEADS.
    kind: str
    nodes: list[int] = field(default_factory=list)
    # The op type to blame or to thank.
    lead: str = ""
    # A side that has no time of its own for the group is missing.
    costs: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))

    def ms(self, side: str) -> float:
        return self.costs[side].ms if side in self.costs else 0.0


def _settled(costs: dict[Piece, Cost]) -> list[tuple[Piece, Cost]]:
    """Moving data is a layout change if it serves a node that computes, and otherwise the node's own work."""
    computing = {node for piece in costs if piece.kind == "op" for node in piece.nodes}
    return [
        (p._replace(kind="op") if p.kind == "layout" and p.nodes and computing.isdisjoint(p.nodes) else p, c)
        for p, c in costs.items()
    ]


def _joined(count: int, sets: Iterable[Sequence[int]]) -> list[int]:
    """For each node, the first of those that any set ties it to."""
    parents = list(range(count))

    def root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for tied in sets:
        roots = {root(node) for node in tied}
        first = min(roots, default=0)
        for other in roots:
            parents[other] = first
    return [root(node) for node in range(count)]


def make_groups(nodes: Sequence[Node], sides: dict[str, Breakdown]) -> list[Group]:
    """In the model's order, and then the overheads."""
    pieces = {side: _settled(sides[side].costs) for side in SIDES}
    roots = _joined(len(nodes), (p.nodes for side in SIDES for p, _ in pieces[side] if p.kind == "op"))
    groups = {root: Group("", "op") for root in roots}
    for index, root in enumerate(roots):
        groups[root].nodes.append(index)
    others: dict[str, Group] = {}
    in_torch: dict[int, float] = defaultdict(float)
    for side in SIDES:
        for piece, cost in pieces[side]:
            if piece.kind == "op" and piece.nodes:
                group = groups[roots[piece.nodes[0]]]
                in_torch[piece.nodes[0]] += cost.ms if side == "torch" else 0
            else:
                only = f"{piece.title} ({'PyTorch' if side == 'torch' else 'MAX'} only)"
                name, kind = (only, "extra") if piece.kind == "op" else (OVERHEADS[piece.kind], piece.kind)
                group = others.setdefault(name, Group(name, kind, lead=name))
            group.costs[side].add(cost)
    for group in groups.values():
        types = list(dict.fromkeys(nodes[index].op for index in group.nodes))
        more = [f"{len(types) - _MOST_TYPES} more"] * (len(types) > _MOST_TYPES)
        group.op = " + ".join(types[:_MOST_TYPES] + more)
        group.lead = nodes[max(group.nodes, key=lambda i: (nodes[i].runs_on == "mojo", in_torch[i]))].op
    order = ["extra", *OVERHEADS]
    return [*groups.values(), *sorted(others.values(), key=lambda group: order.index(group.kind))]


class Rows:
    """Groups as rows. In each table, either side's times add up to its traced total."""

    def __init__(self, nodes: Sequence[Node], groups: list[Group], sides: dict[str, Breakdown]) -> None:
        self._nodes, self._groups = nodes, groups
        self._totals = {side: sides[side].total_ms for side in SIDES}

    def _row(self, groups: Sequence[Group]) -> Json:
        """The fields that every kind of row has."""
        members = [self._nodes[index] for group in groups for index in group.nodes]
        places = {node.runs_on for node in members}
        row: Json = {"kind": groups[0].kind, "count": len(members), "inner": []}
        row["runs_on"] = "mixed" if len(places) > 1 else next(iter(places), None)
        for side in SIDES:
            costs, cost = [group.costs[side] for group in groups if side in group.costs], Cost()
            for part in costs:
                cost.add(part)
            row[f"{side}_ms"] = cost.ms if costs else None
            row[f"{side}_share"] = cost.ms / self._totals[side] if costs else None
            row["calls" if side == "port" else "torch_calls"] = round(cost.calls)
            row["inner"] += [Inner(n, c.ms, round(c.calls)) for n, c in cost.inner.items()]
        shapes = list(dict.fromkeys(self._nodes[group.nodes[0]].shapes for group in groups if group.nodes))
        row["shapes"] = "".join(shapes[:1]) + (f" and {len(shapes) - 1} more" if shapes[1:] else "")
        return row

    def _module(self, group: Group) -> list[str]:
        """The path of the smallest module that holds all of it."""
        paths = [self._nodes[index].module.split(".") for index in group.nodes]
        shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
        return [parts[0] for parts in shared if parts[0]]

    def by_group(self) -> list[GroupRow]:
        rows = []
        for group in self._groups:
            members = [self._nodes[index] for index in group.nodes]
            places = list(dict.fromkeys(node.module or node.name for node in members))
            where = "".join(places[:1]) + (f" and {len(places) - 1} more" if places[1:] else "")
            module, names = ".".join(self._module(group)), [node.name for node in members]
            rows.append(GroupRow(**self._row([group]), op=group.op, where=where, module=module, nodes=names))
        return rows

    def by_type(self) -> list[TypeRow]:
        """The port's longest first."""
        types: dict[str, list[Group]] = defaultdict(list)
        for group in self._groups:
            types[group.op].append(group)
        rows = [
            TypeRow(**self._row(gs), op=op, types=sorted({self._nodes[i].op for g in gs for i in g.nodes}))
            for op, gs in types.items()
        ]
        return sorted(rows, key=lambda row: (-(row.port_ms or 0), -(row.torch_ms or 0)))

    def by_module(self) -> list[ModuleRow]:
        """A tree, parents first. A module includes those inside it, so the rows of depth 0 add up."""
        modules: dict[tuple[str, ...], list[Group]] = defaultdict(list)
        for group in self._groups:
            path = (self._module(group) or ["(top level)"]) if group.nodes else [group.op]
            for depth in range(len(path)):
                modules[tuple(path[: depth + 1])].append(group)
        first_seen = {path: index for index, path in enumerate(modules)}
        ordered = sorted(modules, key=lambda path: [first_seen[path[: n + 1]] for n in range(len(path))])
        return [ModuleRow(**self._row(modules[p]), module=".".join(p), depth=len(p) - 1) for p in ordered]
