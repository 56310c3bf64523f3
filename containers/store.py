"""Store: sequences of frames that can be read in any order."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from containers import arguments
from containers.container import Container
from containers.keys import PRESENT, Patterns, listed, match
from containers.remembered import Entry
from containers.schema import (
    Arrays,
    Field,
    allocate,
    byte_size,
    field_of,
    finish_text,
    is_consecutive,
    is_numeric,
    scatter,
)

_BYTES_AT_ONCE = 8 << 20
SMALL_BYTES = 2048  # of a key in one frame

REMEDY = "Repair the file, or leave out its frame with skip= or its key with exclude="


class Store(ABC):
    """What the loader reads from. Any picklable object with these members will do.

    `lengths` gives the frames in each sequence, and `schema` maps each key chain to the shape and
    dtype of one frame. Frames count through the whole store from 0.
    """

    lengths: Any
    schema: Mapping[str, Field]
    # Optional: frames a second, and named lists of sequences.
    fps: float | None = None
    splits: Mapping[str, Sequence[int]] = {}

    @abstractmethod
    def read(
        self, frames: Any, keys: Patterns | None = None, out: Mapping[str, Any] | None = None
    ) -> Container:
        """The leaves of `frames`, which may repeat and come unsorted, as `[len(frames), ...]`.

        `out` offers arrays for the numeric keys. They hold old values, so write every element.
        Filling and returning them can save a copy.
        """

    def file_of(self, frame: int) -> str | None:
        """The file that holds `frame`, for error messages."""
        return None


class GroupSize(NamedTuple):
    """Of the frames that can only be decoded together. The default is for none, or just a few."""

    nbytes: float = 0  # as decoded, before any resizing
    frames: float = 1


class FormatStore(Store):
    """The base of the built-in stores: checks `read`, and tells the loader what reads cost."""

    lengths: np.ndarray
    # Keys that are as quick to read as a cache would be.
    in_memory: Collection[str] = frozenset()
    # Where longer reads are no faster, 1 lets a crash or a hang be pinned on its frame.
    frames_per_read = 256
    # Whether neighbouring frames are cheaper to read together.
    likes_order = False
    # Keys that a loader should read once and hold. Those over `SMALL_BYTES` only in small data.
    worth_loading: Collection[str] = frozenset()

    @abstractmethod
    def read_into(self, frames: np.ndarray, out: Arrays) -> None:
        """Fill row i of each array in `out` from `frames[i]`. The arguments are valid."""

    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        """The same for row `rows[i]`."""
        if is_consecutive(rows):
            self.read_into(frames, {key: out[key][rows[0] : rows[-1] + 1] for key in out})
            return
        self.read_into(frames, found := allocate({k: self.schema[k] for k in out}, len(rows)))
        for key, values in found.items():
            scatter(values, out[key], rows)

    @abstractmethod
    def decodes(self, keys: Collection[str]) -> int:
        """How many files are decoded to read `keys` of one frame."""

    def group_size(self, keys: Collection[str]) -> GroupSize:
        """Of the key whose groups are the largest. It may judge by a sample."""
        return GroupSize()

    def groups(self, frames: np.ndarray, keys: Collection[str]) -> np.ndarray:
        """For each, a number from 0 on that the frames of its group share. It may be a guess."""
        return frames

    def decodes_in_groups(self, keys: Collection[str]) -> bool:
        """Whether a frame of `keys` costs as much as many neighbours."""
        return self.group_size(keys) != GroupSize()

    @property
    def partial(self) -> Mapping[str, Field]:
        return getattr(self.schema, "partial", {})

    def fields(self) -> dict[str, Field]:
        return {**self.schema, **self.partial}

    def match(self, patterns: Patterns, argument: str) -> list[str]:
        """A partial key matches only its own name, or a pattern that matches no other key."""
        if not self.partial:
            return match(patterns, self.schema, argument)
        everything, found = list(self.fields()), set()
        for pattern in listed(patterns, argument):
            hits = match([pattern], everything, argument)
            found.update([key for key in hits if key in self.schema] or hits)
        return [key for key in everything if key in found]

    def choose(self, keys: Patterns | None, exclude: Patterns | None) -> list[str]:
        """Each key comes with its mask of presence, if it has one."""
        chosen = list(self.schema) if keys is None else self.match(keys, "keys")
        left = () if exclude is None else self.match(exclude, "exclude")
        chosen = [
            key for key in chosen if key not in left and key.removeprefix(PRESENT) not in left
        ]
        if not chosen:
            raise ValueError(f"keys and exclude leave nothing of {', '.join(self.schema)}")
        return self._with_masks(chosen)

    def _with_masks(self, chosen: list[str]) -> list[str]:
        masks = (PRESENT + key for key in chosen)
        known = [mask for mask in masks if mask in self.schema or mask in self.partial]
        return list(dict.fromkeys([*chosen, *known]))

    def pictures(self, frames: np.ndarray, key: str) -> Iterator[np.ndarray]:
        """A few at a time. In some formats they may have other sides than the schema's."""
        field = self.schema[key]
        step = min(_BYTES_AT_ONCE // (byte_size(field) + 1) + 1, self.frames_per_read)
        for part in (frames[at : at + step] for at in range(0, len(frames), step)):
            self.read_into(part, out := allocate({key: field}, len(part)))
            yield from out[key]

    def lacks(self) -> list[str]:
        """What the data set should have, and does not."""
        return []

    def ignored(self) -> list[str]:
        """What the data set has, and is not read."""
        return []

    def gaps(self) -> list[str]:
        """Where frames seem to be missing between those that the store has."""
        return []

    def stored_size(self, key: str, frames: np.ndarray) -> int | None:
        """The mean size of the files that hold `key` for these frames, if it has its own."""
        return None

    def image_file(self, frame: int, key: str) -> bytes | None:
        """The stored bytes, if `image.decode` of them is all that reading does."""
        return None

    def image_files(self, frames: np.ndarray, key: str) -> list[bytes | None]:
        """For stores that fetch several faster than one after the other."""
        return [self.image_file(frame, key) for frame in frames.tolist()]

    def entry_for(self, keys: Sequence[str]) -> Entry | None:
        """Where to remember all values of these small keys, if that is safe and pays."""
        return None

    def sources(self, frames: np.ndarray) -> list[str]:
        """For each, a file that is written to if its sequence is replaced. Or none at all."""
        return []

    def known_faults(self, keys: Collection[str]) -> Iterator[np.ndarray]:
        """Frames whose `keys` are known to be unreadable without trying."""
        return iter(())

    def read(
        self, frames: Any, keys: Patterns | None = None, out: Mapping[str, Any] | None = None
    ) -> Container:
        total = int(self.lengths.sum())
        if isinstance(frames, slice):
            frames = np.arange(*frames.indices(total))
        frames = arguments.positions("frames", frames, total)
        chains = self.schema if keys is None else self._with_masks(self.match(keys, "keys"))
        fields = {key: self.schema[key] for key in chains}
        arrays = allocate(fields, len(frames))
        for key, target in Container(out or {}).flatten().items():
            if key in fields and is_numeric(fields[key]):
                if not isinstance(target, np.ndarray) or field_of(target) != field_of(arrays[key]):
                    raise ValueError(f"out[{key!r}] must be a NumPy array, {field_of(arrays[key])}")
                arrays[key] = target
        self.read_into(frames, arrays)
        return Container({key: finish_text(arrays[key], field) for key, field in fields.items()})


class RowStore(FormatStore):
    """A store that can fill scattered rows without a copy."""

    @abstractmethod
    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None: ...

    def read_into(self, frames: np.ndarray, out: Arrays) -> None:
        self.read_rows(frames, out, np.arange(len(frames)))
