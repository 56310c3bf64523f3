"""Taking a file's name apart: which number is the frame's, and what the rest may stand for."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from containers.formats import times
from containers.formats.paths import NUMBER

_SEQUENCE_WORD = (
    "(?:seq|sequence|ep|episode|demo|scene|video|vid|clip|run|traj|trajectory|take|trial|segment"
    "|session|rollout)"
)
SEQUENCE_NAME = re.compile(
    rf"[\d\W_]+|.*{_SEQUENCE_WORD}[\W_]*\d.*|train|val|valid|test", re.IGNORECASE
)
KEY_NAME = re.compile(
    r"rgb(?!-?d[\W_])|colou?r|image|img|depth|disparit|mask|label|annotation|semantic|instance"
    r"|flow(?!er)|normal|camera"
    r"|(^|[^a-z])(cam|disp|seg\w*|ir|left|right|front|wrist|top|side|view|gt|pose)s?($|[^a-z])",
    re.IGNORECASE,
)
_SEQUENCE_HEAD = re.compile(
    rf"((?:[._ -]?{_SEQUENCE_WORD}?[._ -]?\d++)+)(?:[._ -]+|$)", re.IGNORECASE
)
_BEFORE_A_FRAME = re.compile(r"(frame|step)[\W_]*$", re.IGNORECASE)
_BEFORE_NO_FRAME = re.compile(rf"(^|[^a-z])({_SEQUENCE_WORD}|cam|camera|view)[\W_]*$", re.I)
_COPY_MARK = re.compile(r"( - copy| copy( \d+)?| ?\(\d+\))(?=\.\w+$)", re.IGNORECASE)
_UNIX_TIME = re.compile(r"\d{10}\.\d+")
_CLOCK = re.compile(rf"{times.TIME}|1\d{{9,}}(\.\d+)?")
_GENERIC = ("", "frame", "frames", "data")


class File(NamedTuple):
    # Its folders; the sequence that its name begins with, or ""; and the rest of its name.
    levels: tuple[str, ...]
    frame: str
    suffix: str


def split(names: list[str]) -> dict[str, File]:
    """Without the files that have no number, and the strays."""
    alike, known = defaultdict[tuple[str, ...], dict[str, list[str]]](dict), set(names)
    for name in names:
        folder, _, base = name.rpartition("/")
        is_copy = (original := _COPY_MARK.sub("", name)) != name and original in known
        if len(parts := re.split(f"({NUMBER})", base.rpartition(".")[0])) > 1 and not is_copy:
            alike[folder, *parts[::2]][name] = parts
    files, fullest = {}, Counter[str]()
    for (folder, *_), members in alike.items():
        fullest[folder] = max(fullest[folder], len(members))
    for (folder, *_), members in alike.items():
        members = _with_whole_times(members)
        texts = next(iter(members.values()))[::2]
        # "preview_1.png" is no sequence of one frame, but "0001_mask.png" is a rare key.
        if len(members) == 1 and fullest[folder] > 2 and not KEY_NAME.search(" ".join(texts)):
            continue
        at, *echoes = _frame_columns(texts, list(zip(*members.values(), strict=True)))
        for name, parts in members.items():
            kept = ["" if n in echoes else part for n, part in enumerate(parts)]
            levels = (*filter(None, folder.split("/")), *_labels(kept[:at], kept[at + 1 :]))
            files[name] = File(levels, parts[at], name.rpartition(".")[2].lower())
    return {name: files[name] for name in names if name in files}


def _with_whole_times(members: dict[str, list[str]]) -> dict[str, list[str]]:
    if not times.are_timed("".join(parts) for parts in members.values()):
        return members
    return {name: re.split(f"({times.TIME}|{NUMBER})", "".join(p)) for name, p in members.items()}


def _labels(before: list[str], after: list[str]) -> tuple[str, str]:
    rest = ("".join(each).strip("._- ") for each in (before, after))
    label = "_".join(text for text in rest if text.lower() not in _GENERIC)
    head = _SEQUENCE_HEAD.match(label)
    return (head[1], label[head.end() :]) if head else ("", label)


def _frame_columns(texts: list[str], columns: list[tuple[str, ...]]) -> list[int]:
    """The frame's number; then any that only go along with it, such as a time stamp."""
    places = list(range(1, len(columns), 2))
    places = [n for n in places if not _BEFORE_NO_FRAME.search(texts[n // 2])] or places
    variety = {n: len(set(columns[n])) for n in places}
    least = 2 if any(_CLOCK.fullmatch(columns[n][0]) for n in places) else 3
    unique = [n for n in places if variety[n] == len(columns[n]) >= least]
    varied = [n for n in places if variety[n] > 1]
    are_bare = not any(map(str.isalpha, "".join(texts[1:-1])))
    if named := [n for n in places if _BEFORE_A_FRAME.search(texts[n // 2])]:
        at = named[0]
    elif unique:
        at = min(unique, key=lambda n: len(columns[n][0]))
        for clock in (n for n in unique if _UNIX_TIME.fullmatch(columns[n][0])):
            at = clock if _wraps(columns[at], columns[clock]) else at
    elif varied and are_bare and len({len(columns[n][0]) for n in places}) == 1:
        at = varied[-1]
    else:
        at = max(places, key=lambda n: (variety[n], len(columns[n][0]), n))
    return [at, *(n for n in unique if n != at and at in unique)]


def _wraps(counter: tuple[str, ...], clock: tuple[str, ...]) -> bool:
    """Whether it falls by most of its range as time goes on."""
    counts = np.array([float(times.frame_number(each)) for each in counter])
    steps = np.diff(counts[np.array(clock, float).argsort()])
    return bool(steps.min() < -0.9 * np.ptp(counts) and np.ptp(counts) > 2 * len(counts))
