"""Install from a built wheel and from a local git URL, and follow the walk-through outside the checkout.

    python benchmarks/install.py FOLDER

Only what is committed is installed.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))


def main(folder):
    from docs.pages import follow_the_walkthrough

    def pip(*arguments):
        subprocess.run([programs / "pip", "--quiet", *arguments], cwd=folder, check=True)

    programs, url = folder / "environment" / "bin", f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", "--clear", programs.parent], check=True)
    pip("install", "torch==2.13.0")
    pip("wheel", "--no-deps", "--wheel-dir", "wheels", url)
    [wheel] = folder.glob("wheels/*.whl")
    for name, source in (("wheel", wheel), ("git", url)):
        pip("install", source)
        (project := folder / name).mkdir()
        printed = follow_the_walkthrough(project, {**os.environ, "PATH": f"{programs}:/usr/bin:/bin"})
        print(f"From the {name}, the walk-through ends with:", *printed.splitlines()[-3:], sep="\n  ")
        pip("uninstall", "--yes", "porttui")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
