import shlex

import click
from msgspec import UNSET

from porttui.cli.printing import say, show_table
from porttui.cli.running import finish, project_command, run_job
from porttui.cli.wording import CHECK_STYLES, counts
from porttui.records.report import PortReport
from porttui.text import plural


@project_command("report")
@click.option("--nodes", is_flag=True, help="List every node too (in JSON, under `graph`).")
def command(nodes: bool) -> None:
    """List every op: its count, where it runs and why. Compiles nothing."""
    finish(run_job("report", nodes=nodes), PortReport, _show)


def _show(report: PortReport) -> None:
    if report.graph is not UNSET:
        rows = [(n.name, n.op, n.runs_on, n.check, n.module) for n in report.graph]
        show_table(["node", "op", "runs on", "check", "module"], rows)
        say("")
    show_table(
        ["op", "count", "runs on", "check", "why"],
        [
            (
                op.op,
                op.count,
                {"max": "MAX", "mojo": "Mojo"}.get(op.runs_on) or op.engine,
                (op.check, CHECK_STYLES.get(op.check, "dim")),
                op.reason,
            )
            for op in report.ops
        ],
        right=[1],
    )
    say(f"\n{report.name}: {counts(report.nodes)}, in {plural(report.segments, 'MAX segment')}.")
    for note in report.notes:
        say(note, "yellow")
    say(f"Next: porttui {_next_command(report)}")


def _next_command(report: PortReport) -> str:
    for wrong in report.wrong_inputs:
        return f"{'run' if wrong.stale else 'verify'} --inputs {shlex.quote(wrong.path)}"
    for op in report.ops:
        if op.runs_on == "fallback":
            if op.pinned_by:
                return f"use {shlex.quote(op.pinned_by)} auto"
            return f"{'test' if op.kernel else 'scaffold'} {shlex.quote(op.op)}"
    checks = {op.check for op in report.ops}
    if checks - {"pass", "inconclusive"}:
        return "run"
    return (
        "verify" if checks != {"pass"} and report.results.get("verify", {}).get("stale", True) else "profile"
    )
