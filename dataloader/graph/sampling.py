"""Sampling: which anchors a sequence has, which frames lie round each, and what pads them."""

import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from containers import arguments, keys

Offsets = tuple[int, ...]
Fill = str | float  # "edge", or the value to pad with

_TOLERANCE = 1e-4  # seconds


@dataclass(frozen=True)
class Sampling:
    offsets: Offsets | Mapping[str, Offsets]  # for all keys, or by pattern
    pad: str | None = None
    short: str = "pad"
    close_gaps: bool = False
    fill: Mapping[str, Fill] = field(default_factory=dict)
    stride: int = 1
    anchor_range: tuple[int, int] = (0, 0)

    @classmethod
    def checked(
        cls,
        size: int | None,
        *,
        offsets: Any = None,
        seconds: Any = None,
        fps: float | None = None,
        frame_step: int = 1,
        pad: str | None = None,
        short: str = "pad",
        close_gaps: bool = False,
        fill: Any = None,
        stride: int = 1,
        anchor_range: Any = None,
    ) -> "Sampling":
        ends = arguments.integers("anchor_range", (0, 0) if anchor_range is None else anchor_range)
        if len(ends) != 2:
            raise ValueError(f"anchor_range must be like (1, -2), got {anchor_range!r}")
        return cls(
            _shape(size, offsets, seconds, fps, arguments.integer("frame_step", frame_step, 1)),
            arguments.choice("pad", pad, None, "edge", "zero"),
            arguments.choice("short", short, "pad", "drop"),
            arguments.flag("close_gaps", close_gaps),
            {k: _fill(k, value) for k, value in arguments.text_mapping("fill", fill).items()},
            arguments.integer("stride", stride, minimum=1),
            (int(ends[0]), int(ends[1])),
        )

    @property
    def union(self) -> Offsets:
        listed = self.offsets.values() if isinstance(self.offsets, Mapping) else [self.offsets]
        return tuple(sorted({0}.union(*listed)))

    def anchors(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For runs of these lengths: the first anchor, and how many there are."""
        (start, end), before, after = self.anchor_range, -self.union[0], self.union[-1]
        first, last = np.full_like(lengths, start), lengths - 1 + end
        is_short = lengths <= before + after
        if self.pad is None:  # whole windows; or in a short run the one that is nearest to whole
            only = np.maximum(np.minimum(np.minimum(before, lengths - 1), last), start)
            first = np.where(is_short, only, max(start, before))
            last = np.minimum(last, np.where(is_short, only, lengths - 1 - after))
        counts = np.maximum((last - first) // self.stride + 1, 0)
        return first, counts * (lengths > 0) * (~is_short | (self.short == "pad"))

    def by_key(self, chains: Collection[str]) -> dict[str, tuple[Offsets, Fill]]:
        """A mask of presence goes with its key, and is false where that is filled with a value."""
        own = [chain for chain in chains if not chain.startswith(keys.PRESENT)]
        offsets, fills = self.offsets, keys.assign(self.fill, own, "fill")
        chosen = keys.assign(offsets, own, "offsets") if isinstance(offsets, Mapping) else {}
        found = {}
        for chain in chains:
            key = chain.removeprefix(keys.PRESENT)
            fill = fills.get(key, 0 if self.pad == "zero" else "edge")
            steps = chosen.get(key, (0,)) if isinstance(offsets, Mapping) else offsets
            found[chain] = steps, fill if key == chain or fill == "edge" else 0
        return found

    def __str__(self) -> str:
        """Saved states hold this text."""
        if isinstance(self.offsets, Mapping):
            parts = [f"offsets={ {key: list(self.offsets[key]) for key in sorted(self.offsets)} }"]
        elif self.offsets == tuple(range(len(self.offsets))):
            parts = [str(len(self.offsets))]
        else:
            parts = [f"offsets={list(self.offsets)}"]
        ours, usual = vars(self) | {"fill": dict(sorted(self.fill.items()))}, Sampling(self.offsets)
        parts += [f"{n}={ours[n]!r}" for n in ours if ours[n] != getattr(usual, n)]
        return ", ".join(parts)


def _shape(
    size: int | None, offsets: Any, seconds: Any, fps: float | None, step: int
) -> Offsets | dict[str, Offsets]:
    if (size is None) == (offsets is None and seconds is None):
        raise ValueError("give either a window size or offsets, not both")
    if size is not None:
        return tuple(range(0, arguments.integer("size", size, minimum=1) * step, step))
    if step != 1:
        raise ValueError("frame_step goes with a window size; offsets name their frames themselves")
    if not all(each is None or isinstance(each, Mapping) for each in (offsets, seconds)):
        if offsets is not None and seconds is not None:
            raise ValueError("offsets and seconds go together only if both map keys to lists")
        return _frames("offsets", offsets) if seconds is None else _timed("seconds", seconds, fps)
    shape = {
        key: _frames(f"offsets[{key!r}]", steps)
        for key, steps in arguments.text_mapping("offsets", offsets).items()
    }
    for key, times in arguments.text_mapping("seconds", seconds).items():
        if key in shape:
            raise ValueError(f"{key!r} is in both offsets and seconds")
        shape[key] = _timed(f"seconds[{key!r}]", times, fps)
    return shape


def _frames(name: str, steps: Any) -> Offsets:
    if not (offsets := tuple(arguments.integers(name, steps).tolist())):
        raise ValueError(f"{name} is empty; to leave the key out, use exclude=")
    return offsets


def _timed(name: str, seconds: Any, fps: float | None) -> Offsets:
    times = np.asarray(seconds)
    if times.ndim != 1 or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise TypeError(f"{name} must be a list of numbers, got {seconds!r:.80}")
    if fps is None:
        raise ValueError(
            "seconds needs one steady frame rate. State a missing one with open_store(fps=...), "
            "make the windows of each rate before joining them, or give offsets in frames"
        )
    frames = np.rint(times * fps)
    for at in np.flatnonzero(np.abs(times - frames / fps) > _TOLERANCE):
        raise ValueError(
            f"{name} has {times[at]:g}, which lies between frames at {fps:g} fps; the nearest is "
            f"at {frames[at]:g} / {fps:g} = {frames[at] / fps:.5f}"
        )
    return _frames(name, frames.astype(np.int64))


def _fill(key: str, value: Any) -> Fill:
    if isinstance(value, numbers.Real | np.bool_):
        return np.asarray(value).item()
    if not isinstance(value, str):
        raise TypeError(f"fill[{key!r}] must be one number, 'edge' or 'zero', got {value!r:.60}")
    arguments.choice(f"fill[{key!r}], unless a number,", value, "edge", "zero")
    return 0 if value == "zero" else value
