"""From the names in a folder to sequences of frames."""

import itertools
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from containers.errors import DataError, MissingFileError
from containers.formats import manifest
from containers.formats.per_frame import ledger
from containers.formats.per_frame.names import (
    FRAME_NAME,
    number_by_guess,
    number_by_template,
    renumber,
    sequence_and_frame,
)
from containers.index_map import Spans, limit_lengths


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
    folder = (root / "containers" if (root / "containers").is_dir() else root).resolve()
    entries, saved, finished = _finished_entries(folder, manifest_folder(root))
    if name_template is None:
        names, numbers = number_by_guess(folder, entries)
    else:
        names, numbers = number_by_template(name_template, entries)
    if not names and saved and not finished:
        raise DataError(f"{root} has no finished sequence yet")
    if not names:
        found = f"It holds {', '.join(sorted(entries)[:5])}" if entries else "It is empty"
        raise FileNotFoundError(
            f"no frames in {folder}: expected files named like "
            f"{name_template or '000000_000000.json'} (sequence, frame). {found}. Give the data "
            "set's root or its containers folder, or pass name_template="
        )
    sequence, frame = sequence_and_frame(folder, numbers)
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
        return any(FRAME_NAME.fullmatch(entry.name) for entry in entries)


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


def _find_gaps(
    folder: Path, names: list[str], frame: np.ndarray, offset: np.ndarray
) -> tuple[list[str], list[str]]:
    """Frames missing within a sequence, and at the start of one that starts later than most."""
    step = np.where(offset > 0, np.diff(frame, prepend=0), 1)
    for at in np.flatnonzero(step == 0):
        raise DataError(f"{names[at - 1]} and {names[at]} in {folder} are one frame; remove one")
    inner = [
        f"{folder}/{renumber(names[at - 1], frame[at - 1], frame[at - 1] + 1)} is missing"
        f": a gap of {step[at] - 1} before {names[at]}"
        for at in np.flatnonzero(step > 1)
    ]
    firsts = np.flatnonzero(offset == 0)
    usual, count = Counter(frame[firsts].tolist()).most_common(1)[0]
    leading = [
        f"{folder}/{renumber(names[at], frame[at], usual)} seems to be missing: most sequences "
        f"start at frame {usual}"
        for at in firsts[frame[firsts] > usual]
        if count > len(firsts) / 2
    ]
    return inner, leading
