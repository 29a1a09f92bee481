"""The product of two sparse matrices, a row at a time, of which only the largest or
some chosen cells are kept.

With an item's users as the query and the users' items as the matrix, the largest cells
are the item's neighbours. With a history as the query and an item-item matrix, they are
the user's list.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t

from basics cimport (
    Scratch, allocate, index_address, lowest_bit, own_scratch, prefetch, scramble,
)
from selection cimport column_of, key_of, score_of, select_largest, sort_descending
from vectors cimport (
    LANES, LINE, address, clear, lanes_above, load, load_bytes, real, splat, store, vec,
)

cdef enum:
    BLOCK = 16  # queries that a thread takes at a time
    GROUP = 8  # dense rows that are added in one pass over the sums
    STRETCH = 512  # entries of a row that are looked through at a time


cdef struct Rows:
    const int64_t* indptr
    const int32_t* indices
    const real* values  # or NULL for ones


cdef struct Search:
    Rows queries
    Rows matrix
    int64_t n_columns
    int64_t longest
    const int32_t* dense_places  # or NULL
    const int8_t* dense_rows
    const real* scales
    const int32_t* seen_rows
    Rows seen
    const int32_t* fillers
    int64_t n_fillers
    int64_t n
    int32_t* best
    real* scores
    real* products  # or NULL


cdef inline Rows rows_of(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values
) noexcept:
    return Rows(&indptr[0], index_address(indices), address(values))


def largest(
    const int64_t[::1] query_indptr, const int32_t[::1] query_indices,
    const real[::1] query_values, const int64_t[::1] indptr, const int32_t[::1] indices,
    const real[::1] values, int64_t longest, const int32_t[::1] dense_places,
    const int8_t[:, ::1] dense_rows, const real[::1] scales,
    const int32_t[::1] seen_rows, const int64_t[::1] seen_indptr,
    const int32_t[::1] seen_columns, const int32_t[::1] fillers, int32_t[:, ::1] best,
    real[:, ::1] scores, real[:, ::1] products, int n_threads,
):
    """Fill each row of `best` and `scores` with the largest positive cells of queries @
    matrix * scales, best first.

    Query q skips the columns in row seen_rows[q] of the `seen` pattern, unless that is
    -1. A list that is too short goes on with the `fillers` whose scale is positive, at
    a score of 0, and then with -1. Ties go to the first column.

    `values` may be None for ones. `scales` is padded with zeros to whole cache lines. A
    row of the matrix with more than `longest` entries is thinned to every k-th, which
    then counts k times. A row whose `dense_places` is not -1 is read from there in
    `dense_rows` instead. `products`, if not None, gets all of queries @ matrix.
    """
    cdef int64_t n_queries = best.shape[0], n_columns = scales.shape[0], block, query
    cdef Search job = Search(
        rows_of(query_indptr, query_indices, query_values),
        rows_of(indptr, indices, values), n_columns, longest, NULL, NULL, &scales[0],
        &seen_rows[0], rows_of(seen_indptr, seen_columns, None), index_address(fillers),
        fillers.shape[0], best.shape[1], &best[0, 0], &scores[0, 0], NULL,
    )
    if dense_places is not None:
        job.dense_places, job.dense_rows = &dense_places[0], &dense_rows[0, 0]
    if products is not None:
        job.products = &products[0, 0]
    cdef Scratch sums, keys
    _sums_owner = allocate(&sums, n_threads, sizeof(real) * n_columns)
    _keys_owner = allocate(
        &keys, n_threads, sizeof(uint64_t) * (room_for(job.n) + LINE)
    )
    cdef double started = perf_counter()
    for block in prange(
        (n_queries + BLOCK - 1) // BLOCK, nogil=True, num_threads=n_threads,
        schedule="dynamic",
    ):
        for query in range(block * BLOCK, min(n_queries, (block + 1) * BLOCK)):
            search(
                &job, query, <real*>own_scratch(&sums), <uint64_t*>own_scratch(&keys)
            )
    return perf_counter() - started


cdef inline int64_t room_for(int64_t n) noexcept nogil:
    """How many keys may pile up before all but the best `n` are dropped."""
    return 3 * n + 64


cdef void search(
    const Search* job, int64_t query, real* sums, uint64_t* keys
) noexcept nogil:
    """`sums` holds zeros, before and after."""
    cdef int32_t* best = job.best + query * job.n
    cdef real* scores = job.scores + query * job.n
    cdef int64_t k, count, work = accumulate(job, query, sums)
    if job.products != NULL:
        for k in range(job.n_columns):
            job.products[query * job.n_columns + k] = sums[k]
    mark_seen(job, query, sums, 0)
    count = (
        collect_touched(job, query, sums, keys)
        if 4 * work < job.n_columns
        else collect_all(job, sums, keys)
    )
    if count > job.n:
        select_largest(keys, count, job.n)
        count = job.n
    sort_descending(keys, count)
    for k in range(job.n):
        best[k] = (column_of(keys[k]) if k < count else -1)
        scores[k] = (score_of(keys[k]) if k < count else 0)
    if count < job.n and job.n_fillers:
        fill(job, query, sums, best, count)


cdef inline void prefetch_ahead(
    const Rows* queries, const Rows* matrix, int64_t k, int64_t end
) noexcept nogil:
    """The rows that a query names lie anywhere in memory: ask for the next
    ones early.
    """
    cdef int64_t start, line, length
    if k + 6 < end:
        prefetch(matrix.indptr + queries.indices[k + 6])
    if k + 2 < end:
        start = matrix.indptr[queries.indices[k + 2]]
        length = matrix.indptr[queries.indices[k + 2] + 1] - start
        for line in range(min(length // 16 + 1, 12)):
            prefetch(matrix.indices + start + 16 * line)
            if matrix.values != NULL:
                prefetch(matrix.values + start + LINE * line)


cdef int64_t accumulate(const Search* job, int64_t query, real* sums) noexcept nogil:
    """Add the query's row of the product to `sums`, and return how many entries its
    rows of the matrix have.
    """
    cdef const int8_t* group[GROUP]
    cdef real multiples[GROUP]
    cdef const int32_t* columns
    cdef const real* values
    cdef int64_t k, j, row, length, step, first, work = 0, n_grouped = 0
    cdef int64_t start = job.queries.indptr[query], end = job.queries.indptr[query + 1]
    cdef real weight
    # From the query's entries and not its number, so that its batch makes no
    # difference.
    cdef uint64_t seed = 0
    for k in range(start, end):
        seed += job.queries.indices[k]
    for k in range(start, end):
        prefetch_ahead(&job.queries, &job.matrix, k, end)
        row, weight = job.queries.indices[k], job.queries.values[k]
        columns = job.matrix.indices + job.matrix.indptr[row]
        values = (
            job.matrix.values + job.matrix.indptr[row]
            if job.matrix.values != NULL
            else NULL
        )
        length = job.matrix.indptr[row + 1] - job.matrix.indptr[row]
        work += length
        if job.dense_places != NULL and job.dense_places[row] >= 0:
            group[n_grouped] = job.dense_rows + job.dense_places[row] * job.n_columns
            multiples[n_grouped] = weight
            n_grouped += 1
            if n_grouped == GROUP:
                add_dense_rows(GROUP, group, multiples, sums, job.n_columns)
                n_grouped = 0
        elif length > job.longest:
            step = (length + job.longest - 1) // job.longest
            first = scramble(scramble(row) + seed) % step
            for j in range((length - first + step - 1) // step):
                sums[columns[first + j * step]] += (
                    step * weight * (values[first + j * step] if values else <real>1)
                )
        elif values == NULL:
            for j in range(length // 4):
                sums[columns[4 * j]] += weight
                sums[columns[4 * j + 1]] += weight
                sums[columns[4 * j + 2]] += weight
                sums[columns[4 * j + 3]] += weight
            for j in range(length // 4 * 4, length):
                sums[columns[j]] += weight
        else:
            for j in range(length):
                sums[columns[j]] += weight * values[j]
    if n_grouped:
        add_dense_rows(n_grouped, group, multiples, sums, job.n_columns)
    return work


cdef inline void add_dense_rows(
    int n_rows, const int8_t** rows, const real* multiples, real* sums, int64_t width
) noexcept nogil:
    cdef int64_t k
    cdef int r
    cdef vec added
    for k in range(width // LANES):
        added = load(sums + k * LANES)
        for r in range(n_rows):
            added = added + multiples[r] * load_bytes(rows[r] + k * LANES)
        store(sums + k * LANES, added)


cdef inline void mark_seen(
    const Search* job, int64_t query, real* sums, real mark
) noexcept nogil:
    cdef int64_t k, row = job.seen_rows[query]
    if row >= 0:
        for k in range(job.seen.indptr[row], job.seen.indptr[row + 1]):
            sums[job.seen.indices[k]] = mark


cdef int64_t collect_touched(
    const Search* job, int64_t query, real* sums, uint64_t* keys
) noexcept nogil:
    """Move the best sums into `keys` and clear them all, by walking the query's rows
    again. Returns how many.
    """
    cdef int64_t k, j, row, count = 0, room = room_for(job.n)
    cdef int32_t column
    cdef float score, floor = 0
    cdef const int32_t* columns = job.matrix.indices
    cdef const real* scales = job.scales
    for k in range(job.queries.indptr[query], job.queries.indptr[query + 1]):
        row = job.queries.indices[k]
        for j in range(job.matrix.indptr[row], job.matrix.indptr[row + 1]):
            column = columns[j]
            score = sums[column] * scales[column]
            sums[column] = 0
            keys[count] = key_of(score, column)
            count += (score >= floor) & (score > 0)
            if count == room:
                select_largest(keys, count, job.n)
                count, floor = job.n, score_of(keys[job.n - 1])
    return count


cdef int64_t collect_all(const Search* job, real* sums, uint64_t* keys) noexcept nogil:
    """The same, by a scan of all the columns."""
    cdef int64_t line, part, column, count = 0, room = room_for(job.n)
    cdef real floor = 0
    cdef unsigned lanes
    cdef const real* scales = job.scales
    for line in range(job.n_columns // LINE):
        lanes = 0
        for part in range(LINE // LANES):
            column = line * LINE + part * LANES
            lanes |= (
                lanes_above(
                    load(sums + column) * load(scales + column), splat(floor)
                ) << part
                * LANES
            )
        while lanes:
            column = line * LINE + lowest_bit(lanes)
            lanes &= lanes - 1
            keys[count] = key_of(sums[column] * scales[column], column)
            count += 1
        clear(sums + line * LINE, LINE)
        if count >= room:
            select_largest(keys, count, job.n)
            count, floor = job.n, score_of(keys[job.n - 1])
    return count


cdef void fill(
    const Search* job, int64_t query, real* taken, int32_t* best, int64_t count
) noexcept nogil:
    """Lengthen a list of `count` with fillers. `taken` holds zeros, before
    and after.
    """
    cdef int64_t k
    mark_seen(job, query, taken, 1)
    for k in range(count):
        taken[best[k]] = 1
    for k in range(job.n_fillers):
        if count == job.n:
            break
        best[count] = job.fillers[k]
        count += taken[job.fillers[k]] == 0 and job.scales[job.fillers[k]] > 0
    if count < job.n:
        best[count] = -1
    mark_seen(job, query, taken, 0)
    for k in range(count):
        taken[best[k]] = 0


def chosen(
    const int64_t[::1] query_indptr, const int32_t[::1] query_indices,
    const real[::1] query_values, const int64_t[::1] indptr, const int32_t[::1] indices,
    const real[::1] values, int64_t n_columns, const int32_t[:, ::1] candidates,
    real[:, :, ::1] statistics, int n_threads,
):
    """statistics[0, q, c] = (queries @ matrix)[q, candidates[q, c]], or 0 where the
    candidate is -1.

    If there are four `statistics`, the others describe the terms x m of that sum, where
    x is from the query and m from the matrix: the sum of x, the sum of x m^2, and the
    largest x m or else 0. `values` may be None for ones.
    """
    cdef int64_t n_queries = candidates.shape[0]
    cdef int64_t n = candidates.shape[1]
    cdef int64_t depth = statistics.shape[0]
    cdef int64_t block, query
    cdef Rows queries = rows_of(query_indptr, query_indices, query_values)
    cdef Rows matrix = rows_of(indptr, indices, values)
    cdef Scratch marks, places, sums
    _marks_owner = allocate(&marks, n_threads, n_columns)
    _places_owner = allocate(&places, n_threads, sizeof(int32_t) * n_columns)
    _sums_owner = allocate(&sums, n_threads, sizeof(real) * 4 * n)
    cdef double started = perf_counter()
    for block in prange(
        (n_queries + BLOCK - 1) // BLOCK, nogil=True, num_threads=n_threads,
        schedule="dynamic",
    ):
        for query in range(block * BLOCK, min(n_queries, (block + 1) * BLOCK)):
            if depth == 1:
                gather(
                    1,
                    &queries, &matrix, query, &candidates[query, 0], n,
                    <uint8_t*>own_scratch(&marks), <int32_t*>own_scratch(&places),
                    <real*>own_scratch(&sums), &statistics[0, query, 0], n_queries * n,
                )
            else:
                gather(
                    4,
                    &queries, &matrix, query, &candidates[query, 0], n,
                    <uint8_t*>own_scratch(&marks), <int32_t*>own_scratch(&places),
                    <real*>own_scratch(&sums), &statistics[0, query, 0], n_queries * n,
                )
    return perf_counter() - started


cdef inline void gather(
    int depth, const Rows* queries, const Rows* matrix, int64_t query,
    const int32_t* candidates, int64_t n, uint8_t* is_asked, int32_t* places,
    real* sums, real* out, int64_t out_step,
) noexcept nogil:
    """`is_asked` holds zeros, before and after. `places` says where in `sums` each
    candidate is.
    """
    cdef int64_t found[STRETCH]
    cdef int64_t k, j, row, start, stop, n_found, end = queries.indptr[query + 1]
    cdef const int32_t* columns = matrix.indices
    cdef int d
    cdef real weight, value
    cdef real* cell
    for k in range(depth * n):
        sums[k] = 0
    for k in range(n):
        if candidates[k] >= 0:
            places[candidates[k]], is_asked[candidates[k]] = k, 1
    for k in range(queries.indptr[query], end):
        prefetch_ahead(queries, matrix, k, end)
        row, weight = queries.indices[k], queries.values[k]
        start, stop = matrix.indptr[row], matrix.indptr[row + 1]
        # First find the entries that are asked for, without a branch that would often
        # be missed.
        while start < stop:
            n_found = 0
            for j in range(start, min(stop, start + STRETCH)):
                found[n_found] = j
                n_found += is_asked[columns[j]]
            for j in range(n_found):
                cell = sums + depth * places[columns[found[j]]]
                value = matrix.values[found[j]] if matrix.values != NULL else <real>1
                cell[0] += weight * value
                if depth == 4:
                    cell[1] += weight
                    cell[2] += weight * value * value
                    cell[3] = max(cell[3], weight * value)
            start += STRETCH
    for k in range(n):
        for d in range(depth):
            out[d * out_step + k] = (
                sums[depth * places[candidates[k]] + d] if candidates[k] >= 0 else 0
            )
    for k in range(n):
        if candidates[k] >= 0:
            is_asked[candidates[k]] = 0
