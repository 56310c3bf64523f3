"""The length that each sequence was written with, so that lost files do not go unnoticed."""

import re
from collections.abc import Iterable
from pathlib import Path

from containers.files import unshare

NAME = "framefeed.lengths"


def add(root: Path, lengths: Iterable[tuple[int, int]]) -> None:
    """Lines of a sequence's number and length. A torn one lacks its ";", and a later one wins."""
    unshare(root / NAME)
    with open(root / NAME, "a") as file:
        file.write("".join(f"\n{number} {length};" for number, length in lengths))


def shortfalls(root: Path, finished: int, found: dict[int, int]) -> list[str]:
    """`found` has the lengths by number. Sequences from `finished` on do not count yet."""
    try:
        lines = re.findall(rb"^(\d{1,18}) (\d{1,18});", (root / NAME).read_bytes(), re.MULTILINE)
    except FileNotFoundError:
        return []
    written = {int(number): int(length) for number, length in lines if int(number) < finished}
    return [
        f"the sequence numbered {number} in {root} has {found.get(number, 0)} of the {length} "
        "frames that were written"
        for number, length in written.items()
        if found.get(number, 0) < length
    ]
