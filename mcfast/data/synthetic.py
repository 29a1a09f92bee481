"""Generated data: skewed star ratings, and sampled entries of a low-rank matrix."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import csr_array

_FEWEST_RATINGS = 20
_LARGEST_SHARE_RATED = 0.69


def skewed_ratings(
    n_users: int = 69_878,
    n_items: int = 10_677,
    n_ratings: int = 10_000_000,
    rank: int = 20,
    random_state: int = 0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Generate half-star ratings, in random order and with no pair repeated.

    Activity is heavy-tailed, from 20 ratings a user to 69% of the items, and popularity
    falls off steeply. A value is a user's and an item's bias, plus `rank` factors of
    falling strength, plus noise. The default shape and skew are those of MovieLens 10M.

    Parameters
    ----------
    n_users : int, default=69_878
    n_items : int, default=10_677
    n_ratings : int, default=10_000_000
        About how many to make.
    rank : int, default=20
        The number of true factors.
    random_state : int, default=0

    Returns
    -------
    users, items : int32 arrays
        Positions from 0.
    values : float32 array
        From 0.5 to 5.

    Examples
    --------
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> users, items, values = skewed_ratings(100, 200, 4000)
    >>> len(set(users)), float(values.max())
    (100, 5.0)
    """
    most = int(_LARGEST_SHARE_RATED * n_items)
    if not 0 < _FEWEST_RATINGS * n_users <= n_ratings < most * n_users:
        raise ValueError(
            f"n_ratings={n_ratings:,} does not suit {n_users:,} users and {n_items:,} "
            "items: each user rates at least "
            f"{_FEWEST_RATINGS} items, and the average user fewer than "
            f"{_LARGEST_SHARE_RATED:.0%} of them."
        )
    rng = np.random.default_rng(random_state)
    activity = rng.pareto(1.9, n_users)

    def degrees(scale: float) -> np.ndarray:
        return np.minimum(_FEWEST_RATINGS + (activity * scale).astype(np.int64), most)

    largest_scale = n_items
    while degrees(largest_scale).sum() < n_ratings:
        largest_scale *= 2
    counts = degrees(
        brentq(lambda scale: degrees(scale).sum() - n_ratings, 0, largest_scale)
    )
    place = rng.permutation(n_items) * (10_677 / n_items)
    rarity = ((place + 60) * np.exp(place / 2600)).astype(np.float32)

    def rated_items(count: int) -> np.ndarray:
        # The smallest exponential draws are a weighted sample without replacement.
        return np.argpartition(
            rng.standard_exponential(n_items, np.float32) * rarity, count
        )[:count].astype(np.int32)

    users = np.repeat(np.arange(n_users, dtype=np.int32), counts)
    items = np.concatenate([rated_items(count) for count in counts])

    values = rng.normal(3.55, 0.75, len(users))
    values += rng.normal(0, 0.40, n_users)[users]
    values += rng.normal(0, 0.45, n_items)[items]
    spectrum = np.arange(1, rank + 1) ** -0.7
    for strength in 0.55 * spectrum / np.linalg.norm(spectrum):
        values += (
            rng.normal(0, strength, n_users)[users] * rng.normal(0, 1, n_items)[items]
        )
    stars = np.clip(np.round(2 * values) / 2, 0.5, 5).astype(np.float32)

    order = rng.permutation(len(users))
    return users[order], items[order], stars[order]


@dataclass(frozen=True, eq=False)
class LowRankSample:
    """Some entries of a known matrix, as `low_rank_sample` gives them.

    Attributes
    ----------
    observed : csr_array of shape (m, n)
        The sampled entries, with any noise.
    left, right : arrays of shapes (m, rank) and (n, rank)
        The whole true matrix is `left @ right.T`.
    """

    observed: csr_array
    left: np.ndarray
    right: np.ndarray

    def relative_error(self, left: np.ndarray, right: np.ndarray) -> float:
        """The Frobenius distance from `left @ right.T` to the whole true matrix, over
        that matrix's norm.

        Parameters
        ----------
        left, right : arrays of shapes (m, k) and (n, k)
            Estimated factors, of any rank.

        Returns
        -------
        float
        """
        difference = _product_norm(
            np.hstack([left, -self.left]), np.hstack([right, self.right])
        )
        return difference / _product_norm(self.left, self.right)


def low_rank_sample(
    shape: tuple[int, int],
    rank: int,
    *,
    oversampling: float | None = None,
    density: float | None = None,
    condition: float | None = None,
    noise: float = 0.0,
    random_state: int = 0,
) -> LowRankSample:
    """Sample a random m x n matrix of the given rank, in memory that follows the
    entries and not m x n.

    Parameters
    ----------
    shape : (int, int)
        m and n.
    rank : int
    oversampling, density : float, default=None
        Give one: the number of entries over the rank (m + n - rank) degrees of freedom,
        or over m n. Cells are drawn uniformly. A row or column with fewer than `rank`
        entries could not be recovered, so it is topped up with entries taken from those
        that can spare them; only close to an oversampling of 1 does the total grow.
    condition : float, default=None
        The ratio of the largest singular value to the smallest, with the others spaced
        geometrically between them. By default both factors are standard normal. Either
        way the entries have a mean square of about `rank`.
    noise : float, default=0.0
        The standard deviation of the Gaussian noise on the observed entries, over the
        entries' root mean square.
    random_state : int, default=0

    Returns
    -------
    LowRankSample

    Examples
    --------
    >>> from mcfast.data.synthetic import low_rank_sample
    >>> sample = low_rank_sample((50, 40), 2, density=0.3)
    >>> (
    ...     sample.observed.nnz,
    ...     round(sample.relative_error(sample.left / 2, sample.right), 6),
    ... )
    (600, 0.5)
    """
    m, n = map(int, shape)
    if not 1 <= rank <= min(m, n):
        raise ValueError(
            f"rank must be between 1 and {min(m, n)} for a {m} x {n} matrix, not "
            f"{rank}."
        )
    if condition is not None and not (
        1 <= condition < math.inf and (rank > 1 or condition == 1)
    ):
        raise ValueError(
            "condition must be finite and at least 1, and exactly 1 at rank 1, not "
            f"{condition}."
        )
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise must be finite and not negative, not {noise}.")
    count = _entry_count(m, n, rank, oversampling, density)

    rng = np.random.default_rng(random_state)
    left, right = rng.standard_normal((m, rank)), rng.standard_normal((n, rank))
    if condition is not None:
        spectrum = np.geomspace(condition, 1, rank)
        spectrum *= math.sqrt(m * n * rank) / np.linalg.norm(spectrum)
        left, right = np.linalg.qr(left).Q * spectrum, np.linalg.qr(right).Q

    rows, columns = np.divmod(_uniform_cells(m * n, count, rng), n)
    rows, columns = _top_up(rows, columns, (m, n), rank, rng)
    columns, rows = _top_up(columns, rows, (n, m), rank, rng)
    rows, columns = _trim(rows, columns, count, rank, rng)

    values = np.zeros(len(rows))
    for left_factor, right_factor in zip(left.T.copy(), right.T.copy(), strict=True):
        values += left_factor[rows] * right_factor[columns]
    if noise:
        values += rng.normal(0, noise * math.sqrt(np.mean(values**2)), len(values))
    return LowRankSample(
        csr_array((values, (rows, columns)), shape=(m, n)), left, right
    )


def _entry_count(
    m: int, n: int, rank: int, oversampling: float | None, density: float | None
) -> int:
    if oversampling is not None and density is None:
        wanted = oversampling * rank * (m + n - rank)
    elif density is not None and oversampling is None:
        wanted = density * m * n
    else:
        raise ValueError("Give exactly one of oversampling and density.")
    if not rank * max(m, n) <= wanted <= m * n:
        raise ValueError(
            f"That asks for {wanted:,.0f} entries. A {m} x {n} matrix has {m * n:,}, "
            "and needs at least "
            f"{rank * max(m, n):,} to give every row and column {rank}."
        )
    return round(wanted)


def _uniform_cells(n_cells: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` distinct numbers below `n_cells`, sorted. `rng.choice` would list all the
    cells past a density of 5%.
    """
    # Geometric gaps pick each cell independently. Aim a little high, then drop the
    # surplus at random.
    margin = 6 * math.isqrt(count) + 10
    while True:
        cells = (
            np.cumsum(
                rng.geometric(min(1, (count + margin) / n_cells), count + 3 * margin)
            )
            - 1
        )
        reached_end, cells = cells[-1] >= n_cells, cells[cells < n_cells]
        if reached_end and len(cells) >= count:
            return np.delete(
                cells, rng.choice(len(cells), len(cells) - count, replace=False)
            )


def _top_up(
    rows: np.ndarray,
    columns: np.ndarray,
    shape: tuple[int, int],
    least: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Add random cells to each row that has fewer than `least`."""
    pattern = csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)
    all_rows, all_columns = [rows], [columns]
    for row in np.flatnonzero(np.diff(pattern.indptr) < least):
        held = pattern.indices[pattern.indptr[row] : pattern.indptr[row + 1]]
        drawn = rng.choice(shape[1], least, replace=False)
        all_columns.append(drawn[~np.isin(drawn, held)][: least - len(held)])
        all_rows.append(np.full(least - len(held), row))
    return np.concatenate(all_rows), np.concatenate(all_columns)


def _trim(
    rows: np.ndarray,
    columns: np.ndarray,
    count: int,
    least: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Drop random cells until `count` are left, or until none can go without leaving a
    row or column under `least`.
    """
    surplus = len(rows) - count
    if surplus == 0:
        return rows, columns
    in_row, in_column = np.bincount(rows), np.bincount(columns)
    kept = np.ones(len(rows), bool)
    for cell in rng.permutation(len(rows)):
        if in_row[rows[cell]] > least and in_column[columns[cell]] > least:
            in_row[rows[cell]] -= 1
            in_column[columns[cell]] -= 1
            kept[cell] = False
            surplus -= 1
            if surplus == 0:
                break
    return rows[kept], columns[kept]


def _product_norm(left: np.ndarray, right: np.ndarray) -> float:
    """The Frobenius norm of `left @ right.T`. QR keeps the small differences that Gram
    matrices would round away.
    """
    return float(np.linalg.norm(np.linalg.qr(left).R @ np.linalg.qr(right).R.T))
