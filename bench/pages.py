"""The pages of results in docs/benchmarks/, one a family, and their list in docs/benchmarks.md."""

import platform
import re
from pathlib import Path

import psutil

from bench.environments import ROOT
from bench.jobs import Job, families
from bench.rows import Row
from bench.worker import THREADS

HEADER = ("Job", "What", "Peer", "Peer's figure", "mcfast", "Peer's quality", "mcfast's quality", "Ratio", "Target", "")
LIST_HEADING = "## Results\n"


def machine() -> str:
    from mcfast._kernels import ISA

    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{THREADS} cores of {model[1] if model else platform.processor()} ({platform.machine()}, {ISA} kernels), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )


def record(job: Job, rows: list[Row], docs: Path = ROOT / "docs") -> None:
    """Replace one job's rows. A page holds one machine's figures, so rows from another machine go too."""
    description, jobs = families()[job.family]
    page = docs / "benchmarks" / f"{job.family}.md"
    origin = f"Measured on {machine()}."
    old = page.read_text(encoding="utf-8").splitlines() if page.exists() else []
    kept = old if origin in old else []

    table = [_line(HEADER), "|---" * len(HEADER) + "|"]
    for name in (each.name for each in jobs):
        if name == job.name:
            table += [_line((f"`{name}`", *row)) for row in rows]
        else:
            table += [line for line in kept if line.startswith(f"| `{name}` |")]
    title, _, introduction = description.partition("\n\n")
    command = f"`python -m bench {job.family}` writes this page, by [this method](../benchmarks.md#method)."
    parts = [f"# {title.rstrip('.')}", introduction, f"{origin}\n{command}", "\n".join(table)]
    page.parent.mkdir(exist_ok=True)
    page.write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")
    _list_pages(docs)


def _line(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(cells)} |"


def _list_pages(docs: Path) -> None:
    index = docs / "benchmarks.md"
    titles = {page.name: page.read_text(encoding="utf-8").partition("\n")[0] for page in docs.glob("benchmarks/*.md")}
    links = "".join(f"- [{title.lstrip('# ')}](benchmarks/{name})\n" for name, title in sorted(titles.items()))
    before, _, rest = index.read_text(encoding="utf-8").partition(LIST_HEADING)
    index.write_text(f"{before}{LIST_HEADING}\n{links}\n{rest[rest.index('## ') :]}", encoding="utf-8")
