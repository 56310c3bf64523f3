"""Guessing the layout: is each folder on a path, and the rest of a name, a sequence or a key?"""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from containers.errors import DataError
from containers.formats.paths import NUMBER, Place, some

_KEY_NAME = re.compile(
    r"rgb|colou?r|image|img|depth|disp|mask|label|annotation|semantic|instance|flow|normal|camera"
    r"|(^|[^a-z])(cam|seg\w*|ir|left|right|front|wrist|top|side|view|gt|pose)s?($|[^a-z])",
    re.IGNORECASE,
)
_SEQUENCE_NAME = re.compile(
    r"[\d\W_]+|.*(seq|sequence|ep|episode|demo|scene|video|vid|clip|run|traj|take|trial)[\W_]*\d.*"
    r"|train|val|valid|test",
    re.IGNORECASE,
)
_GENERIC = ("", "frame", "frames", "data")


class _File(NamedTuple):
    levels: tuple[str, ...]  # its folders, then its name without the frame's number
    frame: str
    suffix: str


def guess(root: Path, names: list[str]) -> dict[str, Place]:
    """Files without a number, or at another depth than most, get no place."""
    files = _split(names)
    if not files:
        raise DataError(f"the files in {root}, such as {names[0]}, have no frame numbers")
    [(depth, _)] = Counter(len(file.levels) for file in files.values()).most_common(1)
    files = {name: file for name, file in files.items() if len(file.levels) == depth}
    groups = defaultdict[tuple[str, ...], list[_File]](list)
    for file in files.values():
        groups[file.levels].append(file)
    roles = _roles(root, groups)
    named = {}
    for levels in groups:
        sequence, key = ([levels[n] for n in roles if roles[n] == r] for r in ("sequence", "key"))
        constant = [
            name for n, name in enumerate(levels) if n not in roles and _KEY_NAME.search(name)
        ]
        named[levels] = "/".join(sequence), "/".join(filter(None, key or constant[-1:]))
    return {name: Place(*named[file.levels], file.frame) for name, file in files.items()}


def _split(names: list[str]) -> dict[str, _File]:
    alike = defaultdict[tuple[str, ...], dict[str, list[str]]](dict)
    for name in names:
        folder, _, base = name.rpartition("/")
        if len(parts := re.split(f"({NUMBER})", base.rpartition(".")[0])) > 1:
            alike[folder, *parts[::2]][name] = parts
    files = {}
    for (folder, *texts), members in alike.items():
        columns = list(zip(*members.values(), strict=True))
        at = _frame_column(texts, columns)
        for name, parts in members.items():
            rest = ("".join(each).strip("._- ") for each in (parts[:at], parts[at + 1 :]))
            label = "_".join(text for text in rest if text.lower() not in _GENERIC)
            levels = (*folder.split("/"), label) if folder else (label,)
            files[name] = _File(levels, parts[at], name.rpartition(".")[2].lower())
    return {name: files[name] for name in names if name in files}


def _frame_column(texts: list[str], columns: list[tuple[str, ...]]) -> int:
    """Which number: that after "frame", the last of bare ones, or else the most varied."""
    places = range(1, len(columns), 2)
    if named := [
        n for n in places if re.search(r"(frame|step)[\W_]*$", texts[n // 2], re.IGNORECASE)
    ]:
        return named[0]
    varied = [n for n in places if len(set(columns[n])) > 1]
    if (
        varied
        and not any(map(str.isalpha, "".join(texts)))
        and len({len(columns[n][0]) for n in places}) == 1
    ):
        return varied[-1]
    return max(places, key=lambda n: (len(set(columns[n])), len(columns[n][0]), n))


def _roles(root: Path, groups: dict[tuple[str, ...], list[_File]]) -> dict[int, str]:
    """For each level that tells files apart."""
    roles: dict[int, str] = {}
    for level in range(len(next(iter(groups)))):
        # It tells nothing if the levels before it already fix it, as in rgb/rgb_001.png.
        if len({each[: level + 1] for each in groups}) > len({each[:level] for each in groups}):
            roles[level] = _role(level, groups)
    unknown, known = [level for level in roles if not roles[level]], set(roles.values()) - {""}
    if len(unknown) == 1 and known:
        roles[unknown[0]] = "sequence" if "key" in known else "key"
    elif unknown:
        example = next(iter(groups))
        options = []
        for role, other in (("sequence", "key"), ("key", "sequence")):
            holes = [
                f"{{{roles[n] or (role if n == unknown[0] else other)}}}" if n in roles else "*"
                for n in range(len(example))
            ]
            name = "*{frame}*" if holes[-1] == "*" else holes[-1] + "_{frame}"
            options.append(repr("/".join([*holes[:-1], name])))
        names = some(dict.fromkeys(each[unknown[0]] for each in groups))
        raise DataError(
            f"in {root}, {names} may be sequences or keys. "
            f"Say which with open_store(layout=...), such as {' or '.join(options)}"
        )
    return roles


def _role(level: int, groups: dict[tuple[str, ...], list[_File]]) -> str:
    """ "key", "sequence", or "" if nothing tells."""
    names = {levels[level] for levels in groups} - {""}
    if all(map(_SEQUENCE_NAME.fullmatch, names)):
        return "sequence"
    if all(map(_KEY_NAME.search, names)):
        return "key"
    siblings = defaultdict(list)
    for levels, files in groups.items():
        siblings[levels[:level] + levels[level + 1 : -1]].append(files)
    families = [family for family in siblings.values() if len(family) > 1]
    frames = [{frozenset(file.frame for file in files) for files in each} for each in families]
    if families and all(len({files[0].suffix for files in each}) > 1 for each in families):
        return "key"
    if sum(len(each) > 1 for each in frames) >= len(frames) / 2:
        return "sequence"
    return "key" if level == len(next(iter(groups))) - 1 else ""
