"""Finding files, and reading sequence, key and frame from their paths."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

NUMBER = r"[0-9]+(?:\.[0-9]+)?"

_JUNK = (".", "~", "#", "__MACOSX", "@eaDir", "lost+found")


def natural(text: str) -> list[Any]:
    """A sort key that puts "demo_2" before "demo_10"."""
    parts = re.split(r"([0-9]+)", text)
    return [[int(part) if at % 2 else part for at, part in enumerate(parts)], text]


def walk(root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Like `os.walk`, with relative folders that end in "/", through links but not in circles."""

    def visit(folder: str, above: frozenset[str]) -> Iterator[tuple[str, list[str], list[str]]]:
        if (real := os.path.realpath(root / folder)) in above:
            return
        folders, files = list[str](), list[str]()
        with os.scandir(root / folder) as entries:
            for entry in entries:
                if not entry.name.startswith(_JUNK):
                    (folders if entry.is_dir() else files).append(entry.name)
        folders.sort()
        yield folder, folders, files
        for name in folders:
            yield from visit(f"{folder}{name}/", above | {real})

    return visit("", frozenset())


def find(path: Path, suffixes: tuple[str, ...]) -> tuple[Path, list[str]]:
    """A folder, and the files of these kinds below it in natural order; or one file in its own."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if not path.is_dir():
        return path.parent, [path.name]
    found = [f + n for f, _, names in walk(path) for n in names if n.lower().endswith(suffixes)]
    if not found:
        raise FileNotFoundError(f"{path} has no file that ends in {', '.join(suffixes)}")
    return path, sorted(found, key=natural)


class Place(NamedTuple):
    sequence: str
    key: str
    frame: str


def apply_layout(layout: Any, names: Iterable[str], frame: str = "") -> dict[str, Place]:
    """The names that fit a template such as "{key}/{sequence}/{frame}", without its extension.

    `frame` is the pattern of a frame's number, if files have one.
    """
    with_frames = bool(frame)
    parts = re.split(r"(\{\w*\}|\*)", layout) if isinstance(layout, str) else ["", "{}"]
    holes = [part.strip("{}") for part in parts[1::2]]
    if set(holes) - {"sequence", "key", "frame", "*"} or holes.count("frame") != with_frames:
        example = "{key}/{sequence}" + "/{frame}" * with_frames
        raise ValueError(f"layout must be like {example!r}, got {layout!r}")
    pattern = re.escape(parts[0])
    for hole, text in zip(holes, parts[2::2], strict=True):
        pattern += {"frame": f"({frame})", "*": "([^/]*?)"}.get(hole, "([^/]+?)") + re.escape(text)
    compiled, places = re.compile(pattern), {}
    for name in names:
        if match := compiled.fullmatch(name.rpartition(".")[0]) or compiled.fullmatch(name):
            filled = list(zip(holes, match.groups(), strict=True))
            places[name] = Place(*("/".join(v for h, v in filled if h == f) for f in Place._fields))
    if not places:
        raise ValueError(f"no file fits layout={layout!r}; one is named {next(iter(names))!r}")
    return places


def some(names: Iterable[object], most: int = 3) -> str:
    """For messages."""
    listed = list(map(str, names))
    return ", ".join(listed[:most]) + f" and {len(listed) - most:,} more" * (len(listed) > most)
