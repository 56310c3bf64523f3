"""The store over a LeRobot data set."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from containers.errors import DataError
from containers.formats import paths
from containers.formats.lerobot import metadata, parquet
from containers.formats.lerobot.cameras import find_cameras
from containers.formats.lerobot.columns import Column, Images, Tables, Tasks
from containers.formats.lerobot.metadata import Metadata
from containers.formats.lerobot.survey import episodes_of
from containers.formats.tracks import Findings, Track, TrackStore
from containers.schema import Field, field_of

_COUNTERS = ("index", "episode_index", "frame_index", "task_index")
_SAMPLED_ROWS = 256


class LeRobotStore(TrackStore):
    def __init__(self, root: Path) -> None:
        parquet.arrow()
        episodes, findings, self._stamp = episodes_of(root, described := metadata.read(root))
        if not episodes:
            raise DataError(f"{root} has no episode with data: {paths.some(findings.lacks)}")
        tables = Tables(episodes)
        tracks = _columns(root, described, tables, findings)
        tracks |= find_cameras(root, described, episodes, tracks.keys(), findings)
        if "task" not in tracks:
            tracks |= _tasks(described, tables, tracks.get("task_index"), findings)
        self.splits = metadata.splits(described.info, [each.number for each in episodes], findings)
        lengths = [episode.length for episode in episodes]
        super().__init__(f"LeRobot data at {root}", lengths, tracks, findings)
        self.fps, self._sources = described.fps, [episode.table.path for episode in episodes]


def _columns(
    root: Path, described: Metadata, tables: Tables, findings: Findings
) -> dict[str, Track]:
    declared = {key: facts.get("dtype") for key, facts in described.features.items()}
    firsts: dict[str, int] = {}  # the first sequence that has each column
    for sequence, episode in reversed(list(enumerate(tables.episodes))):
        firsts |= dict.fromkeys(episode.table.columns, sequence)
    tracks, reasons, samples = dict[str, Track](), defaultdict(list), dict[int, Any]()
    for key, sequence in firsts.items():
        table = tables.episodes[sequence].table
        is_image = key in table.images or declared.get(key) == "image"
        if (declared.get(key) == "video" and not is_image) or key.startswith("__index_level"):
            continue
        try:
            if is_image:
                images = Images(key, tables, root)
                images.field, tracks[key] = _probe(images, sequence, tables), images
                continue
            if sequence not in samples:
                names = [name for name in table.columns if name not in table.images]
                # One bad checksum must not cost every episode its columns.
                with parquet.open_parquet(table.path, verifies=False) as file:
                    samples[sequence] = next(file.iter_batches(_SAMPLED_ROWS, columns=names))
            field = parquet.field_of_column(samples[sequence][key])
        except ValueError as error:
            reasons[str(error)].append(repr(key))
            continue
        tracks[key] = column = Column(key, tables)
        is_count = key in _COUNTERS and field.dtype.kind == "f"  # some writers know only doubles
        column.field = Field(field.shape, np.int64) if is_count else field
        tables.small |= {key} if column.is_small else set()
    for reason, keys in reasons.items():
        findings.ignored.append(f"left out ({reason}): {paths.some(keys)}")
    if absent := [repr(key) for key in declared if key not in firsts and declared[key] != "video"]:
        findings.lacks.append(f"the tables have no column {paths.some(absent, 6)}")
    return tracks


def _probe(images: Images, sequence: int, tables: Tables) -> Field:
    """Not by the first row alone, which a camera that starts late leaves null.

    The first sound row decides, without a vote, since each further one may cost a huge row group.
    """
    length = tables.episodes[sequence].length
    for frame in (0, length // 2):
        with suppress(DataError):
            return field_of(images.decode(sequence, frame, None))
    return field_of(images.decode(sequence, length - 1, None))


def _tasks(
    described: Metadata, tables: Tables, indices: Track | None, findings: Findings
) -> dict[str, Track]:
    if indices and described.tasks and indices.field.shape in ((), (1,)):
        return {"task": Tasks(tables, indices, described.tasks)}
    listed = [described.episodes.get(each.number, {}).get("tasks") for each in tables.episodes]
    if all(
        isinstance(each, list) and len(each) == 1 and isinstance(each[0], str) for each in listed
    ):
        return {"task": Tasks(tables, None, {n: each[0] for n, each in enumerate(listed) if each})}
    findings.lacks.append("meta/ does not word the tasks")
    return {}
