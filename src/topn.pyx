"""Each query's best items, without ever holding all scores: a tile of them is scored
and filtered in registers.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t

from basics cimport Scratch, allocate, index_address, lowest_bit, own_scratch
from vectors cimport (
    LANES, LINE, TILE_ROWS, dot, lanes_above, load, load_bytes, multiply_tile, real,
    splat, store, vec,
)

cdef enum:
    # Queries that pass over the items together; each has one bit in an item's `seen`
    # mark.
    BLOCK = 64
    STRIDE = 8  # panels between checks of whether a block is finished


cdef struct Search:
    const real* queries
    const real* query_norms
    int64_t width
    int64_t rank
    const int32_t* seen_rows
    const int64_t* seen_indptr
    const int32_t* seen_items
    const real* panels
    const real* biases
    const int32_t* items
    const real* bounds
    int64_t n_panels
    int64_t n
    real* scores
    int32_t* best
    const int8_t* sketches  # or NULL
    const real* sketch_scales


def search(
    const real[:, ::1] queries, const real[::1] query_norms,
    const int32_t[::1] seen_rows, const int64_t[::1] seen_indptr,
    const int32_t[::1] seen_items, const real[:, :, ::1] panels, const real[::1] biases,
    const int32_t[::1] items, const real[:, ::1] bounds, real[:, ::1] scores,
    int32_t[:, ::1] best, const int8_t[:, :, ::1] sketches,
    const real[:, ::1] sketch_scales, int n_threads,
):
    """Fill each row of `best` and `scores` with a query's best items, best first; -1
    where there are too few.

    The items come in `panels` of shape (rank, two cache lines), with their `biases` and
    their numbers (`items`) in the same order; a bias of minus infinity rules an item
    out. `bounds` holds each panel's largest bias and largest norm, and then the same
    over it and all later panels. Query q skips the items of row seen_rows[q] of the
    `seen` pattern, unless that is -1. Ties go to the earlier item.

    `sketches`, if not None, are the panels rounded to bytes, with the rank made even.
    `sketch_scales` holds each one's unit, and the largest norm of an item's rounding
    error. They change no result, and save a lone query memory traffic.
    """
    cdef int64_t n_queries = queries.shape[0], block
    cdef Search job = Search(
        &queries[0, 0], &query_norms[0], queries.shape[1], panels.shape[1],
        &seen_rows[0], &seen_indptr[0], index_address(seen_items), &panels[0, 0, 0],
        &biases[0], &items[0], &bounds[0, 0], panels.shape[0], best.shape[1],
        &scores[0, 0], &best[0, 0], NULL, NULL,
    )
    if sketches is not None:
        job.sketches, job.sketch_scales = &sketches[0, 0, 0], &sketch_scales[0, 0]
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(uint64_t) * items.shape[0])
    cdef double started = perf_counter()
    for block in prange(
        (n_queries + BLOCK - 1) // BLOCK, nogil=True, num_threads=n_threads,
        schedule="dynamic",
    ):
        search_block(
            &job, block * BLOCK, min(n_queries, (block + 1) * BLOCK),
            <uint64_t*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void search_block(
    const Search* job, int64_t first, int64_t last, uint64_t* seen
) noexcept nogil:
    cdef real floors[BLOCK]  # the score that each query's next item has to beat
    cdef int64_t query, panel, k
    for query in range(first, last):
        toggle_seen(job, query, seen)
        floors[query - first] = -INFINITY
    for k in range(first * job.n, last * job.n):
        job.scores[k], job.best[k] = -INFINITY, -1

    for panel in range(job.n_panels):
        if (
            panel % STRIDE == 0
            and not within_reach(
                last - first, job, first, job.bounds + 4 * panel + 2, floors
            )
        ):
            break
        query = first
        while query + TILE_ROWS <= last:
            search_tile(TILE_ROWS, job, query, panel, floors + (query - first), seen)
            query += TILE_ROWS
        while query < last:
            search_tile(1, job, query, panel, floors + (query - first), seen)
            query += 1

    for query in range(first, last):
        toggle_seen(job, query, seen)
        sort_heap(job.scores + query * job.n, job.best + query * job.n, job.n)
    for k in range(first * job.n, last * job.n):
        if job.best[k] >= 0:
            job.best[k] = job.items[job.best[k]]


cdef void toggle_seen(const Search* job, int64_t query, uint64_t* seen) noexcept nogil:
    cdef int64_t k, row = job.seen_rows[query]
    if row >= 0:
        for k in range(job.seen_indptr[row], job.seen_indptr[row + 1]):
            seen[job.seen_items[k]] ^= 1ULL << (query % BLOCK)


cdef inline bint within_reach(
    int64_t n_queries, const Search* job, int64_t first, const real* bound,
    const real* floors,
) noexcept nogil:
    """Whether items of at most this bias and norm may beat any of the floors, by Cauchy
    and Schwarz.
    """
    cdef int64_t r
    cdef bint reaches = False
    for r in range(n_queries):
        reaches |= bound[0] + job.query_norms[first + r] * bound[1] > floors[r]
    return reaches


cdef inline void search_tile(
    int n_queries, const Search* job, int64_t first, int64_t panel, real* floors,
    const uint64_t* seen,
) noexcept nogil:
    cdef vec sums[16]
    cdef real tile[16 * 16]
    cdef unsigned above[16]
    cdef unsigned any_above
    cdef int r, v
    cdef int64_t part, place
    if not within_reach(n_queries, job, first, job.bounds + 4 * panel, floors):
        return
    if (
        n_queries == 1
        and job.sketches
        and not sketch_reaches(job, first, panel, floors[0])
    ):
        return
    for part in range(LINE // LANES):
        place = 2 * (panel * LINE + part * LANES)
        for r in range(n_queries):
            for v in range(2):
                sums[2 * r + v] = load(job.biases + place + v * LANES)
        multiply_tile(
            n_queries, 2, job.queries + first * job.width, job.width, 1,
            job.panels + 2 * (panel * job.rank * LINE + part * LANES), 2 * LINE,
            job.rank, sums,
        )
        any_above = 0
        for r in range(n_queries):
            above[r] = (
                lanes_above(sums[2 * r], splat(floors[r])) | lanes_above(
                    sums[2 * r + 1], splat(floors[r])
                ) << LANES
            )
            any_above |= above[r]
        if any_above:
            for v in range(2 * n_queries):
                store(tile + v * LANES, sums[v])
            for r in range(n_queries):
                if above[r]:
                    floors[r] = admit(
                        job, first + r, place, tile + 2 * r * LANES, above[r], seen
                    )


cdef bint sketch_reaches(
    const Search* job, int64_t query, int64_t panel, real floor
) noexcept nogil:
    """Whether an item of the panel may beat the floor, judged by its sketch."""
    # Of even and of odd factors, so that more additions are under way at once.
    cdef vec sums[4]
    cdef int64_t n_pairs = (job.rank + 1) // 2, part, k
    cdef int v
    cdef const int8_t* codes
    cdef const real* x = job.queries + query * job.width
    cdef vec unit = splat(job.sketch_scales[2 * panel])
    cdef real lowest = (
        floor
        - <real>(1e-4 * fabs(floor))
        - job.query_norms[query] * job.sketch_scales[2 * panel + 1]
    )
    cdef unsigned above = 0
    for part in range(LINE // LANES):
        codes = job.sketches + 4 * panel * n_pairs * LINE + 2 * part * LANES
        for v in range(4):
            sums[v] = splat(0)
        for k in range(n_pairs):
            for v in range(4):
                sums[v] += (
                    splat(x[2 * k + v // 2])
                    * load_bytes(codes + (v // 2) * 2 * LINE + (v % 2) * LANES)
                )
            codes += 4 * LINE
        for v in range(2):
            sums[v] = (
                load(job.biases + 2 * (panel * LINE + part * LANES) + v * LANES)
                + unit * (sums[v] + sums[2 + v])
            )
            above |= lanes_above(sums[v], splat(lowest))
    return above != 0


cdef real admit(
    const Search* job, int64_t query, int64_t place, const real* candidates,
    unsigned lanes, const uint64_t* seen,
) noexcept nogil:
    """Put the unseen candidates marked in `lanes` into the query's heap, and return its
    new floor.
    """
    cdef real* scores = job.scores + query * job.n
    cdef int lane
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        if (
            candidates[lane] > scores[0]
            and not (seen[job.items[place + lane]] >> (query % BLOCK)) & 1
        ):
            replace_worst(
                scores, job.best + query * job.n, job.n, candidates[lane],
                <int32_t>(place + lane),
            )
    return scores[0]


cdef inline bint is_worse(
    real score, int32_t place, real other_score, int32_t other_place
) noexcept nogil:
    return (score < other_score) | ((score == other_score) & (place > other_place))


cdef inline void replace_worst(
    real* scores, int32_t* places, int64_t n, real score, int32_t place
) noexcept nogil:
    """In a heap with the worst entry on top."""
    cdef int64_t parent = 0, child = 1
    while child < n:
        if child + 1 < n:
            child += is_worse(
                scores[child + 1], places[child + 1], scores[child], places[child]
            )
        if not is_worse(scores[child], places[child], score, place):
            break
        scores[parent], places[parent] = scores[child], places[child]
        parent, child = child, 2 * child + 1
    scores[parent], places[parent] = score, place


cdef void sort_heap(real* scores, int32_t* places, int64_t n) noexcept nogil:
    cdef int64_t end
    cdef real worst_score
    cdef int32_t worst_place
    for end in range(n - 1, 0, -1):
        worst_score, worst_place = scores[0], places[0]
        replace_worst(scores, places, end, scores[end], places[end])
        scores[end], places[end] = worst_score, worst_place


def diversify(
    const real[:, ::1] gains, const int32_t[:, ::1] candidates,
    const real[:, ::1] directions, double penalty, int32_t[:, ::1] chosen,
    int n_threads,
):
    """Fill each row of `chosen` with places in that row of `candidates` (where -1 is
    none), one after the other.

    The next is the one with the most gain, less `penalty` times its largest cosine with
    those before it. `directions` holds each item's padded unit vector.
    """
    cdef int64_t row
    cdef int64_t n_candidates = candidates.shape[1]
    cdef int64_t width = directions.shape[1]
    cdef int64_t step, k, best
    cdef real* worth
    cdef real lowered
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * n_candidates)
    cdef double started = perf_counter()
    for row in prange(
        candidates.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        worth = <real*>own_scratch(&scratch)
        # As if the cosine were -1, so that the first real one replaces it.
        for k in range(n_candidates):
            worth[k] = (
                gains[row, k] + <real>penalty if candidates[row, k] >= 0 else -INFINITY
            )
        for step in range(chosen.shape[1]):
            best = 0
            for k in range(n_candidates):
                if worth[k] > worth[best]:
                    best = k
            if worth[best] == -INFINITY:
                chosen[row, step] = -1
                continue
            chosen[row, step] = <int32_t>best
            worth[best] = -INFINITY
            for k in range(n_candidates):
                if worth[k] > -INFINITY:
                    lowered = (
                        gains[row, k]
                        - <real>penalty
                        * dot(
                            &directions[candidates[row, k], 0],
                            &directions[candidates[row, best], 0], width,
                        )
                    )
                    worth[k] = min(worth[k], lowered)
    return perf_counter() - started
