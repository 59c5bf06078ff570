"""What choosing a path adds to a call: `porttui.load` against the same graph, run by itself.

Usage: guards.py PROJECT
"""

import statistics
import sys

import torch

import porttui
from porttui.reference.programs import load_program
from porttui.running.on_tensors import run_on_tensors
from porttui.timer import round_medians

ROUNDS = 200


def main(folder):
    ported = porttui.load(folder)
    hybrid, port = ported._example, ported._port
    program = load_program(port.project, port.model)
    tensors = list(program.examples.values())
    args, kwargs = program.arguments(program.values(tensors))
    sides = {"load": lambda: ported(*args, **kwargs), "graph": lambda: run_on_tensors(hybrid, tensors, int)}
    with torch.no_grad():
        whole, bare = map(statistics.median, round_medians(sides, ROUNDS).values())
    guards = len(port.model.path.guards)
    print(f"{guards} guards: {whole:.2f} ms against {bare:.2f} ms, {whole / bare - 1:+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
