"""Search leaves: where they stand in the specs, and the values that they take."""

import itertools
import math
from collections.abc import Iterator, Mapping
from copy import copy
from statistics import NormalDist
from typing import Any

import numpy as np

from containers import arguments
from dataloader.training.building.cascade import OF_CHOICES, OF_RANGES, is_search_leaf, unknown

Path = tuple[str | int, ...]


class Leaf:
    def __init__(self, path: Path, options: Mapping[str, Any]) -> None:
        self.path, self.name, self._options = path, "/".join(map(str, path)), options
        known = OF_CHOICES if "configs" in options else OF_RANGES
        for key in options.keys() - known:
            raise unknown(f"the search leaf {self.name} has no option", key, known)
        self._keys = str(path[-1]).split("_AND_") if isinstance(path[-1], str) else [path[-1]]
        self.choices = self._listed() if "configs" in options else self._spanned()
        self.is_grid = bool(options.get("grid"))

    def _listed(self) -> list[Any]:
        if not (isinstance(configs := self._options["configs"], list | tuple) and configs):
            raise ValueError(f"{self.name}: configs must be a list of choices")
        for each in configs if len(self._keys) > 1 else ():
            if not (isinstance(each, list | tuple) and len(each) == len(self._keys)):
                raise ValueError(f"{self.name}: each of configs must list {len(self._keys)} values")
        for inner in leaves(list(configs), self.path):
            raise ValueError(f"{inner.name}: a search leaf cannot stand within configs")
        return list(configs)

    def _spanned(self) -> list[Any] | None:
        options = self._options
        self._low, self._high = (
            arguments.between(f"{self.name}'s {end}", options[end], -1e300, 1e300)
            for end in ("min", "max")
        )
        self._is_log = bool(options.get("exponent"))
        if self._low > self._high or (self._is_log and self._low <= 0):
            raise ValueError(f"{self.name}: min must be up to max, and with an exponent above 0")
        if options.get("as_int") and math.ceil(self._low) > self._high:
            raise ValueError(f"{self.name}: no whole number lies between min and max")
        if sum(bool(options.get(kind)) for kind in ("uniform", "gaussian", "grid")) > 1:
            raise ValueError(f"{self.name}: choose one of uniform, gaussian and grid")
        if not (options.get("grid") or "num_grid_samples" in options):
            return None
        if not options.get("grid"):
            raise ValueError(f'{self.name}: num_grid_samples goes with "grid": true')
        count = arguments.integer(
            f"{self.name}'s num_grid_samples", options.get("num_grid_samples"), 1
        )
        return [*dict.fromkeys(map(self._at, np.linspace(0, 1, count).tolist()))]

    def _at(self, share: float) -> float:
        low, high = self._low, self._high
        value = low * (high / low) ** share if self._is_log else low + (high - low) * share
        value = min(max(float(f"{value:.12g}"), low), high)
        return round(value) if self._options.get("as_int") else value

    def suggest(self, trial: Any) -> Any:
        if self.choices is not None:
            return self.choices[trial.suggest_categorical(self.name, range(len(self.choices)))]
        if self._options.get("gaussian"):  # of half the range's width, and cut off at its ends
            bell = NormalDist(0.5, 0.5)
            return self._at(bell.inv_cdf(trial.suggest_float(self.name, bell.cdf(0), bell.cdf(1))))
        if self._options.get("as_int"):
            low, high = math.ceil(self._low), math.floor(self._high)
            return trial.suggest_int(self.name, low, high, log=self._is_log)
        return trial.suggest_float(self.name, self._low, self._high, log=self._is_log)

    def placed(self, tree: Any, value: Any, depth: int = 0) -> Any:
        """A copy of the tree with the value in this leaf's place."""
        tree, step = copy(tree), self.path[depth]
        if depth + 1 < len(self.path):
            tree[step] = self.placed(tree[step], value, depth + 1)
        elif len(self._keys) == 1:
            tree[step] = value
        else:
            del tree[step]
            is_shared = self._options.keys() >= {"min", "max"}
            tree |= zip(self._keys, [value] * len(self._keys) if is_shared else value, strict=True)
        return tree


def leaves(tree: Any, path: Path = ()) -> Iterator[Leaf]:
    if is_search_leaf(tree) and len(path) > 1:
        yield Leaf(path, tree)
    elif isinstance(tree, dict | list):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(value, (*path, key))


def check_are_apart(found: list[Leaf]) -> None:
    """Of two leaves for one option, one would be reported and the other used."""
    owners: dict[Path, Leaf] = {}
    for leaf in found:
        for key in leaf._keys:
            if (other := owners.setdefault((*leaf.path[:-1], key), leaf)) is not leaf:
                raise ValueError(f"{other.name} and {leaf.name} both search {key}; remove one")


def grid(found: list[Leaf]) -> list[dict[str, int]]:
    """Every combination of the grid leaves, as the number of each one's choice."""
    axes = {leaf.name: range(len(leaf.choices or ())) for leaf in found if leaf.is_grid}
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
