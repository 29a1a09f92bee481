"""Columns of numbers, with a decimal point or a decimal comma, and with or without
marks between thousands.
"""

import numbers
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcfast.data.cells import as_numbers, without_numbers
from mcfast.data.text import (
    as_array,
    convert_chunks,
    distinct_cells,
    first_row,
    gaps_among,
    is_text,
    matches,
)
from mcfast.errors import RowError

_OTHER_MARK = {".": ",", ",": "."}


class NotNumbers(RowError):
    """The column holds text. `strays` are its different cells that are no numbers, and
    `share` is their share.
    """

    strays: pa.Array
    share: float


@dataclass(frozen=True)
class NumberStyle:
    decimal: str | None  # None where the file has not shown it
    # Whether 1.234 may mean 1234, as in files with semicolons.
    points_may_group: bool = False
    missing: tuple[str, ...] = ()  # further codes for "no value", in lower case
    # Those of them that are clearly a number, however a cell spells it.
    missing_numbers: tuple[float, ...] = ()

    @property
    def is_plain(self) -> bool:
        """Whether a cell such as 1.234 means what it means to a program."""
        return self.decimal == "." or (
            self.decimal is None and not self.points_may_group
        )

    def without_codes(self, values: np.ndarray) -> np.ndarray:
        """The values, with NaN in place of those that stand for no value."""
        return without_numbers(values, self.missing_numbers)

    @classmethod
    def of(
        cls,
        cells: Iterable[str],
        decimal: str | None,
        missing: Any,
        points_may_group: bool,
    ) -> "NumberStyle":
        """The style that a sample of a file's cells shows, unless `decimal`
        is given.
        """
        if decimal is None:
            sample = pa.array(
                [cell for cell in cells if "." in cell or "," in cell], pa.string()
            )
            point, comma = (
                matches(sample, _pattern(".")),
                matches(sample, _pattern(",")),
            )
            decimal = {(True, False): ".", (False, True): ","}.get(
                ((point & ~comma).any(), (comma & ~point).any())
            )
        given = (
            []
            if missing is None
            else [missing]
            if isinstance(missing, str | numbers.Real)
            else list(missing)
        )
        style, plain = (
            cls(decimal, points_may_group),
            [code for code in given if isinstance(code, numbers.Real)],
        )
        texts = [
            str(code).strip().lower()
            for code in given
            if not isinstance(code, numbers.Real)
        ]
        spelled = [str(code).replace(".", decimal or ".") for code in plain]
        values = [*map(float, plain), *map(style._number_in, texts)]
        return cls(decimal, points_may_group, (*texts, *spelled), tuple(values))

    def _number_in(self, code: str) -> float:
        """The code as the file would mean it, or else with the other decimal mark. NaN
        for a word, or if ambiguous.
        """
        for style in [self] if self.decimal is None else [self, NumberStyle(None)]:
            with suppress(RowError):
                return _from_text(pa.chunked_array([[code]]), style, "code").item()
        return np.nan


def _pattern(decimal: str) -> str:
    group = f"[{_OTHER_MARK[decimal]} '\u2019]"
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{3}})+"
    return (
        rf"[-+]?((({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
        r"|(?i:inf(inity)?))"
    )


def read_numbers(
    column: pa.ChunkedArray, style: NumberStyle, what: str = "value"
) -> np.ndarray:
    """Floats with NaN in the gaps. `what` names a cell in errors."""
    if is_text(column):
        values = _from_text(column, style, what)
    elif column.type in (pa.float64(), pa.int64()):
        values = as_array(column, np.float64)
    else:
        values = as_numbers(column.to_pandas(), what)
    return style.without_codes(values)


def _floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _plain_floats(cells: pa.Array, style: NumberStyle) -> np.ndarray:
    """For numbers as a program writes them, perhaps padded, and with words such as NA
    in the gaps.
    """
    try:
        return _floats(cells)
    except pa.ArrowInvalid:
        cells = pc.ascii_trim_whitespace(cells)
        return _floats(pc.if_else(gaps_among(cells, style.missing), None, cells))


def _from_text(column: pa.ChunkedArray, style: NumberStyle, what: str) -> np.ndarray:
    if style.is_plain:
        with suppress(pa.ArrowInvalid):
            return convert_chunks(
                column, partial(_plain_floats, style=style), np.float64
            )
    written, codes = distinct_cells(column)
    cells = written
    # no-break spaces, full-width digits, a true minus sign.
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring_regex(cells, "[\xa0\u202f\u2009]", " ")
        cells = pc.replace_substring(cells, "\u2212", "-")
        cells = pc.if_else(
            matches(cells, "[\uff0b-\uff19]+"), pc.utf8_normalize(cells, "NFKC"), cells
        )
    gaps = gaps_among(cells, style.missing)
    fits = {
        mark: matches(cells, _pattern(mark)) | gaps
        for mark in ([style.decimal] if style.decimal else ".,")
    }
    decimal = max(fits, key=lambda mark: fits[mark].sum())
    if (wrong := ~fits[decimal]).any():
        row = first_row(wrong, codes)
        cell = written[codes[row]].as_py()
        advice = "if it stands for no value, name it with missing="
        if matches(cells, _pattern(_OTHER_MARK[decimal]))[codes[row]]:
            advice = f"the file's decimal mark is {decimal!r}"
        error = NotNumbers(row, f"the {what} {cell[:60]!r} is not a number; {advice}")
        error.strays, error.share = (
            written.filter(wrong),
            wrong[codes].sum() / (~gaps)[codes].sum(),
        )
        raise error
    if len(fits) == 2 and fits["."].all() and fits[","].all():
        unclear = (
            matches(cells, ".*[.,].*" if style.points_may_group else ".*,.*") & ~gaps
        )
        if unclear.any():
            row = first_row(unclear, codes)
            advice = 'name the decimal mark with decimal="." or decimal=","'
            raise RowError(
                row,
                f"the {what} {written[codes[row]].as_py()!r} can be read in two ways: "
                f"{advice}",
            )
    plain = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[decimal]} '\u2019]", "")
    return _floats(pc.if_else(gaps, "nan", pc.replace_substring(plain, ",", ".")))[
        codes
    ]
