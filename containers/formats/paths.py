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

    def visit(folder: str, reals: tuple[str, ...]) -> Iterator[tuple[str, list[str], list[str]]]:
        folders, files, links = list[str](), list[str](), set[str]()
        with os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                if entry.name.startswith(_JUNK):
                    continue
                (folders if entry.is_dir() else files).append(entry.name)
                if entry.is_symlink():
                    links.add(entry.name)
        folders.sort()
        yield folder, folders, files
        for name in folders:
            real = os.path.join(reals[-1], name)
            if (real := os.path.realpath(real) if name in links else real) not in reals:
                yield from visit(f"{folder}{name}/", (*reals, real))

    return visit("", (os.path.realpath(root),))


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


def without_credentials(url: str) -> str:
    """Outside HTTP, a name without a password may be a container, as in abfs://data@account."""
    # An @ after a ? ends a password or lies in a query, and either side may be secret.
    url = re.sub(r"(?<=://)[^/]*\?[^/]*@.*", "", url)
    return re.sub(r"(?i)(https?://)[^/]*@|(?<=://)[^/@:]*:[^/]*@|\?.*", r"\1", url)


def some(names: Iterable[object], most: int = 3) -> str:
    """For messages."""
    listed = list(map(str, names))
    return ", ".join(listed[:most]) + f" and {len(listed) - most:,} more" * (len(listed) > most)
