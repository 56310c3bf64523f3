"""The episodes of all tables. Many are remembered, as finding them opens every file."""

from pathlib import Path
from typing import Any

import numpy as np

from containers import remembered
from containers.formats.lerobot.episodes import Episode, Table, data_files, find_episodes
from containers.formats.lerobot.metadata import Metadata
from containers.formats.tracks import Findings
from containers.index_map import Spans
from containers.stamps import Stamp

_VERSION = 2  # of these entries, and of the values that small keys are read as


def episodes_of(root: Path, metadata: Metadata) -> tuple[list[Episode], Findings, Stamp | None]:
    """With a stamp if what is read from the tables is worth remembering."""
    files = data_files(root, metadata)
    if max(len(files), len(metadata.episodes)) < remembered.MANY_SEQUENCES:
        return *find_episodes(files, metadata), None
    stamp = Stamp(files, (_VERSION, metadata))
    entry = remembered.Entry("episodes", f"LeRobot data at {root}", stamp)
    if saved := entry.load():
        return _restored(saved), Findings(*saved["findings"]), stamp
    stamp.settle()
    episodes, findings = find_episodes(files, metadata)
    if len({each.table.path for each in episodes}) < len(files):  # one may be readable next time
        return episodes, findings, None
    entry.offer({**_plain(episodes), "findings": findings})
    return episodes, findings, stamp


def _plain(episodes: list[Episode]) -> dict[str, Any]:
    tables = {each.table.path: each.table for each in episodes}
    return {
        "tables": [(*each[:-1], np.diff(each.groups.edges).tolist()) for each in tables.values()],
        "episodes": [
            (number, table.path, start, length, ticks is not None)
            for number, table, start, length, ticks in episodes
        ],
        "ticks": np.concatenate([[], *(e.ticks for e in episodes if e.ticks is not None)]),
    }


def _restored(saved: dict[str, Any]) -> list[Episode]:
    tables = {
        path: Table(path, tuple(columns), tuple(images), Spans(np.array(sizes, np.int64)))
        for path, columns, images, sizes in saved["tables"]
    }
    episodes, rest = [], saved["ticks"]
    for number, path, start, length, has_ticks in saved["episodes"]:
        ticks, rest = (rest[:length], rest[length:]) if has_ticks else (None, rest)
        episodes.append(Episode(number, tables[path], start, length, ticks))
    return episodes
