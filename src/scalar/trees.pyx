"""Small regression trees, grown best split first on histograms that span each node's
own range.

A tree is three arrays with a row for each node: `links` (its feature, and its left
child, which the right one follows), `thresholds`, and `values` (the mean of each
output). A leaf has no children, which is written as 0, the root.
"""
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t

from basics cimport Scratch, allocate, lowest_bit, scramble

cdef enum:
    BINS = 32  # a bit of a mask for each
    BLOCK = 256  # rows that go down a tree together


cdef struct Bins:
    double low, scale


cdef struct Node:
    int64_t start, end  # of its rows
    int64_t feature, last_bin  # of the left child
    Bins bins
    double gain  # the squared error that its best split removes


cdef struct Grower:
    const float* features
    const float* targets
    int64_t n_features, n_outputs, n_tried, least_rows
    uint64_t counter  # of random numbers
    int32_t* rows
    int32_t* shuffled  # the features
    float* column  # one feature in a node's rows
    double* sums  # of the targets in each bin, all zero between uses
    double* left
    double* total


def grow(
    const float[:, ::1] features, const float[:, ::1] targets, int32_t[::1] rows,
    int64_t n_tried, int64_t least_rows, uint64_t seed, int32_t[:, ::1] links,
    float[::1] thresholds, double[:, ::1] values,
):
    """Fit a tree to these `rows` of finite features, with up to as many nodes as the
    zeroed arrays hold.

    The rows are reordered. Each split is the best of `n_tried` random features that
    leaves `least_rows` a side.
    """
    cdef int64_t n_rows = rows.shape[0]
    cdef int64_t n_features = features.shape[1]
    cdef int64_t n_outputs = targets.shape[1]
    cdef int64_t room = links.shape[0], n_nodes = 1, best, k
    cdef Scratch scratch
    _owner = allocate(
        &scratch, 1,
        room * sizeof(Node) + 8 * (BINS + 2) * n_outputs + 4 * (n_rows + n_features),
    )
    cdef Node* nodes = <Node*>scratch.memory
    cdef Grower grower
    grower.features = &features[0, 0]
    grower.targets = &targets[0, 0]
    grower.rows = &rows[0]
    grower.counter = seed
    grower.n_features = n_features
    grower.n_outputs = n_outputs
    grower.n_tried = n_tried
    grower.least_rows = least_rows
    grower.sums = <double*>(nodes + room)
    grower.left = grower.sums + BINS * n_outputs
    grower.total = grower.left + n_outputs
    grower.column = <float*>(grower.total + n_outputs)
    grower.shuffled = <int32_t*>(grower.column + n_rows)
    with nogil:
        for k in range(n_features):
            grower.shuffled[k] = k
        open_node(&grower, nodes, 0, n_rows, &values[0, 0])
        while n_nodes + 2 <= room:
            best = 0
            for k in range(n_nodes):
                if nodes[k].gain > nodes[best].gain:
                    best = k
            if nodes[best].gain == 0:
                break
            k = partition(&grower, nodes + best, &thresholds[best])
            links[best, 0] = nodes[best].feature
            links[best, 1] = n_nodes
            nodes[best].gain = 0
            open_node(
                &grower, nodes + n_nodes, nodes[best].start, k, &values[n_nodes, 0]
            )
            open_node(
                &grower, nodes + n_nodes + 1, k, nodes[best].end,
                &values[n_nodes + 1, 0],
            )
            n_nodes += 2


def add_predictions(
    const float[:, ::1] features, const int32_t[:, :, ::1] links,
    const float[:, ::1] thresholds, const double[:, :, ::1] values, double[:, ::1] out,
):
    """Add each row's leaves in a stack of trees to `out`."""
    cdef int64_t n_rows = features.shape[0], block, first, size, tree, row, k
    cdef int32_t[BLOCK] leaves
    with nogil:
        for block in range((n_rows + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            size = min(<int64_t>BLOCK, n_rows - first)
            for tree in range(links.shape[0]):
                descend(
                    &features[first, 0], size, features.shape[1], &links[tree, 0, 0],
                    &thresholds[tree, 0], leaves,
                )
                for k in range(out.shape[1]):
                    for row in range(size):
                        out[first + row, k] += values[tree, leaves[row], k]


cdef void descend(
    const float* features, int64_t n_rows, int64_t width, const int32_t* links,
    const float* thresholds, int32_t* leaves,
) noexcept nogil:
    """Find each row's leaf. All go down a level at a time, so that no branch depends on
    the data.
    """
    cdef int32_t[BLOCK] active
    cdef int64_t n_active = n_rows if links[1] else 0, n_left, row, node, k
    for row in range(n_rows):
        active[row], leaves[row] = row, 0
    while n_active:
        n_left = 0
        for k in range(n_active):
            row = active[k]
            node = leaves[row]
            node = (
                links[2 * node + 1]
                + (features[row * width + links[2 * node]] > thresholds[node])
            )
            leaves[row], active[n_left] = node, row
            n_left += links[2 * node + 1] != 0
        n_active = n_left


cdef void open_node(
    Grower* grower, Node* node, int64_t start, int64_t end, double* means
) noexcept nogil:
    """Set the node's means and find its best split. Features are drawn until one of
    them varies.
    """
    cdef int64_t n_outputs = grower.n_outputs, k, j, drawn
    cdef bint varied = False
    node.start, node.end, node.gain = start, end, 0
    for j in range(n_outputs):
        grower.total[j] = 0
        for k in range(start, end):
            grower.total[j] += grower.targets[grower.rows[k] * n_outputs + j]
        means[j] = grower.total[j] / (end - start)
    for k in range(grower.n_features if end - start >= 2 * grower.least_rows else 0):
        if varied and k >= grower.n_tried:
            break
        grower.counter += 1
        drawn = (
            k + <int64_t>(scramble(grower.counter) % <uint64_t>(grower.n_features - k))
        )
        grower.shuffled[k], grower.shuffled[drawn] = (
            grower.shuffled[drawn], grower.shuffled[k]
        )
        if n_outputs == 1:  # as a constant, it takes the loops over outputs away
            varied |= try_feature(grower, node, grower.shuffled[k], 1)
        else:
            varied |= try_feature(grower, node, grower.shuffled[k], n_outputs)


cdef inline bint try_feature(
    Grower* grower, Node* node, int64_t feature, int64_t n_outputs
) noexcept nogil:
    """Give the node this feature's best split, if it beats the last. Returns whether
    the feature varies.
    """
    cdef const int32_t* rows = grower.rows + node.start
    cdef int64_t n = node.end - node.start, n_left = 0, k, j, at
    cdef int32_t[BINS] counts
    cdef unsigned occupied = 0
    cdef float value, low = INFINITY, high = -INFINITY
    cdef double gain, excess
    cdef Bins bins
    for k in range(n):
        value = grower.features[rows[k] * grower.n_features + feature]
        grower.column[k], low, high = value, min(low, value), max(high, value)
    if not low < high:
        return False
    bins.low, bins.scale = low, (BINS - 0.01) / (<double>high - low)
    for at in range(BINS):
        counts[at] = 0
    for k in range(n):
        at = bin_of(bins, grower.column[k])
        occupied |= 1U << at
        counts[at] += 1
        for j in range(n_outputs):
            grower.sums[at * n_outputs + j] += grower.targets[rows[k] * n_outputs + j]
    for j in range(n_outputs):
        grower.left[j] = 0
    while occupied:
        at = lowest_bit(occupied)
        occupied &= occupied - 1
        n_left += counts[at]
        gain = 0
        for j in range(n_outputs):
            grower.left[j] += grower.sums[at * n_outputs + j]
            grower.sums[at * n_outputs + j] = 0
            excess = n * grower.left[j] - n_left * grower.total[j]
            gain += excess * excess
        if min(n_left, n - n_left) >= grower.least_rows:
            gain /= <double>n * n_left * (n - n_left)
            if gain > node.gain:
                node.gain = gain
                node.feature = feature
                node.bins = bins
                node.last_bin = at
    return True


cdef inline int64_t bin_of(Bins bins, float value) noexcept nogil:
    return <int64_t>((value - bins.low) * bins.scale)


cdef int64_t partition(
    Grower* grower, const Node* node, float* threshold
) noexcept nogil:
    """Put the left child's rows first, and return where they end. The threshold goes
    midway between the two sides.
    """
    cdef int64_t middle = node.start, k
    cdef float value, below = -INFINITY, above = INFINITY
    cdef bint goes_left
    for k in range(node.start, node.end):
        value = grower.features[grower.rows[k] * grower.n_features + node.feature]
        goes_left = bin_of(node.bins, value) <= node.last_bin
        below = max(below, value if goes_left else below)
        above = min(above, above if goes_left else value)
        grower.rows[k], grower.rows[middle] = grower.rows[middle], grower.rows[k]
        middle += goes_left
    value = below / 2 + above / 2
    threshold[0] = value if value < above else below
    return middle
