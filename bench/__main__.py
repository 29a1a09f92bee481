"""`python -m bench`: run jobs beside their peers and record the results."""

import os
import sys
import time

import click

from bench import headlines, pages
from bench.contestants import Rival, TaskFailed
from bench.environments import Unavailable
from bench.jobs import families
from bench.rows import Row
from bench.worker import THREADS


@click.command()
@click.argument("names", nargs=-1, metavar="[JOB or FAMILY]...")
@click.option("--list", "list_only", is_flag=True, help="List the jobs and run none.")
@click.option(
    "--only-mcfast",
    is_flag=True,
    help="Run no peers (their last figures stand in) and write no docs.",
)
@click.option("--no-docs", is_flag=True, help="Print the results and write no docs.")
def main(
    names: tuple[str, ...], list_only: bool, only_mcfast: bool, no_docs: bool
) -> None:
    """Benchmark mcfast beside its peers, and rewrite the jobs' tables in
    docs/benchmarks/. With no names, run all.
    """
    jobs = [job for _, members in families().values() for job in members]
    if unknown := set(names) - {
        name for job in jobs for name in (job.name, job.family)
    }:
        raise click.UsageError(
            f"No job or family is named {', '.join(sorted(unknown))}; --list shows "
            "them."
        )
    jobs = [job for job in jobs if not names or {job.name, job.family} & set(names)]
    if list_only:
        for job in jobs:
            click.echo(f"{job.family:<12} {job.name:<22} {job.summary}")
        return

    Rival.skipped = only_mcfast
    # Child processes inherit this, so every machine is a two-core one.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    failed = False
    for job in jobs:
        click.secho(job.name, bold=True)
        start, rows = time.perf_counter(), []
        try:
            for row in job.rows():
                rows.append(row)
                click.echo(f"  {_sentence(row)}")
        except Unavailable as reason:
            click.echo(f"  Skipped: {reason}")
        except TaskFailed as error:
            click.echo(f"  Failed: {error}", err=True)
            failed = True
        else:
            click.echo(f"  Ran for {time.perf_counter() - start:.0f} s.")
            if not (only_mcfast or no_docs):
                pages.record(job, rows)
    if not (only_mcfast or no_docs):
        headlines.write()
    sys.exit(int(failed))


def _sentence(row: Row) -> str:
    parts = [
        ", ".join(filter(None, [row.mcfast, row.mcfast_quality])),
        row.peer
        and f"{row.peer}: "
        + ", ".join(filter(None, [row.peer_figure, row.peer_quality])),
        row.ratio,
        row.target and f"target {row.target}",
        row.verdict.upper(),
    ]
    return (
        f"{row.what}{row.kernels and f' [{row.kernels}]'}: "
        f"{' | '.join(filter(None, parts))}"
    )


if __name__ == "__main__":
    main()
