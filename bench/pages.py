"""The pages of results in docs/benchmarks/: one a family, with a table for each job."""

import platform
import re
from pathlib import Path

import psutil

from bench.environments import ROOT
from bench.jobs import Job, families
from bench.rows import Row
from bench.worker import THREADS

FOLDER = ROOT / "docs" / "benchmarks"


def machine() -> str:
    from mcfast._kernels import ISA

    model = re.search(
        r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE
    )
    return (
        f"{THREADS} cores of {model[1] if model else platform.processor()} "
        f"({platform.machine()}, {ISA} kernels), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )


def record(job: Job, rows: list[Row]) -> None:
    """Replace one job's table. A page holds one machine's figures, so tables from
    another machine go too.
    """
    description, jobs = families()[job.family]
    page = FOLDER / f"{job.family}.md"
    origin = f"Measured on {machine()}, by [this method](method.md)."
    old = page.read_text(encoding="utf-8") if page.exists() else ""
    tables = (_tables(old) if origin in old else {}) | {
        job.name: table([_cells(row) for row in rows])
    }
    title, _, introduction = description.partition("\n\n")
    parts = [f"# {title.rstrip('.')}", introduction, origin]
    for each in jobs:
        if each.name in tables:
            parts += [
                f"## {each.summary.rstrip('.')}",
                f"`python -m bench {each.name}`",
                tables[each.name],
            ]
    page.write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")


def recorded(family: str, job: str) -> list[dict[str, str]]:
    """The rows of a job's table, by column."""
    header, _, *lines = _tables((FOLDER / f"{family}.md").read_text(encoding="utf-8"))[
        job
    ].splitlines()
    names, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in (header, *lines)
    )
    return [dict(zip(names, row, strict=True)) for row in rows]


def table(rows: list[dict[str, str]]) -> str:
    """In Markdown, with only the columns that hold something."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [
        f"| {' | '.join(cells)} |"
        for cells in (names, *([row[name] for name in names] for row in rows))
    ]
    return "\n".join([lines[0], "|---" * len(names) + "|", *lines[1:]])


def _tables(page: str) -> dict[str, str]:
    return dict(
        re.findall(r"^`python -m bench (\S+)`\n\n(\|.*(?:\n\|.*)*)", page, re.MULTILINE)
    )


def _cells(row: Row) -> dict[str, str]:
    def joined(*parts: str) -> str:
        return ", ".join(filter(None, parts))

    return {
        "What": row.what,
        "Kernels": row.kernels,
        "mcfast": joined(row.mcfast, row.mcfast_quality),
        "Peer": row.peer,
        "Peer's figure": joined(row.peer_figure, row.peer_quality),
        "Ratio": row.ratio,
        "Target": joined(
            row.target,
            f"**{row.verdict}**" if row.verdict.startswith("short") else row.verdict,
        ),
    }
