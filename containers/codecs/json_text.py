"""JSON text to leaves under key chains. Errors read as the end of "<file or key> ..."."""

import json
import os
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

MAX_BYTES, MAX_DEPTH = 256 << 20, 64


def read(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb", buffering=0) as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_BYTES:
            raise ValueError(f"has {size:,} bytes, over the limit of {MAX_BYTES:,} for JSON")
        return file.readall()


def decode_leaves(data: bytes) -> dict[str, Any]:
    """Key chain -> JSON value. A list of objects nests under "0", "1" and so on."""
    leaves: dict[str, Any] = {}
    try:
        tree = _parse(data)
        if not isinstance(tree, dict):
            raise ValueError(f"must hold a JSON object, but holds {tree!r:.40}")
        _flatten(tree, "", leaves)
    except RecursionError:
        raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels") from None
    return leaves


def _parse(data: bytes) -> Any:
    if not data:
        raise ValueError("is empty")
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    try:
        return json.loads(data)  # slower, but it takes NaN, Infinity, a BOM and UTF-16
    except UnicodeDecodeError as error:
        raise ValueError(f"is not UTF-8 text ({error})") from None
    except ValueError as error:
        raise ValueError(f"is truncated or not valid JSON ({error})") from None


def _flatten(tree: dict[Any, Any], prefix: str, leaves: dict[str, Any]) -> None:
    if prefix.count("/") >= MAX_DEPTH:
        raise RecursionError
    for name, value in tree.items():
        chain = f"{prefix}{name}"
        if chain[:1] in "/" or chain[-1] == "/" or "//" in chain:  # as in ROS topics
            chain = prefix + "/".join(filter(None, name.split("/")))
            if chain == prefix:
                raise ValueError(f"has the key {name!r}, which has no name")
        if type(value) is list and value and type(value[0]) is dict:
            value = dict(enumerate(value))
        if type(value) is dict:
            _flatten(value, chain + "/", leaves)
        elif chain in leaves:
            raise ValueError(f"has the key {chain!r} twice")
        else:
            leaves[chain] = value


def to_array(value: Any) -> np.ndarray:
    """A JSON value as bool, int64 or float64, or as objects if it is text."""
    try:
        cells = np.array(value, dtype=object)
        types = set(map(type, cells.ravel()))
    except ValueError:
        types = {list}
    if list in types:
        raise ValueError("is ragged: its rows differ in length")
    if type(None) in types:
        raise ValueError('holds null (write NaN for a missing number, or "" for missing text)')
    if types == {str}:
        return cells
    if dict in types:
        raise ValueError("holds objects, which nest only in a flat list that begins with one")
    if not types <= {bool, int, float}:
        raise ValueError(f"mixes {' and '.join(sorted(kind.__name__ for kind in types))}")
    dtype = np.float64 if float in types or not types else np.int64 if int in types else np.bool_
    try:
        array: np.ndarray = cells.astype(dtype)
    except OverflowError:
        raise ValueError("holds an integer beyond int64") from None
    if types >= {int, float} and is_coarse(array).any() and (array != cells).any():
        with suppress(OverflowError, ValueError):  # as with a 0.0 among nanosecond times
            if ((whole := cells.astype(np.int64)) == cells).all():
                return whole
    return array


def is_coarse(values: np.ndarray) -> np.ndarray:
    """Which are so large that float64 skips whole numbers there."""
    return np.isfinite(values) & (np.abs(values) >= 2**53)
