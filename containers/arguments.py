"""Checks on users' arguments. Each error names the argument and what it accepts."""

import numbers
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from containers.schema import Field

T = TypeVar("T")

_UNITS = {"": 1} | {
    prefix + infix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for infix, base in (("", 1000), ("i", 1024))
}


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if minimum is not None and int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    return int(value)


def integers(name: str, values: Any) -> np.ndarray:
    values = sorted(values) if isinstance(values, set | frozenset) else values
    try:
        array = np.asarray(values if hasattr(values, "__getitem__") else list(values))
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a list of integers, got {values!r:.80}")
    return array.astype(np.int64)


def positions(name: str, values: Any, count: int) -> np.ndarray:
    """Integers from 0 to `count` - 1."""
    array = integers(name, values)
    outside = array[(array < 0) | (array >= count)]
    if outside.size:
        raise IndexError(f"{name} has {outside[0]}, but only 0 to {count - 1} exist")
    return array


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not float(value) > 0:
        raise ValueError(f"{name} must be above 0, got {value}")
    return float(value)


def between(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high}, got {value}")
    return float(value)


def rate(name: str, value: Any) -> float:
    if positive_number(name, value) == float("inf"):
        raise ValueError(f"{name} must be finite")
    return float(value)


def percentage(name: str, value: Any) -> int:
    if integer(name, value, minimum=1) > 100:
        raise ValueError(f"{name} must be at most 100, got {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def text_mapping(name: str, value: Any) -> dict[str, Any]:
    """A mapping from text; `None` counts as empty."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{name} must be a mapping from key chains, got {value!r:.80}")
    return dict(value)


def choice(name: str, value: T, *allowed: Any) -> T:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, got {value!r}")
    return value


def byte_count(name: str, value: Any) -> int:
    """A number of bytes, or text such as "512MB" or "2GiB"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str):
        return integer(name, value, minimum=0)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]i?)?b?\s*", value.lower())
    if not match:
        raise ValueError(f"{name} must be bytes or a size such as '2GiB' or '500MB', got {value!r}")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def dtypes(value: Any) -> dict[str, np.dtype]:
    """Key pattern -> a number type or text."""
    checked = {}
    for pattern, dtype in text_mapping("dtypes", value).items():
        try:
            checked[pattern] = Field((), dtype).dtype
            if checked[pattern].kind not in "biufU":
                raise TypeError
        except TypeError:
            raise TypeError(
                f"dtypes[{pattern!r}] must be a number type or str, got {dtype!r}"
            ) from None
    return checked
