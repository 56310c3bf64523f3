"""framefeed.json: the schema of a data set that we wrote, and how much of it is finished.

Replacing it is what makes a sequence visible. Only the holder of the data set's lock may do so.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from containers import arguments
from containers.errors import DataError
from containers.files import locked, remove_leftovers, replacing, sync_folder
from containers.formats import stored_keys
from containers.formats.stored_keys import StoredKey
from containers.schema import TEXT, Field

NAME = "framefeed.json"
VERSION = 1
MAX_BYTES = 64 << 20
WORK_FOLDER = ".framefeed"  # locks and unfinished work; never needed for reading

_CHECKSUM = re.compile(rb'"checksum": "([0-9a-f]{16})"\s*}\s*\Z')
_COUNTERS = {
    "containers": ("sequences", "begun"),
    "packed": ("sequences", "seed", "records", "lengths_crc"),
}


@dataclass(frozen=True)
class Manifest:
    format: str
    keys: Mapping[str, StoredKey] = field(default_factory=dict)
    fps: float | None = None
    splits: Mapping[str, Sequence[int]] = field(default_factory=dict)
    source: str | None = None  # a digest of what `pack` or `unpack` was given
    is_whole: bool = True  # false while one of those is at work
    sequences: int = 0
    # Per-frame containers: numbers from `sequences` up to this one are being written.
    begun: int = 0
    # Packed:
    seed: int = 0
    records: int = 0
    lengths_crc: int = 0
    shards: Sequence[int] = ()

    def check_is_whole(self, place: object) -> None:
        if not self.is_whole:
            verb = "pack" if self.format == "packed" else "unpack"
            raise DataError(f"{place} is unfinished: run the same `framefeed {verb}` again")


def read(root: Path) -> Manifest | None:
    try:
        with open(root / NAME, "rb") as file:
            check_size(os.fstat(file.fileno()).st_size, root / NAME)
            return parse(file.read(), root / NAME)
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def editing(root: Path) -> Iterator[Manifest | None]:
    """Hold the data set's lock, and give its manifest."""
    (root / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    with locked(root / WORK_FOLDER / "manifest.lock"):
        remove_leftovers(root, [NAME])
        yield read(root)


def save(root: Path, manifest: Manifest) -> None:
    members: dict[str, Any] = {"format": manifest.format, "version": VERSION}
    members["keys"] = {key: _describe(stored) for key, stored in manifest.keys.items()}
    members["splits"] = {name: list(map(int, each)) for name, each in manifest.splits.items()}
    names = ("fps", "source", "is_whole", *_COUNTERS[manifest.format])
    members |= {name: getattr(manifest, name) for name in names}
    is_packed = manifest.format == "packed"
    members |= {"shards": list(manifest.shards)} if is_packed else {}
    data = f"{{{_lines(members, ' ')}".encode()
    if is_packed:
        data += b",\n "
        data += f'"checksum": "{xxhash.xxh3_64_hexdigest(data)}"'.encode()
    check_size(len(data), root / NAME)
    with replacing(root / NAME, follow_link=False) as temporary:
        temporary.write_bytes(data + b"\n}\n")
    sync_folder(root)


def _lines(members: dict[str, Any], indent: str) -> str:
    """JSON members, with a line for each and for each key."""

    def text(value: Any) -> str:
        is_table = isinstance(value, dict) and value and indent == " "
        return f"{{{_lines(value, '  ')}\n }}" if is_table else json.dumps(value)

    return ",".join(f"\n{indent}{json.dumps(name)}: {text(members[name])}" for name in members)


def _describe(stored: StoredKey) -> dict[str, Any]:
    dtype = "str" if stored.field.dtype == TEXT else stored.field.dtype.name
    described = {"shape": stored.field.shape, "dtype": dtype, "codec": stored.codec}
    return described | ({"span": stored.span} if stored.span > 1 else {})


def check_size(size: int, place: object) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{place} has {size:,} bytes, over the limit of {MAX_BYTES:,}")


def parse(data: bytes, place: object) -> Manifest:
    try:
        members = json.loads(data)
        version = arguments.integer("version", members["version"], minimum=1)
        if version <= VERSION:
            if members["format"] == "packed":
                found = _CHECKSUM.search(data, max(len(data) - 100, 0))
                if not found or found[1].decode() != xxhash.xxh3_64_hexdigest(
                    data[: found.start()]
                ):
                    raise ValueError("its checksum does not match")
            return _build(members)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(f"{place} is damaged: {cause}. Restore it from a copy") from None
    raise DataError(
        f"{place} has format version {version}, and this release reads up to {VERSION}: "
        "upgrade framefeed"
    )


def _build(members: dict[str, Any]) -> Manifest:
    format = arguments.choice("format", members["format"], *_COUNTERS)
    described = arguments.text_mapping("keys", members["keys"])
    if len(described) > stored_keys.MAX_KEYS:
        raise ValueError(f"it lists more keys than the limit of {stored_keys.MAX_KEYS:,}")
    counters: dict[str, Any] = {name: _count(name, members[name]) for name in _COUNTERS[format]}
    if format == "packed":
        counters["shards"] = [_count("a shard's size", size) for size in members["shards"]]
    fps = None if members.get("fps") is None else arguments.rate("fps", members["fps"])
    return Manifest(
        format,
        {key: _stored_key(format, key, facts) for key, facts in described.items()},
        fps,
        {
            name: arguments.positions(f"the split {name!r}", each, counters["sequences"]).tolist()
            for name, each in arguments.text_mapping("splits", members.get("splits")).items()
        },
        members.get("source"),
        arguments.flag("is_whole", members.get("is_whole", True)),
        **counters,
    )


def _count(name: str, value: Any) -> int:
    if arguments.integer(name, value, minimum=0) >= 1 << 53:
        raise ValueError(f"{name} is {value}, over the limit of 2^53")
    return value


def _stored_key(format: str, key: str, facts: Any) -> StoredKey:
    facts = arguments.text_mapping(f"the entry of {key!r}", facts)
    if "" in key.split("/"):
        raise ValueError(f"the key {key!r} has an empty name")
    if not isinstance(facts["shape"], list) or not str(facts["dtype"]).isalnum():
        raise ValueError(f"{key!r} needs a list as its shape and a name as its dtype")
    shape = [_count(f"the shape of {key!r}", side) for side in facts["shape"]]
    stored = StoredKey(Field(shape, str(facts["dtype"])), facts["codec"], facts.get("span", 1))
    stored_keys.check_field(key, stored.field)
    stored_keys.check_codec(format, key, stored.field, stored.codec)
    longest = stored_keys.LONGEST_SPAN if stored.codec in ("raw", "text") else 1
    if longest % arguments.integer(f"the span of {key!r}", stored.span, minimum=1):
        raise ValueError(f"the span of {key!r} must divide {longest}")
    return stored
