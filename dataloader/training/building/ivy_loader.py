"""A loader that behaves as Ivy Builder's does, made of our Dataset."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic

from containers import Container, keys
from containers.codecs import json_text
from containers.formats import is_url, manifest
from containers.schema import byte_size, field_of
from dataloader import Dataset, Loader, ranks
from dataloader.diagnosis.pools import Pools
from dataloader.graph.trees import map_leaves
from dataloader.runtime.schedule import schedule_for
from dataloader.runtime.state import facts_of
from dataloader.sources import opened
from dataloader.training.building.data_specs import Selection
from dataloader.training.building.spec import Code


class IvyLoaderSpec(Selection):
    batch_size: pydantic.PositiveInt
    window_size: pydantic.PositiveInt = 1
    starting_idx: pydantic.NonNegativeInt = 0
    num_sequences: int = pydantic.Field(-1, ge=-1)
    exclude: list[str] | None = None
    skip: list[tuple[int | None, int | None]] | None = None
    shuffle: bool = True
    shuffle_buffer_size: int | None = 0
    single_pass: bool = False
    num_workers: int = 1
    with_prefetching: bool = True
    cache_size: pydantic.NonNegativeInt = 0  # in batches
    timeout: float | None = None
    devices: list[str] | None = None
    post_proc_fn: Code = None
    container_load_mode: Literal["preload", "dynamic", "custom"] = "dynamic"
    custom_init_fn: Code = None
    custom_container_load_fn: Code = None
    array_suffix: Literal[".pickled", ".hdf5"] = ".pickled"
    repeat_grey: bool = True
    array_strs: list[str] | None = None
    float_strs: list[str] | None = None
    uint8_strs: list[str] | None = None
    custom_img_strs: list[list[str]] | None = None
    custom_img_fns: Code = None
    custom_strs: list[list[str]] | None = None
    custom_fns: Code = None

    @cached_property
    def _folder(self) -> Path:
        root = Path(self.dataset_spec.path).expanduser()
        return root / "containers" if (root / "containers").is_dir() else root

    @cached_property
    def _readers(self) -> tuple[dict[str, Any], dict[str, Callable[..., Any]]]:
        """By the first list with a substring of a key: decoders, and functions of its strings."""
        rules: list[tuple[Any, Any]] = [(self.array_strs, None), (self.float_strs, "float_depth")]
        rules += [(self.uint8_strs, "image")]
        rules += [(words, partial(_of_image, fn)) for words, fn in self._paired("custom_img")]
        decoders, functions = dict[str, Any](), dict[str, Any]()
        texts = _first_texts(self._folder)
        for words, _ in self._paired("custom_img") + self._paired("custom"):
            if not any(word in key for word in words for key in texts):
                warnings.warn(
                    f"the function for {words} is never called, as those are in none of the keys "
                    f"with text: {sorted(texts)}",
                    stacklevel=2,
                )
        for key, text in texts.items():
            if found := [each for words, each in rules if any(w in key for w in words or ())]:
                is_file = Path(text).suffix or os.path.isfile(self._folder / text)
                is_decoded = found[0] and is_file and not self._has_own_decoder(key, text)
                decoders |= {key: found[0]} if is_decoded else {}
            elif found := [
                fn for words, fn in self._paired("custom") if any(w in key for w in words)
            ]:
                functions[key] = found[0]
        return decoders, functions

    def _has_own_decoder(self, key: str, name: str) -> bool:
        own = self.dataset_spec.options.get("decoders") or ()
        return any(
            each.lower() == Path(name).suffix.lower() or keys.matching(each, [key]) for each in own
        )

    def _paired(self, prefix: str) -> list[tuple[list[str], Any]]:
        lists = [words for words in getattr(self, f"{prefix}_strs") or () if words]
        functions = getattr(self, f"{prefix}_fns") or []
        if callable(functions) or len(functions) != len(lists):
            raise ValueError(f"{prefix}_fns needs a function for each list in {prefix}_strs")
        return list(zip(lists, functions, strict=True))

    def _store(self) -> Any:
        if self.container_load_mode == "custom":
            return opened(_CustomStore(self))
        path = self.dataset_spec.path
        saved = None if is_url(path) else manifest.read(Path(path).expanduser())
        if is_url(path) or (saved and saved.format != "containers"):
            raise ValueError('the loader of "dialect": "ivy" reads no packed data; ours does')
        decoders, functions = self._readers
        return self.dataset_spec._open(
            decoders=decoders,
            dtypes=dict.fromkeys(functions, str),
            array_suffix=self.array_suffix,
            repeat_grey=self.repeat_grey,
            channel_order="bgr",
            float_images=True,
        )

    def _chosen(self, store: Any) -> Any:
        if self.sequences is not None or self.split is not None:
            return super()._chosen(store)
        start, count = self.starting_idx, len(store.lengths)
        end = count if self.num_sequences == -1 else start + self.num_sequences
        if not start < end <= count:
            raise ValueError(
                f"starting_idx={start} with num_sequences={self.num_sequences} does not lie "
                f"within the {count} sequences"
            )
        names_sequences = start or any(sequence is not None for sequence, _ in self.skip or ())
        if names_sequences and getattr(store, "numbers", [count - 1])[-1] != count - 1:
            warnings.warn(
                "starting_idx and containers_to_skip count the sequences from 0, but the files "
                "are numbered otherwise",
                stacklevel=2,
            )
        return range(start, end)

    def _for_validation(self) -> dict[str, Any]:
        return {"shuffle": False, "shuffle_buffer_size": 0, "single_pass": True}


def _first_texts(folder: Path) -> dict[str, str]:
    """Of each key that has text in the first container that can be read."""
    for path in sorted(folder.glob("[!.]*[0-9].json"), key=str):
        with suppress(ValueError, FileNotFoundError):
            leaves = json_text.decode_leaves(json_text.read(path))
            firsts = {key: _first(value) for key, value in leaves.items()}
            return {key: value for key, value in firsts.items() if isinstance(value, str)}
    return {}


def _first(value: Any) -> Any:
    return _first(value[0]) if isinstance(value, list) and value else value


def _returned(result: Any, function: str) -> Any:
    if result is None:
        raise TypeError(f"{function} returned None; it must return its result")
    return result


def _of_image(function: Callable[..., Any], data: bytes) -> Any:
    import cv2

    if (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("it is no image")
    result = _returned(function(pixels), "a function of custom_img_fns")
    # Ivy Builder joins the results on their first axis, so its users' functions add one.
    return map_leaves(lambda _, leaf: leaf[0] if np.shape(leaf)[:1] == (1,) else leaf, result)


class _CustomStore:
    """Frames from `custom_container_load_fn(spec, sequence, frame)`."""

    def __init__(self, spec: IvyLoaderSpec) -> None:
        lengths = spec.dataset_spec.lengths
        if isinstance(lengths, int) and spec.num_sequences >= 0:
            lengths = [lengths] * (spec.starting_idx + spec.num_sequences)
        if not (isinstance(lengths, list) and spec.custom_container_load_fn):
            raise ValueError(
                "the custom mode needs custom_container_load_fn, sequence_lengths and, unless "
                "that is a list, num_sequences"
            )
        self._spec, self.lengths, self._ends = spec, lengths, np.cumsum(lengths)
        example = self.read([self._ends[spec.starting_idx] - lengths[spec.starting_idx]])
        self.schema = {key: field_of(leaf[0, ...]) for key, leaf in example.flatten().items()}

    def read(self, frames: Any, keys: Any = None, out: Any = None) -> Container:
        sequences = self._ends.searchsorted(frames, side="right")
        places = zip(sequences, frames - (self._ends - self.lengths)[sequences], strict=True)
        load = self._spec.custom_container_load_fn
        stacked = Container.stack(
            Container(load(self._spec, int(sequence), int(frame))).to(None).map(np.asarray)
            for sequence, frame in places
        )
        return stacked if keys is None else stacked.select(keys)


class IvyLoader(Loader):
    """Unless it makes a `single_pass`, its batches wrap round the end of the data for ever."""

    def __init__(self, spec: IvyLoaderSpec) -> None:
        self.spec = spec
        if spec.custom_init_fn:
            spec.custom_init_fn(spec)
        store = spec._store()
        frames = Dataset.from_store(
            store, exclude=spec.exclude or None, skip=spec.skip, sequences=spec._chosen(store)
        )
        frame_bytes = sum(map(byte_size, (frames._node.schema or {}).values()))
        frames = frames.cache(spec.cache_size * spec.batch_size * spec.window_size * frame_bytes)
        windows = frames.window(spec.window_size, close_gaps=True)
        if spec.container_load_mode != "custom" and (functions := spec._readers[1]):
            windows = windows.map(partial(_of_strings, functions, f"{spec._folder}/"))
        if spec.shuffle or spec.shuffle_buffer_size:
            pool = spec.shuffle_buffer_size or None
            windows = windows.shuffle(spec.seed, buffer_size=pool, whole_runs=False)
            if pool:
                pools = Pools(windows._node, ranks.resolve(None, None)[1], whole_runs=False)
                pools.warn_if_narrow(pool, spec.batch_size)
        batches = (windows if spec.single_pass else windows.repeat()).shard().batch(spec.batch_size)
        devices = spec.devices or [spec.device or "cpu"]
        super().__init__(
            schedule := schedule_for(batches._node),
            facts_of(schedule.counted),
            spec.num_workers if spec.with_prefetching or spec.num_workers > 1 else 0,
            devices[0] if len(devices) == 1 else "cpu",
            spec.timeout or 600,
        )
        self._batches = batches
        self._next_batches: Iterator[Any] | None = None

    def _hand_over(self, batch: Any, job: Any = None) -> Any:
        if self.spec.post_proc_fn:
            batch = _returned(self.spec.post_proc_fn(batch), "post_proc_fn")
        is_split = len(self.spec.devices or ()) > 1
        return Container(batch).scatter(self.spec.devices or ()) if is_split else batch

    def get_next_batch(self, dataset_key: Any = None) -> Any:
        self._next_batches = self._next_batches or iter(self)
        return next(self._next_batches)

    def get_first_batch(self, dataset_key: Any = None) -> Any:
        return self._hand_over(self._batches[0].to(self._device))


def _of_strings(functions: Mapping[str, Any], folder: str, window: Container) -> Container:
    for key in (key for key in functions if key in window):
        window[key] = _returned(functions[key](window[key], folder), f"the function for {key!r}")
    return window
