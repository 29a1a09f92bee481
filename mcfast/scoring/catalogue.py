"""Items packed for the top-N kernel."""

from functools import cached_property

import numpy as np

from mcfast._checks import check_memory
from mcfast._kernels import threads, topn
from mcfast.data.sparse import SparseRows
from mcfast.linalg.panels import packed

# The kernel skips items by a bound on their scores, which rounding must never make too
# tight.
_BOUND_SLACK = 1.001
# Panels smaller than this stay in a core's own cache, and are read as quickly as their
# sketches.
_LEAST_SKETCHED_BYTES = 1 << 21
_PANELS_AT_A_TIME = 16  # so that their temporaries stay in the cache
_BYTES_A_PLACE = 40  # in a list, by the time that it is a row of a frame


def check_list_size(n_users: int, n: int) -> None:
    check_memory(
        _BYTES_A_PLACE * n_users * n, f"lists of {n:,} items for {n_users:,} users"
    )


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


class Catalogue:
    """The most promising items come first: lists then fill early, and few later items
    are worth scoring at all.
    """

    def __init__(
        self,
        factors: np.ndarray,
        biases: np.ndarray,
        likely_queries: np.ndarray,
        n_jobs: int | None = 1,
    ) -> None:
        norms = _norms(factors)
        sample = likely_queries[:: 1 + len(likely_queries) // 1000]
        promise = (
            biases
            + factors @ sample.mean(axis=0)
            + 0.5 * np.median(_norms(sample)) * norms
        )

        self.n_items = len(factors)
        self.panels, self.items = packed(
            factors, np.argsort(-promise, kind="stable"), n_jobs
        )
        self.largest_norms = _BOUND_SLACK * norms[self.items].reshape(
            len(self.panels), -1
        ).max(axis=1)
        self.biases, self.bounds = self._packed(biases)

    def _packed(self, biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the biases in the panels' order, and the bounds by which the kernel
        skips panels.
        """
        ordered = biases[self.items].astype(self.panels.dtype)
        ordered[self.n_items :] = -np.inf
        largest = ordered.reshape(len(self.panels), -1).max(axis=1)
        bounds = np.column_stack(
            [
                np.maximum(largest * _BOUND_SLACK, largest / _BOUND_SLACK),
                self.largest_norms,
            ]
        )
        return ordered, np.hstack([bounds, np.maximum.accumulate(bounds[::-1])[::-1]])

    @cached_property
    def _sketches(self) -> tuple[np.ndarray, np.ndarray]:
        """The panels rounded to bytes, with each one's unit and largest error, as the
        kernel takes them.
        """
        n_panels, rank, width = self.panels.shape
        codes = np.zeros((n_panels, rank + rank % 2, width), np.int8)
        scales = np.empty((n_panels, 2), self.panels.dtype)
        for start in range(0, n_panels, _PANELS_AT_A_TIME):
            part = slice(start, start + _PANELS_AT_A_TIME)
            largest = np.abs(self.panels[part]).max(axis=(1, 2))
            units = np.maximum(largest / 127, np.finfo(largest.dtype).tiny)
            exact = self.panels[part] / units[:, None, None]
            codes[part, :rank] = rounded = np.rint(exact)
            exact -= rounded
            errors = units * np.sqrt(np.einsum("ijk,ijk->ik", exact, exact).max(axis=1))
            scales[part] = np.column_stack(
                [units, errors + (_BOUND_SLACK - 1) * self.largest_norms[part]]
            )
        return codes, scales

    def search(
        self,
        queries: np.ndarray,
        n: int,
        seen: SparseRows | None = None,
        seen_rows: np.ndarray | None = None,
        biases: np.ndarray | None = None,
        n_jobs: int | None = -1,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (items, scores), each of shape (queries, n): the best by bias + query
        . factors, -1 for none.

        `queries` are padded rows. Each leaves out the items in its row of `seen`
        (`seen_rows`; -1 for no row). `biases` replace the items' own, and minus
        infinity among them rules an item out.
        """
        n = min(n, self.n_items)
        check_list_size(len(queries), n)
        best, scores = (
            np.empty((len(queries), n), np.int32),
            np.empty((len(queries), n), queries.dtype),
        )
        if best.size == 0:
            return best, scores
        if seen is None or seen_rows is None:
            seen_rows, pattern = (
                np.full(len(queries), -1, np.int32),
                (np.zeros(1, np.int64), np.zeros(0, np.int32)),
            )
        else:
            pattern = seen.indptr, seen.indices
        packed_biases, bounds = (
            (self.biases, self.bounds) if biases is None else self._packed(biases)
        )
        n_threads = threads(
            n_jobs, len(queries) * self.panels.size / 8 if len(queries) > 64 else 0
        )
        alone = len(queries) == 1 and self.panels.nbytes >= _LEAST_SKETCHED_BYTES
        sketches, sketch_scales = self._sketches if alone else (None, None)
        topn.search(
            queries,
            _norms(queries),
            seen_rows,
            *pattern,
            self.panels,
            packed_biases,
            self.items,
            bounds,
            scores,
            best,
            sketches,
            sketch_scales,
            n_threads,
        )
        return best, scores
