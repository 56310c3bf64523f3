"""One key's values over all frames, with a type decided over all of them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from containers.codecs.json_text import is_coarse
from containers.formats.per_frame.parsing import Block, Parsed
from containers.index_map import Spans
from containers.schema import TEXT, Arrays, Field, cast, gather, shared

# From here on float32 is coarser than 1/128, which ruins time stamps.
FLOAT64_FROM = 65_536


@dataclass(frozen=True)
class Column:
    """`arrays` has "values", or "utf8" and "edges" for text; and "faults", the unfit frames.

    A rare column has "frames" in place of "faults", and rows only for those: keys named by an ID
    would else take memory by the square of the frames.
    """

    field: Field
    arrays: Arrays

    @property
    def is_rare(self) -> bool:
        return "frames" in self.arrays

    def faults(self, count: int) -> np.ndarray:
        if self.is_rare:
            return np.delete(np.arange(count), self.arrays["frames"])
        return self.arrays["faults"]

    def unfit(self, frames: np.ndarray) -> np.ndarray:
        listed = self.arrays["frames" if self.is_rare else "faults"]
        if not listed.size:
            return frames if self.is_rare else listed
        is_listed = listed.take(listed.searchsorted(frames), mode="clip") == frames
        return frames[is_listed != self.is_rare]

    def frames_with_text(self) -> np.ndarray:
        rows = np.flatnonzero(np.diff(self.arrays["edges"][:: math.prod(self.field.shape)]))
        return self.arrays["frames"][rows] if self.is_rare else rows

    def find(self, pattern: re.Pattern[bytes]) -> str | None:
        """The first string in which a match begins."""
        if not (found := pattern.search(self.arrays["utf8"].data)):
            return None
        end = (edges := self.arrays["edges"]).searchsorted(found.start(), "right")
        return str(self.arrays["utf8"].data[edges[end - 1] : edges[end]], "utf-8", "surrogatepass")

    def read_into(self, frames: np.ndarray, out: np.ndarray) -> None:
        rows = self.arrays["frames"].searchsorted(frames) if self.is_rare else frames
        if self.field.dtype != TEXT:
            gather(self.arrays["values"], rows, out)
            return
        utf8, edges = self.arrays["utf8"].data, self.arrays["edges"]
        width = out[:1].size
        cells = (rows[:, None] * width + np.arange(width)).ravel()
        spans = zip(edges[cells].tolist(), edges[cells + 1].tolist(), strict=True)
        texts = [str(utf8[start:end], "utf-8", "surrogatepass") for start, end in spans]
        out.flat[:] = shared(texts)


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
    field = Field(shape, TEXT if is_text else _infer_dtype(blocks) if dtype is None else dtype)
    blocks = blocks if is_text else _fitting(blocks, field.dtype)
    sound = np.sort(np.concatenate([np.zeros(0, np.int64), *(each.frames for each in blocks)]))
    is_rare = len(sound) < count / 2
    size = (len(sound) if is_rare else count, *shape)
    values = np.full(size, "", object) if is_text else np.zeros(size, field.dtype)
    for _, frames, part in blocks:
        values[sound.searchsorted(frames) if is_rare else frames] = part
    listed = {"frames": sound} if is_rare else {"faults": np.delete(np.arange(count), sound)}
    return Column(field, (_pack_text(values) if is_text else {"values": values}) | listed)


def _fitting(blocks: list[Block], dtype: np.dtype) -> list[Block]:
    """In that type, and without the frames whose values it would change."""
    kept = []
    while blocks:
        key, frames, part = blocks.pop()
        try:
            kept.append(Block(key, frames, cast(part, dtype)))
        except ValueError:
            halves = [slice(len(frames) // 2), slice(len(frames) // 2, None)]
            blocks += [Block(key, frames[half], part[half]) for half in halves if len(frames) > 1]
    return kept


def _infer_dtype(blocks: list[Block]) -> np.dtype:
    widest = np.result_type(np.bool_, *{block.values.dtype for block in blocks})
    if widest.kind != "f":
        return widest
    if not any(needs_float64(block.values) for block in blocks):
        return np.dtype(np.float32)
    return np.dtype(np.int64) if _are_large_integers(blocks) else widest


def _are_large_integers(blocks: list[Block]) -> bool:
    """Too large for float64, and no sentinels, which are few values in a minority of frames."""
    counts, large = Counter[str](), list[np.ndarray]()
    for _, frames, values in blocks:
        large.append(values[is_large := is_coarse(values)].astype(np.float64))
        counts[values.dtype.kind] += int(is_large.reshape(len(frames), -1).any(1).sum())
    are_common = counts["i"] >= sum(len(block.frames) for block in blocks) / 2
    return not counts["f"] and (are_common or len(np.unique(np.concatenate(large))) > 2)


def _pack_text(values: np.ndarray) -> Arrays:
    encoded = [text.encode("utf-8", "surrogatepass") for text in values.flat]
    edges = Spans(np.fromiter(map(len, encoded), np.int64, len(encoded))).edges
    return {"utf8": np.frombuffer(b"".join(encoded), np.uint8), "edges": edges}
