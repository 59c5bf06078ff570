"""What `export --serve` adds: a KServe v2 server, and for a text encoder an architecture for `max serve`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from porttui import progress
from porttui.errors import PorttuiError
from porttui.exporting.code import remark
from porttui.exporting.contents import SERVER_FILES, copy_file, write_text
from porttui.exporting.documents import filled
from porttui.files import read_json
from porttui.graph.nodes import dtype_of
from porttui.planning.port import Port
from porttui.toolchain import PACKAGE, TEMPLATES

_TOKEN_INPUTS = {"input_ids", "attention_mask"}
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
# Hugging Face's way to say that a tokenizer has no limit is a huge one.
_NO_LIMIT = 10**9


@dataclass(frozen=True)
class Embeddings:
    tokenizer: Path
    output: str
    # "mean" or "cls"; "none" if the output is one vector already.
    pooling: str
    most_tokens: int


@dataclass(frozen=True)
class Serving:
    embeddings: Embeddings | None

    @property
    def protocols(self) -> list[str]:
        return ["kserve-v2", *["max-serve-embeddings"] * (self.embeddings is not None)]


def _embedding_output(port: Port) -> tuple[str, int] | None:
    """The name and rank of a text encoder's first output, if the model is one."""
    model = port.model
    takes_tokens = model.inputs.keys() - {"token_type_ids"} == _TOKEN_INPUTS
    if not takes_tokens or {array.shape for array in model.inputs.values()} != {
        model.inputs["input_ids"].shape
    }:
        return None
    tokens, name, value = model.inputs["input_ids"].shape, model.output_names[0], model.graph.outputs[0]
    dtype, shape = dtype_of(value), tuple(value.shape or ())
    is_embedding = len(tokens) == 2 and shape[:-1] in (tokens, tokens[:1]) and "logits" not in name
    return (name, len(shape)) if is_embedding and dtype is not None and dtype.kind in "fV" else None


def serving_for(port: Port, tokenizer: Path | None, pooling: str) -> Serving:
    if (output := _embedding_output(port)) is None:
        if tokenizer is not None:
            raise PorttuiError(
                f"{port.project.name} is not a text encoder, so it has no use for a tokenizer.",
                "One takes input_ids and attention_mask, and its first output is an embedding.",
            )
        progress.notice(
            "`max serve` has no task for this model: it serves text, embeddings, and images or audio from a "
            "prompt. The package gets a KServe v2 server."
        )
        return Serving(None)
    folder = tokenizer or port.project.model.parent
    if not read_json(folder / "tokenizer.json"):
        raise PorttuiError(
            f"`max serve` needs this text encoder's tokenizer, and {folder} has no readable tokenizer.json.",
            "Pass --tokenizer DIR, with the folder that Hugging Face's `save_pretrained` writes.",
        )
    limits = [
        read_json(folder / "tokenizer_config.json").get("model_max_length"),
        read_json(folder / "config.json").get("max_position_embeddings"),
    ]
    if 1 not in port.project.dynamic.get("input_ids", {}).values():
        limits.append(port.model.inputs["input_ids"].shape[1])
        progress.notice(
            f"The sequence is not in [model.dynamic], so a text may have {limits[-1]} tokens at most."
        )
    if not (known := [limit for limit in limits if isinstance(limit, int) and 0 < limit < _NO_LIMIT]):
        raise PorttuiError(
            f"Nothing in {folder} says how many tokens the model takes.",
            "Set model_max_length in its tokenizer_config.json.",
        )
    return Serving(Embeddings(folder, output[0], pooling if output[1] == 3 else "none", min(known)))


def write_serving(package: Path, manifest: dict[str, Any], serving: Serving) -> str:
    """Returns the README's section."""
    name = package.name
    copy_file(TEMPLATES / "export" / "server.py.tmpl", package / "server.py")
    for file in SERVER_FILES:
        copy_file(PACKAGE / "standalone" / file, package / "standalone" / file)
    section = filled("README-server.md", name=name)
    if (embeddings := serving.embeddings) is None:
        return section
    copy_file(TEMPLATES / "export" / "architecture.py.tmpl", package / "architecture.py")
    for file in _TOKENIZER_FILES:
        if (embeddings.tokenizer / file).is_file():
            copy_file(embeddings.tokenizer / file, package / file)
    # `max serve` takes the package's folder for a Hugging Face model's.
    config = {"architectures": [f"{name}Embeddings"], "model_type": "bert"}
    write_text(
        package / "config.json", json.dumps({**config, "max_position_embeddings": embeddings.most_tokens})
    )
    manifest["embeddings"] = {"output": embeddings.output, "pooling": embeddings.pooling, "normalise": True}
    fields = {
        "output": remark(embeddings.output),
        "pooling": embeddings.pooling,
        "device": manifest["device"],
    }
    return section + filled("README-embeddings.md", name=name, tokens=str(embeddings.most_tokens), **fields)
