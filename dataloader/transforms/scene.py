"""Scene: a frame, a window or a batch, seen alike as leaves of `[B, T, ...]`."""

from __future__ import annotations  # or np.random would be imported by every worker

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from containers import Container, Field, leaves
from containers.imaging import kinds
from containers.keys import INFO
from dataloader.transforms.doubts import Facts, schema_of

_ALL = slice(None)


class Axes(NamedTuple):
    """Which leading axes the leaves have."""

    batch: bool
    time: bool | None  # None if the graph does not know what its items hold


class Roles(NamedTuple):
    schema: dict[str, Field]
    pictures: list[str]
    named: list[str]  # those that a pattern asks for without any colour beside them
    cameras: dict[str, frozenset[str]]


class Scene:
    def __init__(
        self, item: Any, axes: Axes | None, patterns: tuple[str, ...] | None, user: str
    ) -> None:
        if not isinstance(item, Mapping):
            raise TypeError(f"{user} needs a mapping of arrays, got {item!r:.60}")
        self.leaves = Container(item).flatten()
        self.axes, self._is_in_loader = _completed(axes, self.leaves), axes is not None
        lead = self.axes.count(True)
        self.facts = tuple(
            (key, leaf.shape[lead:], leaves.dtype_of(leaf))
            for key, leaf in self.leaves.items()
            if getattr(leaf, "ndim", -1) >= lead and not key.startswith(INFO)
        )
        self.schema, self.pictures, self.named, self.cameras = _roles(self.facts, patterns, user)

    @property
    def times(self) -> tuple[int, ...]:
        """The frames of each key of the schema, if the leaves have an axis of time."""
        return tuple(self.leaves[key].shape[int(self.axes.batch)] for key in self.schema)

    def intrinsics(self) -> dict[str, list[str]]:
        return _intrinsics(self.facts, tuple(self.pictures))

    def __getitem__(self, key: str) -> Any:
        batch, time = self.axes
        return self.leaves[key][_ALL if batch else None, _ALL if time else None]

    def __setitem__(self, key: str, value: Any) -> None:
        batch, time = self.axes
        self.leaves[key] = value[_ALL if batch else 0, _ALL if time else 0]

    def quickly(self, fn: Callable[..., Any], stack: Any, *args: Any) -> Any:
        """`fn(stack, *args)`. A direct call may be compiled or traced, and so stays with torch."""
        return leaves.through_numpy(fn, stack, *args) if self._is_in_loader else fn(stack, *args)

    def move(self, key: str, fn: Callable[..., Any], *args: Any) -> None:
        """Replace a picture by `fn(picture, *args)`, which only rearranges its values."""
        self[key] = self.quickly(partial(leaves.moving, fn), self[key], *args)


@lru_cache(256)
def _roles(facts: Facts, patterns: tuple[str, ...] | None, user: str) -> Roles:
    schema, named = schema_of(facts), []
    pictures = kinds.some_pictures(schema, patterns, user)
    for pattern in patterns or ():
        own = kinds.pictures(schema, pattern)
        named += [] if any(kinds.is_colour(key, schema[key]) for key in own) else own
    return Roles(schema, pictures, named, kinds.cameras(schema))


@lru_cache(256)
def _intrinsics(facts: Facts, moved: tuple[str, ...]) -> dict[str, list[str]]:
    return kinds.intrinsics(schema_of(facts), moved)


def _completed(known: Axes | None, flat: dict[str, Any]) -> Axes:
    if known and known.time is not None:
        return known
    guess = _guess_axes(flat)
    return Axes(True, guess.batch) if known and known.batch else guess


def _guess_axes(flat: dict[str, Any]) -> Axes:
    """For a direct call, where no loader has said: by a colour image, or else as for a window."""
    for key, leaf in flat.items():
        if 3 <= getattr(leaf, "ndim", 0) <= 5:
            field = Field(leaf.shape[-3:], leaves.dtype_of(leaf))
            if kinds.has_three_colours(key, field) and kinds.has_sides(field, 8):
                return Axes(leaf.ndim == 5, leaf.ndim >= 4)
    return Axes(np.ndim(flat.get(f"{INFO}/sequence", 0)) == 1, True)


class Draws:
    """Uniform numbers: for each window one set, or for each frame or camera if `per` says so."""

    def __init__(
        self, scene: Scene, rng: np.random.Generator, per: frozenset[str], count: int
    ) -> None:
        self._scene, self._rng, self._per, self._count = scene, rng, per, count
        self._drawn: dict[Any, np.ndarray] = {}

    def __getitem__(self, key: str) -> np.ndarray:
        """`[count, B, T or 1]`."""
        rows, times = self._scene[key].shape[:2]
        shape = self._count, rows, times if "frame" in self._per else 1
        name = self._scene.cameras[key] if "camera" in self._per else None
        if name not in self._drawn:
            self._drawn[name] = self._rng.random(shape)
        if self._drawn[name].shape != shape:
            raise ValueError(
                f"per='frame' needs as many frames of {key!r} as of the pictures that share its "
                "draws; give them the same offsets, or add per='camera'"
            )
        return self._drawn[name]
