"""The default method: a blend of kernel regression on pairs, walks along the links and
the neighbours' links.

For a pair that is not linked, each view either does not depend on the row's own links,
or is 0 without them and never less with them. All powers are positive. So no row scores
higher for having no links, and by symmetry no column does.
"""

from collections.abc import Iterator

import numpy as np

from mcfast.applications.links.network import Network, eigh

# (power, floor, ceiling). A view v counts as ((v + floor) / (v + ceiling))^power: the
# regressions decide the top of the ranking, and the others, which level off early,
# order the rest. docs/gallery/links.md says how these were chosen.
_TERMS = {
    "sharp regression": (1.0, 0.1, 10.0),
    "smooth regression": (4.0, 0.1, 10.0),
    "broad regression": (0.3, 0.0016, 0.032),
    "walks of 3": (0.8, 0.015, 0.6),
    "walks of 5": (0.6, 0.0005, 0.02),
    "neighbours": (0.075, 0.03, 0.6),
    "neighbours' share": (0.15, 0.0015, 0.06),
    "degree": (0.3, 8.0, 240.0),
}
_PENALTIES = {
    "sharp regression": 3.0,
    "smooth regression": 15.0,
    "broad regression": 100.0,
}
# How far the links of busy rows and columns are discounted in the regression.
_DEGREE_POWER = 0.17
_NEIGHBOUR_DECAY = 0.85  # from one neighbour to the next less similar one


def blend(network: Network) -> np.ndarray:
    """The weighted geometric mean of the views' terms, which lies between 0 and 1; and
    1 for the known links.
    """
    logarithm, total_power = np.zeros(network.links.shape), 0.0
    for name, view in _views(network):
        power, floor, ceiling = _TERMS[name]
        logarithm += power * np.log((view + floor) / (view + ceiling))
        total_power += power
    return np.maximum(np.exp(logarithm / total_power), network.links)


def _views(network: Network) -> Iterator[tuple[str, np.ndarray]]:
    """Non-negative evidence for each pair. What can be seen from the rows and from the
    columns comes twice.
    """
    links = network.links
    degrees = links.sum(axis=1, keepdims=True), links.sum(axis=0, keepdims=True)
    row_degrees, column_degrees = (np.maximum(degree, 1) for degree in degrees)
    row_graph, column_graph = (
        _neighbours(network.row_similarity),
        _neighbours(network.column_similarity),
    )

    # Ridge regression under the Kronecker product of two kernels, which their
    # eigenvectors diagonalise.
    row_values, row_vectors = _spectrum(
        links / np.sqrt(row_degrees), network.row_similarity, row_graph
    )
    column_values, column_vectors = _spectrum(
        links.T / np.sqrt(column_degrees.T), network.column_similarity, column_graph
    )
    strengths = np.outer(row_values, column_values)
    discounts = (row_degrees * column_degrees) ** _DEGREE_POWER
    coefficients = row_vectors.T @ (links / discounts) @ column_vectors
    for name, penalty in _PENALTIES.items():
        fitted = (
            row_vectors
            @ (coefficients * strengths / (strengths + penalty))
            @ column_vectors.T
        )
        yield (
            name,
            np.maximum(fitted * discounts, 0) * (degrees[0] > 0) * (degrees[1] > 0),
        )

    steps = links / np.sqrt(row_degrees * column_degrees)
    walks = steps
    for name in ("walks of 3", "walks of 5"):
        walks = np.linalg.multi_dot([walks, steps.T, steps])
        yield name, walks
    for votes, voters in (
        (row_graph @ links, column_degrees),
        (links @ column_graph, row_degrees),
    ):
        yield "neighbours", votes
        yield "neighbours' share", votes / voters
    for degree in degrees:
        yield "degree", degree


def _spectrum(
    profiles: np.ndarray, similarity: np.ndarray, graph: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of a kernel in which rows are alike by their
    similarity or by their links.
    """
    values, vectors = eigh(profiles @ profiles.T + similarity + graph)
    return np.maximum(values, 0), vectors


def _neighbours(similarity: np.ndarray) -> np.ndarray:
    """Symmetric weights on each row's nearest others, which add up to 1 on average."""
    graph = similarity - np.eye(len(similarity), dtype=similarity.dtype)
    for row in graph:
        # Ties share a place, so that the order of the rows does not matter.
        _, which, counts = np.unique(-row, return_inverse=True, return_counts=True)
        places = np.cumsum(counts) - (counts + 1) / 2
        # capped, as subnormal numbers are slow.
        row *= (_NEIGHBOUR_DECAY ** np.minimum(places, 200))[which]
    graph = graph + graph.T
    return graph / (graph.sum(axis=1).mean() or 1)
