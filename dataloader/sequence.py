"""SeqDataLoader: the usual graph for sequence data, put together from arguments."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from containers import Container, arguments
from containers.index_map import Skips
from containers.keys import Patterns
from dataloader import ranks
from dataloader.dataset import Dataset, Source, store_source
from dataloader.graph.hashing import mix
from dataloader.graph.mapping import Transform, wants_info
from dataloader.graph.window import INFO
from dataloader.runtime.loader import Loader
from dataloader.runtime.pipeline import Job
from dataloader.runtime.schedule import BatchSchedule
from dataloader.runtime.skips import SkipLog


class SeqDataLoader(Loader):
    """Batches of windows, each leaf `[B, T, ...]`. docs/loader.md explains every argument."""

    def __init__(
        self,
        source: Source,
        batch_size: int,
        window_size: int = 1,
        *,
        offsets: Mapping[str, Any] | None = None,
        pad: str | None = None,
        short: str = "pad",
        keys: Patterns | None = None,
        exclude: Patterns | None = None,
        sequences: Any = None,
        skip: Skips | None = None,
        close_gaps: bool = False,
        shuffle: bool = True,
        seed: int = 0,
        shuffle_buffer_size: int | None = None,
        drop_last: bool = False,
        transform: Callable[..., Any] | None = None,
        device_transform: Callable[..., Any] | None = None,
        num_workers: int | None = None,
        cache_size: int | str | None = None,
        device: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        timeout: float | None = 600,
        on_error: str = "raise",
        max_skipped_share: float = 0.1,
    ) -> None:
        self.batch_size = arguments.integer("batch_size", batch_size, minimum=1)
        self.rank, self.world_size = ranks.resolve(rank, world_size)
        self._seed = seed = arguments.integer("seed", seed)
        if arguments.integer("window_size", window_size, minimum=1) > 1 and offsets is not None:
            raise ValueError("give window_size or offsets, not both")
        size = window_size if offsets is None else None
        if cache_size is not None:
            cache_size = arguments.byte_count("cache_size", cache_size)
        if shuffle_buffer_size is not None:
            arguments.integer("shuffle_buffer_size", shuffle_buffer_size, minimum=1)
            if not shuffle:
                raise ValueError("shuffle_buffer_size needs shuffle=True")
        skips_damage = arguments.choice("on_error", on_error, "raise", "skip") == "skip"
        if transform is not None:
            wants_info(transform, "transform(window, rng)", 2)
        self._device_transform = device_transform
        if device_transform is not None:
            usage = "device_transform(batch, rng)"
            self._passes_info = wants_info(device_transform, usage, 2)

        frames = store_source(source, keys, exclude, sequences, skip)
        if not skips_damage:
            frames.raise_known_faults()
        windows = (
            Dataset(frames)
            .cache(cache_size)
            .window(size, offsets=offsets, pad=pad, short=short, close_gaps=close_gaps)
        )
        if not windows:
            raise ValueError(
                f"there are no windows in the {frames.length} frames that sequences= and skip= "
                "leave. Choose more, shorten the window, or use short='pad'"
            )
        ordered = windows
        if arguments.flag("shuffle", shuffle):
            ordered = windows.shuffle(seed, buffer_size=shuffle_buffer_size)
        node = (
            ordered._node if transform is None else Transform(ordered._node, transform, True, seed)
        )

        drop_last = arguments.flag("drop_last", drop_last)
        schedule = BatchSchedule(node, self.batch_size, drop_last, self.rank, self.world_size, True)
        facts = {
            "data": frames.data_facts(),
            "selection": frames.selection_facts(),
            "window": windows._node.label(),
            "shuffle": ordered._node.label() if shuffle else "off",
            "seed": str(seed),
        }
        super().__init__(
            schedule, facts, num_workers, device, timeout, seed if skips_damage else None
        )
        self._skips = SkipLog(max_skipped_share, len(windows), self.world_size)
        if not self:
            warnings.warn(
                f"drop_last leaves no batch: there are {len(windows)} windows, and a batch takes "
                f"{self.batch_size * self.world_size}",
                stacklevel=2,
            )

    def __repr__(self) -> str:
        head = (
            f"SeqDataLoader: {len(self)} batches of {self.batch_size}, {self.num_workers} workers"
        )
        return f"{head}\n{self._schedule.node.draw('  ')}"

    def stats(self) -> dict[str, Any]:
        return super().stats() | self._skips.report()

    def _annotate(self, batch: Container, job: Job) -> Container:
        rows = np.arange(len(job.step.request))
        batch[f"{INFO}/is_repeat"] = rows >= len(rows) - job.step.repeats
        if self._substitute_seed is not None:
            batch[f"{INFO}/is_substitute"] = np.isin(rows, list(job.substituted))
        return batch

    def _hand_over(self, batch: Container, job: Job) -> Container:
        self._skips.record(job.step, job.substituted)
        if self._device_transform is None:
            return batch
        key = int(mix(self._seed, *job.step.start, self.rank, -3)[0])
        info = batch[INFO].flatten()
        extra = {INFO: batch[INFO]} if self._passes_info else {}
        with self._delivery.seeded(key):
            result = self._device_transform(batch, np.random.default_rng(key), **extra)
        if not isinstance(result, Mapping):
            raise TypeError(
                f"device_transform must return a Container or a dict, not {result!r:.60}"
            )
        return Container(result).merge({INFO: info})
