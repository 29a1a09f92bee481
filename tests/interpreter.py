"""A fresh Python, for what one process cannot show: imports, signals and limits."""

import os
import subprocess
import sys
from pathlib import Path

import mcfast


def python(*arguments, stdout=subprocess.PIPE, cwd=None, **variables):
    """Run it on the mcfast under test, whatever the current folder."""
    variables = (
        os.environ | {"PYTHONPATH": str(Path(mcfast.__file__).parents[1])} | variables
    )
    command = [sys.executable, *arguments]
    return subprocess.run(
        command,
        stdout=stdout,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env=variables,
        text=True,
        timeout=300,
    )
