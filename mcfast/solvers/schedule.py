"""A penalty that falls from sweep to sweep, so that stopping early also chooses the
penalty.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple


class FallingPenalty(NamedTuple):
    """The penalties are shares of the `edge`, at which pure noise would just be fitted
    with zero factors.
    """

    first: float
    decay: float
    first_stop: float  # the fit may not stop at a larger share
    usual: float  # for a fit with nothing held out
    least: float = 1e-5

    def penalties(
        self, reg: float | str, edge: float, validated: bool
    ) -> Iterator[tuple[float, bool]]:
        """Each sweep's penalty, and whether the fit may stop there. A `reg` that is a
        number stays as it is.
        """
        if not (isinstance(reg, str) and validated):
            return itertools.repeat(
                (self.usual * edge if isinstance(reg, str) else float(reg), True)
            )
        shares = (
            max(self.first * self.decay**sweep, self.least)
            for sweep in itertools.count()
        )
        return ((share * edge, share <= self.first_stop) for share in shares)
