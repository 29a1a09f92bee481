"""A low-rank matrix against a box: the cells in which it leaves the box, and the best
point within it.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint32_t

from vectors cimport (
    LANES, TILE_ROWS, address, greater, lanes_above, lesser, load, multiply_tile, real,
    splat, store, total, vec,
)

cdef enum:
    PANEL = 32  # columns to a word of the mask
    BAND = 64  # rows that meet each panel while it is in the first-level cache


cdef struct Box:
    const real* lower
    const real* upper
    int64_t lower_step  # between rows: 0 where all rows share their bounds
    int64_t upper_step


def mark(
    const real[:, ::1] left, const real[:, :, ::1] panels, const real[:, ::1] lower,
    const real[:, ::1] upper, uint32_t[:, ::1] mask, int n_threads,
):
    """Set the bit of each cell of left @ right' that is outside its bounds, and clear
    the others.

    `panels[p]` is the transpose of 32 rows of `right`. `left` has spare rows up to a
    multiple of 8. Each bound has one row, or one for each row of the mask, and 32
    columns for each panel.
    """
    cdef int64_t n_rows = mask.shape[0]
    cdef int64_t n_panels = panels.shape[0]
    cdef int64_t rank = panels.shape[1]
    cdef int64_t band, panel, tile, row
    cdef Box box = Box(
        &lower[0, 0], &upper[0, 0], lower.shape[1] * (lower.shape[0] > 1),
        upper.shape[1] * (upper.shape[0] > 1),
    )
    cdef double started = perf_counter()
    for band in prange(
        (n_rows + BAND - 1) // BAND, nogil=True, num_threads=n_threads,
        schedule="dynamic",
    ):
        for panel in range(n_panels):
            for tile in range(
                (min(<int64_t>BAND, n_rows - band * BAND) + TILE_ROWS - 1) // TILE_ROWS
            ):
                row = band * BAND + tile * TILE_ROWS
                mark_tile(
                    &left[row, 0], &panels[panel, 0, 0], rank, &box, row, panel * PANEL,
                    min(<int64_t>TILE_ROWS, n_rows - row), &mask[row, panel], n_panels,
                )
    return perf_counter() - started


cdef void mark_tile(
    const real* left, const real* panel, int64_t rank, const Box* box, int64_t row,
    int64_t column, int64_t n_rows, uint32_t* mask, int64_t mask_step,
) noexcept nogil:
    cdef vec sums[2 * TILE_ROWS]
    cdef int64_t pair, r, v, at
    cdef uint32_t outside
    for r in range(n_rows):
        mask[r * mask_step] = 0
    for pair in range(PANEL // (2 * LANES)):
        for r in range(2 * TILE_ROWS):
            sums[r] = splat(0)
        multiply_tile(
            TILE_ROWS, 2, left, rank, 1, panel + 2 * pair * LANES, PANEL, rank, sums
        )
        for r in range(TILE_ROWS):
            if r < n_rows:
                for v in range(2):
                    at = (2 * pair + v) * LANES
                    outside = lanes_above(
                        load(box.lower + (row + r) * box.lower_step + column + at),
                        sums[2 * r + v],
                    )
                    outside |= lanes_above(
                        sums[2 * r + v],
                        load(box.upper + (row + r) * box.upper_step + column + at),
                    )
                    mask[r * mask_step] |= outside << at


def draw(
    real[::1] errors, const real[::1] weights, real reg, const real[::1] least,
    const real[::1] most, double[::1] costs, int n_threads,
):
    """Split each error into a move and a misfit between `least` and `most`, and put the
    move in the error's place.

    The split minimises move^2 + reg weight misfit^2. `costs` gets the sums of that over
    equal blocks of the entries. `weights` may be None.
    """
    cdef int64_t n = errors.shape[0], n_blocks = costs.shape[0], block
    cdef const real* by_entry = address(weights)
    cdef double started = perf_counter()
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="static"):
        costs[block] = draw_block(
            &errors[0], by_entry, reg, &least[0], &most[0], n * block // n_blocks,
            n * (block + 1) // n_blocks,
        )
    return perf_counter() - started


cdef double draw_block(
    real* errors, const real* weights, real reg, const real* least, const real* most,
    int64_t k, int64_t end,
) noexcept nogil:
    cdef vec pulls, misfits, moves, costs = splat(0)
    cdef real pull, misfit
    cdef double cost = 0
    while k + LANES <= end:
        pulls = splat(reg) if weights == NULL else reg * load(weights + k)
        misfits = lesser(
            greater(load(errors + k) / (splat(1) + pulls), load(least + k)),
            load(most + k),
        )
        moves = load(errors + k) - misfits
        store(errors + k, moves)
        costs = costs + moves * moves + pulls * misfits * misfits
        k += LANES
    while k < end:
        pull = reg if weights == NULL else reg * weights[k]
        misfit = min(max(errors[k] / (1 + pull), least[k]), most[k])
        errors[k] -= misfit
        cost += errors[k] * errors[k] + pull * misfit * misfit
        k += 1
    return cost + total(costs)
