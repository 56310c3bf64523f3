"""Which sequence and frame a container's name stands for."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from containers.errors import DataError
from containers.formats import times

_NUMBER = re.compile(r"([0-9]+)")
FRAME_NAME = re.compile(r"(?![.~#]).*[0-9].*\.json", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"%\d*d|\{\w*(?::\w*)?\}")

_USUAL_NAMES = re.compile(r"(?:[0-9]{1,18}_[0-9]{1,18}\.json/)++")

_TIME = re.compile(f"{times.TIME}|{times.DECIMAL_TIME}")
_FRAME_WORD = re.compile(r"(?i)(frame|step)[-_]?$")
_SEQUENCE = (
    "seq|sequence|ep|episode|demo|demonstration|traj|trajectory|scene|run|rollout|trial|take|clip"
    "|video|drive|object"
)
_SEQUENCE_WORD = re.compile(rf"(?i)(?<![a-z])({_SEQUENCE})[-_]?$")
_GROUP_WORD = re.compile(rf"(?i)(?<![a-z])({_SEQUENCE}|cam|camera|view)[-_]?$")
_SEQUENCE_HOLE = re.compile(rf"\{{({_SEQUENCE})(?![a-z])")
_EPISODE_HOLE = re.compile(r"\{(sequence|episode|ep)(?![a-z])")
_STEP_HOLE = re.compile(r"frame|step|\{t[:}]")
_SAY_WHICH = (
    "Say which number is which with open_store(name_template=...), such as "
    "'frame{frame}_cam0.json', 'frame{frame}_episode{sequence}.json' or "
    "'frame_{sequence}_{frame}.json'"
)

_Numbers = Sequence[Sequence[str]] | np.ndarray  # of each name


def number_by_guess(folder: Path, entries: list[str]) -> tuple[list[str], _Numbers]:
    """The last two numbers of each name. All that surrounds them must be alike."""
    if _USUAL_NAMES.fullmatch(text := "/".join([*entries, ""])):  # all at once is much quicker
        text = text.replace("_", " ").replace(".json/", " ")
        usual = np.fromstring(text, np.int64, sep=" ").reshape(-1, 2)
        digits = max(map(len, entries)) - len("1700000000_.json")
        if not (_TIME.match(entries[0]) and times.keep_time(usual, digits)):
            return entries, usual
    if timed := _in_order_of_time(entries):
        return timed, np.stack([np.zeros(len(timed), np.int64), np.arange(len(timed))], axis=1)
    names, numbers, examples = [], [], {}
    for name in entries:
        if name[-5:].lower() == ".json" and len(parts := _NUMBER.split(name[:-5])) > 1:
            names.append(name)
            numbers.append((parts[-4], parts[-2]) if len(parts) > 3 else (parts[1],))
            examples[(*parts[:-4], *parts[-3::2])] = name
    if len(examples) > 1:
        first, second = sorted(examples.values())[:2]
        raise DataError(
            f"{folder} mixes names like {first!r} and {second!r}. Move the strays away, or pass "
            "open_store(name_template=...), such as '{sequence}_{frame}.json'"
        )
    is_plain = {"".join(around) for around in examples} <= {"_", "-"}
    firsts, lasts = {each[0] for each in numbers if each[1:]}, {each[-1] for each in numbers}
    if not is_plain and len(firsts) == len(names) > 1:
        raise DataError(
            f"by their last two numbers, names like {min(names)!r} in {folder} would each be a "
            f"sequence of one frame. {_SAY_WHICH}"
        )
    for around, name in examples.items():
        if len(around) > 2 and _is_frame_first(around[-3], around[-2], len(firsts), len(lasts)):
            raise DataError(
                f"the last number of names like {name!r} in {folder} seems not to count frames. "
                f"{_SAY_WHICH}"
            )
    return names, numbers


def _is_frame_first(before: str, between: str, firsts: int, lasts: int) -> bool:
    """By the words before the two numbers, and by how many values each takes."""
    if _FRAME_WORD.search(before):
        is_suspect = any(map(str.isalpha, between)) or firsts > lasts
        return is_suspect and not _FRAME_WORD.search(between)
    return firsts > 1 and bool(_GROUP_WORD.search(between) and not _SEQUENCE_WORD.search(before))


def _in_order_of_time(entries: list[str]) -> list[str]:
    """The frames, if their names differ only in a time that is spelt as several numbers."""
    stamps, surroundings = {}, set()
    for name in filter(FRAME_NAME.fullmatch, entries):
        if not (found := _TIME.search(name)):
            return []
        stamps[name] = found[0]
        surroundings.add(name.replace(found[0], "/"))
    spelt = [stamp for stamp in stamps.values() if re.fullmatch(times.TIME, stamp)]
    if len(surroundings) != 1:
        return []
    if not (times.are_timed(spelt) if spelt else times.are_decimal(stamps.values())):
        return []
    if all(re.search(r"_0+$", stamp) for stamp in stamps.values()):
        return []  # each is the frame 0 of a sequence
    numbers = times.frame_numbers(stamps.values())
    return sorted(stamps, key=lambda name: numbers[stamps[name]])


def number_by_template(template: str, entries: list[str]) -> tuple[list[str], _Numbers]:
    holes = _PLACEHOLDER.findall(template) if isinstance(template, str) else []
    if len(holes) not in (1, 2):
        raise ValueError(
            f"name_template must be like '{{sequence}}_{{frame}}.json' or '%06d_%06d.json', "
            f"got {template!r}"
        )
    before, *after = map(re.escape, _PLACEHOLDER.split(template))
    widths = [int((_NUMBER.findall(hole) or ["1"])[-1]) for hole in holes]
    pattern = re.compile(
        before + "".join(f"([0-9]{{{w},}}?){text}" for w, text in zip(widths, after, strict=True))
    )
    direction = -1 if _is_reversed(template, holes[0], holes[-1]) else 1
    matches = [match for name in entries if (match := pattern.fullmatch(name))]
    return [m.string for m in matches], [list(m.groups()[::direction]) for m in matches]


def _is_reversed(template: str, first: str, last: str) -> bool:
    """Whether the frame comes before the sequence, by the names of their placeholders."""
    if "frame" in first and "frame" not in last:
        return True
    if _STEP_HOLE.search(last) or _SEQUENCE_HOLE.match(first):
        return False
    signs = [_STEP_HOLE.search(first), _SEQUENCE_HOLE.match(last), _EPISODE_HOLE.match(last)]
    if (count := sum(map(bool, signs))) == 1:  # "seq" counts frames in ROS, and "step" may not
        raise ValueError(f"name_template={template!r} is ambiguous: call one of the two {{frame}}")
    return count > 1


def sequence_and_frame(folder: Path, numbers: _Numbers) -> tuple[np.ndarray, np.ndarray]:
    """Names with one number are the frames of a single sequence."""
    if isinstance(numbers, np.ndarray):
        return numbers[:, 0], numbers[:, 1]
    try:
        frame = np.array([int(each[-1]) for each in numbers], np.int64)
        sequence = np.array([int(each[0]) if len(each) > 1 else 0 for each in numbers], np.int64)
    except OverflowError:
        raise DataError(f"a file name in {folder} has a number beyond int64; rename it") from None
    return sequence, frame


def renumber(name: str, old: int, new: int) -> str:
    parts = _NUMBER.split(name)
    at = max(i for i in range(1, len(parts), 2) if int(parts[i]) == old or i == 1)
    parts[at] = str(new).zfill(len(parts[at]))
    return "".join(parts)
