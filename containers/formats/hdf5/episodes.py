"""The episodes of one file, and the shape of everything in them."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import h5py
import numpy as np

from containers.codecs import image
from containers.errors import DataError, add_context
from containers.formats.hdf5.completeness import lack_of, needs_too_many_files
from containers.formats.paths import natural, some
from containers.formats.tracks import Findings
from containers.schema import TEXT, Field

with suppress(ImportError):
    import hdf5plugin  # noqa: F401  (adds filters such as Blosc, if it is installed)


_EPISODE = re.compile(
    r"(.*[_-])?(demo|demonstration|traj|trajectory|episode|ep|rollout|seq|sequence|run|trial)"
    r"[_-]?\d+",
    re.IGNORECASE,
)
_DEEPEST = 16  # links may run in circles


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
    findings: Findings
    stands_alone: bool  # none of it lies in another file


@contextmanager
def as_data_errors(place: str) -> Iterator[None]:
    """h5py reports damage as an OSError, but without the system's error number."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, UnicodeDecodeError) as error:
        if isinstance(error, BlockingIOError):
            add_context(error, f"another process is writing {place}")
        if getattr(error, "errno", None):
            raise
        if "plugin" in str(error) and "hdf5plugin" not in sys.modules:
            raise ImportError(
                f"cannot read {place}: {error}. If it uses a filter such as Blosc, install "
                "hdf5plugin"
            ) from error
        raise DataError(f"cannot read {place}: {error}") from error


def look(path: str) -> Contents:
    with as_data_errors(path), h5py.File(path, "r") as file:
        findings, outside = Findings([], []), set[str]()
        groups = _groups(file, findings)
        episodes = [_episode(path, name, file[name], findings, outside) for name in groups]
        splits = _splits(file, groups, findings)
        stands_alone = not (outside or _links_out(file))
        return Contents(episodes, splits, _fps(file), findings, stands_alone)


def _splits(file: h5py.File, groups: list[str], findings: Findings) -> dict[str, set[str]]:
    masks = file["mask"] if isinstance(file.get("mask"), h5py.Group) else {}
    is_one_episode, splits = groups == ["/"], {}  # then a mask may be one of its keys
    parent = "/data" if is_one_episode else groups[0].rpartition("/")[0]
    for name in masks:
        if h5py.check_string_dtype(getattr(masks[name], "dtype", np.dtype(int))):
            splits[name] = {f"{parent}/{each}" for each in np.ravel(masks[name].asstr()[()])}
        elif not is_one_episode and getattr(masks[name], "size", None) != 0:
            findings.ignored.append(f"mask/{name} in {file.filename}: no names, so no split")
    if absent := sorted(set().union(*splits.values()) - set(groups), key=natural):
        findings.lacks.append(f"{file.filename} lacks {some(absent)}, which its masks list")
    return splits


def _links_out(file: h5py.File) -> bool:
    def is_external(_: bytes, link: h5py.h5l.LinkInfo) -> bool | None:
        return link.type == h5py.h5l.TYPE_EXTERNAL or None

    with suppress(OSError, RuntimeError, KeyError):  # damage, in a part that is not needed
        return bool(file.id.links.visit(is_external, info=True))
    return True


def _groups(file: h5py.File, findings: Findings) -> list[str]:
    """The word before the number matters: "camera_0" and "camera_1" are keys of one episode."""
    for parent, prefix in ((file.get("data"), "/data/"), (file, "/")):
        if not isinstance(parent, h5py.Group):
            continue
        groups = [name for name in parent if isinstance(parent.get(name), h5py.Group)]
        found = [n for n in groups if _EPISODE.fullmatch(n) or (n.isdecimal() and prefix != "/")]
        if found:
            if others := sorted(set(parent) - {*found, "mask"}, key=natural):
                listed = some(prefix + name for name in others)
                findings.ignored.append(f"{listed} in {file.filename}: no episode")
            return [prefix + name for name in sorted(found, key=natural)]
    return ["/"]


def _datasets(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, h5py.Dataset | None]]:
    """Through links too, which `visititems` would pass over. A broken one gives None."""
    for name in group if prefix.count("/") < _DEEPEST else ():
        if isinstance(node := group.get(name), h5py.Group):
            yield from _datasets(node, f"{prefix}{name}/")
        elif not isinstance(node, h5py.Datatype):
            yield prefix + name, node


def _episode(
    path: str, name: str, group: h5py.Group, findings: Findings, outside: set[str]
) -> Episode:
    """`outside` gains the keys whose values lie in other files."""
    leaves, lacks = {}, {}
    for key, node in _datasets(group):
        if node is None or node.is_virtual or node.external:
            outside.add(key)
        if node is None:
            findings.lacks.append(f"{key!r} in {path}:{name} is damaged or a broken link")
        elif needs_too_many_files(node):
            findings.lacks.append(
                f"{key!r} in {path}:{name} is left out, as it lies in more files than can be open "
                "at once. Raise `ulimit -n`"
            )
        elif key != "compress_len":
            leaves[key], lacks[key] = _leaf(node), lack_of(node)
    counts = Counter(leaf.rows for leaf in leaves.values() if leaf.rows >= 0)
    stated = np.ravel(group.attrs.get("num_samples", []))[:1].tolist()
    clues = [*stated, *(leaves[key].rows for key in ("actions", "action") if key in leaves)]
    commonest = max(counts, key=lambda rows: (rows > 1, counts[rows], rows), default=0)
    length = int(next((n for n in clues if n in counts), commonest))
    if stated and isinstance(stated[0], int) and stated[0] > length:
        findings.lacks.append(f"{path}:{name} has {length} of its {stated[0]} num_samples")
    for key in (key for key in leaves if lacks[key] and leaves[key].rows == length):
        findings.lacks.append(
            f"{key!r} in {path}:{name} {lacks[key]}; that reads as its fill value"
        )
    return Episode(path, name, length, leaves)


def _leaf(dataset: h5py.Dataset) -> Leaf:
    shape, dtype = dataset.shape or (), dataset.dtype
    rows, is_text = shape[0] if shape else -1, h5py.check_string_dtype(dtype) is not None
    is_bytes = len(shape) == 1 and (is_text or h5py.check_vlen_dtype(dtype) == np.uint8)
    may_be_files = rows > 0 and (is_bytes or (len(shape) == 2 and dtype == np.uint8))
    # Not the first row alone, which a camera that starts late leaves blank.
    if may_be_files and any(_is_image(dataset, n) for n in (0, rows // 2, -1)):
        return Leaf(rows, None, True)
    is_known = is_text or dtype.base.kind in "biufc"
    field = Field(shape[1:] + dtype.shape, TEXT if is_text else dtype.base) if is_known else None
    return Leaf(rows, field, False)


def _is_image(dataset: h5py.Dataset, row: int) -> bool:
    try:
        return image.is_image(row_bytes(dataset[row]))
    except OSError as error:
        if "plugin" not in str(error):
            raise
        return False  # a missing filter matters only to whoever reads this key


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
