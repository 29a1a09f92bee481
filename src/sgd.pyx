"""One epoch of stochastic gradient descent over a grid of cells, with no locks and no
races.
"""
from time import perf_counter

from cython.parallel cimport parallel, prange
from libc.stdint cimport int32_t, int64_t

from basics cimport claim, prefetch
from vectors cimport (
    LANES, LINE, address, flush_subnormals, four_dots, four_totals, greater, lesser,
    load, prefetch_row, products, real, restore_subnormals, splat, store, total, vec,
)

cdef enum:
    AHEAD = 8  # entries, for the items' rows, which are seldom far
    USERS_AHEAD = 48
    GROUPS_A_THREAD = 4  # so that a thread that is held up can be helped


cdef struct Scalars:
    # What a step needs of a user or item besides its factors, together so that one
    # cache line serves.
    real bias
    real rate
    real bias_decay  # the share that the penalty takes away in one step
    real factor_decay


cdef struct Epoch:
    const int32_t* users
    const int32_t* items
    const real* values
    const real* weights  # or NULL
    real* user_factors
    real* item_factors
    Scalars* user_scalars
    Scalars* item_scalars
    real bias_share
    real l1
    const real* user_centres  # or NULL


cdef struct Cells:
    const int64_t* starts
    int64_t n_bands  # a power of two
    int64_t first_shift
    double* squared_errors


def epoch(
    const int64_t[::1] cell_starts, const int32_t[::1] users, const int32_t[::1] items,
    const real[::1] values, const real[::1] weights, int64_t n_bands,
    int64_t first_shift, real bias_share, real l1, real[:, ::1] user_factors,
    real[:, ::1] item_factors, real[:, ::1] user_scalars, real[:, ::1] item_scalars,
    double[::1] squared_errors, int n_threads, const real[:, ::1] user_centres=None,
):
    """Visit every entry once. A row of `user_scalars` or `item_scalars` is a `Scalars`.

    With e the error, each side steps by x += rate e y - factor_decay x and then shrinks
    by rate l1; its bias steps by bias_share rate e - bias_decay bias. An entry's weight
    multiplies all of that. `squared_errors` gets each cell's sum. With `user_centres`,
    users decay towards those rows and not towards zero. With no weights and no l1, a
    user takes the steps of a group of four of its own entries all at once.

    The result is that of rounds r = 0, 1, ... over the cells (band, band XOR r XOR
    first_shift), which share no user and no item. Under XOR, 2^k neighbouring bands
    meet only 2^k others for 2^k rounds. Such a block is run at one go, so that its
    factors stay in the cache, and threads wait for each other only between rounds of
    blocks.
    """
    cdef int64_t width = user_factors.shape[1]
    cdef int64_t turn = 0
    cdef int64_t thread, step, group
    cdef int64_t n_groups = 1
    while n_groups < min(n_bands, GROUPS_A_THREAD * n_threads):
        n_groups *= 2
    cdef int64_t size = n_bands // n_groups
    cdef Epoch job = Epoch(
        &users[0], &items[0], &values[0], address(weights), &user_factors[0, 0],
        &item_factors[0, 0], <Scalars*>&user_scalars[0, 0],
        <Scalars*>&item_scalars[0, 0], bias_share, l1, NULL,
    )
    if user_centres is not None:
        job.user_centres = &user_centres[0, 0]
    cdef Cells cells = Cells(&cell_starts[0], n_bands, first_shift, &squared_errors[0])
    cdef char[::1] taken = bytearray(n_groups * n_groups)
    cdef double started = perf_counter()
    with nogil, parallel(num_threads=n_threads):
        for turn in range(n_groups):
            # A thread starts every round at the same bands, whose users are in its
            # cache, then helps the others.
            for thread in prange(n_threads, schedule="static"):
                for step in range(n_groups):
                    group = (thread * n_groups // n_threads + step) % n_groups
                    if claim(&taken[turn * n_groups + group]):
                        run_block(&job, &cells, group * size, turn * size, size, width)
    return perf_counter() - started


cdef void run_block(
    const Epoch* job, const Cells* cells, int64_t band, int64_t turn, int64_t size,
    int64_t width,
) noexcept nogil:
    """`size` rounds from `turn` for `size` bands from `band`, as four blocks of half
    the size.
    """
    cdef int64_t half = size // 2
    cdef int64_t cell = band * cells.n_bands + (band ^ turn ^ cells.first_shift)
    if size == 1:
        cells.squared_errors[cell] = run_cell(
            job, cells.starts[cell], cells.starts[cell + 1], width
        )
    else:
        run_block(job, cells, band, turn, half, width)
        run_block(job, cells, band + half, turn, half, width)
        run_block(job, cells, band + half, turn + half, half, width)
        run_block(job, cells, band, turn + half, half, width)


cdef double run_cell(
    const Epoch* job, int64_t first, int64_t last, int64_t width
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef double squared_error
    if job.weights != NULL or job.l1 != 0:
        squared_error = descend(
            job[0], first, last, width, False, job.user_centres != NULL
        )
    elif job.user_centres != NULL:
        if width == 2 * LINE:
            squared_error = descend(job[0], first, last, 2 * LINE, True, True)
        else:
            squared_error = descend(job[0], first, last, width, True, True)
    elif width == LINE:
        squared_error = descend(job[0], first, last, LINE, True, False)
    elif width == 2 * LINE:
        squared_error = descend(job[0], first, last, 2 * LINE, True, False)
    elif width == 4 * LINE:
        squared_error = descend(job[0], first, last, 4 * LINE, True, False)
    elif width == 8 * LINE:
        squared_error = descend(job[0], first, last, 8 * LINE, True, False)
    else:
        squared_error = descend(job[0], first, last, width, True, False)
    restore_subnormals(mode)
    return squared_error


cdef inline vec shrunk(vec x, real threshold) noexcept nogil:
    """The proximal step of the L1 penalty, which gives exact zeros."""
    return x - lesser(greater(x, splat(-threshold)), splat(threshold))


cdef inline double descend(
    Epoch job, int64_t first, int64_t last, int64_t width, bint plain, bint centred
) noexcept nogil:
    """Errors are taken four at a time, ahead of their steps: one long chain an entry
    would leave the processor idle.
    """
    cdef int64_t group, j, k, user
    cdef real dots[4]
    cdef vec lanes[4]
    cdef real squared_error = 0
    for group in range((last - first) // 4):
        k = first + 4 * group
        if k + USERS_AHEAD + 4 <= last:
            for j in range(
                1 if job.users[k + USERS_AHEAD] == job.users[k + USERS_AHEAD + 3] else 4
            ):
                user = job.users[k + USERS_AHEAD + j]
                prefetch(job.user_scalars + user)
                prefetch_row(job.user_factors + user * width, width)
                if centred:
                    prefetch_row(job.user_centres + user * width, width)
            for j in range(4):
                prefetch_row(job.item_factors + job.items[k + AHEAD + j] * width, width)
        if (
            plain
            and (
                job.users[k] == job.users[k + 1] == job.users[k + 2] == job.users[k + 3]
            )
        ):
            squared_error += take_four_steps(&job, k, width, centred)
            continue
        for j in range(4):
            lanes[j] = products_at(&job, k + j, width)
        four_totals(lanes[0], lanes[1], lanes[2], lanes[3], dots)
        for j in range(4):
            squared_error += take_step(&job, k + j, dots[j], width, plain, centred)
    for k in range(last - (last - first) % 4, last):
        squared_error += take_step(
            &job, k, total(products_at(&job, k, width)), width, plain, centred
        )
    return squared_error


cdef inline real take_four_steps(
    const Epoch* job, int64_t k, int64_t width, bint centred
) noexcept nogil:
    """Four entries of one user, as one step for the user, whose row is then read and
    written only once.
    """
    cdef int64_t j, at, user_start = job.users[k] * width
    cdef real* x = job.user_factors + user_start
    cdef Scalars* user = job.user_scalars + job.users[k]
    cdef Scalars* item
    cdef real* y[4]
    cdef real dots[4]
    cdef real user_steps[4]
    cdef real item_steps[4]
    cdef real item_keeps[4]
    cdef real error, errors = 0, squared_error = 0
    cdef real user_keep = fourth_power(<real>1 - user.factor_decay), bias = user.bias
    cdef vec old_x, old_y, new_x
    for j in range(4):
        y[j] = job.item_factors + job.items[k + j] * width
    four_dots(x, <const real**>y, width, dots)
    for j in range(4):
        item = job.item_scalars + job.items[k + j]
        error = job.values[k + j] - bias - item.bias - dots[j]
        user_steps[j], item_steps[j] = error * user.rate, error * item.rate
        item_keeps[j] = <real>1 - item.factor_decay
        item.bias = (
            item.bias - item.bias_decay * item.bias + job.bias_share * item_steps[j]
        )
        errors, squared_error = errors + error, squared_error + error * error
    user.bias = (
        fourth_power(<real>1 - user.bias_decay) * bias
        + job.bias_share * user.rate * errors
    )
    for at in range(width // LANES):
        old_x = load(x + at * LANES)
        new_x = user_keep * old_x
        if centred:
            new_x = (
                new_x
                + (<real>1 - user_keep)
                * load(job.user_centres + user_start + at * LANES)
            )
        for j in range(4):
            old_y = load(y[j] + at * LANES)
            new_x = new_x + user_steps[j] * old_y
            store(y[j] + at * LANES, item_keeps[j] * old_y + item_steps[j] * old_x)
        store(x + at * LANES, new_x)
    return squared_error


cdef inline real fourth_power(real x) noexcept nogil:
    return (x * x) * (x * x)


cdef inline vec products_at(const Epoch* job, int64_t k, int64_t width) noexcept nogil:
    return products(
        job.user_factors + job.users[k] * width,
        job.item_factors + job.items[k] * width, width,
    )


cdef inline real take_step(
    const Epoch* job, int64_t k, real product, int64_t width, bint plain, bint centred
) noexcept nogil:
    """Returns the entry's weighted squared error."""
    cdef real* x = job.user_factors + job.users[k] * width
    cdef real* y = job.item_factors + job.items[k] * width
    cdef int64_t user_start = job.users[k] * width
    cdef Scalars* user = job.user_scalars + job.users[k]
    cdef Scalars* item = job.item_scalars + job.items[k]
    cdef real weight = <real>1 if plain or job.weights == NULL else job.weights[k]
    cdef real error = job.values[k] - user.bias - item.bias - product
    cdef real user_step = weight * error * user.rate
    cdef real item_step = weight * error * item.rate
    cdef real user_decay = weight * user.factor_decay
    cdef real item_decay = weight * item.factor_decay
    cdef vec old_x, old_y, new_x, new_y
    cdef int64_t j
    user.bias = (
        user.bias - weight * user.bias_decay * user.bias + job.bias_share * user_step
    )
    item.bias = (
        item.bias - weight * item.bias_decay * item.bias + job.bias_share * item_step
    )
    for j in range(width // LANES):
        old_x, old_y = load(x + j * LANES), load(y + j * LANES)
        new_x = old_x - user_decay * old_x + user_step * old_y
        new_y = old_y - item_decay * old_y + item_step * old_x
        if centred:
            new_x = new_x + user_decay * load(job.user_centres + user_start + j * LANES)
        if not plain:
            new_x = shrunk(new_x, weight * user.rate * job.l1)
            new_y = shrunk(new_y, weight * item.rate * job.l1)
        store(x + j * LANES, new_x)
        store(y + j * LANES, new_y)
    return weight * error * error
