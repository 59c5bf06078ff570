"""Download pretrained models from Hugging Face, and save each as the files that users bring.

    python benchmarks/models.py FOLDER [NAME...]

FOLDER/NAME gets model.onnx (batch dimension dynamic), traced.pt and inputs.npz; a model that is
published as ONNX has no traced.pt. Files that exist are kept, so an interrupted run resumes.
"""

import shutil
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from commands import parser_for

from porttui.files import replacing


@dataclass(frozen=True)
class Pretrained:
    repository: str
    # The transformers class, the attribute that holds the part wanted, and the output field.
    loader: str
    output: str
    input: str = "pixel_values"
    shape: tuple[int, ...] = (1, 3, 224, 224)
    part: str = ""


PRETRAINED = {
    "resnet-50": Pretrained("microsoft/resnet-50", "AutoModelForImageClassification", "logits"),
    "dinov2-small": Pretrained("facebook/dinov2-small", "AutoModel", "last_hidden_state"),
    "vit-base": Pretrained("google/vit-base-patch16-224", "AutoModelForImageClassification", "logits"),
    # Its backbone needs timm and torchvision, which may take an environment of their own.
    "detr": Pretrained(
        "facebook/detr-resnet-50", "AutoModelForObjectDetection", "logits", shape=(1, 3, 320, 416)
    ),
    "whisper-tiny": Pretrained(
        "openai/whisper-tiny", "AutoModel", "last_hidden_state", "input_features", (1, 80, 3000), "encoder"
    ),
}
PUBLISHED_ONNX = {"minilm": "Xenova/all-MiniLM-L6-v2"}
DEFAULT = ("resnet-50", "dinov2-small")


def prepare(name, root):
    """Write whichever of the model's files are missing, and return its folder."""
    folder = Path(root) / name
    writers = _published_writers(name) if name in PUBLISHED_ONNX else _pretrained_writers(PRETRAINED[name])
    for file, write in writers.items():
        if not (folder / file).exists():
            with replacing(folder / file) as partial:
                write(partial)
    return folder


def _published_writers(name):
    from huggingface_hub import hf_hub_download

    def inputs(path):
        ids = np.random.default_rng(0).integers(1000, 20000, (1, 32))
        mask = (np.arange(32) < 27).astype(np.int64)[None]
        np.savez(path, input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))

    def model(path):
        shutil.copyfile(hf_hub_download(PUBLISHED_ONNX[name], "onnx/model.onnx"), path)

    return {"inputs.npz": inputs, "model.onnx": model}


def _pretrained_writers(model):
    import torch

    example = np.random.default_rng(0).standard_normal(model.shape, dtype=np.float32)

    class OneOutput(torch.nn.Module):
        def __init__(self, net):
            super().__init__()
            self.net = net

        def forward(self, x):
            return getattr(self.net(x), model.output)

    @cache
    def module():
        import transformers

        net = getattr(transformers, model.loader).from_pretrained(model.repository, dtype=torch.float32)
        return OneOutput(net.get_submodule(model.part)).eval().requires_grad_(False)

    def traced(path):
        torch.jit.trace(module(), torch.from_numpy(example), check_trace=False).save(str(path))

    def onnx(path):
        # torch.export takes a dimension of 1 for a constant, so the example is doubled.
        torch.onnx.export(
            module(),
            (torch.from_numpy(np.concatenate([example, example])),),
            path,
            input_names=[model.input],
            output_names=[model.output],
            dynamic_shapes=({0: "batch"},),
            external_data=False,
            verbose=False,
        )

    return {
        "inputs.npz": lambda path: np.savez(path, **{model.input: example}),
        "traced.pt": traced,
        "model.onnx": onnx,
    }


def main():
    known = [*PRETRAINED, *PUBLISHED_ONNX]
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"from {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    for name in arguments.names or DEFAULT:
        print(prepare(name, arguments.folder), flush=True)


if __name__ == "__main__":
    main()
