"""Key chains such as "obs/cam/rgb", and the patterns that select them."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from containers.errors import UnknownKeyError

T = TypeVar("T")
Patterns = str | Iterable[str]

INFO = "window_info"
PRESENT = f"{INFO}/present/"  # with a key after it: whether a frame has that key
OTHERS = "..."  # in a table by pattern: the keys that no other entry claims


def prefixes(chain: str) -> list[str]:
    """For "a/b/c": "a", "a/b" and "a/b/c"."""
    parts = chain.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]


def unknown_key(pattern: str, chains: Collection[str], argument: str = "") -> UnknownKeyError:
    """The error for a pattern that matches nothing, with the nearest key as a suggestion."""
    meanings = {chain.rpartition("/")[2]: chain for chain in chains}
    meanings |= {prefix: prefix for chain in chains for prefix in prefixes(chain)}
    nearest = difflib.get_close_matches(pattern, meanings, n=1)
    hint = f"Did you mean {meanings[nearest[0]]!r}? " if nearest else ""
    listed = ", ".join(list(chains)[:20]) + (", ..." if len(chains) > 20 else "")
    lead = f"{argument}: " if argument else ""
    return UnknownKeyError(f"{lead}no key matches {pattern!r}. {hint}The keys are: {listed}")


def matching(pattern: str, chains: Collection[str]) -> list[str]:
    """The chains that equal or lie under `pattern`; failing that, it is read as a glob."""
    name = pattern.rstrip("/")
    return [c for c in chains if c == name or c.startswith(name + "/")] or [
        c for c in chains if any(fnmatchcase(prefix, name) for prefix in prefixes(c))
    ]


def listed(patterns: Patterns, argument: str = "") -> list[str]:
    is_one = isinstance(patterns, str) or not isinstance(patterns, Iterable)
    found: list[Any] = [patterns] if is_one else list(patterns)
    for pattern in (each for each in found if not isinstance(each, str)):
        raise TypeError(f"{argument or 'keys'} takes key chains as text, got {pattern!r}")
    return found


def match(patterns: Patterns, chains: Collection[str], argument: str = "") -> list[str]:
    """The chains, in their own order, that match any of `patterns`. Each must match some."""
    found: set[str] = set()
    for pattern in listed(patterns, argument):
        if not (hits := matching(pattern, chains)):
            raise unknown_key(pattern, chains, argument)
        found.update(hits)
    return [chain for chain in chains if chain in found]


def assign(table: Mapping[str, T], chains: Collection[str], argument: str) -> dict[str, T]:
    """Turn pattern -> value into chain -> value. No two patterns may claim one chain."""
    owners: dict[str, str] = {}
    for pattern in (pattern for pattern in table if pattern != OTHERS):
        for chain in match([pattern], chains, argument):
            if owners.setdefault(chain, pattern) != pattern:
                raise ValueError(
                    f"{argument}: {owners[chain]!r} and {pattern!r} overlap, as both match "
                    f"{chain!r}. Narrow one of them"
                )
    owners = dict.fromkeys(chains if OTHERS in table else (), OTHERS) | owners
    return {chain: table[pattern] for chain, pattern in owners.items()}
