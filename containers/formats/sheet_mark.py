"""The mark in a contact sheet's file, by which it is told from a frame of a data set."""

from contextlib import suppress
from pathlib import Path

NAME, TEXT = "Software", "framefeed view"

_HEAD = 128  # bytes; Pillow writes text right after the header


def is_sheet(path: Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return f"tEXt{NAME}\0{TEXT}".encode() in file.read(_HEAD)
    return False
