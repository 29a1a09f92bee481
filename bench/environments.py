"""Each peer's own environment, installed from the `# requires:` line of its script, and
mcfast's past releases.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = Path(os.environ.get("MCFAST_PEERS", ROOT / ".peers")).resolve()


class Unavailable(Exception):
    """A job's data or peer is not on this machine."""


def interpreter(script: Path) -> Path:
    """The Python or Rscript that runs a peer's script, installed on first use.

    A script that requires nothing, such as a plain SciPy version of an algorithm, runs
    in mcfast's environment. Lines `# built with:` hold environment variables for the
    build.
    """
    requires, built_with = (
        " ".join(re.findall(rf"^# {key}: (.+)$", script.read_text(), re.MULTILINE))
        for key in ("requires", "built with")
    )
    if not requires:
        return Path(sys.executable)
    folder = PEERS / script.stem
    program = folder / "bin" / ("Rscript" if script.suffix == ".R" else "python")
    receipt = folder / "requires.txt"
    if receipt.exists() and receipt.read_text() == requires + built_with:
        return program

    packages = requires.split()
    if script.suffix == ".R":
        if shutil.which("micromamba") is None:
            raise Unavailable(
                f"{script.stem} is an R package, and installing it needs micromamba "
                "on the PATH"
            )
        commands = [
            [
                "micromamba",
                "create",
                "-y",
                "-p",
                str(folder),
                "-c",
                "conda-forge",
                *packages,
            ]
        ]
    else:
        commands = [
            [sys.executable, "-m", "venv", "--clear", str(folder)],
            [str(program), "-m", "pip", "install", "--no-compile", *packages],
        ]
    _install(
        folder, commands, dict(pair.split("=", 1) for pair in shlex.split(built_with))
    )
    receipt.write_text(requires + built_with)
    return program


def release(commit: str) -> Path:
    """A folder with mcfast as it was at a commit, built on first use. It uses this
    environment's libraries.
    """
    folder = PEERS / f"mcfast-{commit}"
    if not folder.exists():
        source = f"git+{ROOT.as_uri()}@{commit}"
        _install(
            folder,
            [
                [
                    sys.executable,
                    "-m",
                    "pip",
                    "install",
                    "--no-deps",
                    "--target",
                    str(folder),
                    source,
                ]
            ],
            {},
        )
    return folder


def _install(
    folder: Path, commands: list[list[str]], variables: dict[str, str]
) -> None:
    print(f"Installing {folder.name} in {folder}", flush=True)
    for command in commands:
        done = subprocess.run(
            command,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise Unavailable(
                f"{folder.name} could not be installed:\n{done.stderr[-2000:]}"
            )
