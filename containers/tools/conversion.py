"""What `pack` and `unpack` share: reading the source in pieces, and claiming the destination."""

import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from containers.codecs import image
from containers.errors import DataError
from containers.formats import manifest
from containers.formats.manifest import Manifest
from containers.formats.stored_keys import StoredKey
from containers.schema import Field, allocate, byte_size, is_numeric
from containers.store import FormatStore

_PIECE_BYTES, _PIECE_FRAMES, _SAMPLES = 16 << 20, 1024, 8

Values = dict[str, list[Any]]  # for each frame an array, or the bytes of an image file


def pieces(store: FormatStore, start: int, stop: int) -> list[range]:
    size = sum(map(byte_size, store.schema.values()))
    step = min(_PIECE_BYTES // (size + 1) + 1, _PIECE_FRAMES)
    return [range(at, min(at + step, stop)) for at in range(start, stop, step)]


def read(store: FormatStore, frames: range, as_files: Collection[str]) -> Values:
    """Files that are kept as they are get decoded too, so that no damage is carried over."""
    values: Values = {}
    for key in as_files:
        stored = store.image_files(np.array(frames), key)
        files = [data if data and _is_sound(data, store.schema[key]) else None for data in stored]
        if any(files):
            values[key] = [
                data or _read(store, [frame], [key])[key][0]
                for frame, data in zip(frames, files, strict=True)
            ]
    return values | _read(store, frames, [key for key in store.schema if key not in values])


def _read(store: FormatStore, frames: Collection[int], keys: Collection[str]) -> Values:
    arrays = allocate({key: store.schema[key] for key in keys}, len(frames))
    store.read_into(np.array(frames), arrays)
    return {key: [array[row, ...] for row in range(len(frames))] for key, array in arrays.items()}


def _is_sound(data: bytes, field: Field) -> bool:
    try:
        image.decode_into(data, np.empty(field.shape, field.dtype))
    except Exception:  # the store's own read then names the file and the cause
        return False
    return True


def sample(store: FormatStore) -> list[range]:
    if not (total := int(store.lengths.sum())):
        raise DataError(f"{store} has no frames")
    frames = np.unique(np.linspace(0, total - 1, _SAMPLES).astype(np.int64)).tolist()
    return [range(frame, frame + 1) for frame in frames]


def fingerprint(store: FormatStore, keys: Mapping[str, StoredKey], options: object) -> str:
    """Of the layout and of a few frames. Not of the path, which may differ among machines."""
    described = [(key, str(each.field), each.codec) for key, each in keys.items()]
    hasher = hashlib.sha256(ascii((described, options)).encode() + store.lengths.tobytes())
    for frames in sample(store):
        for key, [value] in _read(store, frames, keys).items():
            is_numbers = is_numeric(keys[key].field)
            hasher.update(value.tobytes() if is_numbers else ascii(value.tolist()).encode())
    return hasher.hexdigest()[:32]


def check_is_free(root: Path) -> None:
    """Before anything is made there."""
    names = [name for name in os.listdir(root) if name[0] != "."] if root.exists() else []
    if names and manifest.read(root) is None:
        raise FileExistsError(f"{root} is not empty; give a new folder")


def check_is_same(root: Path, found: Manifest, ours: Manifest) -> None:
    if (found.format, found.source) != (ours.format, ours.source):
        state = "a data set" if found.is_whole else "an unfinished conversion"
        raise FileExistsError(
            f"{root} holds {state} made from other data or with other options; give a new folder"
        )
