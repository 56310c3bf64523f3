"""Frames and sequences that folders of images should have, and do not."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

import numpy as np

from containers import keys
from containers.formats import paths

Files = dict[str, dict[Decimal, str]]  # of one sequence: key -> frame number -> name

_FIRST_TIME_STAMP = 10**9  # larger numbers are times, which have no regular step


def gaps(root: Path, sequences: list[Files], numbers: list[list[Decimal]]) -> list[str]:
    """Every fifth frame is no gap; a longer step than the usual one is."""
    steps = {
        at: np.diff(np.array(own, float))
        for at, own in enumerate(numbers)
        if own[-1] < _FIRST_TIME_STAMP
    }
    usual = {at: np.sort(own)[(len(own) - 1) // 2] for at, own in steps.items() if len(own) > 1}
    longest, found = max(usual.values(), default=np.inf), []  # for a sequence of two frames
    for at, own in steps.items():
        for step in np.flatnonzero(own > 1.5 * usual.get(at, longest)):
            number = numbers[at][step + 1]
            name = next(files[number] for files in sequences[at].values() if number in files)
            found.append(f"frames are missing before {root / name}")
    return found


def empty_folders(root: Path, places: Mapping[str, paths.Place]) -> list[str]:
    """Those without frames that lie beside sequences' folders, and seem to be meant as such."""
    families, taken = defaultdict[str, set[str]](set), set[str]()
    folders = {(name.rpartition("/")[0], place.sequence) for name, place in places.items()}
    sequences = {sequence for _, sequence in folders}  # one may have only other keys
    for folder, sequence in folders:
        for path in keys.prefixes(folder):
            taken.add(path)
            parent, _, name = path.rpartition("/")
            if name and name == sequence.rpartition("/")[2]:
                families[parent].add(name)
    suffixes, found = tuple({"." + name.rpartition(".")[2] for name in places}), []
    for parent, members in families.items():
        forms = set(map(_form, members))
        for name in next(paths.walk(root / parent))[1]:
            if (folder := posixpath.join(parent, name)) in taken or name in sequences:
                continue
            files = (file for _, _, files in paths.walk(root / folder) for file in files)
            if _form(name) in forms:  # an aborted recording may leave files that describe it
                found += [folder] * all(_form(f) == f or not f.endswith(suffixes) for f in files)
            elif forms == members or len(forms) > 1:  # words and hashes tell nothing
                found += [folder] * (not any(files))
    return sorted(found, key=paths.natural)


def _form(name: str) -> str:
    return re.sub(r"[0-9]+", "#", name)
