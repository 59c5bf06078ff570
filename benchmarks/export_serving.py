"""Serve exported models to real clients, each side in an environment of its own.

    python benchmarks/export_serving.py MODELS WORK [embeddings] [kserve]

`embeddings` is all-MiniLM-L6-v2 under `max serve`, against the same model in transformers. `kserve` is
ResNet-50 behind the package's server, asked by Triton's client; run `export.py packages` first.
"""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import torch
from commands import porttui, run_steps
from export import environment, project, run

from porttui.checking.compare import compare
from porttui.toolchain import version

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Hello", "A port is never broken.", "Les mots changent, le sens reste. " * 9, "word " * 300]
TRITON_CLIENT = """
import sys, numpy as np, tritonclient.http as triton
client, x = triton.InferenceServerClient(sys.argv[1]), np.load(sys.argv[2])["pixel_values"]
assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("resnet_50_max")
metadata = client.get_model_metadata("resnet_50_max")
[given], [wanted] = metadata["inputs"], metadata["outputs"]
for form in ("binary", "json"):
    tensor = triton.InferInput(given["name"], given["shape"], given["datatype"])
    tensor.set_data_from_numpy(x, binary_data=form == "binary")
    outputs = None if form == "binary" else [triton.InferRequestedOutput(wanted["name"], binary_data=False)]
    np.save(form, client.infer("resnet_50_max", [tensor], outputs=outputs).as_numpy(wanted["name"]))
"""
_local = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, folder, health, **variables):
    with (folder.parent / "server.log").open("w") as log:
        server = psutil.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | variables,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    try:
        while True:
            assert server.poll() is None, f"The server stopped: see {log.name}"
            with contextlib.suppress(OSError):
                _local.open(health, timeout=5).close()
                break
            time.sleep(0.5)
        family = [server, *server.children(recursive=True)]
        addresses = {
            c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN
        }
        assert addresses == {"127.0.0.1"}, addresses
        yield
    finally:
        if server.poll() is None:
            family = [server, *server.children(recursive=True)]
            server.terminate()
            for process in psutil.wait_procs(family, 20)[1]:
                process.kill()


def embeddings(models, work):
    from huggingface_hub import snapshot_download
    from transformers import AutoModel, AutoTokenizer

    names = ("input_ids", "attention_mask", "token_type_ids")
    settings = "[model.dynamic]\n" + "".join(f"{name} = {{ batch = 0, sequence = 1 }}\n" for name in names)
    folder = project(work / "minilm", models / "minilm/model.onnx", settings)
    source = snapshot_download(MINILM, allow_patterns=["config.json", "*token*.json", "model.safetensors"])
    porttui(folder, "export", "out", "--name", "minilm", "--serve", "--tokenizer", source)
    python, port = environment(work / "serve", f"max[serve]=={version('max')}"), free_port()
    options = f"--model ./minilm --served-model-name minilm --devices cpu --port {port}"
    command = [
        python.with_name("max"),
        "serve",
        *options.split(),
        "--custom-architectures=.:minilm.architecture",
    ]

    def ask(texts):
        body = json.dumps({"model": "minilm", "input": texts}).encode()
        url = f"http://127.0.0.1:{port}/v1/embeddings"
        with _local.open(urllib.request.Request(url, body, {"Content-Type": "application/json"})) as response:
            return [item["embedding"] for item in json.load(response)["data"]]

    variables = {
        "MAX_SERVE_HOST": "127.0.0.1",
        "MAX_SERVE_METRICS_ENDPOINT_PORT": str(free_port()),
        "MAX_SERVE_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
    }
    with serving(command, folder / "out", f"http://127.0.0.1:{port}/health", **variables):
        found = {"in one request": ask(TEXTS), "one by one": [ask(text)[0] for text in TEXTS]}
        with ThreadPoolExecutor() as pool:
            found["at once"] = [vector for [vector] in pool.map(ask, TEXTS)]
    tokenizer, model = AutoTokenizer.from_pretrained(source), AutoModel.from_pretrained(source)
    with torch.no_grad():
        means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    for how, vectors in found.items():
        report(
            f"max serve, {len(TEXTS)} texts {how}", vectors, torch.nn.functional.normalize(torch.stack(means))
        )


def kserve(models, work):
    folder, address = work / "resnet-50", f"127.0.0.1:{free_port()}"
    python = environment(work / "serve", f"max[serve]=={version('max')}")  # It has starlette and uvicorn.
    command = [python, "-m", "resnet_50_max.server", "--port", address.partition(":")[2]]
    client, inputs = environment(work / "client", "tritonclient[http]"), models / "resnet-50/inputs.npz"
    with serving(command, folder / "out", f"http://{address}/v2/health/ready"):
        run(client, "-c", TRITON_CLIENT, address, inputs, cwd=folder)
    with torch.no_grad():
        expected = torch.jit.load(models / "resnet-50/traced.pt")(
            torch.tensor(np.load(inputs)["pixel_values"])
        )
    for form in ("binary", "json"):
        report(f"tritonclient, {form}", np.load(folder / f"{form}.npy"), expected)


def report(what, actual, expected):
    found = compare(np.float32(actual), expected.numpy())
    print(f"{what}: error {found.error:.1e}, limit {found.limit:.0e}", flush=True)
    assert found.match, found.note


if __name__ == "__main__":
    run_steps(__doc__, embeddings, kserve)
