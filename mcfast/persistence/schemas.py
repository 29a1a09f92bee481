"""Scorers to trees of plain values and back. A record's annotations are its schema,
which a file is held to.

`Annotated[np.ndarray, "users, rank+1"]` gives an array's shape. `users` and `items` are
the model's sizes, and `rows` is either, inside `Factors`. Any other name takes its size
where it first appears, and `a|b` is either. Numbers must be finite, unless the shape
follows "bounds:"; after "index:" they are integers from 0 up, and after "index<n:" also
below n. Anything but an array is annotated with a `Rule`, as for a parameter. Records,
lists, dictionaries and `| None` nest freely. Each member of a list or dictionary has
sizes of its own, and so has a `Saved` record in a list.
"""

from __future__ import annotations

import functools
from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from mcfast.data.sparse import SparseRows, indptr_of
from mcfast.scoring.factors import Factors
from mcfast.scoring.saved import Saved

Sizes = dict[str, int]
_FLOATS = (np.float32, np.float64)
_hints = functools.cache(functools.partial(get_type_hints, include_extras=True))


class SchemaError(Exception):
    """The file can be read, but not used. Says which part does not fit."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise SchemaError(problem)


def to_tree(value: Any) -> Any:
    if isinstance(value, list):
        return [to_tree(member) for member in value]
    if isinstance(value, dict):
        return {name: to_tree(member) for name, member in value.items()}
    if not is_dataclass(value):
        return value
    tree = {field.name: to_tree(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Factors):  # without the padding
        tree |= {"rows": value.factors, "unknown": value.unknown[: tree.pop("rank")]}
    if isinstance(value, Saved):
        tree["type"] = {cls: name for name, cls in Saved.types.items()}[type(value)]
    return tree


def from_tree(hint: Any, tree: Any, sizes: Sizes, path: str) -> Any:
    """The value of this type that `tree` stands for. `path` names it in errors."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType) and NoneType in arguments:
        return None if tree is None else from_tree(arguments[0], tree, sizes, path)
    if origin is Annotated:
        _check(arguments[1], tree, sizes, path)
        return tree
    require(
        hint is Any or isinstance(tree, dict if is_dataclass(hint) else origin or hint),
        f"its {path} is wrong",
    )
    if origin is list:
        inherited = (
            {side: sizes[side] for side in ("users", "items")}
            if isinstance(arguments[0], type) and issubclass(arguments[0], Saved)
            else sizes
        )
        return [
            from_tree(arguments[0], member, inherited.copy(), f"{path}/{k}")
            for k, member in enumerate(tree)
        ]
    if origin is dict:
        return {
            key: from_tree(arguments[1], member, sizes.copy(), f"{path}/{key}")
            for key, member in tree.items()
        }
    return _record(hint, tree, sizes, path) if is_dataclass(hint) else tree


def _record(cls: Any, tree: dict[str, Any], sizes: Sizes, path: str) -> Any:
    if cls is SparseRows:
        return _entries(tree, path)
    if issubclass(cls, Saved):
        require(
            issubclass(Saved.types.get(tree["type"], object), cls),
            f"its {path} is of an unknown type",
        )
        cls = Saved.types[tree["type"]]
    values = _factors(tree, sizes, path) if issubclass(cls, Factors) else {}
    for field in (field for field in fields(cls) if field.name not in values):
        require(
            field.name in tree or field.default is not MISSING,
            f"its {path}/{field.name} is missing",
        )
        part = tree.get(field.name, field.default)
        values[field.name] = from_tree(
            _hints(cls)[field.name], part, sizes, f"{path}/{field.name}"
        )
    record = cls(**values)
    require(
        not isinstance(record, Saved) or record.is_consistent(),
        f"its {path} disagrees with itself",
    )
    return record


def _factors(tree: dict[str, Any], sizes: Sizes, path: str) -> dict[str, Any]:
    """The fields that all `Factors` have, padded. The path ends in "users" or "items",
    which gives their length.
    """
    sizes["rows"] = sizes[path.rpartition("/")[2]]
    for name, shape in {
        "rows": "rows, rank",
        "biases": "rows",
        "unknown": "rank",
    }.items():
        _check(shape, tree[name], sizes, f"{path}/{name}")
        require(
            tree[name].dtype == tree["rows"].dtype in _FLOATS,
            f"its {path}/{name} disagrees in type",
        )
    side = Factors.of(tree["rows"], tree["biases"])
    side.unknown[: side.rank] = tree["unknown"]
    return vars(side)


def events_from_tree(tree: dict[str, Any], pairs: SparseRows, path: str) -> SparseRows:
    """Rebuild the events. Their rows and columns are not stored, but follow from each
    pair's number of events.
    """
    counts = tree["counts"]
    _check("index: pairs", counts, {"pairs": len(pairs)}, f"{path}/counts")
    require(
        counts.all() and counts.sum() == len(tree["values"]),
        f"its {path} disagree with the ratings",
    )
    require(
        (tree["times"] is None) == (pairs.times is None)
        and (tree.get("types") is None) == (pairs.types is None),
        f"its {path} disagree with the ratings",
    )
    places = {
        "indptr": indptr_of(counts)[pairs.indptr],
        "indices": pairs.indices.repeat(counts),
    }
    return _entries(
        tree | places | {"n_columns": pairs.n_columns}, path, may_repeat=True
    )


def _entries(tree: dict[str, Any], path: str, may_repeat: bool = False) -> SparseRows:
    """Check the CSR arrays in full, since the kernels trust them. The record that holds
    them checks their shape.
    """
    names = [field.name for field in fields(SparseRows)]
    entries = SparseRows(**{name: tree[name] for name in names if name in tree})
    indptr, indices = entries.indptr, entries.indices
    numbers = [
        entries.values,
        *(array for array in (entries.weights, entries.times) if array is not None),
    ]
    require(
        (indptr.dtype, indptr.ndim, indices.dtype, indices.ndim)
        == (np.int64, 1, np.int32, 1)
        and type(entries.n_columns) is int
        and all(
            array.shape == indices.shape and array.dtype in _FLOATS for array in numbers
        ),
        f"its {path} disagree in shape or type",
    )
    require(
        (indptr[0], indptr[-1]) == (0, len(indices))
        and entries.counts.min(initial=0) >= 0
        and 0 <= indices.min(initial=0) <= indices.max(initial=0) < entries.n_columns
        and (may_repeat or entries.to_scipy().has_canonical_format),
        f"its {path} point out of range or are out of order",
    )
    if (types := entries.types) is not None:
        require(
            (types.dtype, types.shape) == (np.uint32, indices.shape) and types.all(),
            f"its {path}/types are wrong",
        )
    _check("entries", entries.values, {}, f"{path}/values")
    if entries.weights is not None:
        _check("entries", entries.weights, {}, f"{path}/weights")
        require(
            entries.weights.min(initial=0) >= 0, f"its {path} have negative weights"
        )
    return entries


def _check(schema: Any, part: Any, sizes: Sizes, path: str) -> None:
    """Against an array's shape, a rule, or a dictionary of those for arrays that are
    present all together or not.
    """
    if isinstance(schema, str):
        require(
            isinstance(part, np.ndarray) and _has_shape(schema, part, sizes),
            f"its {path} disagrees with the rest",
        )
        require(
            _is_in_range(schema, part, sizes),
            f"its {path} is not finite, or out of range",
        )
    elif isinstance(schema, dict):
        for name in schema if schema.keys() & part.keys() else ():
            _check(schema[name], part.get(name), sizes, f"{path}/{name}")
    else:
        try:
            schema(f"its {path}", part)
        except ValueError as error:
            raise SchemaError(error) from None


def _has_shape(schema: str, array: np.ndarray, sizes: Sizes) -> bool:
    axes = schema.rpartition(":")[2].replace(",", " ").split()
    if array.ndim != len(axes) or array.dtype.kind not in "bif":
        return False
    for axis, length in zip(axes, array.shape, strict=True):
        if axis.isidentifier():
            sizes.setdefault(axis, length)
        allowed = {_size(choice, sizes) for choice in axis.split("|")} - {None}
        if allowed and length not in allowed:
            return False
    return True


def _is_in_range(schema: str, array: np.ndarray, sizes: Sizes) -> bool:
    if not array.size:
        return True
    kind, ends = schema.rpartition(":")[0], [array.min(), array.max()]
    if kind.startswith("index"):
        limit = _size(kind.partition("<")[2], sizes) if "<" in kind else np.inf
        return array.dtype.kind == "i" and 0 <= ends[0] <= ends[1] < limit
    return bool(
        not np.isnan(ends).any() if kind == "bounds" else np.isfinite(ends).all()
    )


def _size(terms: str, sizes: Sizes) -> int | None:
    """None if it names a size from a part that is absent."""
    values = [
        int(term) if term.isdigit() else sizes.get(term) for term in terms.split("+")
    ]
    return None if None in values else sum(filter(None, values))
