"""The largest lines, cells, tables and unpacked files that are read. docs/limits.md
states them.
"""

from mcfast._checks import memory_limit

MAX_LINE_BYTES = 64_000_000  # the widest table, with 128 bytes a cell
MAX_CELL_CHARACTERS = 16_000_000  # several books
MAX_COLUMNS = 500_000  # a DNA methylation array has 485,000
# Tables pack 3 to 30 times smaller. One that is nearly all gaps packs further, so up to
# a size any ratio is accepted.
_MAX_RATIO, _ANY_RATIO_BYTES = 100, 512_000_000


class PastLimit(ValueError):
    """The file may be valid, but it exceeds one of these limits."""


def unpacked_limit(n_packed: float) -> int:
    """How many bytes a compressed file may expand to. Its columns need about twice as
    much memory again.
    """
    return int(min(max(_ANY_RATIO_BYTES, _MAX_RATIO * n_packed), memory_limit() // 3))


def check_unpacked(n_bytes: int, n_packed: float) -> None:
    if n_bytes > (limit := unpacked_limit(n_packed)):
        raise PastLimit(
            f"the file expands to more than its limit of {limit / 1e6:,.0f} MB "
            f"({_MAX_RATIO} times its size, or a "
            "third of the memory): if it really is a table, unpack it into a file first"
        )
