"""What the transforms of pictures share, and chaining any transforms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from containers import Container, arguments
from containers.keys import INFO, Patterns, listed
from dataloader.graph.mapping import function_name, wants_info
from dataloader.transforms.doubts import warn_if_timeless
from dataloader.transforms.scene import Axes, Draws, Scene


class Followers(NamedTuple):
    """A loader's later transforms that find their pictures themselves."""

    need_colours: bool


class PictureTransform(ABC):
    """`keys` chooses among the pictures, or names arrays that were not recognised as such."""

    _axes: Axes | None = None
    _moves_pixels = _needs_colours = False
    _followers: Followers | None = None
    _follows_others = False  # such as a user's function

    def __init__(self, keys: Patterns | None) -> None:
        self._keys = None if keys is None else tuple(listed(keys))

    def __call__(self, item: Any, rng: np.random.Generator | None = None) -> Container:
        scene = Scene(item, self._axes, self._keys, user := type(self).__name__)
        if self._follows_others and self._keys is None and scene.axes.time:
            warn_if_timeless(scene.facts, scene.times, user)
        self._change(scene, rng)
        return Container._from_leaves(scene.leaves)

    @abstractmethod
    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        """Replace leaves of the scene; their own memory stays as it is."""


class RandomTransform(PictureTransform):
    def __init__(self, per: str | Iterable[str], keys: Patterns | None) -> None:
        super().__init__(keys)
        units = [per] if isinstance(per, str) else per
        self._per = frozenset(
            arguments.choice("per", p, "window", "frame", "camera") for p in units
        )
        self._needs_colours |= "camera" in self._per  # which tell the cameras apart

    def _draws(self, scene: Scene, rng: np.random.Generator | None, count: int) -> Draws:
        if rng is None:
            raise TypeError(f"{type(self).__name__} needs rng: use it in map(..., random=True)")
        return Draws(scene, rng, self._per, count)


class Compose:
    """These transforms, one after the other. A loader takes a plain list as well."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        self._steps: list[Callable[..., Any]] = []
        for each in transforms:
            self._steps += each._steps if isinstance(each, Compose) else [each]
        self._wants_info = [wants_info(each, "transform(item, rng)", 2) for each in self._steps]
        self.__name__ = ", ".join(map(function_name, self._steps))

    def __call__(
        self, item: Any, rng: np.random.Generator | None = None, window_info: Any = None
    ) -> Any:
        for step, is_curious in zip(self._steps, self._wants_info, strict=True):
            item = step(item, rng, **{INFO: window_info} if is_curious else {})
            if item is None:
                raise TypeError(f"{function_name(step)} returned None; it must return the new item")
            item = Container(item) if isinstance(item, dict) else item
        return item


def steps_of(transform: Any) -> list[Callable[..., Any]]:
    if transform is None:
        return []
    if isinstance(transform, list | tuple):
        transform = Compose(transform)
    return list(transform._steps) if isinstance(transform, Compose) else [transform]


def moves_pixels(transform: Any) -> bool:
    return any(isinstance(s, PictureTransform) and s._moves_pixels for s in steps_of(transform))


def with_axes(
    transform: Any, axes: Axes | None, earlier: Sequence[Any] = (), later: Sequence[Any] = ()
) -> Any:
    """The transform, told of its items and of the steps around it. A list becomes a Compose."""
    if isinstance(transform, list | tuple | Compose):
        steps = steps_of(transform)
        return Compose(
            with_axes(step, axes, [*earlier, *steps[:at]], [*steps[at + 1 :], *later])
            for at, step in enumerate(steps)
        )
    if isinstance(transform, PictureTransform):
        (transform := copy(transform))._axes = axes
        transform._follows_others |= not all(isinstance(s, PictureTransform) for s in earlier)
        if finders := [s for s in later if isinstance(s, PictureTransform) and s._keys is None]:
            transform._followers = Followers(any(step._needs_colours for step in finders))
    return transform
