"""Try the changes that could make a loader faster, and measure each."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from containers.formats import stored_keys
from containers.formats.packed.layout import SHARD_BYTES
from containers.formats.views.selection import Stretches
from containers.store import FormatStore
from containers.tools.pack import Packing
from dataloader.diagnosis.advice import WORTHWHILE, Advisor, Change
from dataloader.diagnosis.timing import measure
from dataloader.diagnosis.twins import unshared
from dataloader.graph.sources import StoreSource
from dataloader.pieces import in_order
from dataloader.runtime.budget import size_text
from dataloader.runtime.loader import Loader
from dataloader.sources import Mixture, chosen_frames

_SAMPLE_FRAMES = 256
_CHOICES = "keys", "exclude", "rename", "sequences", "split", "skip"
# A sample is of the chosen frames already, and so small that it is read whole.
_WHOLE: dict[str, Any] = dict.fromkeys([*_CHOICES, "anchor_range"])
_WHOLE |= {"one_per_sequence": False, "drop_last": False, "rank": 0, "world_size": 1}
_NO_CACHE = {"cache_size": 0, "device_cache_size": None}
_FILLING = "with the cache still filling"


class _Sample(Stretches):
    """The first chosen frames."""

    def __init__(self, chosen: StoreSource, count: int) -> None:
        super().__init__(chosen.store, chosen.index)
        edges = chosen.index._runs.edges
        self.lengths, self.splits = np.diff([*edges[edges < count], count]), {}
        self.count, self.share = count, count / chosen.store.lengths.sum()


class _Result(NamedTuple):
    gain: float
    remark: str = ""


@dataclass(frozen=True)
class Trials:
    make: Callable[..., Loader]
    options: dict[str, Any]  # all the arguments of `make`
    advisor: Advisor  # of a run without any change
    seconds: float
    rate: float  # of that run

    def report(self) -> dict[str, Any]:
        changes = self.advisor.changes()
        trials = [self._run(each) for each in changes if self._has_sample or each.name != "pack"]
        return {"trials": trials, "advice": _verdict(trials)}

    def _run(self, change: Change) -> dict[str, Any]:
        try:
            gain, remark = self._packing() if change.name == "pack" else self._setting(change)
        except (MemoryError, OSError, TypeError, ValueError) as error:
            gain, remark = 0.0, f"not possible: {error}"
        return {"name": change.name, "change": change.text, "gain": gain, "remark": remark}

    def _measure(self, label: str, changed: dict[str, Any]) -> _Result:
        with self.make(**unshared(self.options) | changed) as loader:
            figures = measure(loader, self.seconds, f"Trying {label}")[1]
        remark = "" if figures["cache_is_settled"] else _FILLING
        return _Result(figures["windows_per_second"] / self.rate, remark)

    def _setting(self, change: Change) -> _Result:
        result = self._measure(change.name, change.options)
        if not (result.remark and change.ends_decoding and self._has_sample):
            return result
        gain, remark = self._measure(
            change.name, _WHOLE | change.options | {"source": self._sample}
        )
        return _Result(gain, remark or f"once it is full, judged by {self._sample.count} frames")

    def _packing(self) -> _Result:
        """Against the real run: so few frames of a video would stay decoded in its reader."""
        sample, hits = self._sample, self.advisor.lately.hit_rate
        with tempfile.TemporaryDirectory(prefix="framefeed-") as folder:
            size = self._pack(sample, root := Path(folder, "packed")) / sample.share
            packed = _WHOLE | {"source": root}
            # A cache would hold all of so few, so time both ways and weigh them by the real run.
            cost = (1 - hits) / self._measure("pack", packed | _NO_CACHE).gain
            if hits:
                cost += hits / self._measure("pack", packed).gain
        remark = f"judged by {sample.count} frames; all would take about {size_text(size)}"
        return _Result(1 / cost, remark)

    @property
    def _has_sample(self) -> bool:
        return not isinstance(self.options["source"], Mixture)

    @cached_property
    def _sample(self) -> _Sample:
        choices = {name: self.options[name] for name in _CHOICES}
        chosen = StoreSource(*chosen_frames(self.options["source"], **choices))
        return _Sample(chosen, min(max(_SAMPLE_FRAMES, 4 * self.advisor.window_span), chosen.bound))

    def _pack(self, store: FormatStore, root: Path) -> int:
        keys = stored_keys.choose("packed", store.schema, {}, "fast")
        packing = Packing(store, root, keys, jpeg_quality=100)
        shards, workers = packing.begin(SHARD_BYTES, 1), self.options["num_workers"]
        pieces = [piece for number in shards for piece in packing.pieces(number)]
        with closing(in_order(packing.encode, pieces, "Packing", "frames", workers)) as results:
            for number in shards:
                packing.write(number, results)
        return sum(packing.finish().shards)


def _verdict(trials: list[dict[str, Any]]) -> str:
    best = max(trials, key=lambda trial: trial["gain"])
    if best["gain"] >= WORTHWHILE:
        remark = f" ({best['remark']})" * bool(best["remark"])
        return f"{best['change']}: measured {best['gain']:.1f}x as fast{remark}"
    doubt = ", but a cache was still filling: try for longer"
    is_open = any(trial["remark"] == _FILLING for trial in trials)
    return f"none of the changes tried gains {WORTHWHILE - 1:.0%}" + doubt * is_open
