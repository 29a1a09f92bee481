"""Rows with gaps under several Gaussians at once, one in each vector lane.

A Gaussian's log-density is -x'Qx / 2 plus an offset, where x starts with a constant 1
that carries the mean. `forms` holds the Q's, with the Gaussians along its last axis.
They all see a row's gaps in the same places, so the lanes never diverge. A row costs
the cube of its gaps and the square of its non-zero cells: unset dummies are free. A row
with the gaps of the one before it is spared the cube.
"""
from cython.parallel cimport prange
from libc.stdint cimport int64_t

from basics cimport Scratch, allocate, own_scratch
from elementary cimport exponential, logarithm
from vectors cimport (
    LANES, address, dot, flush_subnormals, greater, load, real, restore_subnormals,
    set_multiple, splat, store, total, vec,
)


cdef struct Row:
    const real* forms
    const real* offsets
    real sharpness
    int64_t size, depth  # of a form, and the number of Gaussians
    int64_t n_cells, n_gaps
    int64_t* cells  # where the non-zero cells are in a line of the forms
    real* values  # of those cells
    int64_t* gaps  # their places in the row
    int64_t* last_gaps
    # These have one run for each vector of Gaussians, and depend on the gaps alone.
    # L below the diagonal and 1 / D on it, where L D L' is the gaps' precision.
    vec* lower
    vec* inverse  # the gaps' covariance
    vec* log_determinants
    # And these belong to the row.
    vec* spare  # two columns
    real* means
    real* scores  # the log-likelihoods


def condition(
    const real[:, ::1] table, const real[:, :, ::1] forms, const real[::1] offsets,
    real sharpness, real[:, ::1] weights, real[:, ::1] means, real[:, ::1] variances,
):
    """Add each gap's mean and variance under the weighted Gaussians to `means` and
    `variances`, which lack the 1.

    With `offsets`, the Gaussians are a mixture, and a row's `weights` are first set to
    its responsibilities: the softmax of the log-likelihoods times `sharpness`.
    """
    cdef int64_t size = forms.shape[0], depth = forms.shape[2]
    cdef Scratch scratch
    _owner = allocate(&scratch, 1, scratch_bytes(size, depth))
    cdef Row row = new_row(
        &forms[0, 0, 0], address(offsets), sharpness, size, depth, scratch.memory
    )
    if table.shape[0]:
        with nogil:
            condition_rows(
                row, &table[0, 0], table.shape[0], &weights[0, 0], &means[0, 0],
                &variances[0, 0],
            )


def accumulate(
    const real[:, ::1] table, const real[:, :, ::1] forms, const real[::1] offsets,
    real sharpness, real[:, ::1] weights, real[:, :, :, ::1] sums, int n_threads,
):
    """The E-step: add each row's E[x x'], weighted as in `condition`, to the `sums` of
    its block of rows.

    The sums are whole once they have been added to their transposes.
    """
    cdef int64_t size = forms.shape[0]
    cdef int64_t depth = forms.shape[2]
    cdef int64_t n_rows = table.shape[0]
    cdef int64_t n_blocks = sums.shape[0]
    cdef int64_t block, u
    cdef const real* mixing = address(offsets)
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, scratch_bytes(size, depth))
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        u = n_rows * block // n_blocks
        accumulate_rows(
            new_row(
                &forms[0, 0, 0], mixing, sharpness, size, depth, own_scratch(&scratch)
            ),
            &table[u, 0], n_rows * (block + 1) // n_blocks - u, &weights[u, 0],
            &sums[block, 0, 0, 0],
        )


cdef inline int64_t scratch_bytes(int64_t size, int64_t depth) noexcept:
    return (
        sizeof(real) * (depth * (size * (size + 4) + 2) + size)
        + 3 * size * sizeof(int64_t)
    )


cdef inline int64_t packed(int64_t row, int64_t column) noexcept nogil:
    return row * (row + 1) // 2 + column


cdef inline Row new_row(
    const real* forms, const real* offsets, real sharpness, int64_t size, int64_t depth,
    void* scratch,
) noexcept nogil:
    cdef int64_t n_parts = depth // LANES
    cdef Row row
    row.forms = forms
    row.offsets = offsets
    row.sharpness = sharpness
    row.size = size
    row.depth = depth
    row.n_cells, row.n_gaps = 0, -1  # like no row's gaps
    row.lower = <vec*>scratch
    row.inverse = row.lower + packed(size, 0) * n_parts
    row.log_determinants = row.inverse + packed(size, 0) * n_parts
    row.spare = row.log_determinants + n_parts
    row.means = <real*>(row.spare + 2 * size)
    row.scores = row.means + size * depth
    row.cells = <int64_t*>(row.scores + depth)
    row.gaps = row.cells + size
    row.last_gaps = row.gaps + size
    row.values = <real*>(row.last_gaps + size)
    return row


cdef inline bint read_row(Row* row, const real* values) noexcept nogil:
    """Find the row's cells and gaps. Returns whether the gaps differ from the last
    row's.
    """
    cdef int64_t n_cells = 0, n_gaps = 0, size = row.size, depth = row.depth, j
    cdef int64_t* cells = row.cells
    cdef int64_t* gaps = row.last_gaps
    cdef real* kept = row.values
    cdef real value
    for j in range(size):
        value = values[j]
        gaps[n_gaps], cells[n_cells], kept[n_cells] = j, j * depth, value
        n_gaps += value != value
        n_cells += (value > 0) | (value < 0)
    cdef bint moved = n_gaps != row.n_gaps
    for j in range(n_gaps):
        moved |= gaps[j] != row.gaps[j]
    row.n_cells, row.n_gaps, row.gaps, row.last_gaps = n_cells, n_gaps, gaps, row.gaps
    return moved


cdef void factorize(Row* row, int64_t part) noexcept nogil:
    cdef int64_t a, b, k
    cdef vec* lower = row.lower + part * packed(row.n_gaps, 0)
    cdef vec* scaled = row.spare  # the current row of L D
    cdef const vec* above
    cdef const real* line
    cdef vec value, pivot, multiple, log_determinant = splat(0)
    for a in range(row.n_gaps):
        line = row.forms + row.gaps[a] * row.size * row.depth + part * LANES
        pivot = load(line + row.gaps[a] * row.depth)
        for b in range(a):
            value, above = load(line + row.gaps[b] * row.depth), lower + packed(b, 0)
            for k in range(b):
                value = value - scaled[k] * above[k]
            multiple = value * above[b]
            scaled[b], lower[packed(a, b)] = value, multiple
            pivot = pivot - value * multiple
        # Columns are standardised, so only rounding gets it lower.
        pivot = greater(pivot, splat(<real>1e-6))
        lower[packed(a, a)] = 1 / pivot
        if row.offsets != NULL:
            log_determinant = log_determinant + logarithm(pivot)
    row.log_determinants[part] = log_determinant


cdef void invert(Row* row, int64_t part) noexcept nogil:
    """From the last column back, by Takahashi's recurrence: each is minus what is done
    so far times L's column.
    """
    cdef int64_t n = row.n_gaps, a, b, k
    cdef const vec* lower = row.lower + part * packed(n, 0)
    cdef vec* inverse = row.inverse + part * packed(n, 0)
    cdef vec* column = row.spare
    cdef vec* product = row.spare + n
    cdef const vec* line
    cdef vec own, value, entry
    for b in range(n - 1, -1, -1):
        for a in range(b + 1, n):
            own, line = lower[packed(a, b)], inverse + packed(a, 0)
            value = own * line[a]
            for k in range(b + 1, a):  # an entry serves for its mirror image too
                entry = line[k]
                value = value + entry * column[k]
                product[k] = product[k] + entry * own
            column[a], product[a] = own, value
        value = lower[packed(b, b)]
        for a in range(b + 1, n):
            inverse[packed(a, b)] = -product[a]
            value = value + column[a] * product[a]
        inverse[packed(b, b)] = value


cdef inline vec form_times_cells(const Row* row, const real* line) noexcept nogil:
    """A line of the form times the row's non-zero cells."""
    cdef vec even = splat(0), odd = splat(0)
    cdef int64_t count = row.n_cells, k
    for k in range(count // 2):
        even = even + row.values[2 * k] * load(line + row.cells[2 * k])
        odd = odd + row.values[2 * k + 1] * load(line + row.cells[2 * k + 1])
    if count % 2:
        even = even + row.values[count - 1] * load(line + row.cells[count - 1])
    return even + odd


cdef inline vec form_of_cells(const Row* row, const real* forms) noexcept nogil:
    """Half of x'Qx with the gaps at zero. Lines go in pairs, which share their loads of
    the cells.
    """
    cdef int64_t n = row.n_cells, a, k, pair
    cdef const real* first
    cdef const real* second
    cdef vec ours, theirs, result = splat(0)
    if n % 2:
        result = (
            <real>0.5
            * row.values[0]
            * row.values[0]
            * load(forms + row.cells[0] * (row.size + 1))
        )
    for pair in range(n // 2):
        a = n % 2 + 2 * pair
        first = forms + row.cells[a] * row.size
        second = forms + row.cells[a + 1] * row.size
        ours = <real>0.5 * row.values[a] * load(first + row.cells[a])
        theirs = <real>0.5 * row.values[a + 1] * load(second + row.cells[a + 1])
        theirs = theirs + row.values[a] * load(second + row.cells[a])
        for k in range(a):
            ours = ours + row.values[k] * load(first + row.cells[k])
            theirs = theirs + row.values[k] * load(second + row.cells[k])
        result = result + row.values[a] * ours + row.values[a + 1] * theirs
    return result


cdef void solve_gaps(Row* row, int64_t part) noexcept nogil:
    """Set the gaps' means and, in a mixture, the row's score."""
    cdef int64_t lane = part * LANES, a, b
    cdef const vec* lower = row.lower + part * packed(row.n_gaps, 0)
    cdef const vec* line
    cdef vec* solution = row.spare
    cdef vec value, score = row.log_determinants[part]
    for a in range(row.n_gaps):
        value = -form_times_cells(
            row, row.forms + row.gaps[a] * row.size * row.depth + lane
        )
        line = lower + packed(a, 0)
        for b in range(a):
            value = value - line[b] * solution[b]
        solution[a] = value
        score = score - value * value * line[a]
    if row.offsets != NULL:
        store(
            row.scores + lane,
            load(row.offsets + lane)
            - <real>0.5 * score
            - form_of_cells(row, row.forms + lane),
        )
    for a in range(row.n_gaps):
        solution[a] = solution[a] * lower[packed(a, a)]
    for a in range(row.n_gaps - 1, -1, -1):
        value, line = solution[a], lower + packed(a, 0)
        store(row.means + a * row.depth + lane, value)
        for b in range(a):
            solution[b] = solution[b] - value * line[b]


cdef inline void set_responsibilities(const Row* row, real* weights) noexcept nogil:
    cdef int64_t k
    cdef real best = row.scores[0]
    cdef vec share, mass = splat(0)
    for k in range(row.depth):
        best = max(best, row.scores[k])
    for k in range(row.depth // LANES):
        share = exponential(
            greater(row.sharpness * (load(row.scores + k * LANES) - best), splat(-40))
        )
        store(weights + k * LANES, share)
        mass = mass + share
    set_multiple(weights, 1 / total(mass), weights, row.depth)


cdef inline void infer(Row* row, bint new_gaps, real* weights) noexcept nogil:
    cdef int64_t part
    for part in range(row.depth // LANES):
        if new_gaps:
            factorize(row, part)
            invert(row, part)
        solve_gaps(row, part)
    if row.offsets != NULL:
        set_responsibilities(row, weights)


cdef void condition_rows(
    Row row, const real* table, int64_t n_rows, real* weights, real* means,
    real* variances,
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef int64_t size = row.size, depth = row.depth, u, a, part, at
    cdef bint new_gaps
    cdef real mean
    cdef vec sums, deviations
    for u in range(n_rows):
        new_gaps = read_row(&row, table + u * size)
        if row.n_gaps:
            infer(&row, new_gaps, weights + u * depth)
        for a in range(row.n_gaps):
            mean = dot(weights + u * depth, row.means + a * depth, depth)
            sums = splat(0)
            for part in range(depth // LANES):
                deviations = load(row.means + a * depth + part * LANES) - mean
                deviations = (
                    deviations * deviations
                    + row.inverse[part * packed(row.n_gaps, 0) + packed(a, a)]
                )
                sums = sums + load(weights + u * depth + part * LANES) * deviations
            at = u * (size - 1) + row.gaps[a] - 1
            means[at] += mean
            variances[at] += total(sums)
    restore_subnormals(mode)


cdef inline void add(real* target, vec value) noexcept nogil:
    store(target, load(target) + value)


cdef void add_moments(
    const Row* row, int64_t part, vec weight, real* sums
) noexcept nogil:
    """Each pair of places is added once, on either side of the diagonal, and the
    diagonal is halved.
    """
    cdef int64_t depth = row.depth, lane = part * LANES, a, b
    cdef const real* means = row.means + lane
    cdef const vec* covariances = row.inverse + part * packed(row.n_gaps, 0)
    cdef real* line
    cdef vec weighted, moment
    for a in range(row.n_cells):
        line, weighted = sums + row.cells[a] * row.size + lane, weight * row.values[a]
        for b in range(a):
            add(line + row.cells[b], weighted * row.values[b])
        add(line + row.cells[a], weighted * (<real>0.5 * row.values[a]))
    for a in range(row.n_gaps):
        line = sums + row.gaps[a] * row.size * depth + lane
        weighted = weight * load(means + a * depth)
        for b in range(row.n_cells):
            add(line + row.cells[b], weighted * row.values[b])
        for b in range(a + 1):
            moment = (
                weighted * load(means + b * depth) + weight * covariances[packed(a, b)]
            )
            add(line + row.gaps[b] * depth, moment if b < a else <real>0.5 * moment)


cdef void accumulate_rows(
    Row row, const real* table, int64_t n_rows, real* weights, real* sums
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef int64_t u, part
    for u in range(n_rows):
        infer(&row, read_row(&row, table + u * row.size), weights + u * row.depth)
        for part in range(row.depth // LANES):
            add_moments(&row, part, load(weights + u * row.depth + part * LANES), sums)
    restore_subnormals(mode)
