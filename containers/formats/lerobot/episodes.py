"""Which rows of which parquet file each episode has."""

import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from containers.errors import DataError
from containers.formats import paths
from containers.formats.lerobot.metadata import Metadata, episode_in, number_in
from containers.formats.lerobot.parquet import group_sizes, holds_files, open_parquet, to_values
from containers.formats.tracks import Findings
from containers.index_map import Spans
from containers.progress import survey
from containers.schema import Field

_SCANNED = "episode_index", "timestamp", "frame_index"


class Table(NamedTuple):
    path: str
    columns: tuple[str, ...]
    images: tuple[str, ...]  # the columns that hold image files, whatever meta/ says
    groups: Spans  # of rows


class Episode(NamedTuple):
    number: int
    table: Table
    start: int
    length: int
    # Each row's time in frames, unless that is its number, as it is if no rows were cut away.
    ticks: np.ndarray | None


class _Scan(NamedTuple):
    table: Table
    owners: np.ndarray | None  # episode_index
    seconds: np.ndarray | None
    frames: np.ndarray | None  # frame_index


def data_files(root: Path, metadata: Metadata) -> list[str]:
    """The template for data files is not needed, and is often wrong."""
    folder = str(metadata.info.get("data_path")).partition("/")[0]
    if not (folder.isidentifier() and any((root / folder).rglob("*.parquet"))):
        folder = "data"
    return [str(root / folder / name) for name in paths.find(root / folder, (".parquet",))[1]]


def find_episodes(files: list[str], metadata: Metadata) -> tuple[list[Episode], Findings]:
    scans, found, findings = [], dict[int, Episode](), Findings([], [])
    for scan in survey(_scan, files):
        if isinstance(scan, Exception):
            findings.lacks.append(str(scan))
        else:
            scans.append(scan)
    # Rows can be counted through the files only if none is missing.
    total = sum(number_in(row, "length") or 0 for row in metadata.episodes.values())
    first_row = 0 if sum(scan.table.groups.total for scan in scans) == total else None
    jumbled, gapped = [], []
    for scan in scans:
        for number, start, stop in _cut(scan, metadata, first_row):
            steps = np.diff([] if scan.frames is None else scan.frames[start:stop])
            if (steps < 0).any():
                jumbled.append(number)
            elif (steps == 1).any() and (steps > 1).any():
                gapped.append(number)
            ticks = _ticks(scan.seconds, start, stop, metadata.fps)
            episode = Episode(number, scan.table, start, stop - start, ticks)
            found[number] = (
                _listed_one(found[number], episode, metadata) if number in found else episode
            )
        first_row = None if first_row is None else first_row + scan.table.groups.total
    if jumbled:
        findings.lacks.append(
            f"the rows of episodes {paths.some(jumbled)} are not in the order of their "
            "frame_index, and are read as they lie"
        )
    if gapped:
        findings.lacks.append(
            f"episodes {paths.some(gapped)} have gaps in their frame_index, which windows span"
        )
    listed = metadata.episodes or found
    if unlisted := sorted(found.keys() - listed.keys()):
        findings.ignored.append(f"episodes {paths.some(unlisted)} are not listed in meta/")
    if absent := sorted(listed.keys() - found.keys()):
        findings.lacks.append(f"episodes {paths.some(absent)} have no data")
    if len(listed) < (number_in(metadata.info, "total_episodes") or 0):
        findings.lacks.append(f"only {len(listed)} of {metadata.info['total_episodes']} episodes")
    episodes = [found[number] for number in sorted(found) if number in listed]
    stated = (number_in(metadata.episodes.get(each.number, {}), "length") for each in episodes)
    if odd := [
        e.number for e, n in zip(episodes, stated, strict=True) if n not in (None, e.length)
    ]:
        findings.lacks.append(f"episodes {paths.some(odd)} have other lengths than meta/ states")
    return episodes, findings


def _scan(path: str) -> _Scan:
    with open_parquet(path) as file:
        if sum(sizes := group_sizes(file)) != file.metadata.num_rows:
            raise DataError(f"cannot read {path}: its footer's counts of rows disagree")
        schema = file.schema_arrow
        images = tuple(each.name for each in schema if holds_files(each.type))
        table = Table(path, tuple(schema.names), images, Spans(np.array(sizes, np.int64)))
        names = [name for name in _SCANNED if name in table.columns]
        read, columns = file.read(names, use_threads=False), dict[str, np.ndarray]()
    for name in names:
        for shape in ((), (1,)):
            try:
                values = to_values(read[name], Field(shape, np.float64))
            except ValueError:
                continue
            columns |= {name: values.array.ravel()} if values.is_sound.all() else {}
            break
    return _Scan(table, *map(columns.get, _SCANNED))


def _cut(scan: _Scan, metadata: Metadata, first_row: int | None) -> list[tuple[int, int, int]]:
    """Number, first row and end of each episode in the file."""
    path, rows = scan.table.path, scan.table.groups.total
    if not rows:
        return []
    # In v2 the name decides, as it does for the videos; the column is stale in merged data.
    if not metadata.is_joined and (number := episode_in(path)) is not None:
        return [(number, 0, rows)]
    if scan.owners is not None:
        edges = [0, *(np.flatnonzero(np.diff(scan.owners)) + 1).tolist(), rows]
        return [(int(scan.owners[start]), start, stop) for start, stop in itertools.pairwise(edges)]
    listed = {n: row for n, row in metadata.episodes.items() if _is_listed_in(row, path)}
    listed, first_row = (listed, 0) if listed else (metadata.episodes, first_row)
    lengths = [number_in(row, "length") for row in listed.values()]
    if first_row is not None and None not in lengths:
        edges = (Spans(np.array(lengths, np.int64)).edges - first_row).tolist()
        if 0 in edges and rows in edges:
            spans = zip(listed, edges, edges[1:], strict=False)
            return [span for span in spans if 0 <= span[1] < span[2] <= rows]
    raise DataError(f"{path} has no episode_index, and the lengths in meta/ do not fit its rows")


def _is_listed_in(row: dict[str, Any], path: str) -> bool:
    stated = [number_in(row, f"data/{name}_index") for name in ("chunk", "file")]
    return list(map(int, re.findall(r"\d+", path)[-2:])) == stated


def _listed_one(one: Episode, other: Episode, metadata: Metadata) -> Episode:
    """An interrupted recording may leave an earlier try of an episode in another file."""
    row = metadata.episodes.get(one.number, {})
    fitting = [each for each in (one, other) if _is_listed_in(row, each.table.path)]
    if len(fitting) != 1:
        raise DataError(
            f"episode {one.number} lies both in {one.table.path} from row {one.start} and in "
            f"{other.table.path} from row {other.start}. Remove the stale one"
        )
    return fitting[0]


def _ticks(
    seconds: np.ndarray | None, start: int, stop: int, fps: float | None
) -> np.ndarray | None:
    if seconds is None or fps is None or not np.isfinite(seconds[start:stop]).all():
        return None
    ticks = seconds[start:stop] * fps
    is_plain = (np.rint(ticks) == np.arange(len(ticks))).all()
    return None if is_plain or (np.diff(ticks) <= 0).any() else ticks  # or they tell no time
