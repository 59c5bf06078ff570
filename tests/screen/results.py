"""Stored results of whole-model jobs, for what the screen concludes from them."""

import json
from pathlib import Path

from porttui.records.report import Published
from porttui.tui.snapshot import Snapshot

BENCH = json.loads((Path(__file__).parents[1] / "release/project/results/latest/bench.json").read_text())
RUN = {"fallback": [], "require_max": False, "compiled": 0, "compile_seconds": 0, "unproven": 0}
RUN |= {"inputs": None, "saved": None, "pictures": [], "seeded_samples": 0, "tolerance": None}
VERIFY = {"first_wrong": None, "wrong": [], "inconclusive": [], "passed": 1, "fused": None, "depth": []}
VERIFY |= {"inputs_are_generated": False}


def result(finished, match=True, **fields):
    """It has the fields of `bench`, `run` and `verify`, so it stands for any of them."""
    outputs = [{"match": match, "error": 1.2e-7, "limit": 1e-4}]
    given = {"stale": False, "finished": finished, "match": match, "outputs": outputs, "build": "quick"}
    return BENCH | RUN | VERIFY | given | fields


def snapshot_of(**results):
    return Snapshot(Published(results=results, places=[("max", 1)], nodes={"total": 1, "fallback": 0}))
