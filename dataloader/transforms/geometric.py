"""Transforms that move pixels. Colour, depth, masks and intrinsics move together."""

from __future__ import annotations  # or np.random would be imported by every worker

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from containers import arguments, leaves
from containers.formats.views.resized import Resized
from containers.imaging import geometry, kinds
from containers.imaging.copying import copy_into
from containers.imaging.geometry import Move
from containers.keys import Patterns
from containers.store import FormatStore
from dataloader.transforms.base import PictureTransform, RandomTransform
from dataloader.transforms.scene import Scene


class Resize(PictureTransform):
    """To (height, width). As a loader's first transform, it runs before the cache."""

    _moves_pixels = _needs_colours = True

    def __init__(
        self, size: Any, *, keys: Patterns | None = None, approximate: bool = False
    ) -> None:
        super().__init__(keys)
        self._size = geometry.size_of("size", size)
        self._approximate = arguments.flag("approximate", approximate)

    def _on_store(self, store: FormatStore) -> FormatStore:
        return Resized(store, dict.fromkeys(self._keys or [""], self._size), self._approximate)

    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        for key in scene.pictures:
            if leaves.is_tensor(stack := scene[key]):
                raise TypeError("Resize works on NumPy arrays: pass it as transform=")
            out = np.empty((*stack.shape[:2], *self._size, *stack.shape[4:]), stack.dtype)
            for place in np.ndindex(stack.shape[:2]):
                geometry.resize(stack[place], out[place], kinds.is_colour(key, scene.schema[key]))
            scene[key] = out
        moves = {key: Move.resizing(scene.schema[key].shape, self._size) for key in scene.pictures}
        _move_intrinsics(scene, moves)


class CenterCrop(PictureTransform):
    _moves_pixels = True

    def __init__(self, size: Any, *, keys: Patterns | None = None) -> None:
        super().__init__(keys)
        self._size = geometry.size_of("size", size)

    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        rooms = _rooms(scene, self._size)
        _crop(scene, self._size, {key: room[:, None, None] // 2 for key, room in rooms.items()})


class RandomCrop(RandomTransform):
    _moves_pixels = True

    def __init__(
        self, size: Any, *, per: str | Iterable[str] = "window", keys: Patterns | None = None
    ) -> None:
        super().__init__(per, keys)
        self._size = geometry.size_of("size", size)

    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        draws, rooms = self._draws(scene, rng, 2), _rooms(scene, self._size)
        corners = {k: (draws[k] * (rooms[k] + 1)[:, None, None]).astype(np.int64) for k in rooms}
        _crop(scene, self._size, corners)


class RandomFlip(RandomTransform):
    """Left to right, with probability `p`. The focal length along x changes its sign."""

    _moves_pixels = True

    def __init__(
        self, p: float = 0.5, *, per: str | Iterable[str] = "window", keys: Patterns | None = None
    ) -> None:
        super().__init__(per, keys)
        self._p = arguments.between("p", p, 0, 1)

    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        draws, moves = self._draws(scene, rng, 1), {}
        for key in scene.pictures:
            flips, last = draws[key][0] < self._p, scene.schema[key].shape[1] - 1
            moves[key] = Move(scale_x=1 - 2 * flips, shift_x=last * flips)
            if flips.any():
                scene.move(key, _flipped, flips)
        _move_intrinsics(scene, moves)


def _flipped(stack: Any, flips: np.ndarray) -> Any:
    if leaves.is_tensor(stack):
        mirrored, mask = stack.flip(3), flips.reshape(*flips.shape, *[1] * (stack.ndim - 2))
        return mirrored if flips.all() else mirrored.where(leaves.like(mask, stack, bool), stack)
    out = np.empty(stack.shape, stack.dtype)
    for place, is_flipped in np.ndenumerate(np.broadcast_to(flips, stack.shape[:2])):
        copy_into(stack[place][:, ::-1] if is_flipped else stack[place], out[place])
    return out


def _rooms(scene: Scene, size: geometry.Size) -> dict[str, np.ndarray]:
    """How many rows and columns each picture has to spare."""
    rooms, firsts = dict[str, np.ndarray](), dict[frozenset[str], str]()
    for key in scene.pictures:
        sides = scene.schema[key].shape[:2]
        rooms[key] = np.subtract(sides, size)
        if rooms[key].min() < 0:
            raise ValueError(f"cannot crop {list(size)} from {key!r}, which is {list(sides)}")
        if (rooms[first := firsts.setdefault(scene.cameras[key], key)] != rooms[key]).any():
            raise ValueError(
                f"{first!r} and {key!r} seem to be of one camera but differ in size, so a crop "
                "would show different parts. Resize first, or crop each with its own keys="
            )
    return rooms


def _crop(scene: Scene, size: geometry.Size, corners: Mapping[str, np.ndarray]) -> None:
    """`corners` has the tops and the lefts, as `[2, B or 1, T or 1]`."""
    for key, (tops, lefts) in corners.items():
        scene.move(key, _cut, tops, lefts, *size)
    _move_intrinsics(scene, {k: Move(shift_x=-c[1], shift_y=-c[0]) for k, c in corners.items()})


def _cut(stack: Any, tops: np.ndarray, lefts: np.ndarray, height: int, width: int) -> Any:
    if tops.size == 1:
        top, left = tops.item(), lefts.item()
        return stack[:, :, top : top + height, left : left + width]
    # Every possible crop as a view, so that one gather takes them all.
    if leaves.is_tensor(stack):
        crops = stack.unfold(2, height, 1).unfold(3, width, 1)
    else:
        crops = np.lib.stride_tricks.sliding_window_view(stack, (height, width), axis=(2, 3))
    crops = leaves.library(stack).moveaxis(crops, 4, -1) if stack.ndim == 5 else crops
    places = np.broadcast_arrays(*np.indices(stack.shape[:2]), tops, lefts)
    return crops[tuple(leaves.like(np.stack(places), stack, np.int64))]


def _move_intrinsics(scene: Scene, moves: Mapping[str, Move]) -> None:
    for key, described in scene.intrinsics().items():
        move = geometry.common_move(key, described, moves)
        if any(np.shape(part)[1:] not in ((), (1,), (scene[key].shape[1],)) for part in move):
            raise ValueError(f"per='frame' needs the same offsets for {key!r} as for its pictures")
        scene[key] = move.apply(scene[key], axes=2)
