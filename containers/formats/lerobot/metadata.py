"""What `meta/` says, in the same form for every version."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from containers.codecs import json_text
from containers.errors import DataError
from containers.formats import paths
from containers.formats.lerobot.parquet import open_parquet
from containers.formats.tracks import Findings


class Metadata(NamedTuple):
    info: dict[str, Any]
    features: dict[str, dict[str, Any]]
    is_joined: bool  # v3: a file holds many episodes
    fps: float | None
    episodes: dict[int, dict[str, Any]]  # by episode_index
    tasks: dict[int, str]


def read(root: Path) -> Metadata:
    path = root / "meta/info.json"
    info = _parse(json_text.read(path), path)
    version = re.fullmatch(r"v?(\d+)(\.\d+)*", str(info.get("codebase_version")))
    if not version or version[1] not in ("2", "3"):
        raise DataError(
            f"{path} has codebase_version {info.get('codebase_version')!r}; v2.0, v2.1 and v3.0 "
            "can be read"
        )
    features, fps = info.get("features"), info.get("fps")
    if not (isinstance(features, dict) and all(isinstance(f, dict) for f in features.values())):
        raise DataError(f"{path} must map each key under 'features' to its description")
    rate = float(fps) if isinstance(fps, int | float) and 0 < fps < 1e9 else None
    tasks = {}
    for number, row in _table(root, "tasks", "task_index").items():
        texts = (row.get(name) for name in ("task", "__index_level_0__"))
        if (text := next((each for each in texts if isinstance(each, str)), None)) is not None:
            tasks[number] = text
    episodes = _table(root, "episodes", "episode_index")
    return Metadata(info, features, version[1] == "3", rate, episodes, tasks)


def _parse(data: bytes, place: object) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(data), dict):
            return value
        raise ValueError(f"it holds {value!r:.40}, not an object")
    except (ValueError, RecursionError) as error:
        raise DataError(f"{place} is truncated or not valid JSON ({error})") from None


def _table(root: Path, name: str, index: str) -> dict[int, dict[str, Any]]:
    """From parquet files or from lines of JSON, whichever there are."""
    meta, rows = root / "meta", []
    files = [*meta.glob(f"{name}.parquet"), *meta.glob(f"{name}/**/[!.]*.parquet")]
    for path in sorted(map(str, files), key=paths.natural):
        with open_parquet(path) as file:
            columns = [each for each in file.schema_arrow.names if not each.startswith("stats/")]
            rows += file.read(columns, use_threads=False).to_pylist()
    if not files and (lines := meta / f"{name}.jsonl").exists():
        with open(lines, "rb") as text:
            rows = [
                _parse(line, f"line {n} of {lines}")
                for n, line in enumerate(text, 1)
                if line.strip()
            ]
    try:
        return {int(row.get(index, place)): row for place, row in enumerate(rows)}
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"in {meta}, {name} has a {index} that is no number") from None


def number_in(row: dict[str, Any], name: str) -> float | None:
    """Some writers put "_" for "/", and doubles for integers."""
    value = row.get(name, row.get("_".join(name.rsplit("/", 1))))
    return value if isinstance(value, int | float) and abs(value) < 1e18 else None


def episode_in(name: str) -> int | None:
    """The number in a file's name, which may go on as in "episode_000005_h264.mp4"."""
    stem = Path(name).stem
    numbers = re.findall(r"episode\D?(\d+)", stem) or re.findall(r"\d+", stem)
    return int(numbers[-1]) if numbers else None


def splits(info: dict[str, Any], episodes: list[int], findings: Findings) -> dict[str, list[int]]:
    """From ranges of episode_index, such as "0:40", to positions."""
    found = {}
    for name, text in info["splits"].items() if isinstance(info.get("splits"), dict) else ():
        if ends := re.fullmatch(r"\s*(\d*):(\d*)\s*", str(text)):
            members = range(int(ends[1] or 0), int(ends[2] or max(episodes) + 1))
            found[name] = [place for place, number in enumerate(episodes) if number in members]
        else:
            findings.ignored.append(f"the split {name!r} is no range such as '0:40'")
    return found
