"""Recognising columns of phone numbers, barcodes and other codes, which look like
numbers but must stay text.
"""

import re
from collections.abc import Hashable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcfast.data.columns import name_words
from mcfast.data.text import SPOILED_AS_FLOAT, distinct_cells, gaps_among, matches

_PHONE = r"\s*\+\d{9,}\s*"
# Programs write a power of ten with a sign or a point: 1E+05, 1.0E5.
_LIKE_AN_EXPONENT = r"\s*\d+E\d+\s*"
_BARCODE = r"\s*(\d{8}|\d{12,14})\s*"
# A column with no such cell holds no codes, unless its name says so.
MAY_BE_CODE = f"{SPOILED_AS_FLOAT}|{_PHONE}|{_LIKE_AN_EXPONENT}|{_BARCODE}"
_CODE_NAME = re.compile(
    r"(phone|\btel|\bfax|\bmobile|code|\bzip|\b(ean|upc|gtin|isbn|sku|ssn|plz|fips)) "
    r"?(\d*|no|nr|number)$"
    r"|\b(account|card|serial|order|invoice|lot|batch|part|tracking) ?(no|nr|number)$"
)
_MIN_BARCODES = 4  # a number ends in the right check digit once in ten times by chance


def is_code_name(name: Hashable) -> bool:
    return _CODE_NAME.search(" ".join(name_words(name))) is not None


def holds_codes(column: pa.ChunkedArray, name: Hashable) -> bool:
    """Whether a column of text holds codes, although its cells could be read as
    numbers.
    """
    cells, _ = distinct_cells(column)
    cells = cells.filter(~gaps_among(cells))
    if not len(cells):
        return False
    if (
        matches(cells, f"{SPOILED_AS_FLOAT}|{_PHONE}").any()
        or matches(cells, _LIKE_AN_EXPONENT).mean() > 0.5
    ):
        return True
    if is_code_name(name) and matches(cells, r"\+?\d+").all():
        # amounts, as in "lines of code", vary more.
        return bool(np.ptp(pc.utf8_length(cells).to_numpy()) <= 2)
    return (
        len(cells) >= _MIN_BARCODES
        and bool(matches(cells, _BARCODE).all())
        and _have_check_digits(cells)
    )


def _have_check_digits(cells: pa.Array) -> bool:
    """In EAN and UPC barcodes, the digits weighted 1, 3, 1, ... from the right add up
    to a multiple of ten.
    """
    digits = (
        cells[:1000].cast(pa.int64()).to_numpy()[:, None] // 10 ** np.arange(14) % 10
    )
    return not (digits @ np.tile([1, 3], 7) % 10).any()
