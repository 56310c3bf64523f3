"""One key's values over all frames, with a type decided over all of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from containers.formats.per_frame.parsing import Block, Parsed
from containers.index_map import Spans
from containers.schema import TEXT, Arrays, Field, cast, gather

# From here on float32 is coarser than 1/128, which ruins time stamps.
FLOAT64_FROM = 65_536


@dataclass(frozen=True)
class Column:
    """`arrays` has "values", or "utf8" and "edges" for text; and "faults", the unfit frames."""

    field: Field
    arrays: Arrays

    def read_into(self, frames: np.ndarray, out: np.ndarray) -> None:
        if self.field.dtype != TEXT:
            gather(self.arrays["values"], frames, out)
            return
        utf8, edges = self.arrays["utf8"].data, self.arrays["edges"]
        width = out[:1].size
        cells = (frame * width + cell for frame in frames.tolist() for cell in range(width))
        for at, cell in enumerate(cells):
            out.flat[at] = str(utf8[edges[cell] : edges[cell + 1]], "utf-8", "surrogatepass")


def build_columns(parsed: Parsed, count: int, dtypes: Mapping[str, np.dtype]) -> dict[str, Column]:
    blocks = defaultdict(list)
    for block in parsed.blocks:
        blocks[block.key].append(block)
    return {key: _build(blocks[key], count, dtypes.get(key)) for key in parsed.keys}


def needs_float64(values: np.ndarray) -> bool:
    return bool((np.isfinite(values) & (np.abs(values) >= FLOAT64_FROM)).any())


def _form(block: Block) -> tuple[tuple[int, ...], bool]:
    return block.values.shape[1:], block.values.dtype == object


def _build(blocks: list[Block], count: int, dtype: np.dtype | None) -> Column:
    """The commonest shape is the right one; frames with another, or with none, are faults."""
    votes: Counter[tuple[tuple[int, ...], bool]] = Counter()
    for block in blocks:
        votes[_form(block)] += len(block.frames)
    shape, is_text = form = max(votes, key=votes.__getitem__, default=((), False))
    blocks = [block for block in blocks if _form(block) == form]
    if is_text:
        field, values = Field(shape, TEXT), np.full((count, *shape), "", object)
    else:
        field = Field(shape, _infer_dtype(blocks) if dtype is None else dtype)
        values = np.zeros((count, *shape), field.dtype)
    faulty = np.ones(count, bool)
    while blocks:
        key, frames, part = blocks.pop()
        try:
            values[frames] = part if is_text else cast(part, field.dtype)
            faulty[frames] = False
        except ValueError:
            halves = [slice(len(frames) // 2), slice(len(frames) // 2, None)]
            blocks += [Block(key, frames[half], part[half]) for half in halves if len(frames) > 1]
    arrays = _pack_text(values) if is_text else {"values": values}
    return Column(field, arrays | {"faults": np.flatnonzero(faulty)})


def _infer_dtype(blocks: list[Block]) -> np.dtype:
    widest = np.result_type(np.bool_, *{block.values.dtype for block in blocks})
    if widest.kind == "f" and not any(needs_float64(block.values) for block in blocks):
        return np.dtype(np.float32)
    return widest


def _pack_text(values: np.ndarray) -> Arrays:
    encoded = [text.encode("utf-8", "surrogatepass") for text in values.flat]
    edges = Spans(np.fromiter(map(len, encoded), np.int64, len(encoded))).edges
    return {"utf8": np.frombuffer(b"".join(encoded), np.uint8), "edges": edges}
