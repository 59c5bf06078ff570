import pytest

from porttui.jobs.scaffold import scaffold
from porttui.kernel_tests import libraries
from porttui.kernel_tests.choosing import choose
from porttui.kernel_tests.trial import Trial
from porttui.project import load_project


class Bench:
    """A project that is driven in this process, which spares an import of torch for each step."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, name, source):
        """From a module with a `build` function. Its name must be unique, as torch ops register once."""
        (self.folder / f"{name}.py").write_text(source)
        (self.folder / "port.toml").write_text(f'[model]\npath = "{name}.py:build"\nimports = ["{name}"]\n')

    def start_onnx(self, text):
        import onnx

        onnx.save(onnx.parser.parse_model(text), self.folder / "model.onnx")
        (self.folder / "port.toml").write_text('[model]\npath = "model.onnx"\n')

    def scaffold(self, op, **flags):
        return scaffold(load_project(self.folder), op, **flags)

    def write_body(self, name, body):
        """Replace all that follows the signature of `execute`."""
        file = self.folder / "kernels" / name / "kernel.mojo"
        head, signature_end, _ = file.read_text().partition("    ) raises:\n")
        assert signature_end
        file.write_text(head + signature_end + body)
        return file

    def trials(self):
        choice = choose(self.folder, None)
        return {e.folder.name: Trial(choice.project, choice.model, e) for e in choice.extensions}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def only_stand_ins(monkeypatch):
    """A kernel that would take the slower build with MAX's types does not compile."""
    monkeypatch.setattr(libraries, "with_max", libraries.with_stand_ins)
