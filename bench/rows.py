"""A row of results, and the verdict on it."""

from typing import NamedTuple

from bench.worker import Result


class Measure(NamedTuple):
    """A measure of quality. Results no further apart than `tie` count as equal."""

    text: str
    lower_is_better: bool
    tie: float

    def no_worse(self, ours: float, theirs: float) -> bool:
        return (
            ours <= theirs + self.tie
            if self.lower_is_better
            else ours >= theirs - self.tie
        )


QUALITY = {
    "rmse": Measure("RMSE {:.4f}", lower_is_better=True, tie=0.001),
    "objective": Measure("objective {:,.1f}", lower_is_better=True, tie=0.0),
    "agreement": Measure("agreement {:.4f}", lower_is_better=False, tie=0.001),
    "recall": Measure("recall {:.4f}", lower_is_better=False, tie=0.002),
    "log_likelihood": Measure(
        "log-likelihood {:.4f}", lower_is_better=False, tie=0.005
    ),
    "auc": Measure("AUC {:.4f}", lower_is_better=False, tie=0.001),
}


class Row(NamedTuple):
    what: str
    peer: str = ""
    peer_figure: str = ""
    mcfast: str = ""
    peer_quality: str = ""
    mcfast_quality: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""
    kernels: str = ""  # the instruction set, where a job runs on several

    def on(self, kernels: str) -> "Row":
        return self._replace(kernels=kernels)


def faster(
    what: str,
    ours: Result,
    peer: Result,
    times: float,
    *,
    entries: int | None = None,
    rmse_share: float | None = None,
) -> Row:
    """mcfast must be `times` faster than the peer, at equal or better quality.

    `entries` shows times per entry. With `rmse_share`, a tie in RMSE is that share of
    the peer's.
    """
    row = Row(
        what,
        mcfast=duration(ours, entries),
        mcfast_quality=_quality(ours),
        target=f"≥ {times:g}x",
    )
    if not peer:
        return row
    ratio = peer["seconds"] / ours["seconds"]
    shared = QUALITY.keys() & ours.keys() & peer.keys()
    checks = {
        "speed": ratio >= times,
        "quality": all(QUALITY[key].no_worse(ours[key], peer[key]) for key in shared),
    }
    if rmse_share is not None:
        checks["quality"] = ours["rmse"] <= (1 + rmse_share) * peer["rmse"]
    short = [name for name, passed in checks.items() if not passed]
    return row._replace(
        peer=peer["name"],
        peer_figure=duration(peer, entries),
        peer_quality=_quality(peer),
        ratio=f"{ratio:.2f}x",
        verdict=f"short ({' and '.join(short)})" if short else "met",
    )


def slower(what: str, ours: Result, reference: Result, times: float) -> Row:
    """mcfast may take up to `times` the reference's time."""
    ratio = ours["seconds"] / reference["seconds"]
    return at_most(what, ratio, times, "{:.2f}x slower")._replace(
        peer=reference["name"],
        peer_figure=duration(reference),
        mcfast=duration(ours),
        ratio=f"{ratio:.2f}x slower",
    )


def at_most(what: str, value: float, limit: float, text: str = "{:.4f}") -> Row:
    """A figure with an upper limit; `text` formats both."""
    verdict = "met" if value <= limit else "short"
    return Row(
        what,
        mcfast=text.format(value),
        target=f"≤ {text.format(limit)}",
        verdict=verdict,
    )


def at_least(what: str, value: float, limit: float, text: str = "{:.4f}") -> Row:
    """A figure with a lower limit; `text` formats both."""
    verdict = "met" if value >= limit else "short"
    return Row(
        what,
        mcfast=text.format(value),
        target=f"≥ {text.format(limit)}",
        verdict=verdict,
    )


def duration(result: Result, entries: int | None = None) -> str:
    seconds = result["seconds"]
    if entries:
        return f"{seconds / entries * 1e9:.3g} ns a rating"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def _quality(result: Result) -> str:
    return ", ".join(
        measure.text.format(result[key])
        for key, measure in QUALITY.items()
        if key in result
    )
