"""Runs a command on the stand-in GPU: scripts/standin COMMAND...

Real MAX sees an sm_90 `Accelerator()` and compiles for it. A pass-through ptxas hands the PTX to a stand-in
libcuda, ptx2c.py turns it into C, and each launch runs on the CPU. It needs x86-64 Linux and gcc 12 or later.

    STANDIN_BUILD=FOLDER   where its libraries and caches go (~/.cache/porttui-standin)
    STANDIN_LOG=FILE       log each launch, copy and graph replay as a line of JSON
    STANDIN_REVERSE=1      run blocks and threads in the opposite order
    STANDIN_DRY=1          check and log the launches, and do not run them
    STANDIN_POOL=1         keep MAX's memory pool, which CUDA graphs need; small overruns then go unseen
    STANDIN_GPUS=N         how many GPUs there are, up to 4 (1)
    STANDIN_MEMORY_MB=N    their memory, together (16384)
    STANDIN_DRIVER=N       the driver's version (580)
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LIBRARIES = {"libcuda.so.1": ["driver.c", "scheduler.c"], "libnvidia-ml.so.1": ["nvml.c"]}
FLAGS = ["-O2", "-g", "-Wall", "-shared", "-fPIC", "-pthread", "-fcf-protection=none", "-Wl,-Bsymbolic"]


def build_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("STANDIN_BUILD") or caches / "porttui-standin").resolve()


def libraries() -> Path:
    """The folder of the libraries. It is named by their sources, so checkouts can share it."""
    sources = sorted([*HERE.glob("*.c"), HERE / "runtime.h"])
    name = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    folder = build_folder() / "lib" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            for library, files in LIBRARIES.items():
                command = [
                    "cc",
                    *FLAGS,
                    *files,
                    f"-Wl,-soname,{library}",
                    "-ldl",
                    "-o",
                    Path(scratch, library),
                ]
                subprocess.run(command, cwd=HERE, check=True)
            try:
                Path(scratch).rename(folder)
            except OSError:  # Another process was first.
                if not folder.exists():
                    raise
    return folder


def assembler() -> Path:
    """Outside the checkout and named by its text, as its path is in the key of all that it compiles."""
    text = (HERE / "ptxas").read_bytes()
    path = build_folder() / f"ptxas-{hashlib.sha256(text).hexdigest()[:8]}"
    if not path.exists():
        Path(shutil.copy(HERE / "ptxas", path.with_suffix(f".{os.getpid()}"))).replace(path)
    return path


def environment(**settings: object) -> dict[str, str]:
    """The environment in which a child process sees the stand-in. `gpus=2` sets STANDIN_GPUS, and so on."""
    build, folder = build_folder(), libraries()
    chosen = os.environ | {f"STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
    if chosen.get("STANDIN_POOL") == "1":
        memory = {"MODULAR_DEVICE_CONTEXT_MEMORY_MANAGER_CHUNK_PERCENT": "0"}
    else:  # Each buffer is then an allocation, whose bounds the driver knows.
        memory = {"MODULAR_DEVICE_CONTEXT_MEMORY_MANAGER_SIZE": "0", "PORTTUI_GPU_GRAPHS": "0"}
    return {
        "MODULAR_TELEMETRY_ENABLED": "0",
        "MODULAR_CRASH_REPORTING_ENABLED": "0",
        **chosen,
        **memory,
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "MODULAR_NVPTX_COMPILER_PATH": str(assembler()),
        # Its "cubins" are PTX text, and must never be mixed with real ones.
        "MODULAR_CACHE_DIR": str(build / "modular"),
        "MODULAR_DERIVED_PATH": str(build / "modular"),
        "PORTTUI_CACHE": str(build / "porttui"),
        # Named CUDA_..., so that they reach a process under nsys.
        "CUDA_STANDIN_BUILD": str(build),
        "CUDA_STANDIN_DRIVER": str(folder / "libcuda.so.1"),
        "CUDA_STANDIN_PYTHON": sys.executable,
        "CUDA_STANDIN_TRANSLATOR": str(HERE / "ptx2c.py"),
    }


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    try:
        os.execvpe(sys.argv[1], sys.argv[1:], environment())
    except OSError as error:
        sys.exit(f"scripts/standin cannot run {sys.argv[1]}: {error.strerror}")
