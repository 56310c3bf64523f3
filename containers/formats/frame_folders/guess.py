"""Guessing the layout: is each folder on a path, and the rest of a name, a sequence or a key?"""

from collections import Counter, defaultdict
from pathlib import Path

from containers.errors import DataError
from containers.formats.frame_folders.names import KEY_NAME, SEQUENCE_NAME, File, split
from containers.formats.paths import Place, some

Groups = dict[tuple[str, ...], list[File]]  # by their levels


def guess(root: Path, names: list[str]) -> dict[str, Place]:
    """Files without a number, or at another depth than most, get no place."""
    files = split(names)
    if not files:
        raise DataError(f"the files in {root}, such as {names[0]}, have no frame numbers")
    [(depth, _)] = Counter(len(file.levels) for file in files.values()).most_common(1)
    files = {name: file for name, file in files.items() if len(file.levels) == depth}
    groups: Groups = defaultdict(list)
    for file in files.values():
        groups[file.levels].append(file)
    roles = _roles(groups)
    if unknown := [level for level in roles if not roles[level]]:
        example = max(files, key=lambda name: len(files[name].levels[-1]))
        options = (_layout(example, files[example], roles, role) for role in ("sequence", "key"))
        raise DataError(
            f"in {root}, {some(dict.fromkeys(each[unknown[0]] for each in groups))} may be "
            "sequences or keys. Say which with open_store(layout=...), such as "
            + " or ".join(map(repr, options))
        )
    named = {}
    for levels in groups:
        sequence, key = ([levels[n] for n in roles if roles[n] == r] for r in ("sequence", "key"))
        constant = [name for n, name in enumerate(levels) if n not in roles and _is_key(name)]
        named[levels] = "/".join(sequence), "/".join(filter(None, key or constant[-1:]))
    return {name: Place(*named[file.levels], file.frame) for name, file in files.items()}


def _is_key(name: str) -> bool:
    return bool(KEY_NAME.search(name)) and not SEQUENCE_NAME.fullmatch(name)


def _roles(groups: Groups) -> dict[int, str]:
    """For each level that tells files apart: "key", "sequence", or "" if nothing tells."""
    roles: dict[int, str] = {}
    for level in range(len(next(iter(groups)))):
        # It tells nothing if the levels before it already fix it, as in rgb/rgb_001.png.
        if len({each[: level + 1] for each in groups}) > len({each[:level] for each in groups}):
            roles[level] = _role(level, groups)
    unknown = [level for level in roles if not roles[level]]
    sequences = [level for level in roles if roles[level] == "sequence"]
    if len(unknown) == 1 and len(roles) > 1:
        if not sequences:
            roles[unknown[0]] = "sequence"
        elif unknown[0] > sequences[-1]:  # above the sequences, it might as well name tasks
            roles[unknown[0]] = "key"
    return roles


def _role(level: int, groups: Groups) -> str:
    names = {levels[level] for levels in groups} - {""}
    if all(map(SEQUENCE_NAME.fullmatch, names)):
        return "sequence"
    if all(map(KEY_NAME.search, names)):
        return "key"
    # A family has the same folders but for this level, and a member for each name there.
    siblings = defaultdict[tuple[str, ...], dict[str, list[File]]](lambda: defaultdict(list))
    for levels, files in groups.items():
        siblings[levels[:level] + levels[level + 1 : -1]][levels[level]] += files
    families = [family.values() for family in siblings.values() if len(family) > 1]
    suffixes = [{frozenset(file.suffix for file in own) for own in each} for each in families]
    frames = [{frozenset(file.frame for file in own) for own in each} for each in families]
    if families and all(len(each) > 1 for each in suffixes):
        return "key"
    if sum(len(each) > 1 for each in frames) >= len(frames) / 2:
        return "sequence"
    # Lengths that differ among families, yet agree within them, are no accident.
    is_telling = len({frozenset(each) for each in frames if len(each) == 1}) > 1
    return "key" if is_telling or level == len(next(iter(groups))) - 1 else ""


def _layout(name: str, file: File, roles: dict[int, str], role: str) -> str:
    """A template for names like this one, in which the first unknown level has this role."""
    first = min(level for level in roles if not roles[level])
    other = "key" if role == "sequence" else "sequence"
    holes = [
        f"{{{roles[n] or (role if n == first else other)}}}" if n in roles else "*"
        for n in range(len(file.levels))
    ]
    before, _, after = name.rpartition("/")[2].rpartition(".")[0].rpartition(file.frame)
    stem = f"{before}\0{after}"
    for text, hole in zip(file.levels[-2:], holes[-2:], strict=True):
        stem = stem.replace(text, hole, 1) if text else stem
    return "/".join([*holes[:-2], stem.replace("\0", "{frame}")])
