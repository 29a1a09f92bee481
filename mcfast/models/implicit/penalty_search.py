"""How `ImplicitALS` chooses its penalty: it falls until held-out lists stop gaining,
and a few sweeps settle on it.

The settings were chosen on validation shares of seven data sets.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mcfast.solvers.loop import State, Sweep

_STALLED = 0.005  # a gain over two sweeps, as a share of the NDCG
# Factors trail a falling penalty, so one that stays fits as closely at this multiple.
_LAG = 1.25
_NEAR = 0.01  # to the best NDCG, as a share of it
_LEAST_SWEEPS, _MOST_SWEEPS, _SETTLED = 3, 10, 4e-3
_FIRM, _LIGHT = 1.3, 0.8


def judged(
    sweeps: Iterator[Sweep[State]], ndcg: Callable[[State], float], tol: float
) -> Iterator[Sweep[State]]:
    """The sweeps with their held-out NDCG. They have converged once that stalls."""
    ndcgs = [-1.0, -1.0]
    for sweep in sweeps:
        ndcgs.append(ndcg(sweep.state))
        has_stalled = sweep.may_stop and ndcgs[-1] - ndcgs[-3] < max(
            tol, _STALLED * ndcgs[-1]
        )
        yield replace(
            sweep,
            metrics=sweep.metrics | {"validation_ndcg": ndcgs[-1]},
            converged=has_stalled,
        )


def chosen(history: list[dict[str, float]], at_full_rank: bool) -> tuple[int, float]:
    """Return the place of the best of those sweeps, and the penalty to go on with.

    The top of the NDCG's curve is flat and noisy, so the penalty follows from where the
    curve first nears it. If it ends on a plateau at the full rank, that rank limits the
    fit, and the last penalty serves.
    """
    ndcgs, logs = np.array(
        [(row["validation_ndcg"], np.log(row["reg"])) for row in history]
    ).T
    best = int(ndcgs.argmax())
    near = (1 - _NEAR) * ndcgs[best]
    first = int(np.argmax(ndcgs >= near))
    around = slice(max(first - 1, 0), first + 1)
    chosen_log = np.interp(near, ndcgs[around], logs[around]) + np.log(_LAG)
    if at_full_rank:
        chosen_log = np.interp(ndcgs[-1], [near, ndcgs[best]], [chosen_log, logs[-1]])
    return best, float(np.exp(chosen_log))


def settling(
    sweeps_under: Callable[[Iterator[float]], Iterator[Sweep[State]]], reg: float
) -> Iterator[Sweep[State]]:
    """The sweeps on all counts. Factors that the search did not have take longest to
    settle.

    They settle under a firm penalty, which drops the weak ones. One sweep under a light
    one then frees the others.
    """
    penalties = [_FIRM * reg]
    sweeps = sweeps_under(iter(penalties))  # each sweep reads the next one as it starts
    for number, sweep in enumerate(sweeps, 1):
        yield replace(sweep, converged=False)
        if number >= _MOST_SWEEPS or (
            number >= _LEAST_SWEEPS and sweep.change < _SETTLED
        ):
            break
        penalties.append(_FIRM * reg)
    penalties.append(_LIGHT * reg)
    yield replace(next(sweeps), converged=True)
