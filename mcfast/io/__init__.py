"""Reading and writing files.

A file passes through three layers: `source` gives its bytes; a `Sheet` (delimited text,
workbook or Parquet) finds the table in them and hands out columns; `ids`, `numbers` and
`times` say what the cells mean.
"""

from mcfast.io.options import FileOptions
from mcfast.io.ratings import read_pairs, read_ratings
from mcfast.io.tables import read_table
from mcfast.io.writing import write_table

__all__ = ["FileOptions", "read_pairs", "read_ratings", "read_table", "write_table"]
