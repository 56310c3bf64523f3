"""What a job knows of the cache: the rows that it reads, and which of them are ready."""

from typing import NamedTuple

import numpy as np

from dataloader.runtime.cache.plan import FILLING, SOUND, Admission, RowPlan, WholePlan
from dataloader.runtime.cache.shelf import Shelf
from dataloader.runtime.tasks import Fill
from dataloader.runtime.workspace import Lookup


class Claim(NamedTuple):
    """One step's hold on the rows of one shelf."""

    shelf: Shelf
    plan: RowPlan | WholePlan
    admission: Admission
    frames: np.ndarray
    edges: np.ndarray  # where each item's reads begin
    decodes: int  # files per row
    fresh: np.ndarray  # the frames that are read for the first time since they got a row

    def is_ready(self) -> bool:
        return not (self.plan.states[self.admission.pinned] == FILLING).any()

    def has_all(self) -> bool:
        return bool((self._sound_rows(slice(None)) >= 0).all())

    def _sound_rows(self, reads: slice) -> np.ndarray:
        rows = self.admission.rows[reads]
        return np.where((rows >= 0) & (self.plan.states[rows] == SOUND), rows, -1)

    def lookup(self, items: slice) -> Lookup:
        reads = slice(self.edges[items.start], self.edges[items.stop])
        return Lookup(self.shelf, self.frames[reads], self._sound_rows(reads))

    def hits(self, items: list[int]) -> np.ndarray:
        """The files spared between each two of `items`. The read that fills a row is no hit."""
        is_hit = self._sound_rows(slice(None)) >= 0
        if self.fresh.size:
            frames, firsts = np.unique(self.frames, return_index=True)
            is_hit[firsts[frames.searchsorted(self.fresh)]] = False
        before = np.concatenate([[0], is_hit.cumsum()])
        return np.diff(before[self.edges[items]]) * self.decodes

    @property
    def fill(self) -> Fill:
        return Fill(self.shelf, self.admission.new_frames, self.admission.new_rows)

    def release(self) -> None:
        self.plan.release(self.admission.pinned)
