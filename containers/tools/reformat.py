"""Keeping, dropping and renaming the keys of per-frame containers.

Renames come first, and no new name may be renamed again. So doing a format twice changes nothing
more, which is what lets it be run again after a kill.
"""

import glob
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from containers import keys
from containers.codecs import json_text
from containers.errors import DataError
from containers.files import replacing

T = TypeVar("T")
Names = tuple[str, ...]
Leaves = dict[Names, Any]

_NAMES_KEPT = 1 << 14  # most files have the same ones


class _Literal(str):
    """A number as it was written: parsing could round it, or change its type."""


class _Position(str):
    """The name of an item in a list of objects."""


class Survey(NamedTuple):
    """What a format would do to some files."""

    to_change: list[str]
    originals: set[str]  # the chains of all leaves
    chains: set[str]  # the same after the renames
    kept: set[str]
    problems: list[str]

    def add(self, other: "Survey") -> None:
        self.to_change.extend(other.to_change)
        self.originals.update(other.originals)
        self.chains.update(other.chains)
        self.kept.update(other.kept)
        self.problems.extend(other.problems)


@dataclass(frozen=True)
class Format:
    keep: Sequence[str] | None
    drop: Sequence[str]
    rename: Mapping[str, str]

    def __post_init__(self) -> None:
        if self.keep is not None and not self.keep:
            raise ValueError("the format keeps no key; name at least one")
        for old, new in self.rename.items():
            if "" in (*old.split("/"), *new.split("/")):
                raise ValueError(f"a rename is OLD=NEW with two key chains, got {old}={new}")
            for other in self.rename:
                if _overlap(new, other) or (other != old and _overlap(old, other)):
                    raise ValueError(
                        f"the rename {old}={new} overlaps the old name {other!r}. Do it in two "
                        "runs, through a name that is free"
                    )

    def survey(self, paths: Iterable[str]) -> Survey:
        found = Survey([], set(), set(), set(), [])
        for path in paths:
            try:
                before, renamed, after = self._stages(path)
            except (DataError, FileNotFoundError) as error:
                found.problems.append(str(error))
                continue
            if all(value == {} for value in after.values()):
                found.problems.append(f"{path} would be left with no key")
            found.originals.update(map(_chain, before))
            found.chains.update(map(_chain, renamed))
            found.kept.update(map(_chain, after))
            found.to_change.extend([path] if list(after) != list(before) else [])
        return found

    def check_matches(self, survey: Survey, has_run: bool, is_resumed: bool) -> None:
        """A misspelt name would cost its data, so every name must match in some file."""
        for pattern in (*(self.keep or ()), *self.drop):
            named = keys.matching(pattern, survey.chains)
            for other in keys.matching(pattern, sorted(survey.chains - {*named})):
                raise ValueError(
                    f"{pattern!r} is a key, and also a glob that matches {other!r}. For that key "
                    f"alone, write {glob.escape(pattern)!r}"
                )
        present = {prefix for chain in survey.originals for prefix in keys.prefixes(chain)}
        for old, new in self.rename.items():
            if not (old in present or is_resumed or (has_run and new in present)):
                raise keys.unknown_key(old, sorted(survey.originals), "rename")
        if not has_run:
            keys.match(self.drop, sorted(survey.chains), "drop")
        if not (is_resumed and self.drop):
            keys.match(self.keep or (), sorted(survey.chains), "keep")

    def rewrite(self, path: str) -> None:
        text = _dump(_nest(self._stages(path)[2])) + "\n"
        # A link is replaced, not followed: its target may belong to another data set.
        with replacing(path, follow_link=False) as temporary:
            temporary.write_bytes(text.encode("utf-8", "backslashreplace"))
            shutil.copymode(path, temporary)

    def applied_to(self, table: Mapping[str, T]) -> dict[str, T]:
        """The same change to a table by key chain."""
        renamed = {self._renamed(tuple(chain.split("/"))): table[chain] for chain in table}
        return {_chain(names): value for names, value in self._selected(renamed).items()}

    def _stages(self, path: str) -> tuple[Leaves, Leaves, Leaves]:
        """The file's leaves as they are, after the renames, and at the end."""
        try:
            before = _read(Path(path))
            renamed = {self._renamed(names): value for names, value in before.items()}
            chains = list(map(_chain, before))
            for old, new in self.rename.items():
                has_old = any(old in keys.prefixes(chain) for chain in chains)
                if has_old and any(_overlap(new, chain) for chain in chains):
                    raise ValueError(
                        f"has both {old!r} and {new!r}, so one cannot become the other"
                    )
            if len(renamed) < len(before):
                raise ValueError("would have one key twice after the renames")
            after = self._selected(renamed)
            _nest(after)  # raises if two keys clash
        except ValueError as error:
            raise DataError(f"{path} {error}") from None
        return before, renamed, after

    def _renamed(self, names: Names) -> Names:
        chain = _chain(names)
        for old, new in self.rename.items():
            if old in keys.prefixes(chain):
                steps = [step for name in names for step in _steps(name)]
                own = dict(zip(keys.prefixes(chain), steps, strict=True))  # so that lists stay
                head = (own.get(each, each.rpartition("/")[2]) for each in keys.prefixes(new))
                return (*head, *steps[old.count("/") + 1 :])
        return names

    def _selected(self, leaves: Leaves) -> Leaves:
        def matches(patterns: Sequence[str], names: Names) -> bool:
            return any(_matches(pattern, names) for pattern in patterns)

        return {
            names: value
            for names, value in leaves.items()
            if (self.keep is None or matches(self.keep, names)) and not matches(self.drop, names)
        }


def chains_to_keep(data: bytes) -> list[str]:
    """From JSON: a list of key chains, or a nested mask whose leaves are kept unless false."""
    try:
        value = json.loads(data)
    except ValueError as error:
        raise ValueError(f"the format is not valid JSON ({error})") from None
    if isinstance(value, dict):
        return [_chain(names) for names, leaf in _leaves(value).items() if leaf not in (False, 0)]
    if not (isinstance(value, list) and all(isinstance(chain, str) for chain in value)):
        raise ValueError(f"the format must be a nested mask or a list of key chains: {value!r:.60}")
    return value


@lru_cache(_NAMES_KEPT)
def _matches(pattern: str, names: Names) -> bool:
    return bool(keys.matching(pattern, [_chain(names)]))


@lru_cache(_NAMES_KEPT)
def _chain(names: Names) -> str:
    return "/".join(step for name in names for step in _steps(name))


def _steps(name: str) -> list[str]:
    return [name] if isinstance(name, _Position) else [step for step in name.split("/") if step]


def _overlap(one: str, other: str) -> bool:
    return one in keys.prefixes(other) or other in keys.prefixes(one)


def _read(path: Path) -> Leaves:
    data = json_text.read(path)
    json_text.decode_leaves(data)  # refuses what the loader would
    literals: dict[str, Any] = dict.fromkeys(
        ["parse_float", "parse_int", "parse_constant"], _Literal
    )
    return _leaves(_numbered(json.loads(data, object_pairs_hook=_without_repeats, **literals)))


def _numbered(value: Any) -> Any:
    """With lists of objects as the loader sees them: objects with the keys 0, 1 and so on."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {_Position(at): each for at, each in enumerate(value)}
    return {k: _numbered(each) for k, each in value.items()} if isinstance(value, dict) else value


def _is_list(tree: dict[str, Any]) -> bool:
    """One that has lost an early item stays an object, so that the others keep their keys."""
    is_whole = all(type(name) is _Position and name == str(at) for at, name in enumerate(tree))
    return is_whole and isinstance(tree.get("0"), dict) and not _is_list(tree["0"])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in pairs:
        if name in tree:
            raise ValueError(f"has the key {name!r} twice")
        tree[name] = value
    return tree


def _leaves(tree: dict[str, Any], above: Names = ()) -> Leaves:
    leaves: Leaves = {}
    for name, value in tree.items():
        is_branch = isinstance(value, dict) and value
        leaves |= _leaves(value, (*above, name)) if is_branch else {(*above, name): value}
    return leaves


def _nest(leaves: Leaves) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for (*above, name), value in leaves.items():
        node = tree
        for step in above:
            node = node.setdefault(step, {})
            if not isinstance(node, dict):
                raise ValueError(f"would have {step!r} as both a value and an object")
        if node.get(name):
            raise ValueError(f"would have {name!r} as both a value and an object")
        node[name] = {} if value == {} else value
    return tree


def _dump(value: Any) -> str:
    if isinstance(value, dict) and _is_list(value):
        value = list(value.values())
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dump(name)}: {_dump(value[name])}" for name in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_dump, value)) + "]"
    return value if isinstance(value, _Literal) else json.dumps(value, ensure_ascii=False)
