"""`Draws`: the list of drawn tables, with a record of how they were drawn."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mcfast.tables.draws.chains import WARM_SWEEPS, r_hat
from mcfast.tables.draws.equations.base import Equation
from mcfast.tables.draws.equations.compatible import CompatibleEquation
from mcfast.tables.draws.sampler import Stage
from mcfast.tables.job import Job
from mcfast.tables.settings import Settings


class Draws(list):
    """A list of drawn tables, which also tells what was done.

    Attributes
    ----------
    structure : Structure
        What the table was taken for, as `describe` shows it.
    methods : DataFrame
        For each column with gaps that were drawn: their number, the `method`, its
        `predictors`, and `r_hat`. That is Gelman and Rubin's statistic for the mean of
        the draws, and is near 1 where the chains agree.
    traces : DataFrame
        That mean after each sweep of each chain, with a column for each of those.
    """

    def __init__(
        self,
        tables: Iterable[Any],
        job: Job,
        stages: list[Stage],
        deltas: dict[Any, float],
    ) -> None:
        super().__init__(tables)
        self.structure = job.structure
        self._deltas = deltas
        self._informative = bool(deltas or job.censored.any())
        self._independent = [stage.run.independent for stage in stages]
        rows: dict[int, tuple[str, str, float]] = {}
        traces: dict[Any, pd.Series] = {}
        for stage in stages:
            positions = job.encoding.owners[stage.columns]
            names = [str(job.structure.names[k]) for k in positions]
            run = stage.run
            settled = r_hat(run.traces[:, WARM_SWEEPS:])
            for k, equation in enumerate(run.equations):
                first = equation.variable.columns.start
                predictors = _predictor_names(equation, stage, names)
                if stage.by_columns:
                    # Time runs along the columns, so the equation draws all of them.
                    predictors = "the other rows, and the times around"
                for position in job.encoding.owners[stage.drawn_by(first)]:
                    rows.setdefault(position, (equation.method, predictors, settled[k]))
                traces.setdefault(
                    job.structure.names[positions[first]],
                    pd.DataFrame(run.traces[..., k]).stack(),
                )
            for identity in stage.system.problem.identities:
                sources = ", ".join(names[k] for k in identity.sources)
                rows[positions[identity.column]] = (
                    f"computed as {identity.formula} its predictors",
                    sources,
                    np.nan,
                )
        gappy = np.unique(job.encoding.owners[job.gaps.any(axis=0)])
        copied = ("copied from its constant value", "", np.nan)
        self.methods = pd.DataFrame(
            [(job.structure.gaps[k], *rows.get(k, copied)) for k in gappy],
            job.table.names[gappy],
            ["gaps", "method", "predictors", "r_hat"],
        )
        self.traces = (
            pd.DataFrame(traces).rename_axis(["chain", "sweep"])
            if traces
            else pd.DataFrame()
        )

    def summary(self) -> str:
        """Return what was done, in sentences from which to write a paper's methods.

        Returns
        -------
        str
            A paragraph, and then a line for each column.
        """
        if not self._independent:
            return "The table had no gaps to draw."
        chains = (
            f"{Settings.n_chains} chains ran for {Settings.burn_in} sweeps, and then "
            f"gave a table after every {Settings.thinning} more."
        )
        if any(self._independent):
            chains = (
                "Each table came from its own chain of "
                f"{Settings.burn_in + Settings.thinning} sweeps."
            )
        beyond = ", but for the given bounds or shifts" * self._informative
        sentences = [
            (
                f"{len(self)} tables were drawn by chained equations, assuming that "
                f"values are missing at random{beyond}."
            ),
            "Each equation was refitted for each draw by the Bayesian bootstrap.",
            chains,
        ]
        if self.methods["r_hat"].notna().any():
            sentences.append(
                f"The largest R-hat was {self.methods['r_hat'].max():.2f}, for "
                f"{self.methods['r_hat'].idxmax()}."
            )
        sentences += [
            f"The draws of {name} were shifted by {delta:g}."
            for name, delta in self._deltas.items()
        ]
        lines = [textwrap.fill(" ".join(sentences), 88), *self.structure.summary()]
        for name, (gaps, method, predictors, _) in zip(
            self.methods.index, self.methods.to_numpy(), strict=True
        ):
            line = (
                f"{name} ({gaps:,} {'gap' if gaps == 1 else 'gaps'}): {method}"
                + f"; predictors: {predictors}" * bool(predictors)
            )
            lines.append(textwrap.fill(line, 88, subsequent_indent="    "))
        return "\n".join(lines)


def _predictor_names(equation: Equation, stage: Stage, names: list[str]) -> str:
    predictors = stage.system.predictors

    def name(feature: int) -> str:
        if predictors.sources[feature] < 0:
            return "time"
        own = names[predictors.sources[feature]]
        if feature in predictors.means:
            return f"the group's mean {own}"
        return f"neighbouring {own}" if feature in predictors.neighbours else own

    terms = [name(feature) for feature in np.sort(equation.terms.linear[1:])]
    terms += [
        " x ".join(name(feature) for feature in sorted(product) if feature)
        for product in equation.terms.linear[equation.terms.products]
    ]
    if isinstance(equation, CompatibleEquation):
        terms.append(f"the outcome {names[equation.outcome.variable.columns.start]}")
    return ", ".join(dict.fromkeys(terms))
