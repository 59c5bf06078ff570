"""Measure the ways to run each op on the model's own shapes, and record the fastest in port.toml."""

from pathlib import Path

from porttui.graph.selection import EVERYTHING, resolve
from porttui.planning.report import refresh
from porttui.profiling.figures import in_words
from porttui.records.tools import Tuning
from porttui.running.checked import open_tested_port
from porttui.text import plural
from porttui.tuning.choosing import record_variants, whole_model_gain
from porttui.tuning.ways import contests, hold
from porttui.variants import OP_VARIANTS


def run(folder: Path, op: str | None = None, builtin: bool = False) -> Tuning:
    port = open_tested_port(folder)
    variants = [variant for variant in OP_VARIANTS if builtin or variant != "builtin"]
    held = contests(port, resolve(op or EVERYTHING, port.model.nodes)[1], variants)
    hold(port, held)
    winners = {node: contest.winner for contest in held if contest.winner for node in contest.nodes}
    gain = whole_model_gain(port, winners) if winners else None
    recorded = record_variants(port, winners) if gain and gain.verdict == "faster" else {}
    if not held:
        summary = "no op here has a second way to run" + (
            "" if builtin else "; --builtin also tries MAX's own"
        )
    elif not winners:
        summary = "no other way is clearly faster, so nothing changes"
    elif gain is None:
        summary = "the outputs differ with the faster ways, so nothing changes"
    else:
        outcome = f"port.toml has {plural(len(recorded), 'new choice')}" if recorded else "nothing changes"
        summary = f"the whole model with the faster ways: {in_words(gain)}; {outcome}"
    refresh(folder)
    return Tuning(True, [contest.result() for contest in held], gain, recorded, "optimised", summary)
