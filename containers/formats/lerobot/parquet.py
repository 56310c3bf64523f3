"""Parquet columns as arrays."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from containers.errors import DataError, import_extra
from containers.schema import TEXT, Field, allocate, cast

_MOST_RAGGED = 0.1  # beyond this share of odd rows, a column's lists vary on purpose
_LARGE_ROWS = 16  # at a time, since Arrow cannot hold 2 GiB of images in one piece


def arrow() -> Any:
    pyarrow = import_extra("pyarrow", "lerobot", "LeRobot data")
    import_extra("pyarrow.parquet", "lerobot", "LeRobot data")
    return pyarrow


@contextmanager
def open_parquet(path: str, footer: Any = None, verifies: bool = True) -> Iterator[Any]:
    """`footer` is the `metadata` of an earlier opening, which is then not parsed again."""
    try:
        options = {"metadata": footer, "page_checksum_verification": verifies}
        with arrow().parquet.ParquetFile(path, **options) as file:
            yield file
    except (arrow().ArrowException, OSError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise DataError(f"cannot read {path}: {str(error).strip()}") from error


def group_sizes(file: Any) -> list[int]:
    return [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]


def large_rows(file: Any, groups: Sequence[int], names: list[str]) -> Iterator[Any]:
    return file.iter_batches(_LARGE_ROWS, groups, names, use_threads=False)


class Values(NamedTuple):
    array: np.ndarray
    is_sound: np.ndarray  # false for a row with a null, or with a list of another length


def _plain(column: Any) -> Any:
    column = column.combine_chunks() if hasattr(column, "chunks") else column
    column = getattr(column, "storage", column)
    return column.dictionary_decode() if hasattr(column, "dictionary") else column


def _list_lengths(column: Any) -> np.ndarray | None:
    if not hasattr(column.type, "value_type"):
        return None
    return column.value_lengths().fill_null(0).to_numpy()


def holds_files(kind: Any) -> bool:
    """Whether it is the type in which LeRobot stores images."""
    return bool(arrow().types.is_struct(kind)) and {each.name for each in kind} == {"bytes", "path"}


def field_of_column(column: Any) -> Field:
    """Raises, with the reason, if its rows are no arrays of one shape."""
    column, shape, types = _plain(column), [], arrow().types
    while (lengths := _list_lengths(column)) is not None:
        [(side, count)] = Counter(lengths.tolist() or [0]).most_common(1)
        if count < (1 - _MOST_RAGGED) * len(lengths) - 1:
            raise ValueError("its lists vary in length")
        shape.append(side)
        column = _plain(column.flatten())
    if types.is_string(column.type) or types.is_large_string(column.type):
        return Field(shape, TEXT)
    if types.is_integer(column.type) or types.is_floating(column.type) or column.type == "bool":
        return Field(shape, column[:0].to_numpy(zero_copy_only=False).dtype)
    is_bytes = types.is_binary(column.type) or types.is_large_binary(column.type)
    raise ValueError("bytes, which are never unpickled" if is_bytes else f"of type {column.type}")


def _as_it_is(column: Any, field: Field) -> np.ndarray | None:
    """The usual column: of the field's type, without nulls or lists of other lengths."""
    rows = len(column)
    for side in field.shape:
        if column.null_count or not hasattr(column.type, "value_type"):
            return None
        if getattr(column.type, "list_size", None) != side and np.any(
            _list_lengths(column) != side
        ):
            return None
        column = _plain(column.flatten())
    is_alike = field.dtype.kind in "iuf" and column.type == arrow().from_numpy_dtype(field.dtype)
    return (
        column.to_numpy().reshape(rows, *field.shape)
        if is_alike and not column.null_count
        else None
    )


def to_values(column: Any, field: Field) -> Values:
    if (array := _as_it_is(column := _plain(column), field)) is not None:
        return Values(array, np.ones(len(array), bool))
    is_sound, owners = np.ones(len(column), bool), np.arange(len(column))
    for side in field.shape:
        if (lengths := _list_lengths(column)) is None:  # a lone number in place of a list of one
            is_sound &= side == 1
            continue
        is_sound[owners[lengths != side]] = False
        owners, column = owners.repeat(lengths), _plain(column.flatten())
    if (found := field_of_column(column)).shape or (found.dtype == TEXT) != (field.dtype == TEXT):
        raise ValueError(f"it is not {field}")
    if column.null_count:
        is_sound[owners[column.is_null().to_numpy(zero_copy_only=False)]] = False
        column = column.filter(arrow().array(is_sound[owners]))
        owners = owners[is_sound[owners]]
    cells = column.to_numpy(zero_copy_only=False)[is_sound[owners]]
    array = allocate({"": field}, len(is_sound))[""]
    cells = cells if field.dtype == TEXT else cast(cells, field.dtype)
    array[is_sound] = cells.reshape(int(is_sound.sum()), *field.shape)
    return Values(array, is_sound)
