"""The files of per-frame containers, as `Writer` and `unpack` lay them out."""

import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from containers.codecs import image
from containers.formats.stored_keys import StoredKey
from containers.schema import TEXT

CONTAINERS, FRAMES = "containers", "frames"


class FileName(str):
    """A file's place in its sequence's folder."""


def container_path(root: Path, sequence: int, frame: int) -> Path:
    return root / CONTAINERS / f"{sequence:06d}_{frame:06d}.json"


def sequence_folder(root: Path, sequence: int) -> Path:
    return root / FRAMES / f"{sequence:06d}"


def write_files(
    folder: Path,
    number: int,
    frame: Mapping[str, np.ndarray | bytes],
    keys: Mapping[str, StoredKey],
    jpeg_quality: int,
) -> dict[str, Any]:
    """Write what does not go into the container, and give its leaves. Bytes are image files."""
    leaves = {}
    for place, (key, stored) in enumerate(keys.items()):
        value = frame[key]
        if isinstance(value, np.ndarray) and stored.codec == "json":
            leaves[key] = value.tolist()
            continue
        data = value if isinstance(value, bytes) else _encode(value, stored, jpeg_quality)
        suffix = ".npy" if stored.codec == "raw" else image.suffix_of(data)
        # The number keeps apart keys that differ only in case or in what is replaced here.
        own = f"{place}-{re.sub('[^A-Za-z0-9_]+', '-', key)[-60:]}"
        leaves[key] = FileName(f"{own}/{number:06d}{suffix}")
        (folder / own).mkdir(parents=True, exist_ok=True)
        (folder / leaves[key]).write_bytes(data)
    return leaves


def _encode(value: np.ndarray, stored: StoredKey, jpeg_quality: int) -> bytes:
    if stored.codec != "raw":
        return image.encode(value, stored.codec, jpeg_quality)
    np.save(file := io.BytesIO(), value.astype(str) if stored.field.dtype == TEXT else value)
    return file.getvalue()


def write_container(root: Path, sequence: int, frame: int, leaves: Mapping[str, Any]) -> None:
    tree: dict[str, Any] = {}
    for key, leaf in leaves.items():
        *above, name = key.split("/")
        node = tree
        for step in above:
            node = node.setdefault(step, {})
        node[name] = f"../{FRAMES}/{sequence:06d}/{leaf}" if isinstance(leaf, FileName) else leaf
    container_path(root, sequence, frame).write_text(json.dumps(tree) + "\n")
