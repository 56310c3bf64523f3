"""`compute_statistics`."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from containers import SequenceIndexMap, arguments
from containers.formats.views.selection import choose
from containers.imaging import kinds
from containers.index_map import Skips
from containers.keys import INFO, PRESENT, Patterns
from containers.schema import Arrays, allocate, byte_size
from containers.store import FormatStore
from containers.tools.statistics import Tally
from dataloader.pieces import in_order
from dataloader.sources import Source, chosen_sequences, opened

_PIECE_BYTES = 4 << 20


def compute_statistics(
    source: Source,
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
    patterns = None if keys is None else [keys] if isinstance(keys, str) else list(keys)
    store = choose(opened(source), patterns, exclude, rename)
    shapes = _shapes(store, arguments.flag("images", images), patterns or [])
    levels = [arguments.between("a quantile", each, 0, 1) for each in quantiles]
    index = SequenceIndexMap(store.lengths, chosen_sequences(store, sequences, split), skip)
    if not len(index):
        raise ValueError("sequences and skip leave no frames")
    fields = {key: store.schema[key] for key in store.choose(list(shapes), None)}

    def tally(positions: range) -> dict[str, Tally]:
        store.read_into(index.frames(positions), out := allocate(fields, len(positions)))
        present = {key: out[key][out.get(PRESENT + key, slice(None))] for key in shapes}
        rows = {key: present[key].reshape(-1, math.prod(shapes[key])) for key in shapes}
        return {key: Tally.of(rows[key], with_tables=bool(levels)) for key in shapes}

    step = _PIECE_BYTES // sum(map(byte_size, fields.values())) + 1
    pieces = [range(at, min(at + step, len(index))) for at in range(0, len(index), step)]
    totals: dict[str, Tally] = {}
    for part in in_order(tally, pieces, "Measuring", "frames", num_workers):
        totals = {key: totals[key].plus(part[key]) for key in totals} or part
    if spoilt := [key for key, total in totals.items() if (total.count < total.rows).any()]:
        warnings.warn(f"NaN or infinite values of {', '.join(spoilt)} were left out", stacklevel=2)
    return {key: total.result(levels, shapes[key]) for key, total in totals.items()}


def _shapes(store: FormatStore, images: bool, named: list[str]) -> dict[str, tuple[int, ...]]:
    """The keys to measure, and the shape of their figures. Pictures have them by channel."""
    pictures, shapes = kinds.pictures(store.schema), {}
    for key, field in store.schema.items():
        is_wanted = images or key in named or key not in pictures
        if (
            is_wanted
            and field.dtype.kind in "biuf"
            and byte_size(field)
            and not key.startswith(INFO)
        ):
            shapes[key] = field.shape[2:] if key in pictures else field.shape
        elif key in named:
            raise ValueError(f"{key!r} is {field}, which has no statistics")
    if not shapes:
        raise ValueError(f"no numbers among {', '.join(store.schema)}; pictures need images=True")
    return shapes
