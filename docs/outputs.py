"""Run the manual's samples, and write what they print and draw into its pages.

A `text` block right after a sample is what the sample prints. A picture right after
either is what it draws: the figure that Python code leaves open, or the file of that
name that a shell command writes.

python docs/outputs.py [PAGE]...    by default all but the gallery's, which take minutes
and need $MCFAST_DATA
"""

import contextlib
import io
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]
BLOCK = re.compile(
    r"^(?P<indent> *)```(?P<language>\S*).*\n(?P<code>(?s:.*?))^(?P=indent)```\n"
    r"(\n```text\n(?P<output>(?s:.*?))^```\n)?"
    r"(\n!\[[^]]*\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE,
)


@dataclass
class Block:
    """A fenced block, with the place in its page of the output that follows it, and the
    picture that does.
    """

    language: str
    code: str
    line: int
    output: slice | None
    picture: Path | None

    @property
    def shows_result(self) -> bool:
        return self.language in ("python", "sh") and bool(self.output or self.picture)


def blocks(page: Path) -> list[Block]:
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            found["language"],
            textwrap.dedent(found["code"]),
            text.count("\n", 0, found.start("code")),
            None if found["output"] is None else slice(*found.span("output")),
            found["picture"] and page.parent / found["picture"],
        )
        for found in BLOCK.finditer(text)
    ]


def run_python(
    page: Path, block: Block, names: dict[str, object]
) -> tuple[str, plt.Figure | None]:
    """What the block prints and draws. It shares `names` with the page's
    other blocks.
    """
    plt.switch_backend("agg")
    # Whatever the terminal's size.
    wide = pd.option_context("display.width", 110, "display.max_columns", 20)
    with wide, contextlib.redirect_stdout(io.StringIO()) as printed:
        # A traceback gives the page's line.
        exec(compile("\n" * block.line + block.code, page, "exec"), names)
    figure = plt.gcf() if plt.get_fignums() else None
    plt.close("all")
    return printed.getvalue(), figure


def refresh(page: Path) -> None:
    """Run the page in the current folder. Shell commands that show no result are left
    to the tests.
    """
    text, names, outputs = (
        page.read_text(encoding="utf-8"),
        {"__name__": "__main__"},
        [],
    )
    for block in blocks(page):
        if block.language == "python":
            printed, figure = run_python(page, block, names)
            if block.picture:
                figure.savefig(block.picture.name, dpi=110, bbox_inches="tight")
        elif block.shows_result:
            printed = subprocess.check_output(["bash", "-euc", block.code], text=True)
        else:
            continue
        if block.picture:
            shutil.copyfile(block.picture.name, block.picture)
        if block.output:
            outputs.append(
                (
                    block.output,
                    "".join(line.rstrip() + "\n" for line in printed.splitlines()),
                )
            )
    for place, printed in reversed(outputs):
        text = text[: place.start] + printed + text[place.stop :]
    page.write_text(text, encoding="utf-8")


def main(paths: list[str]) -> None:
    for page in [Path(path).resolve() for path in paths] or [
        page for page in PAGES if page.parent.name != "gallery"
    ]:
        if not any(block.shows_result for block in blocks(page)):
            continue
        print(page.relative_to(ROOT), flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("examples").symlink_to(ROOT / "examples")
            refresh(page)


if __name__ == "__main__":
    main(sys.argv[1:])
