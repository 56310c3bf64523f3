"""Items as trees of leaves, and stacking them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from containers import Container
from containers.imaging.copying import copy_into
from containers.leaves import is_tensor, to_device
from containers.schema import TEXT, Arrays, Field, field_of, finish_text, is_numeric

_PLAIN = frozenset([np.ndarray, np.bool_, np.int64, np.float32, np.float64])


def map_leaves(
    fn: Callable[[str, Any], Any], tree: Any, path: str = "", mapping: Callable[..., Any] = dict
) -> Any:
    """The same structure with `fn(path, leaf)` in place of each leaf. `mapping` makes its dicts."""
    if _is_leaf(type(tree)):
        return fn(path, tree)

    def below(name: Any, node: Any) -> Any:
        if not path and _is_leaf(type(node)):  # a shortcut for every batch
            return fn(str(name), node)
        return map_leaves(fn, node, f"{path}/{name}" if path else str(name), mapping)

    if isinstance(tree, Container):
        return tree._map_named(below)
    if isinstance(tree, Mapping):
        return mapping({key: below(key, value) for key, value in tree.items()})
    if isinstance(tree, tuple) or (isinstance(tree, list) and not _is_array_like(tree)):
        values = [below(number, value) for number, value in enumerate(tree)]
        return tree._make(values) if hasattr(tree, "_make") else type(tree)(values)
    return fn(path, tree)


# Remembering is quicker than asking an abstract class.
_is_leaf: Callable[[type], bool] = lru_cache(1024)(
    lambda kind: not issubclass(kind, Mapping | tuple | list)
)


def _is_array_like(values: list[Any]) -> bool:
    """A list of numbers or of text is one leaf; a list of arrays is a structure."""
    kinds = set(map(type, values))
    return (
        all(issubclass(kind, numbers.Number | np.bool_) for kind in kinds)
        or all(issubclass(kind, str) for kind in kinds)
        or all(isinstance(value, list) and _is_array_like(value) for value in values)
    )


def arrays_of(tree: Any) -> Arrays:
    """Path -> leaf as an array."""
    if type(tree) is Container:  # a shortcut for every window
        flat = tree.flatten()
        if all(type(leaf) in _PLAIN for leaf in flat.values()):
            return dict(zip(flat, map(np.asarray, flat.values()), strict=True))
    found: Arrays = {}

    def collect(path: str, leaf: Any) -> None:
        if path in found:
            raise ValueError(f"the key {path!r} is given twice")
        if type(leaf) is not np.ndarray:  # NumPy would drop the trailing zeros of bytes
            kind = object if isinstance(leaf, bytes) else None
            leaf = np.asarray(to_device(leaf, None, path), kind)
        found[path] = leaf

    map_leaves(collect, tree)
    return found


def settled(item: Any) -> Any:
    """For an item that is looked at twice: a lazy leaf may read a file, or draw, each time."""
    return map_leaves(lambda _, leaf: np.asarray(leaf) if _is_lazy(leaf) else leaf, item)


def _is_lazy(leaf: Any) -> bool:
    is_plain = isinstance(leaf, np.ndarray | np.generic) or is_tensor(leaf)
    return not is_plain and hasattr(type(leaf), "__array__")


@dataclass(frozen=True)
class Layout:
    """The structure of an item, with a path in place of each leaf, and each path's field."""

    skeleton: Any
    fields: dict[str, Field]

    @classmethod
    def of_item(cls, item: Any) -> Layout:
        skeleton = map_leaves(lambda path, _: _Path(path), item, mapping=_container_if_possible)
        return cls(skeleton, {path: field_of(array) for path, array in arrays_of(item).items()})

    @classmethod
    def of_schema(cls, schema: dict[str, Field]) -> Layout:
        return cls(Container({key: _Path(key) for key in schema}), schema)

    def build(self, leaves: Mapping[str, Any]) -> Any:
        """The structure again, around filled arrays of `allocate` or rows of them."""
        return rebuilt(self.skeleton, leaves, lambda x, path: finish_text(x, self.fields[path]))


def rebuilt(skeleton: Any, leaves: Mapping[str, Any], fn: Callable[[Any, str], Any]) -> Any:
    """A layout's skeleton with `fn(leaves[path], path)` in place of each path."""
    if type(skeleton) is not Container:
        return map_leaves(lambda _, place: fn(leaves[place.path], place.path), skeleton)
    items = {}  # a shortcut for every batch
    for name, node in skeleton._items.items():
        is_leaf = type(node) is _Path
        items[name] = fn(leaves[node.path], node.path) if is_leaf else rebuilt(node, leaves, fn)
    return Container._holding(items)


def fits_container(item: Any) -> bool:
    """Whether stacking gives nothing but Containers around its leaves."""
    try:
        skeleton = Layout.of_item(item).skeleton
    except ValueError:
        return False
    return type(skeleton) is Container and all(
        type(x) is _Path for x in skeleton.flatten().values()
    )


def rows_of(table: Mapping[str, Any], fields: Mapping[str, Field], count: int) -> list[Container]:
    """The items in filled arrays of `allocate`, as views."""
    texts = {k: [finish_text(v, f) for v in table[k]] for k, f in fields.items() if f.dtype == TEXT}
    return _branches(Container._from_leaves({**table, **texts}), count)


def _branches(columns: Container, count: int) -> list[Container]:
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, column in columns._items.items():
        values = _branches(column, count) if type(column) is Container else column
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return list(map(Container._holding, rows))


def write_row(item: Any, fields: Mapping[str, Field], out: Arrays, row: int) -> None:
    """Copy an item's leaves to `row`, if they are like those of the first item."""
    arrays = arrays_of(item)
    if odd := arrays.keys() ^ fields.keys():
        has = "has" if min(odd) in arrays else "lacks"
        raise ValueError(f"this item {has} the key {min(odd)!r}, unlike the first")
    for path, array in arrays.items():
        field = fields[path]
        if array.shape == field.shape and array.dtype == field.dtype and is_numeric(field):
            copy_into(array, out[path][row, ...])
            continue
        if (found := field_of(array)) != field and not (
            field.dtype == object and found.shape == field.shape
        ):
            remedy = "resize or pad to one shape" if found.shape != field.shape else "use one dtype"
            raise ValueError(
                f"{repr(path) if path else 'the item'} is {found}, but {field} in the first "
                f"item: {remedy} before stacking"
            )
        out[path][row, ...] = array if is_numeric(field) else array.astype(object)


@dataclass(frozen=True)
class _Path:
    path: str


def _container_if_possible(tree: dict[Any, Any]) -> Mapping[Any, Any]:
    """Like `Container(tree)`, but tuples stay tuples. Keys that are no chains keep it a dict."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if not isinstance(key, str) or "" in key.split("/") or isinstance(value, dict):
            return tree
        if isinstance(value, Container):
            flat |= {f"{key}/{chain}": leaf for chain, leaf in value.flatten().items()}
        else:
            flat[key] = value
    return Container._from_leaves(flat)


def copy_arrays(item: Any) -> Any:
    """An item that can be changed in place without harm to where it came from."""
    return map_leaves(_copied, item)


def _copied(_: str, leaf: Any) -> Any:
    if is_tensor(leaf):
        return leaf.clone()
    if _is_array(leaf):
        return leaf.copy()
    if isinstance(leaf, list):
        return _copied_list(leaf)
    if isinstance(leaf, set | bytearray | type):
        return copy(leaf)
    # Not a deep copy: an object may refer to a whole data set, or to an open file.
    own = getattr(leaf, "__dict__", {})
    if arrays := {k: v for k, v in own.items() if _is_array(v) or is_tensor(v)}:
        leaf = copy(leaf)
        vars(leaf).update(copy_arrays(arrays))
    return leaf


def _copied_list(values: list[Any]) -> list[Any]:
    """Of numbers, of text, or of such lists."""
    result = values[:] if type(values) is list else copy(values)
    if values and isinstance(values[0], list):
        result[:] = map(_copied_list, values)
    return result


def _is_array(leaf: Any) -> bool:
    """NumPy's, and Pillow's images."""
    return hasattr(type(leaf), "__array_interface__") and hasattr(leaf, "copy")


def row_count(item: Any) -> int:
    counts = {array.shape[:1] for array in arrays_of(item).values()}
    if len(counts) != 1 or () in counts:
        raise ValueError("to be unbatched, all leaves of an item must share a first axis")
    return int(counts.pop()[0])
