"""JSON files of options that cascade through folders and their `parents`."""

import difflib
import json
import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

SECTIONS = "dataset_dirs", "dataset", "data_loader", "network", "trainer", "tuner"
# The options of search leaves.
OF_RANGES = "min", "max", "uniform", "gaussian", "grid", "num_grid_samples", "exponent", "as_int"
OF_CHOICES = "configs", "grid"

_TOP = "json_args"
_NAMES = [f"{section}_args.json" for section in SECTIONS]
_SYNONYMS = {"training": "trainer", "tuning": "tuner", "model": "network", "net": "network"}
_SYNONYMS |= {"loader": "data_loader", "data": "dataset"}


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The later wins. Mappings of one kind merge; lists are replaced."""
    merged: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        if isinstance(value, dict):
            old = merged[key] if isinstance(merged.get(key), dict) else {}
            value = merge({} if _differ_in_kind(old, value) else old, value)
        merged[key] = value
    return merged


def is_search_leaf(value: Any) -> bool:
    if not isinstance(value, dict) or "class" in value:  # whose arguments may have any name
        return False
    return "configs" in value or value.keys() >= {"min", "max"}


def warn_of_search_leaves(tree: Any, place: str) -> None:
    """A flag would take one for true. Only `min` and `max` may well be plain arguments."""
    if is_search_leaf(tree) and {"min", "max"} != tree.keys() <= {*OF_RANGES, *OF_CHOICES}:
        warnings.warn(
            f"{place} looks like a search leaf, but is passed on as a mapping. To search, run "
            "`framefeed tune`",
            stacklevel=2,
        )
    if isinstance(tree, dict | list):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            warn_of_search_leaves(value, f"{place}.{key}")


def within(options: dict[str, Any], frame: dict[str, Any]) -> dict[str, Any]:
    """Those that `frame` sets too."""
    shared = {key: value for key, value in options.items() if key in frame}
    for key, value in shared.items():
        if isinstance(value, dict) and isinstance(inner := frame[key], dict):
            is_one_value = "class" in inner or is_search_leaf(inner) or is_search_leaf(value)
            shared[key] = value if is_one_value else within(value, inner)
    return shared


def _differ_in_kind(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """They name different classes, or are a search's range and its list of choices."""
    return old.get("class") != new.get("class", old.get("class")) or any(
        one.keys() >= {"min", "max"} and "configs" in other and "class" not in old
        for one, other in ((old, new), (new, old))
    )


def unknown(kind: str, name: str, known: Collection[str], remedy: str = "") -> ValueError:
    hint = next((f"Did you mean {each!r}?" for each in nearest(name, known)), None)
    return ValueError(f"{kind} {name!r}. {hint or remedy or 'There are ' + ', '.join(known)}")


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> list[str]:
    return difflib.get_close_matches(str(name), list(known), 1, cutoff)


def read_sections(folder: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    files = {section: _files(Path(folder), f"{section}_args.json") for section in SECTIONS}
    used = {path for each in files.values() for path in each}
    for path in _json_files(Path(folder)):
        if path.resolve() not in used:
            _check_name(path)
    found = {section: merge(*each.values()) for section, each in files.items()}
    if not any(found.values()):
        raise ValueError(f"{folder} has no options: expected any of {', '.join(_NAMES)}")
    return found


def _json_files(folder: Path) -> list[Path]:
    return [each for level in folders(folder) for each in level.glob("[!.]*.[jJ][sS][oO][nN]")]


def _check_name(unread: Path) -> None:
    """Beside the real file, a similar name is a spare copy or another folder's parent."""
    name, beside = unread.name.lower(), {*os.listdir(unread.parent)}
    for meant in {*nearest(name, _NAMES, 0.9)} - beside:
        raise unknown(f"{unread.parent} has the file", unread.name, [meant], f"Name it {meant}")
    stem = name.removesuffix(".json").removesuffix("_args")
    if (meant := f"{_SYNONYMS.get(stem, stem)}_args.json") in _NAMES and meant not in beside:
        warnings.warn(f"{unread} is not read. Did you mean {meant}?", stacklevel=2)


def folders(folder: Path) -> list[Path]:
    """From the one named json_args down to this one; or only this one."""
    if not (folder := Path(os.path.abspath(folder.expanduser()))).is_dir():
        raise FileNotFoundError(f"{folder} is not a folder")
    chain = [folder, *folder.parents]
    return chain[next((n for n, each in enumerate(chain) if each.name == _TOP), 0) :: -1]


def read(folder: Path, name: str, cascades: bool = True) -> dict[str, Any]:
    return merge(*_files(folder, name, cascades).values())


def _files(folder: Path, name: str, cascades: bool = True) -> dict[Path, dict[str, Any]]:
    """Each one's options, from the weakest to the strongest."""
    applied: dict[Path, dict[str, Any]] = {}

    def visit(folder: Path, name: str, trail: tuple[Path, ...]) -> None:
        for path in (level / name for level in folders(folder)[0 if cascades or trail else -1 :]):
            if path.is_file() and (real := path.resolve()) not in (*applied, *trail):
                options = _parse(path)
                for parent in _parents(path, options.pop("parents", [])):
                    if parent.resolve() in (*trail, real):
                        cycle = " -> ".join(map(str, [*trail, real, parent.resolve()]))
                        raise ValueError(f"parents form a cycle: {cycle}")
                    for other in () if parent.is_file() else _json_files(parent.parent):
                        _check_name(other)
                    visit(parent.parent, parent.name, (*trail, real))
                applied[real] = options

    visit(folder, name, ())
    return applied


def _parents(path: Path, entries: Any) -> list[Path]:
    entries = [entries] if isinstance(entries, str) else entries
    if not (isinstance(entries, list) and all(isinstance(each, str) for each in entries)):
        raise ValueError(f"{path}: parents must be a list of folders or files, got {entries!r}")
    places = [path.parent / each.replace("\\", "/") for each in entries]
    for place in (each for each in places if not each.exists()):
        raise FileNotFoundError(f"{path} names the parent {place}, which does not exist")
    return [place / path.name if place.is_dir() else place for place in places]


def _parse(path: Path) -> dict[str, Any]:
    def without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [name for name, _ in pairs]
        for twin in (name for name in names if names.count(name) > 1):
            raise ValueError(f"it has {twin!r} twice")
        return dict(pairs)

    try:
        options = json.loads(path.read_bytes(), object_pairs_hook=without_twins)
    except json.JSONDecodeError as error:
        found = repr(rest[:20]) if (rest := error.doc[error.pos :].strip()) else "the file's end"
        raise ValueError(f"{path} is not valid JSON: {error}, at {found}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(options, dict):
        raise ValueError(f"{path} must hold a JSON object, but holds {options!r:.40}")
    return options
