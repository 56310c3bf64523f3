"""Formats and codecs that other packages register through entry points."""

import pkgutil
import warnings
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from containers.codecs import array_file, image
from containers.formats.built_in import BUILT_IN


@cache
def _entry_points() -> Any:
    from importlib.metadata import entry_points  # slow, and packed data does without it

    return entry_points()


def formats() -> dict[str, Any]:
    found = {entry.name: entry for entry in _entry_points().select(group="framefeed.formats")}
    for name in sorted(found.keys() & BUILT_IN):
        warnings.warn(
            f"the format {name!r} ({found.pop(name).value}) is not used, as a built-in one has "
            "that name. Register it under another",
            stacklevel=1,
        )
    return found


def detect(path: Path) -> str | None:
    for name, entry in sorted(formats().items()):
        try:
            if getattr(entry.load(), "detect", lambda _: False)(path):
                return name
        except Exception as error:  # a broken package must not bar all other data
            warnings.warn(f"the format {name!r} ({entry.value}) failed: {error!r}", stacklevel=2)
    return None


class Codec(NamedTuple):
    """Imported only when a file needs it."""

    target: str  # "module:function"

    def __call__(self, data: bytes) -> Any:
        return pkgutil.resolve_name(self.target)(data)


def codecs() -> dict[str, Codec]:
    """By extension. Installing a package never changes how a known kind of file is read."""
    entries = _entry_points().select(group="framefeed.codecs")
    found = {
        "." + entry.name.lower().lstrip("."): Codec(f"{entry.module}:{entry.attr}")
        for entry in entries
    }
    return {end: found[end] for end in found if end not in (*image.SUFFIXES, *array_file.SUFFIXES)}
