"""A hundred million ratings.

The common calls, each timed once at default settings, on the large matrix with eleven
times the users: 99 million ratings. Those that use a fitted model use `BayesianMF`.
Calls that need much fresh memory also pay for its first use, which is slow and uneven
on a virtual machine.
"""

from collections.abc import Iterator

from bench import data
from bench.contestants import Ours
from bench.jobs import job
from bench.jobs.scaling import at_size, one_fit
from bench.rows import Row, at_most, duration


@job
def huge_calls() -> Iterator[Row]:
    """Every common call on 99 million ratings."""
    run = Ours(
        at_size,
        None,
        folder=data.huge(),
        models=["Baseline", "ALS", "SGD", "BayesianMF"],
    ).best_of()
    for name, seconds in run["calls"].items():
        yield Row(name, mcfast=duration({"seconds": seconds}))
    yield Row("Peak memory of the process", mcfast=f"{run['gigabytes']:.1f} GB")


@job
def huge_with_times() -> Iterator[Row]:
    """BayesianMF with a time for each rating."""
    run = Ours(
        one_fit, None, folder=data.huge(), model="BayesianMF", with_times=True
    ).best_of()
    yield Row("The fit", mcfast=duration(run))
    what = "Peak memory of the process, with the caller's arrays"
    yield at_most(what, run["gigabytes"] * 1e9 / 99e6, 70, "{:.0f} bytes a rating")
