"""`compute_statistics`."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from containers import SequenceIndexMap, arguments
from containers.formats.views.selection import choose
from containers.imaging import kinds
from containers.index_map import Skips
from containers.keys import INFO, PRESENT, Patterns, listed
from containers.schema import Arrays, allocate, byte_size
from containers.store import FormatStore
from containers.tools.statistics import Tally
from dataloader.graph.node import Request
from dataloader.graph.reader import Reader
from dataloader.graph.sources import StoreSource
from dataloader.pieces import in_order
from dataloader.sources import (
    Mixture,
    Source,
    choices_by_source,
    chosen_sequences,
    naming_source,
    opened,
)

_PIECE_BYTES = 4 << 20


def compute_statistics(
    source: Source | Mixture,
    keys: Patterns | None = None,
    *,
    exclude: Patterns | None = None,
    rename: Mapping[str, str] | None = None,
    sequences: Any = None,
    split: str | None = None,
    skip: Skips | None = None,
    quantiles: Sequence[float] = (0.01, 0.1, 0.5, 0.9, 0.99),
    images: bool = False,
    num_workers: int | None = None,
) -> dict[str, Arrays]:
    """For each key: mean, std, min, max, quantiles such as q01, and count. See docs/sampling.md."""
    patterns = None if keys is None else listed(keys)
    if not isinstance(quantiles, Iterable):
        raise TypeError(f"quantiles must be a list of shares, or () for none; got {quantiles!r}")
    levels = [arguments.between("a quantile", each, 0, 1) for each in quantiles]
    images = arguments.flag("images", images)
    common: dict[str, Any] = {"keys": patterns, "exclude": exclude, "rename": rename}
    common |= {"sequences": sequences, "split": split, "skip": skip}
    totals: dict[str, Tally] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    passed_over: list[str] = []

    def measure(own: Mapping[str, Any]) -> None:
        store = choose(opened(own["source"]), own["keys"], own["exclude"], own.get("rename"))
        chosen = chosen_sequences(store, own.get("sequences"), own.get("split"))
        index = SequenceIndexMap(store.lengths, chosen, own.get("skip"))
        found = _shapes(store, images, patterns or [])
        passed_over.extend(key for key in store.schema if key not in found)
        if not found:
            return
        for key, shape in found.items():
            if shapes.setdefault(key, shape) != shape:
                raise ValueError(
                    f"{key!r} is {list(shape)} here, but {list(shapes[key])} in an earlier source; "
                    "rename one"
                )
        for part in _tallies(store, index, found, bool(levels), num_workers):
            totals.update({k: totals[k].plus(part[k]) if k in totals else part[k] for k in part})

    if isinstance(source, Mixture):
        for number, own in enumerate(choices_by_source(source, **common)):
            if own["keys"] != []:  # a source may lack all of them
                with naming_source(number):
                    measure(own)
    else:
        measure(common | {"source": source})
    for key in sorted(totals.keys() & passed_over):
        del totals[key]
        warnings.warn(
            f"{key!r} is left out, as some sources have it as a picture or text", stacklevel=2
        )
    if passed_over and not totals:
        names = ", ".join(dict.fromkeys(passed_over))
        raise ValueError(f"no numbers among {names}; pictures need images=True")
    if not totals:
        raise ValueError("no source of the mixture keeps any of these keys")
    if spoilt := [key for key, total in totals.items() if (total.count < total.rows).any()]:
        warnings.warn(f"NaN or infinite values of {', '.join(spoilt)} were left out", stacklevel=2)
    if absent := [key for key, total in totals.items() if not total.rows]:
        warnings.warn(f"no chosen frame has {', '.join(absent)}, so it gets NaN", stacklevel=2)
    return {key: total.result(levels, shapes[key]) for key, total in totals.items()}


def _tallies(
    store: FormatStore,
    index: SequenceIndexMap,
    shapes: dict[str, tuple[int, ...]],
    with_quantiles: bool,
    num_workers: int | None,
) -> Iterator[dict[str, Tally]]:
    if not len(index):
        raise ValueError("sequences and skip leave no frames")
    fields = {key: store.schema[key] for key in store.choose(list(shapes), None)}

    def tally(positions: range) -> dict[str, Tally]:
        out = allocate(fields, len(positions))
        try:
            store.read_into(index.frames(positions), out)
        except (OSError, ValueError):  # again in the loader's way, which names the frame
            StoreSource(store, index).fill(Request.of(positions), out, Reader())
        present = {key: out[key][out.get(PRESENT + key, slice(None))] for key in shapes}
        rows = {key: present[key].reshape(-1, math.prod(shapes[key])) for key in shapes}
        return {key: Tally.of(rows[key], with_quantiles) for key in shapes}

    step = _PIECE_BYTES // sum(map(byte_size, fields.values())) + 1
    pieces = [range(at, min(at + step, len(index))) for at in range(0, len(index), step)]
    return in_order(tally, pieces, "Measuring", "frames", num_workers)


def _shapes(store: FormatStore, images: bool, named: list[str]) -> dict[str, tuple[int, ...]]:
    """The keys to measure, and the shape of their figures. Pictures have them by channel."""
    pictures, shapes = kinds.pictures(store.schema), {}
    planar = kinds.channels_first(store.schema)
    for key, field in store.schema.items():
        is_picture = key in pictures or key in planar
        is_wanted = images or key in named or not is_picture
        if (
            is_wanted
            and field.dtype.kind in "biuf"
            and byte_size(field)
            and key.partition("/")[0] != INFO
        ):
            shapes[key] = field.shape[2:] if key in pictures else field.shape
        elif key in named:
            raise ValueError(f"{key!r} is {field}, which has no statistics")
    return shapes
