"""Window: frames at fixed offsets from an anchor, within one run of consecutive frames."""

from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from containers import Container, Field, keys
from containers.index_map import Spans
from containers.keys import INFO, PRESENT
from containers.schema import Arrays, cast, is_consecutive, scatter
from dataloader.graph.node import Located, Node, Request
from dataloader.graph.reader import Reader
from dataloader.graph.sampling import Fill, Offsets, Sampling
from dataloader.graph.trees import arrays_of, map_leaves, rows_of

_LONG_VECTOR = 256  # values; not bytes, or the order would depend on a format's dtypes


class _Anchors(NamedTuple):
    places: np.ndarray  # within their runs
    starts: np.ndarray  # of those runs, in the child
    lasts: np.ndarray  # the last place in each


class Window(Node):
    def __init__(self, child: Node, sampling: Sampling) -> None:
        super().__init__(child)
        self.sampling, self.union = sampling, sampling.union
        self.is_by_key = isinstance(sampling.offsets, Mapping)
        self.lengths = child.run_lengths(sampling.close_gaps)
        self.firsts, counts = sampling.anchors(self.lengths)
        self.runs, self.windows = Spans(self.lengths), Spans(counts)
        self.length = self.windows.total
        self._twins: dict[tuple[Any, ...], Window] = {}
        if child.schema is not None:
            self._plan(child.schema)

    def _plan(self, frame: dict[str, Field]) -> None:
        """Group the keys by the frames that they need, so that each reads only those."""
        for taken in (key for key in keys.matching(INFO, frame) if not key.startswith(PRESENT)):
            raise ValueError(f"the key {taken!r} clashes with the loader's own; exclude= it")
        self.groups: dict[tuple[Offsets, bool], tuple[str, ...]] = {}
        self.fillers, self.schema, masks = dict[str, Any](), {}, {}
        for key, (offsets, fill) in self.sampling.by_key(frame).items():
            name = offsets, fill != "edge"
            self.groups[name] = (*self.groups.get(name, ()), key)
            self.schema[key] = Field((len(offsets), *frame[key].shape), frame[key].dtype)
            self.fillers[key] = _filler(key, fill, frame[key].dtype)
            masks[self._mask_key(key)] = Field([len(offsets)], bool)
        self.schema |= {f"{INFO}/{name}": Field((), np.int64) for name in ("sequence", "frame")}
        self.schema |= masks

    @property
    def bulky_span(self) -> int:
        """The frames from first to last, of the keys that fill a cache. Actions often reach far.

        A picture counts however small, or resizing it would change the order.
        """
        frame = self.child.schema or {}
        bulky = [
            offsets
            for (offsets, _), group in (self.groups.items() if frame else ())
            for key in group
            if len(shape := frame[key].shape) > 1 or sum(shape) >= _LONG_VECTOR
        ]
        return max(max(offsets) - min(offsets) + 1 for offsets in bulky or [self.union])

    def _mask_key(self, key: str) -> str:
        return f"{INFO}/is_pad" + f"/{key.removeprefix(PRESENT)}" * self.is_by_key

    def label(self) -> str:
        return f"window({self.sampling})"

    def _anchors(self, request: Request) -> _Anchors:
        run, number = self.windows.locate(request.positions)
        places = self.firsts[run] + number * self.sampling.stride
        return _Anchors(places, self.runs.edges[run], self.lengths[run] - 1)

    def _frames(self, anchors: _Anchors, offsets: Offsets) -> tuple[np.ndarray, np.ndarray]:
        """`[windows, offsets]` positions in the child, held inside the run; and which were not."""
        places, starts, lasts = anchors
        frames = (starts + places)[:, None] + np.array(offsets)
        is_pad = np.zeros(frames.shape, bool)
        # Few windows reach past their run, so only those are looked at frame by frame.
        if (cut := np.flatnonzero((places < -min(offsets)) | (places > lasts - max(offsets)))).size:
            inside = frames[cut].clip(starts[cut, None], (starts + lasts)[cut, None])
            is_pad[cut], frames[cut] = inside != frames[cut], inside
        return frames, is_pad

    def _part(
        self, request: Request, anchors: _Anchors, offsets: Offsets, group: tuple[str, ...] | None
    ) -> tuple[Request, np.ndarray]:
        positions, is_pad = self._frames(anchors, offsets)
        return request.expand(positions.ravel(), len(offsets), group), is_pad

    def locate(self, request: Request) -> Located:
        anchors = self._anchors(request)
        if self.schema is None:
            return [(self.child, self._part(request, anchors, self.union, None)[0])]
        located: Located = []
        for (offsets, has_fillers), group in self.groups.items():
            part, is_pad = self._part(request, anchors, offsets, group)
            located.append((self.child, part[~is_pad.ravel()] if has_fillers else part))
        return located

    def _origins(self, anchors: _Anchors) -> tuple[np.ndarray, np.ndarray]:
        return self.child.origin(self._frames(anchors, (0,))[0].ravel())

    def fill(self, request: Request, out: Arrays, reader: Reader) -> None:
        anchors = self._anchors(request)
        for (offsets, has_fillers), group in self.groups.items():
            frames, is_pad = self._frames(anchors, offsets)
            cells = _cells(request.rows, len(offsets))
            part = Request(frames.ravel(), self._epochs(request, len(offsets)), cells, group)
            by_frame = {key: _merge_first_axes(out[key]) for key in group}
            if has_fillers:
                for key, array in by_frame.items():
                    array[part.rows[is_pad.ravel()]] = self.fillers[key]
                part = part[~is_pad.ravel()]
            if len(part):
                reader.fill(self.child, part, by_frame)
            for mask_key in {self._mask_key(key) for key in group}:
                scatter(is_pad, out[mask_key], request.rows)
        sequence, frame = self._origins(anchors)
        out[f"{INFO}/sequence"][request.rows], out[f"{INFO}/frame"][request.rows] = sequence, frame

    def _epochs(self, request: Request, width: int) -> np.ndarray:
        if self.child.varies:
            return request.epochs.repeat(width)
        return np.broadcast_to(np.int64(0), len(request) * width)

    def _by_columns(self, request: Request, reader: Reader) -> tuple["Window", np.ndarray] | None:
        """After a function: a twin with a schema, and which windows it can fill from a cache."""
        [(_, part)] = self.locate(request)
        if not (found := reader.in_columns(self.child, part)) or not found.fits_container:
            return None
        is_held = np.min(found.is_held.reshape(len(request), -1), axis=1)
        if not is_held.any():
            return None
        if found.form not in self._twins:
            try:
                (twin := copy(self))._plan(found.fields)
            except ValueError:  # the long way copes with it, or explains it
                return None
            self._twins[found.form] = twin
        return self._twins[found.form], is_held

    def write(
        self, request: Request, fields: dict[str, Field], out: Arrays, reader: Reader
    ) -> None:
        if (found := self._by_columns(request, reader)) and found[0].schema == fields:
            twin, is_held = found
            twin.fill(request[is_held], out, reader)
            request = request[~is_held]
        if len(request):
            reader.write_items(self, request, self._stacked(request, reader), fields, out)

    def items(self, request: Request, reader: Reader) -> list[Any]:
        if not (found := self._by_columns(request, reader)):
            return self._stacked(request, reader)
        twin, is_held = found
        assert twin.schema is not None
        held = iter(rows_of(reader.table(twin, request[is_held]), twin.schema, is_held.sum()))
        others = iter(self._stacked(request[~is_held], reader) if not is_held.all() else ())
        return [next(held if each else others) for each in is_held.tolist()]

    def _stacked(self, request: Request, reader: Reader) -> list[Any]:
        anchors = self._anchors(request)
        part, is_pad = self._part(request, anchors, self.union, None)
        distinct, inverse = part.distinct()
        frames = reader.items(self.child, distinct)
        windows = []
        for at, (sequence, frame) in enumerate(zip(*self._origins(anchors), strict=True)):
            own = slice(at * len(self.union), (at + 1) * len(self.union))
            window = reader.stack(self.child, part[own], [frames[i] for i in inverse[own]])
            if self.is_by_key and not isinstance(window, Container):
                raise TypeError("offsets needs items that are mappings; use a window size")
            window, masks = self._pick_offsets(window, is_pad[at])
            if isinstance(window, Container):
                window = window.merge({f"{INFO}/sequence": sequence, f"{INFO}/frame": frame}, masks)
            windows.append(window)
        return windows

    def _pick_offsets(self, window: Any, is_pad: np.ndarray) -> tuple[Any, Arrays]:
        """From the frames of all offsets, those of each leaf; and the masks."""
        plan, masks = self.sampling.by_key(arrays_of(window)), {}

        def pick(key: str, leaf: np.ndarray) -> np.ndarray:
            offsets, fill = plan[key]
            columns = np.searchsorted(self.union, offsets)
            leaf = leaf if offsets == self.union else leaf[columns]
            masks[self._mask_key(key)] = mask = is_pad[columns]
            if fill != "edge":
                leaf[mask] = _filler(key, fill, leaf.dtype)
            # Text is as wide as what is left of it, as when it comes from columns.
            return leaf.astype(object).astype(str) if leaf.dtype.kind == "U" else leaf

        return map_leaves(pick, window), masks

    def row_counts(self) -> int | None:
        return None if self.is_by_key else len(self.sampling.offsets)

    def describe(self, request: Request) -> str:
        return self.child.describe(self._part(request, self._anchors(request), self.union, None)[0])


def _cells(rows: np.ndarray, width: int) -> np.ndarray:
    """Where the frames of these rows lie, once a leaf's first two axes are merged."""
    if is_consecutive(rows):
        return np.arange(rows[0] * width, (rows[-1] + 1) * width)
    return (rows[:, None] * width + np.arange(width)).ravel()


def _merge_first_axes(array: np.ndarray) -> np.ndarray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _filler(key: str, fill: Fill, dtype: np.dtype) -> Any:
    if fill in ("edge", 0):
        return np.zeros((), dtype).item()
    try:
        if dtype.kind not in "biufc":
            raise ValueError("it holds no numbers")
        return cast(np.array([fill]), dtype)[0]
    except ValueError as error:
        raise ValueError(f"fill: {key!r} cannot be padded with {fill}: {error}") from None
