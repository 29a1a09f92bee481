"""`read_ratings` and `read_pairs`."""

from contextlib import ExitStack
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast.data.columns import ROLES, find_positions
from mcfast.data.log_columns import resolve_columns
from mcfast.data.matrices import is_sparse
from mcfast.data.ratings import Ratings
from mcfast.data.text import in_parallel, is_number
from mcfast.errors import RowError
from mcfast.io.formats import open_file, open_sheet
from mcfast.io.ids import likely_type, read_ids, read_text_ids
from mcfast.io.layout import Expectation, NoRows
from mcfast.io.matrix_market import is_matrix_market, read_matrix_market
from mcfast.io.numbers import NumberStyle, read_numbers
from mcfast.io.options import FileOptions, FilePath
from mcfast.io.roles import date_positions, find_roles, looks_wide, roles_of_one_history
from mcfast.io.sheet import Sheet
from mcfast.io.source import Bytes
from mcfast.io.tables import read_matrix, refuse_totals
from mcfast.io.times import read_times

ColumnChoice = str | int | bool | None
_SIDES = ("user", "item")


def read_ratings(
    path: FilePath,
    *,
    user: ColumnChoice = None,
    item: ColumnChoice = None,
    value: ColumnChoice = None,
    time: ColumnChoice = None,
    weight: ColumnChoice = None,
    event: ColumnChoice = None,
    target: Any = None,
    wide: bool | None = None,
    kind: str | None = None,
    duplicates: str | None = None,
    missing_ids: str = "raise",
    scale: tuple[float, float] | None = None,
    like: Any = None,
    **options: Unpack[FileOptions],
) -> Ratings:
    """Read ratings or counts from delimited text, .xlsx, Parquet, Stata or Matrix
    Market, plain or compressed.

    The separator, header, columns, kind, and spelling of numbers and dates are found
    from the file. What is ambiguous or wrong is a ValueError that names the line and
    the option that settles it.

    Parameters
    ----------
    path : str or path-like
        The first bytes decide the format, not the name.
    user, item, value, time, weight, event : str or int, default=None
        A column's name, or its position from 0. By default columns are found as in
        `Ratings.from_frame` or, with no header, the first four are taken in this order.
        False reads none. Weights are read only on request.
    target : event type or list, default=None
        As for `Ratings`.
    wide : bool, default=None
        Whether the file has one user a row and one item a column, rather than one
        rating a row.
    kind : {"ratings", "counts"}, default=None
        As for `Ratings`.
    duplicates : {"last", "mean", "sum"}, default=None
        As for `Ratings`.
    missing_ids : {"raise", "drop"}, default="raise"
        As for `Ratings`.
    scale : (float, float), default=None
        As for `Ratings`.
    like : fitted model or Ratings, default=None
        The values take its kind, and the ids its type: "7" stays text for a model that
        also knows "007".
    **options
        What the file cannot say about itself:

        - `encoding`: by default UTF-8, or what a byte-order mark says.
        - `sep`, `header`, `decimal`: the separator, whether there is a header, and "."
          or ",".
        - `skip_rows`, `skip_footer`: how many lines to leave out at the top, and rows
          with text at the end.
        - `missing`: one or more codes that stand for no value, such as 99.
        - `date_format`: the form of the dates, as for `strptime`.
        - `sheet`, `member`: which sheet of a workbook, or file of a zip archive.

    Returns
    -------
    Ratings

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import mcfast
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "films.csv")
    ...     _ = path.write_text("User;Movie;Rating\\n007;Alien;4,5\\n7;Alien;3\\n")
    ...     mcfast.read_ratings(path).to_frame().to_numpy().tolist()
    [['007', 'Alien', 4.5], ['7', 'Alien', 3.0]]
    """
    given = dict(zip(ROLES, (user, item, value, time, weight, event), strict=True))
    rules: dict[str, Any] = {
        "target": target,
        "kind": kind,
        "duplicates": duplicates,
        "missing_ids": missing_ids,
        "scale": scale,
    }
    if any(choice is not None and choice is not False for choice in given.values()):
        if wide:
            raise ValueError(
                "a wide table has no user, item, value, time, weight or event column: "
                "drop those, or wide=True"
            )
        wide = False
    valued = {"kind": kind or _kind_of(like)}  # for a file that has values
    with open_file(path, options) as data:
        if is_matrix_market(data):
            return _from_matrix_market(data, rules, valued, options)
        with open_sheet(data, options, expectation(given, wide)) as sheet:
            if wide or (wide is None and looks_wide(sheet)):
                matrix = read_matrix(
                    sheet, _known_ids(like, "user"), _known_ids(like, "item")
                )
                return Ratings.from_matrix(matrix, **rules | valued)
            roles = find_roles(sheet, given)
            if "value" in roles:
                rules |= valued
            columns = _read_log(sheet, roles, given, rules, like, options)
            users = columns.pop("user")
            items = columns.pop("item")
            return Ratings(users, items, columns.pop("value", None), **columns, **rules)


def _read_log(
    sheet: Sheet,
    roles: dict[str, int],
    given: dict[str, Any],
    rules: dict[str, Any],
    like: Any,
    options: FileOptions,
) -> dict[str, Any]:
    """The columns of these roles, as their cells settle them."""
    columns = read_roles(sheet, roles, like, options)
    dated = {}
    if "time" not in roles and given.get("time") is None:
        dated = {
            sheet.names[k]: read_roles(sheet, {"time": k}, None, options)["time"]
            for k in date_positions(sheet, roles)
        }
    # As in `as_more_of`.
    if len(dated) == 1 and _is_timed(like):
        columns["time"] = dated.popitem()[1]
    # One person's history has no column of users.
    columns.setdefault("user", np.zeros(len(columns["item"]), np.int32))
    return resolve_columns(columns, dated, given, rules)


def read_pairs(
    path: FilePath,
    *,
    user: ColumnChoice = None,
    item: ColumnChoice = None,
    time: ColumnChoice = None,
    like: Any = None,
    **options: Unpack[FileOptions],
) -> pd.DataFrame:
    """Read (user, item) pairs to predict.

    Parameters
    ----------
    path : str or path-like
        Delimited text, .xlsx or Parquet, plain or compressed.
    user, item, time : str or int, default=None
        A column's name, or its position from 0. By default they are found as in
        `read_ratings`.
    like : fitted model or Ratings, default=None
        The ids take its type.
    **options
        As for `read_ratings`.

    Returns
    -------
    DataFrame
        The columns user, item and perhaps time, with every row of the file, repeats
        too.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import mcfast
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pairs.csv")
    ...     _ = path.write_text("userId,movieId\\n1,260\\n1,260\\n")
    ...     mcfast.read_pairs(path).to_numpy().tolist()
    [[1, 260], [1, 260]]
    """
    given = {"user": user, "item": item, "value": False, "time": time, "event": False}
    with (
        open_file(path, options) as data,
        open_sheet(data, options, expectation(given, wide=False)) as sheet,
    ):
        roles = find_roles(sheet, given, values_optional=True)
        columns = _read_log(sheet, roles, given, {"kind": "ratings"}, like, options)
        for side in _SIDES:
            if (empty := np.asarray(pd.isna(columns[side]))).any():
                raise RowError(int(empty.argmax()), f"the {side} id is empty")
            if isinstance(ids := columns[side], pd.Categorical):
                columns[side] = pd.Index(ids.categories.to_numpy()).take(ids.codes)
            else:
                columns[side] = np.asarray(ids)
        return pd.DataFrame(
            {
                role: columns[role]
                for role in ("user", "item", "time")
                if role in columns
            },
            copy=False,
        )


def read_history(
    path: FilePath, like: Any, of_counts: bool, **options: Any
) -> Ratings | pd.DataFrame:
    """Read what `recommend_for` takes: one person's items and values, as a frame, or
    else as `read_ratings` does.
    """
    given = {role: options.get(role) for role in ROLES}
    spelling: Any = {
        name: it for name, it in options.items() if name in FileOptions.__annotations__
    }
    kind = "counts" if of_counts else None
    if (given["user"] is None or given["user"] is False) and not options.get("wide"):
        if given["weight"] is not None:
            raise ValueError(
                "a history with weights needs a column of users: name it with user="
            )
        expected = expectation(given, options.get("wide"))._replace(may_be_list=True)
        with open_file(path, spelling) as data, ExitStack() as stack:
            try:
                sheet = stack.enter_context(open_sheet(data, spelling, expected))
            except NoRows:
                return pd.DataFrame({"item": []})
            if roles := roles_of_one_history(sheet, given, of_counts):
                rules: dict[str, Any] = {
                    name: options[name]
                    for name in ("duplicates", "missing_ids", "scale")
                    if name in options
                }
                rules["kind"] = kind or ("ratings" if "value" in roles else None)
                columns = _read_log(sheet, roles, given, rules, like, spelling)
                return _one_history(columns, rules)
    return read_ratings(path, like=like, **{"kind": kind, **options})


def _one_history(columns: dict[str, Any], rules: dict[str, Any]) -> pd.DataFrame:
    """One person's checked rows, in their order."""
    ratings = Ratings(columns["user"], columns["item"], columns.get("value"), **rules)
    refuse_totals(pd.Index(ratings.items), ratings.values[:, None], "row")
    if ratings.kind != "counts":
        return ratings.to_frame()[["item", "value"]]
    # Counts stay apart, since each may have a time and a type of its own.
    rows = pd.DataFrame(columns).drop(columns="user")
    return rows.dropna(subset="item")


def read_id_list(
    path: FilePath, side: str, like: Any, strict: bool = False
) -> np.ndarray:
    """Read the ids in a file's column of users or items: the one that is so named, or
    else the first. If `strict`, that must be the only one.
    """
    with (
        open_file(path, {}) as data,
        open_sheet(data, {}, Expectation(False, may_be_list=True)) as sheet,
    ):
        choices = dict.fromkeys(ROLES, False) | {side: None}
        found = find_positions(sheet.names, **choices)
        if strict and not found and len(sheet.names) > 1:
            raise ValueError(
                f"cannot tell the {side}s among the columns {sheet.names[:30]}: keep "
                f"only theirs, or call it {side}"
            )
        position = found.get(side, 0)
        ids = np.asarray(read_roles(sheet, {side: position}, like, {})[side])
        return ids[~pd.isna(ids)]


def expectation(given: dict[str, ColumnChoice], wide: bool | None) -> Expectation:
    return Expectation(wide, [name for name in given.values() if isinstance(name, str)])


def _known_ids(like: Any, side: str) -> np.ndarray | None:
    return (
        None
        if like is None
        else getattr(
            like, f"{side}_ids" if isinstance(like, Ratings) else f"{side}_ids_"
        )
    )


def _kind_of(like: Any) -> str | None:
    if like is None or isinstance(like, Ratings):
        return None if like is None else like.kind
    return "counts" if like.fitted.holds_counts else "ratings"


def _is_timed(like: Any) -> bool:
    if isinstance(like, Ratings):
        return like.by_user.times is not None
    return like is not None and like.fitted.is_timed


def read_roles(
    sheet: Sheet, roles: dict[str, int], like: Any, options: FileOptions
) -> dict[str, Any]:
    date_format = options.get("date_format")

    def likely(role: str) -> pa.DataType:
        sample = sheet.sampled(roles[role])
        if role in _SIDES:
            return likely_type(sample, _known_ids(like, role))
        if role == "event":
            return pa.string()
        plain = sheet.style.is_plain and all(
            is_number(cell) or not cell for cell in sample
        )
        return (
            pa.float64()
            if plain and not (role == "time" and date_format)
            else pa.string()
        )

    def read(role: str) -> Any:
        column = columns.pop(role)  # so that it is freed as soon as it has been read
        if role in _SIDES:
            stays_text = (
                sheet.typed and like is None and pa.types.is_string(column.type)
            )
            return (
                read_text_ids(column)
                if stays_text
                else read_ids(column, _known_ids(like, role))
            )
        if role == "event":
            return column.dictionary_encode().to_pandas()
        if role == "time":
            return read_times(
                column, sheet.style, date_format, sheet.names[roles[role]]
            )
        return pd.Series(
            read_numbers(column, sheet.style, role),
            name=sheet.names[roles[role]],
            copy=False,
        )

    columns = dict(
        zip(
            roles,
            sheet.read_as(list(roles.values()), list(map(likely, roles))),
            strict=True,
        )
    )
    n_rows = max(map(len, columns.values()))
    arrays = dict(zip(roles, in_parallel(read, roles, n_rows), strict=True))
    # Or it would stay beside the memory that the fit needs.
    pa.default_memory_pool().release_unused()
    _refuse_second_header(sheet, roles, arrays)
    return arrays


def _refuse_second_header(
    sheet: Sheet, roles: dict[str, int], arrays: dict[str, Any]
) -> None:
    """Files that were joined end to end repeat their header, whose names would pass for
    a user and an item.
    """
    ids = {
        sheet.names[roles[side]]: arrays[side]
        for side in _SIDES
        if isinstance(arrays.get(side), pd.Categorical)
    }
    if sheet.header_rows and len(ids) == 2 and not sheet.typed:
        again = np.logical_and(
            *(cells.codes == _code_of(name, cells) for name, cells in ids.items())
        )
        if again.any():
            raise RowError(int(again.argmax()), "this repeats the header: take it out")


def _code_of(label: Any, cells: pd.Categorical) -> int:
    """The label's code, or -2, which matches no cell. A plain scan saves the hash table
    that pandas would build.
    """
    return int(next(iter(np.flatnonzero(cells.categories == label)), -2))


def _from_matrix_market(
    data: Bytes, rules: dict[str, Any], valued: dict[str, Any], options: FileOptions
) -> Ratings:
    matrix = read_matrix_market(data, options.get("encoding"))
    style = NumberStyle.of([], ".", options.get("missing"), points_may_group=False)
    if b"pattern" not in data[:60].lower().partition(b"\n")[0]:
        rules = rules | valued
    if is_sparse(matrix):
        matrix.data = style.without_codes(matrix.data)
    return Ratings.from_matrix(
        matrix if is_sparse(matrix) else style.without_codes(matrix), **rules
    )
