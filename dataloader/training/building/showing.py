"""The options of a folder of JSON files, for people to read and compare."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dataloader.training.building import cascade

_ABSENT = "(absent)"


def gather(folder: Path, names: Collection[str], defaults: bool, cascades: bool) -> dict[str, Any]:
    """By the files' names. Those that end in `.json.defaults` are only ever shown."""
    suffix = ".json.defaults" if defaults else ".json"
    levels = cascade.folders(folder)[0 if cascades else -1 :]
    present = sorted(
        {p.name[: -len(suffix)] for each in levels for p in each.glob(f"[!.]*{suffix}")}
    )
    chosen = [name if name in present else f"{name}_args" for name in names] or present
    for name in (each for each in chosen if each not in present):
        raise cascade.unknown(f"{folder} has no {suffix} file for", name, present, "Check -sn")
    if not chosen:
        raise ValueError(f"{folder} has no {suffix} files")
    return {name: cascade.read(folder, name + suffix, cascades) for name in chosen}


def hidden(
    tree: Mapping[str, Any], keys: Collection[str], chains: Collection[str], at: str = ""
) -> Any:
    return {
        key: "not_shown"
        if key in keys or f"{at}{key}" in chains
        else hidden(value, keys, chains, f"{at}{key}/")
        if isinstance(value, dict)
        else value
        for key, value in tree.items()
    }


def part(tree: Any, chain: str) -> Any:
    for name in filter(None, chain.split("/")):
        if not (isinstance(tree, dict) and name in tree):
            raise cascade.unknown("there is no key", name, tree if isinstance(tree, dict) else ())
        tree = tree[name]
    return tree


def compared(ours: Any, theirs: Any, labels: tuple[str, str], same: bool, different: bool) -> Any:
    """Where they differ, both values under their labels. `...` if nothing is to be shown."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and (ours or theirs):
        pairs = {key: (ours.get(key, _ABSENT), theirs.get(key, _ABSENT)) for key in ours | theirs}
        found = {key: compared(*pair, labels, same, different) for key, pair in pairs.items()}
        return {key: value for key, value in found.items() if value is not ...} or ...
    if ours == theirs:
        return ours if same else ...
    return dict(zip(labels, (ours, theirs), strict=True)) if different else ...
