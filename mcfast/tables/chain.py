"""Running a sampler on a design matrix, in the matrix's own units."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mcfast._progress import progress
from mcfast.tables.design import Layout, Settings
from mcfast.tables.factors import choose_scale
from mcfast.tables.limits import column_range, without_slips
from mcfast.tables.sampling import make_sampler
from mcfast.tables.scales import Scale, cell_sizes, magnitudes, symmetric_powers

_BURN_IN = 20  # steps; mice makes 5


class Chain:
    def __init__(
        self,
        matrix: np.ndarray,
        layout: Layout,
        bounds: np.ndarray | None,
        censored: np.ndarray,
        settings: Settings,
    ) -> None:
        """The `censored` gaps are drawn between their `bounds`."""
        self.settings, self.n_rows, (self.lowest, highest) = (
            settings,
            len(matrix),
            column_range(matrix),
        )
        self.columns = np.flatnonzero((self.lowest < highest) | censored.any(axis=0))
        self.sizes = magnitudes(matrix)[self.columns]
        self.layout, self.censored = (
            layout.select(self.columns),
            censored[:, self.columns],
        )
        self.table = (
            without_slips(matrix[:, self.columns] / self.sizes)
            if len(self.columns)
            else matrix[:, :0]
        )
        self.bounds = (
            None if bounds is None else bounds[:, :, self.columns] / self.sizes
        )

    def run(self, n: int, every: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """`n` pairs of matrices: one drawn, and the same with expected values in the
        censored cells.
        """
        if not len(self.columns):
            yield from (
                tuple(np.tile(self.lowest, (2, self.n_rows, 1))) for _ in range(n)
            )  # type: ignore[misc]
            return
        scale, table = self._scale(), self.table
        bounds = np.broadcast_to(
            np.array([-np.inf, np.inf])[:, None, None], (2, *table.shape)
        )
        if self.bounds is not None:
            bounds = np.where(
                self.censored,
                [scale.forward(side, table) for side in self.bounds],
                bounds,
            )
        sampler = make_sampler(
            scale.forward(table),
            self.layout,
            bounds,
            np.random.default_rng(self.settings.seed),
        )
        for count in progress(
            range(1 - _BURN_IN, n * every + 1), "Sampling", self.settings.verbose
        ):
            sampler.step()
            if count > 0 and count % every == 0:
                drawn = expected = self._unscaled(scale, sampler.state)
                # Under a power, the mean is that of the draws themselves.
                if self.censored.any():
                    expected = self._unscaled(
                        scale,
                        np.where(scale.powers == 1, sampler.expected, sampler.state),
                    )
                yield drawn, expected

    def _unscaled(self, scale: Scale, scaled: np.ndarray) -> np.ndarray:
        # Right for the constant columns.
        matrix = np.tile(self.lowest, (self.n_rows, 1))
        matrix[:, self.columns] = scale.values(self.table, scaled) * self.sizes
        return matrix

    def _scale(self) -> Scale:
        """Draws keep to the table's own scale, as its analysis will, unless uneven rows
        or censored columns forbid.
        """
        table, dummies = self.table, self.layout.dummies
        powers, by_row = np.ones(table.shape[1]), False
        if (sizes := cell_sizes(table)) is not None:
            chosen = choose_scale(table, self.layout, sizes, self.settings)
            powers, by_row = chosen.powers, chosen.by_row
        elif self.bounds is not None:
            powers = np.where(
                self.censored.any(axis=0), symmetric_powers(table, dummies), 1.0
            )
        if self.bounds is not None:
            powers[(self.censored & (self.bounds[1] <= 0)).any(axis=0)] = 1
        return Scale(table, powers, by_row, kept=dummies)
