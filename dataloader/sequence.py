"""SeqDataLoader: the usual graph for sequence data, put together from arguments."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from containers import Container, arguments
from containers.index_map import Skips
from containers.keys import INFO, Patterns
from dataloader import ranks
from dataloader.diagnosis.advice import Advisor
from dataloader.diagnosis.pools import Pools
from dataloader.diagnosis.twins import snapshot, unshared
from dataloader.graph.hashing import mix
from dataloader.graph.mapping import Transform, wants_info
from dataloader.graph.sources import StoreSource
from dataloader.graph.stacked import stacked
from dataloader.recipe import Recipe
from dataloader.runtime.job import IS_REPEAT, IS_SUBSTITUTE, Outcome
from dataloader.runtime.loader import Loader
from dataloader.runtime.schedule import BatchSchedule, Position
from dataloader.runtime.skips import SkipLog
from dataloader.sources import Mixture, Source
from dataloader.transforms import Resize
from dataloader.transforms.base import moves_pixels, steps_of, with_axes
from dataloader.transforms.doubts import warn_of_foreign_intrinsics
from dataloader.transforms.scene import Axes
from dataloader.transforms.stacking import ForStacks

Transforms = Callable[..., Any] | Sequence[Callable[..., Any]]
_WINDOW = Axes(batch=False, time=True)


class SeqDataLoader(Loader):
    """Batches of windows, each leaf `[B, T, ...]`. docs/loader.md explains every argument."""

    _schedule: BatchSchedule

    def __init__(
        self,
        source: Source | Mixture,
        batch_size: int,
        window_size: int = 1,
        *,
        offsets: Any = None,
        seconds: Any = None,
        frame_step: int = 1,
        stride: int = 1,
        anchor_range: tuple[int, int] | None = None,
        one_per_sequence: bool = False,
        pad: str | None = None,
        fill: Mapping[str, Any] | None = None,
        short: str = "pad",
        keys: Patterns | None = None,
        exclude: Patterns | None = None,
        rename: Mapping[str, str] | None = None,
        sequences: Any = None,
        split: str | None = None,
        skip: Skips | None = None,
        close_gaps: bool = False,
        shuffle: bool = True,
        seed: int = 0,
        shuffle_buffer_size: int | None = None,
        shuffle_whole_runs: bool | None = None,
        drop_last: bool = False,
        transform: Transforms | None = None,
        device_transform: Transforms | None = None,
        num_workers: int | None = None,
        cache_size: int | str | None = None,
        device: Any = None,
        device_cache_size: int | str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        timeout: float | None = 600,
        on_error: str = "raise",
        max_skipped_share: float = 0.1,
    ) -> None:
        self._options = snapshot(locals())
        iterables = ("offsets", "seconds", "keys", "exclude", "sequences", "skip")
        offsets, seconds, keys, exclude, sequences, skip = map(self._options.get, iterables)
        self._batch_size = arguments.integer("batch_size", batch_size, minimum=1)
        self._rank, self._world_size = ranks.resolve(rank, world_size)
        self._seed = seed = arguments.integer("seed", seed)
        has_offsets = offsets is not None or seconds is not None
        if arguments.integer("window_size", window_size, minimum=1) > 1 and has_offsets:
            raise ValueError("give window_size or offsets, not both")
        if cache_size is not None:
            cache_size = arguments.byte_count("cache_size", cache_size)
        if shuffle_buffer_size is not None:
            arguments.integer("shuffle_buffer_size", shuffle_buffer_size, minimum=1)
            if not shuffle:
                raise ValueError("shuffle_buffer_size needs shuffle=True")
        if shuffle_whole_runs is not None:
            shuffle_whole_runs = arguments.flag("shuffle_whole_runs", shuffle_whole_runs)
        if shuffle_whole_runs and shuffle_buffer_size is None:
            raise ValueError("shuffle_whole_runs needs a shuffle_buffer_size")
        skips_damage = arguments.choice("on_error", on_error, "raise", "skip") == "skip"
        resizes, transform = _split_off_resizes(transform, device_transform)
        on_device = _device_budget(device_cache_size, device, cache_size, transform)
        self._device_transform = with_axes(
            device_transform, Axes(batch=True, time=True), earlier=steps_of(transform)
        )
        if device_transform is not None:
            self._passes_info = wants_info(
                self._device_transform, "device_transform(batch, rng)", 2
            )

        recipe = Recipe(
            choices={"keys": keys, "exclude": exclude, "rename": rename}
            | {"sequences": sequences, "split": split, "skip": skip},
            window={"size": None if has_offsets else window_size, "frame_step": frame_step}
            | {
                "offsets": offsets,
                "seconds": seconds,
                "stride": stride,
                "anchor_range": anchor_range,
            }
            | {"pad": pad, "fill": fill, "short": short, "close_gaps": close_gaps},
            resizes=resizes,
            cache_size=on_device or cache_size,
            caches_on_device=bool(on_device),
            one_per_sequence=arguments.flag("one_per_sequence", one_per_sequence),
            shuffle=arguments.flag("shuffle", shuffle),
            pool=shuffle_buffer_size,
            whole_runs=shuffle_whole_runs,
            seed=seed,
            world_size=self.world_size,
            raises_early=not skips_damage,
        )
        windows, facts = (
            recipe.for_mixture(source) if isinstance(source, Mixture) else recipe.for_one(source)
        )
        node = windows._node
        if shuffle_buffer_size is not None:
            pools = Pools(node, self.world_size, bool(shuffle_whole_runs))
            pools.warn_if_narrow(shuffle_buffer_size, self.batch_size)
        if isinstance(source, Mixture) and any(map(moves_pixels, (transform, device_transform))):
            stores = (each.store for each in node.walk() if isinstance(each, StoreSource))
            warn_of_foreign_intrinsics([store.schema for store in stores])
        if transform is not None:
            node = stacked(Transform(node, transform, True, seed), ForStacks.of(transform, _WINDOW))

        drop_last = arguments.flag("drop_last", drop_last)
        schedule = BatchSchedule(node, self.batch_size, drop_last, self.rank, self.world_size, True)
        super().__init__(
            schedule, facts, num_workers, device, timeout, seed if skips_damage else None
        )
        self._flags = (IS_REPEAT, IS_SUBSTITUTE) if skips_damage else (IS_REPEAT,)
        self._skips = SkipLog(max_skipped_share, len(windows), self.world_size)
        if not self:
            warnings.warn(
                f"drop_last leaves no batch: there are {len(windows)} windows, and a batch takes "
                f"{self.batch_size * self.world_size}",
                stacklevel=2,
            )

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def world_size(self) -> int:
        return self._world_size

    def __repr__(self) -> str:
        head = (
            f"SeqDataLoader: {len(self)} batches of {self.batch_size}, {self.num_workers} workers"
        )
        return f"{head}\n{self._schedule.node.draw('  ')}"

    def __getstate__(self) -> tuple[dict[str, Any], Position]:
        attributes, position = super().__getstate__()
        attributes["_options"] = {}  # as given, they need not be picklable
        return attributes | {"_skips": self._skips.emptied()}, position

    def stats(self, *, try_for: float | None = None) -> dict[str, Any]:
        """With `try_for`, the advice is measured: each change is run for that many seconds."""
        found = super().stats() | {"advice": self._advisor().sentence()} | self._skips.report()
        if try_for is None:
            return found
        with self._meter.paused():
            return found | self._trials(arguments.rate("try_for", try_for))

    def _trials(self, seconds: float) -> dict[str, Any]:
        from dataloader.diagnosis.timing import measure
        from dataloader.diagnosis.trials import Trials

        if not self._options:
            raise ValueError("a copy of a loader cannot try changes; ask the original")
        try:
            with SeqDataLoader(**unshared(self._options)) as twin:
                rate = measure(twin, seconds)[1]["windows_per_second"]
                advisor = twin._advisor()
        except MemoryError as error:
            raise MemoryError(
                f"no room for a second loader to try changes on; close this one first ({error})"
            ) from None
        return Trials(SeqDataLoader, self._options, advisor, seconds, rate).report()

    def _advisor(self) -> Advisor:
        return Advisor(self._schedule, self.num_workers, self._meter.lately(self._pipeline))

    def _hand_over(self, batch: Container, outcome: Outcome) -> Container:
        self._skips.record(outcome.step, outcome.substituted)
        if self._device_transform is None:
            return batch
        key = int(mix(self._seed, *outcome.step.start, self.rank, -3)[0])
        info = batch[INFO].flatten()
        extra = {INFO: batch[INFO]} if self._passes_info else {}
        with self._delivery.seeded(key):
            result = self._device_transform(batch, np.random.default_rng(key), **extra)
        if not isinstance(result, Mapping):
            raise TypeError(
                f"device_transform must return a Container or a dict, not {result!r:.60}"
            )
        return Container(result).merge({INFO: info})


def _device_budget(size: int | str | None, device: Any, cache_size: Any, transform: Any) -> int:
    if not (budget := 0 if size is None else arguments.byte_count("device_cache_size", size)):
        return 0
    if device is None:
        raise ValueError("device_cache_size needs a device, such as device='cuda'")
    if cache_size:
        raise ValueError("a loader has one cache: give cache_size or device_cache_size, not both")
    if transform is not None:
        raise ValueError(
            "with device_cache_size, workers never see whole windows, so transform can only be "
            "Resize. Pass the rest as device_transform"
        )
    return budget


def _split_off_resizes(transform: Transforms | None, later: Any) -> tuple[list[Resize], Any]:
    """Those at the start are the same in every epoch, so they can run before the cache."""
    steps, resizes = steps_of(transform), list[Resize]()
    while steps and isinstance(first := steps[0], Resize):
        resizes, steps = [*resizes, first], steps[1:]
    if not steps:
        return resizes, None
    rest = with_axes(steps if len(steps) > 1 else steps[0], _WINDOW, later=steps_of(later))
    wants_info(rest, "transform(window, rng)", 2)
    return resizes, rest
