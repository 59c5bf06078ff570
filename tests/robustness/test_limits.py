"""Past a limit, porttui refuses. Each case runs under a cap on memory and CPU time."""

import json
import os
import resource
import subprocess

import onnx
import pytest
from onnx_models import save_onnx
from robustness.terminal import PORTTUI

from porttui.importing.limits import MAX_NODES

SETTINGS = '[model]\npath = "model.onnx"\n'
ENDS = "g (float[2] x) => (float[2] y)"


def capped(folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    if not (folder / "port.toml").exists():
        (folder / "port.toml").write_text(SETTINGS)
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # Each thread's buffers would count against the cap.
    done = subprocess.run(
        [*PORTTUI, "report", "--json"], cwd=folder, capture_output=True, preexec_fn=cap, env=env
    )
    return done.returncode, json.loads(done.stdout)


def functions(folder, depth, calls):
    body = {1: "y = local.f{0}(x)", 2: "h = local.f{0}(x) y = local.f{0}(h)"}[calls]
    bodies = [*(body.format(n + 1) for n in range(depth)), "y = Relu(x)"]
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    defined = "\n".join(f"{header} f{n} (x) => (y) {{ {text} }}" for n, text in enumerate(bodies))
    save_onnx(folder / "model.onnx", f"{ENDS} {{ y = local.f0(x) }}\n{defined}")


def many_nodes(folder):
    path = save_onnx(folder / "model.onnx", f"{ENDS} {{ y = Relu(x) }}")
    # Protobuf messages merge when they are joined.
    more = onnx.ModelProto(graph=onnx.GraphProto(node=[onnx.NodeProto(op_type="Relu")] * 1000))
    path.write_bytes(path.read_bytes() + more.SerializeToString() * (MAX_NODES // 1000))


def nested_loops(folder):
    body = "y8 = Concat<axis=0>(x8, x8)"
    for n in range(8, 0, -1):
        graph = f"b (int64 i{n}, bool c{n}, float[N] x{n}) => (bool c{n}, float[M] y{n}) {{ {body} }}"
        body = f"y{n - 1} = Loop(n, , x{n - 1}) <body = {graph}>"
    save_onnx(folder / "model.onnx", f"g (float[2] x0, int64 n) => (float[N] y0) {{ {body} }}")


def settings(text):
    return lambda folder: (folder / "port.toml").write_text(SETTINGS + text)


PAST_A_LIMIT = {
    "nodes": (many_nodes, "limit of 2,000,000 nodes"),
    "nodes once inlined": (lambda folder: functions(folder, 30, 2), "limit of 2,000,000 nodes"),
    "nesting": (lambda folder: functions(folder, 2000, 1), "deeper than the limit of 32"),
    "loops": (nested_loops, "loops deeper than the limit of 6"),
    "generated inputs": (
        lambda f: save_onnx(f / "model.onnx", "g (float[99999,99999] x) => (float[A,B] y) { y = Relu(x) }"),
        "limit of 1024 MB",
    ),
    "size of port.toml": (settings("#" * 2**20), "limit of 1 MB"),
    "dotted key": (settings("a" + '.a."b"' * 100_000 + " = 1"), "line 3: a name is over the limit of 64"),
    "nested values": (settings("a = " + "[" * 100_000), "too deeply"),
    "digits": (settings("a = " + "9" * 100_000), "not valid TOML"),
    "globs": (settings("".join(f'[ops."a{n}*"]\nuse = "max"\n' for n in range(201))), "limit of 200 globs"),
    "a pipe": (lambda folder: os.mkfifo(folder / "port.toml"), "is not a file"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_is_refused(tmp_path, case):
    write, said = PAST_A_LIMIT[case]
    write(tmp_path)
    code, result = capped(tmp_path)
    assert (code, said in result["error"]["message"]) == (2, True), result


def test_constants_past_the_limits_on_folding_stay_as_nodes(tmp_path):
    """One constant of 40 GB, and 4 GB in constants of 4 MB."""
    lines = ["h = ConstantOfShape(huge) s0 = ReduceSum(h)"]
    lines += [
        f"c{n} = ConstantOfShape(big) r{n} = ReduceSum(c{n}) s{n + 1} = Add(s{n}, r{n})" for n in range(1000)
    ]
    text = f"g (float[1,2] x) => (float[1,2] y) {{ {' '.join(lines)} y = Add(x, s1000) }}"
    save_onnx(tmp_path / "model.onnx", text, {"huge": [10**5, 10**5], "big": [1000, 1000]})
    code, result = capped(tmp_path)
    assert code == 0, result
    assert 900 < {op["op"]: op["count"] for op in result["ops"]}["ConstantOfShape"] < 1000


def test_thousands_of_tables_for_missing_ops_make_a_few_notes(tmp_path):
    save_onnx(tmp_path / "model.onnx", f"{ENDS} {{ y = Relu(x) }}")
    settings("".join(f'[ops.gone{n}]\nuse = "max"\n' for n in range(20_000)))(tmp_path)
    assert capped(tmp_path)[1]["notes"][5:] == ["It has 19,995 more such tables."]
