"""Each peer's own environment, installed from the `# requires:` line of its script."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class Unavailable(Exception):
    """A job's data or peer is not on this machine."""


def interpreter(script: Path) -> Path:
    """The Python or Rscript that runs a peer's script, installed on first use.

    A script that requires nothing, such as a plain SciPy version of an algorithm, runs in mcfast's environment.
    """
    requires = re.search(r"^# requires: (.+)$", script.read_text(), re.MULTILINE)
    if requires is None:
        return Path(sys.executable)
    folder = Path(os.environ.get("MCFAST_PEERS", ROOT / ".peers")).resolve() / script.stem
    program = folder / "bin" / ("Rscript" if script.suffix == ".R" else "python")
    receipt = folder / "requires.txt"
    if receipt.exists() and receipt.read_text() == requires[1]:
        return program

    packages = requires[1].split()
    if script.suffix == ".R":
        if shutil.which("micromamba") is None:
            raise Unavailable(f"{script.stem} is an R package, and installing it needs micromamba on the PATH")
        commands = [["micromamba", "create", "-y", "-p", str(folder), "-c", "conda-forge", *packages]]
    else:
        commands = [
            [sys.executable, "-m", "venv", "--clear", str(folder)],
            [str(program), "-m", "pip", "install", "--no-compile", *packages],
        ]
    print(f"Installing {script.stem} in {folder}", flush=True)
    for command in commands:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Unavailable(f"{script.stem} could not be installed:\n{done.stderr[-2000:]}")
    receipt.write_text(requires[1])
    return program
