"""From the names in a folder to sequences of frames."""

import itertools
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from containers.errors import DataError, MissingFileError
from containers.formats import manifest, times
from containers.formats.per_frame import ledger
from containers.index_map import Spans, limit_lengths

_NUMBER = re.compile(r"([0-9]+)")
_FRAME_NAME = re.compile(r"(?![.~#]).*[0-9].*\.json", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"%\d*d|\{\w*(?::\w*)?\}")

_USUAL_NAMES = re.compile(r"(?:[0-9]{1,18}_[0-9]{1,18}\.json/)++")

_TIME = re.compile(rf"{times.TIME}|(?<!\d)[12]\d{{9}}\.\d+")
_FRAME_WORD = re.compile(r"(?i)(frame|step)[-_]?$")
_SEQUENCE_HOLE = re.compile(r"\{(sequence|episode)\b")
_SAY_WHICH = (
    "Say which number is which with open_store(name_template=...), such as "
    "'frame{frame}_cam0.json' or 'frame{frame}_episode{sequence}.json'"
)

_Numbers = Sequence[Sequence[str]] | np.ndarray  # of each name


class Listing(NamedTuple):
    folder: Path
    names: list[str]  # in the order of frames
    lengths: np.ndarray
    gaps: list[str]  # the frames that are, or seem to be, missing
    numbers: np.ndarray  # of the sequences, as in their names
    manifest: manifest.Manifest | None


def list_frames(root: Path, name_template: str | None, lengths: Any, allow_gaps: bool) -> Listing:
    if not root.exists():
        raise FileNotFoundError(f"{root} does not exist; give the data set's folder")
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is a file; give the folder that holds the containers")
    folder = (root / "containers").resolve() if (root / "containers").is_dir() else root.resolve()
    entries, saved, finished = _finished_entries(folder, manifest_folder(root))
    if name_template is None:
        names, numbers = _number_by_guess(folder, entries)
    else:
        names, numbers = _number_by_template(name_template, entries)
    if not names and saved and not finished:
        raise DataError(f"{root} has no finished sequence yet")
    if not names:
        found = f"It holds {', '.join(sorted(entries)[:5])}" if entries else "It is empty"
        raise FileNotFoundError(
            f"no frames in {folder}: expected files named like "
            f"{name_template or '000000_000000.json'} (sequence, frame). {found}. Give the data "
            "set's root or its containers folder, or pass name_template="
        )
    sequence, frame = _sequence_and_frame(folder, numbers)
    order = np.lexsort((frame, sequence))
    found_numbers, found_lengths = np.unique(sequence, return_counts=True)
    kept_lengths = limit_lengths(folder, found_lengths, lengths)
    owner, offset = Spans(kept_lengths).locate(np.arange(kept_lengths.sum()))
    order = order[Spans(found_lengths).edges[owner] + offset]
    names = [names[i] for i in order.tolist()]
    inner, leading = _find_gaps(folder, names, frame[order], offset)
    if saved:
        found_by_number = dict(zip(found_numbers.tolist(), found_lengths.tolist(), strict=True))
        leading += ledger.shortfalls(manifest_folder(root), finished, found_by_number)
    remedy = "Restore it, or pass open_store(allow_gaps=True) to take the frames as they are"
    if inner and not allow_gaps:
        raise MissingFileError(f"{inner[0]}. {remedy}")
    if leading and not allow_gaps:
        warnings.warn(f"{leading[0]}. {remedy}", stacklevel=2)
    return Listing(
        folder, names, kept_lengths, inner + leading, found_numbers[: len(kept_lengths)], saved
    )


def manifest_folder(root: Path) -> Path:
    """`root` may be the containers folder, and that may be a link into another data set."""
    own = root.parent if root.name == "containers" and not (root / "containers").is_dir() else root
    target = (own / "containers").resolve()
    is_borrowed = target.name == "containers" and not (own / manifest.NAME).exists()
    return target.parent if is_borrowed else own


def holds_frames(folder: Path) -> bool:
    with os.scandir(folder) as entries:
        return any(_FRAME_NAME.fullmatch(entry.name) for entry in entries)


def _finished_entries(folder: Path, root: Path) -> tuple[list[str], manifest.Manifest | None, int]:
    """Without the sequences that were being written meanwhile; and the first such number."""
    before = manifest.read(root)
    entries = [name for name in os.listdir(folder) if not name.startswith((".", "~", "#"))]
    if (after := manifest.read(root)) is None or after.format != "containers":
        return entries, None, 0
    if before is None:
        return _finished_entries(folder, root)
    after.check_is_whole(root)
    if unfinished := range(before.sequences, after.begun):
        heads = (name.partition("_")[0] for name in entries)
        is_kept = [not (head.isdecimal() and int(head) in unfinished) for head in heads]
        entries = list(itertools.compress(entries, is_kept))
    return entries, after, before.sequences


def _number_by_guess(folder: Path, entries: list[str]) -> tuple[list[str], _Numbers]:
    """The last two numbers of each name. All that surrounds them must be alike."""
    if timed := _in_order_of_time(entries):
        return timed, np.stack([np.zeros(len(timed), np.int64), np.arange(len(timed))], axis=1)
    if _USUAL_NAMES.fullmatch(text := "/".join([*entries, ""])):  # all at once is much quicker
        text = text.replace("_", " ").replace(".json/", " ")
        return entries, np.fromstring(text, np.int64, sep=" ").reshape(-1, 2)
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
    if (
        len(names) > 1
        and not is_plain
        and len({each[0] for each in numbers if each[1:]}) == len(names)
    ):
        raise DataError(
            f"by their last two numbers, names like {min(names)!r} in {folder} would each be a "
            f"sequence of one frame. {_SAY_WHICH}"
        )
    for around, name in examples.items():
        is_frame_first = len(around) > 2 and _FRAME_WORD.search(around[-3])
        if (
            is_frame_first
            and any(map(str.isalpha, around[-2]))
            and not _FRAME_WORD.search(around[-2])
        ):
            raise DataError(
                f"the last number of names like {name!r} in {folder} seems not to count frames. "
                f"{_SAY_WHICH}"
            )
    return names, numbers


def _in_order_of_time(entries: list[str]) -> list[str]:
    """The frames, if their names differ only in a time that is spelt as several numbers."""
    stamps, surroundings = {}, set()
    for name in filter(_FRAME_NAME.fullmatch, entries):
        if not (found := _TIME.search(name)):
            return []
        stamps[name] = found[0]
        surroundings.add(name.replace(found[0], "/"))
    spelt = [stamp for stamp in stamps.values() if re.fullmatch(times.TIME, stamp)]
    if len(surroundings) != 1 or (spelt and not times.are_timed(spelt)):
        return []
    if all(re.search(r"_0+$", stamp) for stamp in stamps.values()):
        return []  # each is the frame 0 of a sequence
    return sorted(stamps, key=lambda name: times.frame_number(stamps[name]))


def _number_by_template(template: str, entries: list[str]) -> tuple[list[str], _Numbers]:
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
    is_sequence_last = _SEQUENCE_HOLE.match(holes[-1]) and not _SEQUENCE_HOLE.match(holes[0])
    direction = -1 if holes[0].startswith("{frame") or is_sequence_last else 1
    matches = [match for name in entries if (match := pattern.fullmatch(name))]
    return [m.string for m in matches], [list(m.groups()[::direction]) for m in matches]


def _sequence_and_frame(folder: Path, numbers: _Numbers) -> tuple[np.ndarray, np.ndarray]:
    """Names with one number are the frames of a single sequence."""
    if isinstance(numbers, np.ndarray):
        return numbers[:, 0], numbers[:, 1]
    try:
        frame = np.array([int(each[-1]) for each in numbers], np.int64)
        sequence = np.array([int(each[0]) if len(each) > 1 else 0 for each in numbers], np.int64)
    except OverflowError:
        raise DataError(f"a file name in {folder} has a number beyond int64; rename it") from None
    return sequence, frame


def _find_gaps(
    folder: Path, names: list[str], frame: np.ndarray, offset: np.ndarray
) -> tuple[list[str], list[str]]:
    """Frames missing within a sequence, and at the start of one that starts later than most."""
    step = np.where(offset > 0, np.diff(frame, prepend=0), 1)
    for at in np.flatnonzero(step == 0):
        raise DataError(f"{names[at - 1]} and {names[at]} in {folder} are one frame; remove one")
    inner = [
        f"{folder}/{_renumber(names[at - 1], frame[at - 1], frame[at - 1] + 1)} is missing"
        f": a gap of {step[at] - 1} before {names[at]}"
        for at in np.flatnonzero(step > 1)
    ]
    firsts = np.flatnonzero(offset == 0)
    usual, count = Counter(frame[firsts].tolist()).most_common(1)[0]
    leading = [
        f"{folder}/{_renumber(names[at], frame[at], usual)} seems to be missing: most sequences "
        f"start at frame {usual}"
        for at in firsts[frame[firsts] > usual]
        if count > len(firsts) / 2
    ]
    return inner, leading


def _renumber(name: str, old: int, new: int) -> str:
    parts = _NUMBER.split(name)
    at = max(i for i in range(1, len(parts), 2) if int(parts[i]) == old or i == 1)
    parts[at] = str(new).zfill(len(parts[at]))
    return "".join(parts)
