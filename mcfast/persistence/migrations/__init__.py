"""Files of older formats, rewritten as trees of the current one.

The result is checked like any other file.
"""

from mcfast.persistence.migrations.format_1 import Tree, from_format_1
from mcfast.persistence.migrations.format_2 import from_format_2


def migrated(tree: Tree) -> Tree:
    version = tree["format"]
    if version == 1:
        tree = from_format_1(tree)
    if version <= 2:
        tree = from_format_2(tree)
    return tree
