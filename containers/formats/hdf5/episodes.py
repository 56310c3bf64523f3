"""The episodes of one file, and the shape of everything in them."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import h5py
import numpy as np

from containers.codecs import image
from containers.errors import DataError
from containers.formats.paths import natural
from containers.schema import TEXT, Field

with suppress(ImportError):
    import hdf5plugin  # noqa: F401  (adds filters such as Blosc, if it is installed)


class Leaf(NamedTuple):
    rows: int
    field: Field | None  # of a row; None if it is neither numbers nor text
    is_encoded: bool  # each row is an image file


class Episode(NamedTuple):
    file: str
    group: str
    length: int
    leaves: dict[str, Leaf]


class Contents(NamedTuple):
    episodes: list[Episode]
    splits: dict[str, set[str]]  # groups by name
    fps: float | None


@contextmanager
def as_data_errors(place: str) -> Iterator[None]:
    """h5py reports damage as an OSError, but without the system's error number."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        hint = ". If it uses a filter such as Blosc, install hdf5plugin" * ("plugin" in str(error))
        raise DataError(f"cannot read {place}: {error}{hint}") from error


def look(path: str) -> Contents:
    with as_data_errors(path), h5py.File(path, "r") as file:
        episodes = [_episode(path, file[name]) for name in _groups(file)]
        masks = file["mask"] if isinstance(file.get("mask"), h5py.Group) else {}
        splits = {
            name: {f"/data/{each}" for each in np.ravel(masks[name].asstr()[()])}
            for name in masks
            if h5py.check_string_dtype(getattr(masks[name], "dtype", np.dtype(int)))
        }
        return Contents(episodes, splits, _fps(file))


def _groups(file: h5py.File) -> list[str]:
    for parent in (file.get("data"), file):
        if isinstance(parent, h5py.Group):
            names = [name for name in parent if isinstance(parent.get(name), h5py.Group)]
            word = r".*?" if parent.name == "/data" else "(demo|traj|trajectory|episode|ep)"
            if found := [name for name in names if re.fullmatch(word + r"[_-]?\d+", name)]:
                return [f"{parent.name.rstrip('/')}/{name}" for name in sorted(found, key=natural)]
    return ["/"]


def _datasets(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    """Through links too, which `visititems` would pass over."""
    for name in group if prefix.count("/") < 16 else ():
        if isinstance(node := group[name], h5py.Group):
            yield from _datasets(node, f"{prefix}{name}/")
        elif isinstance(node, h5py.Dataset):
            yield prefix + name, node


def _episode(path: str, group: h5py.Group) -> Episode:
    leaves = {key: _leaf(node) for key, node in _datasets(group) if key != "compress_len"}
    counts = Counter(leaf.rows for leaf in leaves.values() if leaf.rows >= 0)
    stated = np.ravel(group.attrs.get("num_samples", []))[:1].tolist()
    clues = [*stated, *(leaves[key].rows for key in ("actions", "action") if key in leaves)]
    commonest = max(counts, key=lambda rows: (rows > 1, counts[rows], rows), default=0)
    return Episode(
        path, group.name, int(next((n for n in clues if n in counts), commonest)), leaves
    )


def _leaf(dataset: h5py.Dataset) -> Leaf:
    shape, dtype = dataset.shape or (), dataset.dtype
    rows, is_text = shape[0] if shape else -1, h5py.check_string_dtype(dtype) is not None
    is_bytes = len(shape) == 1 and (is_text or h5py.check_vlen_dtype(dtype) == np.uint8)
    may_be_files = rows > 0 and (is_bytes or (len(shape) == 2 and dtype == np.uint8))
    if may_be_files and image.is_image(row_bytes(dataset[0])):
        return Leaf(rows, None, True)
    is_known = is_text or dtype.base.kind in "biufc"
    field = Field(shape[1:] + dtype.shape, TEXT if is_text else dtype.base) if is_known else None
    return Leaf(rows, field, False)


def row_bytes(row: Any) -> bytes:
    """Zeros after an image's end do no harm, so ALOHA's `compress_len` is not needed."""
    return bytes(row) if isinstance(row, bytes) else row.tobytes()


def _fps(file: h5py.File) -> float | None:
    attributes = {**file.attrs, **(file["data"].attrs if "data" in file else {})}
    found = [attributes.get(name) for name in ("fps", "frame_rate")]
    for name in ("env_args", "env_info"):
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            settings = json.loads(attributes[name])
            found.append(settings.get("env_kwargs", settings)["control_freq"])
    rates = (each for each in found if isinstance(each, int | float | np.number))
    return next((float(rate) for rate in rates if 0 < float(rate) < np.inf), None)
