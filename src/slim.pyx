"""Each item's non-negative regression on its neighbours, by coordinate descent."""
from time import perf_counter

from cython.parallel cimport prange
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from basics cimport Scratch, allocate, index_address, own_scratch
from vectors cimport LINE, add_multiple, address, clear, real, round_up


cdef struct Job:
    const real* diagonal
    const real* gram  # or NULL, and then the columns are given
    int64_t gram_step
    const int64_t* indptr
    const int32_t* users
    const real* user_weights
    real tol


cdef struct Problem:
    const int32_t* neighbours
    const real* moments
    int64_t n
    const real* penalties
    real l1
    int max_passes
    real* weights


def regress(
    const real[:, ::1] moments, const int32_t[:, ::1] neighbours,
    const real[::1] diagonal, const real[:, ::1] penalties, const real[::1] l1,
    const int32_t[::1] max_passes, real tol, const real[:, ::1] gram,
    const int64_t[::1] indptr, const int32_t[::1] users, const real[::1] user_weights,
    real[:, :, ::1] weights, int n_threads,
):
    """For each row of `neighbours` (ended by -1 if short), with m its `moments`,
    minimise over its weights w >= 0

        w'Gw / 2 - m'w + sum_a penalties_a w_a^2 / 2 + l1 sum_a w_a

    once for each row of `penalties`, `l1`, `max_passes` and `weights`, which start at
    zero. It ends early after a pass in which no weight moves by more than `tol` times
    the largest.

    The Gram matrix G has this `diagonal`. The rest of it is in `gram`; or, if that is
    None, it is R' diag(user_weights) R for the 0/1 matrix R whose columns are given.
    """
    cdef int64_t n = neighbours.shape[1], width = round_up(n, LINE), row, k
    cdef Job job = Job(
        &diagonal[0], NULL, 0, &indptr[0], index_address(users), address(user_weights),
        tol,
    )
    if gram is not None:
        job.gram, job.gram_step = &gram[0, 0], gram.shape[1]
    cdef Scratch scratch
    _owner = allocate(
        &scratch, n_threads,
        sizeof(real) * (user_weights.shape[0] if gram is None else (n + 2) * width),
    )
    cdef Problem problem
    cdef double started = perf_counter()
    for row in prange(
        neighbours.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=8,
    ):
        for k in range(penalties.shape[0]):
            problem = Problem(
                &neighbours[row, 0], &moments[row, 0],
                count_listed(&neighbours[row, 0], n), &penalties[k, 0], l1[k],
                max_passes[k], &weights[k, row, 0],
            )
            if job.gram != NULL:
                by_gram(&job, problem, k == 0, <real*>own_scratch(&scratch))
            else:
                by_columns(&job, problem, <real*>own_scratch(&scratch))
    return perf_counter() - started


cdef inline int64_t count_listed(const int32_t* neighbours, int64_t n) noexcept nogil:
    while n and neighbours[n - 1] < 0:
        n -= 1
    return n


cdef inline real best_weight(
    const Job* job, const Problem* it, int64_t a, real explained
) noexcept nogil:
    """The weight of one neighbour, given what the others explain of its moment."""
    cdef int32_t item = it.neighbours[a]
    return (
        max(it.moments[a] - explained - it.l1, <real>0)
        / (job.diagonal[item] + it.penalties[item])
    )


cdef void by_gram(
    const Job* job, Problem it, bint is_first, real* scratch
) noexcept nogil:
    """A neighbour's row of the Gram matrix is gathered when its weight first leaves
    zero, which many never do.

    The rows stay in `scratch` for the target's next problem.
    """
    cdef int64_t width = round_up(it.n, LINE), a, b, _
    cdef real* explained = scratch
    cdef real* gathered = scratch + width
    cdef real* row
    cdef const real* source
    cdef real change, moved, largest
    clear(scratch, 2 * width if is_first else width)
    for _ in range(it.max_passes):
        moved = largest = 0
        for a in range(it.n):
            change = best_weight(job, &it, a, explained[a]) - it.weights[a]
            if change != 0:
                row = scratch + (2 + a) * width
                if not gathered[a]:
                    source = job.gram + it.neighbours[a] * job.gram_step
                    for b in range(a + 1, it.n):
                        row[b] = source[it.neighbours[b]]
                    # By symmetry, from a row that is already in the cache.
                    for b in range(a):
                        row[b] = (
                            scratch[(2 + b) * width + a]
                            if gathered[b]
                            else source[it.neighbours[b]]
                        )
                    row[a], gathered[a] = 0, 1
                add_multiple(explained, change, row, width)
                it.weights[a] += change
            moved, largest = max(moved, <real>fabs(change)), max(largest, it.weights[a])
        if moved <= job.tol * largest:
            break


cdef void by_columns(const Job* job, Problem it, real* fitted) noexcept nogil:
    """`fitted` is R w, for each user. It holds zeros before and after."""
    cdef int64_t a, k, start, end, _
    cdef real change, moved, largest, weight, even, odd
    cdef const int32_t* users = job.users
    cdef const real* user_weights = job.user_weights
    for _ in range(it.max_passes):
        moved = largest = 0
        for a in range(it.n):
            # Nothing in G or w is negative, so this weight stays zero.
            if it.moments[a] <= it.l1:
                continue
            start = job.indptr[it.neighbours[a]]
            end = job.indptr[it.neighbours[a] + 1]
            weight = it.weights[a]
            even = odd = 0
            for k in range((end - start) // 2):
                even += (
                    user_weights[users[start + 2 * k]]
                    * (fitted[users[start + 2 * k]] - weight)
                )
                odd += (
                    user_weights[users[start + 2 * k + 1]]
                    * (fitted[users[start + 2 * k + 1]] - weight)
                )
            if (end - start) % 2:
                even += user_weights[users[end - 1]] * (fitted[users[end - 1]] - weight)
            change = best_weight(job, &it, a, even + odd) - weight
            if change != 0:
                for k in range(start, end):
                    fitted[users[k]] += change
                it.weights[a] += change
            moved, largest = max(moved, <real>fabs(change)), max(largest, it.weights[a])
        if moved <= job.tol * largest:
            break
    for a in range(it.n):
        if it.moments[a] > it.l1:
            for k in range(
                job.indptr[it.neighbours[a]], job.indptr[it.neighbours[a] + 1]
            ):
                fitted[users[k]] = 0
