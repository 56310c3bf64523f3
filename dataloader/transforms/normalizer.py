"""Normalizer: scales keys by their statistics, and back."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from containers import Container, arguments, leaves
from containers import keys as key_patterns
from containers.keys import INFO, PRESENT, Patterns

_VERSION = 1
_ENDS = {"min_max": ("min", "max"), "quantile": ("q01", "q99")}
_NARROWEST_QUANTILES = 0.01  # of the whole range; a gripper may be shut in 99% of frames
# Of a value's size: a smaller spread is only rounding.
_FLOAT32_NOISE, _FLOAT64_NOISE = 1e-6, 1e-14


class Normalizer:
    """`method` is "standard" (mean 0, deviation 1), or "min_max" or "quantile" (-1 to 1).

    >>> normalizer = Normalizer({"action": {"mean": [10, 0], "std": [2, 4]}})
    >>> normalizer({"action": np.array([14, 2])}).action
    array([2. , 0.5], dtype=float32)
    >>> normalizer.inverse(np.array([2, 0.5]), "action")
    array([14.,  2.])
    """

    def __init__(
        self,
        statistics: Mapping[str, Mapping[str, Any]],
        method: str = "standard",
        *,
        keys: Patterns | None = None,
        min_spread: float = 1e-4,
    ) -> None:
        arguments.choice("method", method, "standard", *_ENDS)
        table = arguments.text_mapping("statistics", statistics)
        least = arguments.between("min_spread", min_spread, 0, np.inf)
        self._scales: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        constant = []
        for key in table if keys is None else key_patterns.match(keys, table, "keys"):
            centre, spread = _centre_and_spread(key, table[key], method)
            is_flat = ~(spread > np.maximum(least, _noise(table[key]) * np.abs(centre)))
            constant += [f"{key}{np.flatnonzero(is_flat).tolist()}"] * bool(is_flat.any())
            self._scales[key] = np.nan_to_num(centre), np.where(is_flat, 1, spread)
        if constant:
            warnings.warn(
                f"these dimensions barely vary, so they are shifted but not scaled: "
                f"{', '.join(constant)}. If their units are just small, lower min_spread",
                stacklevel=2,
            )

    def __call__(
        self, item: Mapping[str, Any], rng: Any = None, window_info: Any = None
    ) -> Container:
        """All its keys, as float32. It is a transform, for workers or for the device."""
        item = Container(item)
        masks = Container({INFO: window_info}) if window_info else item
        for key in self._scales:
            if key not in item:
                raise ValueError(f"the data has no {key!r}; choose among the statistics with keys=")
            values, centre, spread = self._operands(item[key], key)
            values = (values - centre) / spread
            if PRESENT + key in masks:  # the zeros of an absent key could lie far out of range
                values = _zero_unless(masks[PRESENT + key], values)
            is_narrow = leaves.dtype_of(values) == np.float32
            item[key] = values if is_narrow else leaves.astype(values, np.float32)
        return item

    def inverse(self, data: Any, key: str | None = None) -> Any:
        """Of one key's array or tensor; or of a mapping, for those of its keys that it has."""
        if key is not None:
            if key not in self._scales:
                raise key_patterns.unknown_key(key, self._scales)
            values, centre, spread = self._operands(data, key)
            return values * spread + centre
        if not isinstance(data, Mapping):
            raise TypeError("inverse takes a mapping, or an array and its key")
        item = Container(data)
        if not (known := [key for key in self._scales if key in item]):
            raise ValueError(f"the data has none of the keys {', '.join(self._scales)}")
        return item.merge({key: self.inverse(item[key], key) for key in known})

    def _operands(self, values: Any, key: str) -> tuple[Any, Any, Any]:
        centre, spread = self._scales[key]
        values = values if hasattr(values, "shape") else np.asarray(values)
        if tuple(values.shape[values.ndim - centre.ndim :]) != centre.shape:
            raise ValueError(
                f"{key!r} is {leaves.describe(values)}, but its statistics are for last axes of "
                f"{list(centre.shape)}"
            )
        if (dtype := leaves.dtype_of(values)) not in (np.float32, np.float64):
            has_doubles = not (leaves.is_tensor(values) and values.is_mps)
            is_wide = dtype.itemsize >= 4 and has_doubles  # float32 has too few digits for these
            values = leaves.astype(values, np.float64 if is_wide else np.float32)
        is_dense = not isinstance(values, np.ndarray) or values.strides[-1:] == (values.itemsize,)
        if centre.ndim == 1 and values.ndim > 3 and is_dense:  # or it goes a pixel at a time
            centre, spread = (np.tile(a, (values.shape[-2], 1)) for a in (centre, spread))
        return values, leaves.like(centre, values), leaves.like(spread, values)

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers, for JSON or for a checkpoint that loads with `weights_only=True`."""
        scales = {
            k: {"center": c.tolist(), "spread": s.tolist()} for k, (c, s) in self._scales.items()
        }
        return {"version": _VERSION, "keys": scales}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not (isinstance(state, Mapping) and state.keys() >= {"version", "keys"}):
            raise ValueError(f"expected the result of Normalizer.state_dict(), got {state!r:.80}")
        if state["version"] != _VERSION:
            raise ValueError(f"the state has version {state['version']!r}: upgrade framefeed")
        self._scales = {
            key: (np.array(scale["center"], float), np.array(scale["spread"], float))
            for key, scale in state["keys"].items()
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        (normalizer := cls({})).load_state_dict(state)
        return normalizer


def _zero_unless(mask: Any, values: Any) -> Any:
    if tuple(values.shape[: mask.ndim]) != tuple(mask.shape):
        # An earlier transform chose among the frames, so only whole windows can be judged.
        mask = mask.any(-1)
    if tuple(values.shape[: mask.ndim]) != tuple(mask.shape):
        return values
    if leaves.is_tensor(values) and not leaves.is_tensor(mask):
        mask = leaves.like(mask, values, bool)
    mask = mask.reshape((*mask.shape, *[1] * (values.ndim - mask.ndim)))
    return leaves.library(values).where(mask, values, 0)


def _noise(facts: Mapping[str, Any]) -> np.ndarray:
    """Statistics do not say the data's type, but extremes that float32 cannot hold tell."""
    low, high = (np.array(facts.get(name, 0), float) for name in ("min", "max"))
    with np.errstate(over="ignore"):
        is_narrow = (low.astype(np.float32) == low) & (high.astype(np.float32) == high)
    return np.where(is_narrow, _FLOAT32_NOISE, _FLOAT64_NOISE)


def _centre_and_spread(
    key: str, facts: Mapping[str, Any], method: str
) -> tuple[np.ndarray, np.ndarray]:
    def fact(name: str) -> np.ndarray:
        if not isinstance(facts, Mapping) or name not in facts:
            raise ValueError(f"the statistics of {key!r} lack {name!r}, which {method!r} needs")
        return np.array(facts[name], float)

    if method == "standard":
        return fact("mean"), fact("std")
    low, high = map(fact, _ENDS[method])
    is_narrow = high - low < _NARROWEST_QUANTILES * (fact("max") - fact("min"))
    low, high = np.where(is_narrow, fact("min"), low), np.where(is_narrow, fact("max"), high)
    return np.asarray((low + high) / 2), np.asarray((high - low) / 2)
