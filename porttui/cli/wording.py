"""How places and checks read on the command line."""

from typing import Any

CHECK_STYLES = {"pass": "green", "fail": "bold red", "stale": "yellow", "inconclusive": "yellow"}


def place(row: dict[str, Any]) -> str:
    return {"max": "MAX", "mojo": "Mojo"}.get(row["runs_on"]) or row["engine"]


def counts(nodes: dict[str, int]) -> str:
    return "{total:,} nodes: MAX {max:,}, Mojo {mojo:,}, fallback {fallback:,}".format(**nodes)
