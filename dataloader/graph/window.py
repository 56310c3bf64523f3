"""Window: frames at fixed offsets from an anchor, within one run of consecutive frames."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from containers import Container, Field, keys
from containers.index_map import Spans
from containers.schema import TEXT, Arrays
from dataloader.graph.node import Located, Node, Request
from dataloader.graph.reader import Reader
from dataloader.graph.trees import arrays_of

INFO = "window_info"
Offsets = tuple[int, ...]


class Window(Node):
    """`offsets` is a size, or maps patterns to offsets. A short run gives one padded window."""

    def __init__(
        self,
        child: Node,
        offsets: int | Mapping[str, Offsets],
        pad: str | None,
        short: str,
        close_gaps: bool,
    ) -> None:
        super().__init__(child)
        self.offsets, self.pad, self.short, self.close_gaps = offsets, pad, short, close_gaps
        listed = [range(offsets)] if isinstance(offsets, int) else offsets.values()
        self.union = tuple(sorted({0}.union(*listed)))
        self.lengths = child.run_lengths(close_gaps)
        whole = self.lengths - (self.union[-1] - self.union[0])
        if pad is None:
            counts = np.where(whole > 0, whole, np.minimum(self.lengths, short == "pad"))
        else:
            counts = np.where(whole > 0, self.lengths, self.lengths * (short == "pad"))
        self.runs, self.windows = Spans(self.lengths), Spans(counts)
        self.length = self.windows.total
        if child.schema is not None:
            self._plan(child.schema)

    def _plan(self, frame: dict[str, Field]) -> None:
        """Group the keys by their offsets, so that each reads only the frames it needs."""
        if taken := keys.matching(INFO, frame):
            raise ValueError(f"the key {taken[0]!r} clashes with the loader's own; exclude= it")
        by_key = self._offsets_by_key(frame)
        self.groups: dict[Offsets, tuple[str, ...]] = {}
        for key, offsets in by_key.items():
            self.groups[offsets] = (*self.groups.get(offsets, ()), key)
        self.schema = {k: Field((len(by_key[k]), *f.shape), f.dtype) for k, f in frame.items()}
        self.schema |= {f"{INFO}/{name}": Field((), np.int64) for name in ("sequence", "frame")}
        self.schema |= {self._mask_key(k): Field([len(o)], bool) for k, o in by_key.items()}

    def _offsets_by_key(self, chains: Collection[str]) -> dict[str, Offsets]:
        if isinstance(self.offsets, int):
            return dict.fromkeys(chains, self.union)
        chosen = keys.assign(self.offsets, chains, "offsets")
        return {chain: chosen.get(chain, (0,)) for chain in chains}

    def _mask_key(self, key: str) -> str:
        return f"{INFO}/is_pad" if isinstance(self.offsets, int) else f"{INFO}/is_pad/{key}"

    def label(self) -> str:
        if isinstance(self.offsets, int):
            shape = str(self.offsets)
        else:
            shape = f"offsets={ {key: list(self.offsets[key]) for key in sorted(self.offsets)} }"
        options = f", pad={self.pad!r}" * bool(self.pad) + ", short='drop'" * (self.short == "drop")
        return f"window({shape}{options}{', close_gaps=True' * self.close_gaps})"

    def _frames(self, request: Request, offsets: Offsets) -> tuple[np.ndarray, np.ndarray]:
        """`[windows, offsets]` positions in the child, held inside the run; and which were not."""
        run, anchor = self.windows.locate(request.positions)
        last = self.lengths[run] - 1
        if self.pad is None:
            anchor = np.minimum(anchor - self.union[0], last)
        wanted = anchor[:, None] + offsets
        inside = np.minimum(np.maximum(wanted, 0), last[:, None])
        return self.runs.edges[run][:, None] + inside, inside != wanted

    def _part(
        self, request: Request, offsets: Offsets, group: tuple[str, ...] | None
    ) -> tuple[Request, np.ndarray]:
        positions, is_pad = self._frames(request, offsets)
        return request.expand(positions.ravel(), len(offsets), group), is_pad

    def locate(self, request: Request) -> Located:
        if self.schema is None:
            return [(self.child, self._part(request, self.union, None)[0])]
        parts = [self._part(request, offsets, group) for offsets, group in self.groups.items()]
        return [(self.child, p[~pad.ravel()] if self.pad == "zero" else p) for p, pad in parts]

    def _anchors(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        return self.child.origin(self._frames(request, (0,))[0].ravel())

    def fill(self, request: Request, out: Arrays, reader: Reader) -> None:
        assert self.schema is not None
        for offsets, group in self.groups.items():
            part, is_pad = self._part(request, offsets, group)
            part = part.into((request.rows[:, None] * len(offsets) + range(len(offsets))).ravel())
            by_frame = {key: _merge_first_axes(out[key]) for key in group}
            if self.pad == "zero":
                for key, array in by_frame.items():
                    array[part.rows[is_pad.ravel()]] = "" if self.schema[key].dtype == TEXT else 0
                part = part[~is_pad.ravel()]
            if len(part):
                reader.fill(self.child, part, by_frame)
            for mask_key in {self._mask_key(key) for key in group}:
                out[mask_key][request.rows] = is_pad
        sequence, frame = self._anchors(request)
        out[f"{INFO}/sequence"][request.rows], out[f"{INFO}/frame"][request.rows] = sequence, frame

    def items(self, request: Request, reader: Reader) -> list[Any]:
        part, is_pad = self._part(request, self.union, None)
        distinct, inverse = part.distinct()
        frames = reader.items(self.child, distinct)
        windows = []
        for at, (sequence, frame) in enumerate(zip(*self._anchors(request), strict=True)):
            own = slice(at * len(self.union), (at + 1) * len(self.union))
            window = reader.stack(self.child, part[own], [frames[i] for i in inverse[own]])
            if self.pad == "zero":
                _zero(window, is_pad[at])
            if isinstance(window, Container):
                window = self._pick_offsets(window, is_pad[at])
                window[f"{INFO}/sequence"], window[f"{INFO}/frame"] = sequence, frame
            elif not isinstance(self.offsets, int):
                raise TypeError("offsets needs items that are mappings; use a window size")
            windows.append(window)
        return windows

    def _pick_offsets(self, window: Container, is_pad: np.ndarray) -> Container:
        if isinstance(self.offsets, int):
            return window.merge({self._mask_key(""): is_pad})
        for key, offsets in self._offsets_by_key(window.flatten()).items():
            columns = np.searchsorted(self.union, offsets)
            window[key], window[self._mask_key(key)] = window[key][columns], is_pad[columns]
        return window

    def row_counts(self) -> int | None:
        return self.offsets if isinstance(self.offsets, int) else None

    def describe(self, request: Request) -> str:
        return self.child.describe(self._part(request, self.union, None)[0])


def _merge_first_axes(array: np.ndarray) -> np.ndarray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _zero(window: Any, is_pad: np.ndarray) -> None:
    for leaf in arrays_of(window).values():
        leaf[is_pad] = np.zeros((), leaf.dtype)
