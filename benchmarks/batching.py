"""Run many small projects in one process, resumably, sharing a few large compiles between them."""

import json
from collections import Counter
from unittest import mock

from porttui.sessions import session_for

# The compiler's memory grows with the batch.
GRAPHS_AT_ONCE = 200


class _NotCompiledYet(BaseException):
    """Not an Exception, so that nothing on the way mistakes it for a failure."""


def run_all(checks, log, retry=(), device="cpu"):
    """`checks` maps names to functions that return a dict with a `verdict`. Returns those dicts by name.

    Each result is appended to `log`, and a later call skips it unless its verdict is in `retry`.
    A compile has a large fixed cost, so a check that needs one is put off until all the others have asked.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    lines = log.read_text().splitlines() if log.exists() else []
    results = {row["name"]: row for row in map(json.loads, lines) if row["name"] in checks}
    waiting = [name for name in checks if name not in results or results[name]["verdict"] in retry]
    while waiting:
        wanted, later = {}, []

        def put_off(programs, wanted=wanted):
            wanted.update(programs)
            raise _NotCompiledYet

        with mock.patch.object(session_for(device), "compile", put_off), log.open("a", buffering=1) as file:
            for name in waiting:
                try:
                    result = checks[name]()
                except _NotCompiledYet:
                    later.append(name)
                    continue
                except Exception as error:  # One broken case must not end the run.
                    result = {"verdict": "error", "detail": f"{type(error).__name__}: {error}"[:300]}
                results[name] = {"name": name, **result}
                file.write(json.dumps(results[name]) + "\n")
        waiting, keys = later, list(wanted)
        if waiting:
            print(f"{len(waiting)} of {len(checks)} wait for {len(keys)} graphs to compile", flush=True)
        for start in range(0, len(keys), GRAPHS_AT_ONCE):
            session_for(device).compile({key: wanted[key] for key in keys[start : start + GRAPHS_AT_ONCE]})
    return results


def summarise(results):
    """Print all that did not pass, then the totals, and return those."""
    for row in sorted(results.values(), key=lambda row: (row["verdict"], row["name"])):
        if row["verdict"] != "pass":
            print(f"{row['verdict']:9}{row['name']}: {row['detail']}")
    totals = Counter(row["verdict"] for row in results.values())
    print(
        f"{len(results)} in all:", ", ".join(f"{count} {verdict}" for verdict, count in totals.most_common())
    )
    return totals
