"""Stata files (.dta), which pandas reads. They are typed, as Parquet files are."""

import io
import re
import struct

import pandas as pd

from mcfast.io.source import Bytes

# From release 117 on, a tag. Before it, the release, the byte order and a 1.
_START = re.compile(rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01\x00")


def is_stata(data: Bytes) -> bool:
    return _START.match(data[:11]) is not None


def as_parquet(data: Bytes) -> bytes:
    """The same table, in which a column has its labels if all its values have one."""
    try:
        codes = pd.read_stata(io.BytesIO(data), convert_categoricals=False)
    except (ValueError, LookupError, struct.error) as error:
        raise ValueError(f"the Stata file cannot be read: {error}") from None
    try:
        labelled = pd.read_stata(io.BytesIO(data))
    except ValueError:  # two values have one label, so only the codes tell them apart
        labelled = codes
    for name in labelled.select_dtypes("category"):
        if labelled[name].cat.categories.inferred_type == "string":
            codes[name] = labelled[name]
    # Stata's missing text is the empty one.
    for name in codes.select_dtypes(["object", "string"]):
        codes[name] = codes[name].mask(codes[name] == "")
    return codes.to_parquet(index=False)
