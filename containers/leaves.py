"""Operations on one leaf, be it a NumPy array, a torch tensor or a plain value."""

import importlib
import operator
import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from containers.errors import add_context
from containers.schema import field_of

# By their ids. An array's `base` does not tell, as reshaping and unpickling give it one too.
_SLICES_OF_TEXT = weakref.WeakValueDictionary[int, np.ndarray]()


@cache
def torch_bridge() -> ModuleType:
    try:
        importlib.import_module("torch")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ImportError(
            "a device needs torch: install it (the 'framefeed[torch]' extra), or use device=None "
            "for NumPy arrays"
        ) from None
    return importlib.import_module("containers.torch_bridge")


def is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_leaf(value: Any, chain: str) -> Any:
    """Lists become arrays, so that they can be indexed like the other leaves."""
    if not isinstance(value, list | tuple):
        return value
    if value and all(map(is_tensor, value)):
        return join("stack", value, 0, chain)
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{chain!r} is ragged: resize or pad its rows to one shape") from None
    except TypeError as error:
        add_context(error, f"key {chain!r}")
        raise


def plain_array(leaf: Any) -> np.ndarray | None:
    """A view of a tensor that NumPy can stand in for. Of any other leaf, None."""
    return torch_bridge().plain_array(leaf) if is_tensor(leaf) else None


def as_numpy(leaf: Any) -> Any:
    return leaf.numpy(force=True) if is_tensor(leaf) else leaf


def to_device(leaf: Any, device: Any, chain: str, non_blocking: bool = False) -> Any:
    try:
        return (
            as_numpy(leaf)
            if device is None
            else torch_bridge().to_tensor(leaf, device, non_blocking)
        )
    except TypeError as error:
        add_context(error, f"key {chain!r}")
        raise


def library(leaf: Any) -> Any:
    """torch or NumPy, for the functions that they have in common."""
    return sys.modules["torch"] if is_tensor(leaf) else np


def dtype_of(leaf: Any) -> np.dtype:
    """NumPy's name for it; float16 stands in for torch's other short floats."""
    if type(leaf) is np.ndarray or not is_tensor(leaf):
        return np.asarray(leaf).dtype
    return np.dtype(getattr(np, str(leaf.dtype).removeprefix("torch."), np.float16))


def astype(leaf: Any, dtype: Any) -> Any:
    """Always a copy."""
    if not is_tensor(leaf):
        return np.array(leaf, dtype)
    torch = library(leaf)
    if leaf.dtype == torch.uint16:  # torch lacks most kernels for this type
        leaf = leaf.view(torch.int16).to(torch.int32) & 0xFFFF
    return leaf.to(getattr(torch, np.dtype(dtype).name), copy=True)


def moving(move: Callable[..., Any], leaf: Any, *args: Any) -> Any:
    """`move(leaf, *args)`, which only rearranges values. So uint16 can pass for int16."""
    if is_tensor(leaf) and leaf.dtype == (torch := library(leaf)).uint16:
        return move(leaf.view(torch.int16), *args).view(torch.uint16)
    return move(leaf, *args)


def through_numpy(fn: Callable[..., Any], leaf: Any, *args: Any) -> Any:
    """`fn(leaf, *args)`, for work on pictures that torch does many times slower on a CPU."""
    if is_tensor(leaf) and torch_bridge().is_plain_picture(leaf):
        return torch_bridge().as_tensor(fn(leaf.numpy(), *args))
    return fn(leaf, *args)


def like(values: np.ndarray, leaf: Any, dtype: Any = None) -> Any:
    """Small host values where `leaf` is, and by default of its dtype."""
    values = np.array(values, dtype or dtype_of(leaf))
    return torch_bridge().to_tensor(values, leaf.device, True) if is_tensor(leaf) else values


def row_count(leaf: Any) -> int | None:
    shape: Sequence[int] = getattr(leaf, "shape", ())
    return int(shape[0]) if len(shape) else None


def take(leaf: Any, index: Any, chain: str) -> Any:
    if not hasattr(leaf, "shape"):
        raise IndexError(f"cannot index {chain!r}: it is the single value {leaf!r:.40}")
    try:
        part = moving(operator.getitem, leaf, _index_for(leaf, index))
    except IndexError as error:
        add_context(error, f"key {chain!r}, {describe(leaf)}")
        raise
    return derived(part, leaf)


def put(leaf: Any, index: Any, values: Any, chain: str) -> None:
    try:
        if is_tensor(leaf) and leaf.dtype == (torch := library(leaf)).uint16:
            values = torch.as_tensor(values, device=leaf.device).to(torch.uint16).view(torch.int16)
            leaf = leaf.view(torch.int16)
        leaf[_index_for(leaf, index)] = values
    except (ValueError, IndexError, TypeError, RuntimeError) as error:
        add_context(error, f"key {chain!r}")
        raise


def _index_for(leaf: Any, index: Any) -> Any:
    if is_tensor(leaf):
        return index
    return tuple(map(as_numpy, index)) if isinstance(index, tuple) else as_numpy(index)


def apart(leaf: Any, others: Collection[Any]) -> Any:
    """A leaf or an index, or a copy if it may share memory with one of the others."""
    if is_tensor(leaf):  # under vmap or compile, its memory cannot be looked at
        return leaf.clone()
    if isinstance(leaf, tuple):
        return tuple(apart(part, others) for part in leaf)
    # NumPy would read the whole of a leaf that lies in a file to compare it.
    overlaps = (not isinstance(x, np.ndarray) or np.may_share_memory(leaf, x) for x in others)
    return leaf.copy() if isinstance(leaf, np.ndarray) and any(overlaps) else leaf


def derived(part: Any, leaf: Any) -> Any:
    """`part` itself, noted if it is text that shares the memory of a Container's `leaf`."""
    is_text = type(part) is np.ndarray and part.dtype.kind == "U"
    if is_text and part is not leaf and np.may_share_memory(part, leaf):
        _SLICES_OF_TEXT[id(part)] = part
    return part


def with_room(leaf: Any, values: Any, chain: str) -> Any:
    """The leaf, or a wider copy if NumPy would cut these texts to fit it."""
    if not (isinstance(leaf, np.ndarray) and leaf.dtype.kind == "U"):
        return leaf
    wider = np.dtype((str, np.char.str_len(np.asarray(values, str)).max(initial=0)))
    if wider.itemsize <= leaf.itemsize:
        return leaf
    if id(leaf) in _SLICES_OF_TEXT:
        raise ValueError(
            f"the text is too long for {chain!r}, which is a slice of another Container. Assign "
            "it there, or to a copy.deepcopy of the slice"
        )
    return leaf.astype(wider)


def join(verb: str, parts: Sequence[Any], axis: int, chain: str) -> Any:
    if verb == "concatenate" and all(type(part) is np.ndarray for part in parts):
        # An empty list is float64, which would round integers.
        dtype = next((part.dtype for part in parts if part.size), None)
        parts = [part if part.size or dtype is None else part.astype(dtype) for part in parts]
    try:
        joined = getattr(library(parts[0]), verb)(list(parts), axis)
        if (
            not is_tensor(joined)
            and joined.dtype.kind == "U"
            and any(np.asarray(part).dtype.kind not in "US" and np.size(part) for part in parts)
        ):
            raise ValueError("numbers would become text")
        return joined
    except (ValueError, RuntimeError, TypeError) as error:
        kinds = ", ".join(dict.fromkeys(map(describe, parts)))
        raise ValueError(f"cannot {verb} {chain!r} ({kinds}): {error}") from None


def equal(ours: Any, theirs: Any) -> bool:
    def comparable(leaf: Any) -> np.ndarray:
        is_short = is_tensor(leaf) and dtype_of(leaf) == np.float16  # NumPy has no bfloat16
        return np.asarray(as_numpy(leaf.float() if is_short else leaf))

    a, b = comparable(ours), comparable(theirs)
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")


def describe(leaf: Any) -> str:
    if is_tensor(leaf):
        return f"{leaf.dtype}{list(leaf.shape)} on {leaf.device}"
    if isinstance(leaf, np.ndarray | np.generic):
        return str(field_of(np.asarray(leaf)))
    if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        return f"{leaf.dtype}{list(leaf.shape)}"
    return f"{leaf!r:.60}"
