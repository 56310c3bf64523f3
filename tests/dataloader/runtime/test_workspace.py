import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from containers import Field
from dataloader import SeqDataLoader
from dataloader.runtime.workspace import Lookup
from tests.support import exact

MIB = 1 << 20


class Large:
    """Every byte of a frame is its number."""

    def __init__(self, cameras=1, size=MIB, damaged=None):
        self.lengths, self.damaged = [12, 15], damaged
        self.schema = {f"camera{n}": Field([size], np.uint8) for n in range(cameras)}

    def read(self, frames, keys=None, out=None):
        if self.damaged in frames.tolist():
            raise ValueError("damaged")
        for array in out.values():
            array[...] = frames[:, None]
        return out


def summarise(window, rng):
    ends = window.camera0[:, [0, -1]]
    window.camera0[...] = 255  # which must harm neither the cache nor a neighbour
    return {"ends": ends, "draw": rng.random(), "together": len(window.camera0.base)}


def epoch(store, window_size=4, **options):
    """The batches, and the most windows read at once. The very first is always read alone."""
    options = {"num_workers": 0, "cache_size": "256MiB", "pad": "edge"} | options
    with SeqDataLoader(store, 18, window_size, transform=summarise, **options) as loader:
        batches = list(loader)
    together = max(batch.pop("together").max() for batch in batches)
    return exact(batches), together


@pytest.mark.parametrize(
    ("cameras", "window_size", "together"), [(1, 1, 17), (1, 4, 7), (3, 4, 5), (1, 33, 1)]
)
def test_large_cached_windows_are_gathered_a_few_at_a_time(cameras, window_size, together):
    assert epoch(Large(cameras), window_size)[1] == together


@pytest.mark.parametrize("options", [{}, {"pad": "zero"}, {"shuffle": False}, {"num_workers": 1}])
def test_gathering_in_parts_changes_no_batch(options):
    (whole, many), (parts, few) = epoch(Large(), cache_size=0, **options), epoch(Large(), **options)
    assert few < many
    assert parts == whole


@pytest.mark.parametrize("cache_size", [0, "4MiB"])
def test_windows_that_must_be_decoded_are_read_together(cache_size):
    assert epoch(Large(), shuffle=False, cache_size=cache_size)[1] == 17


@pytest.mark.filterwarnings("ignore:substituting")
def test_a_damaged_frame_in_a_later_part_is_named_or_replaced_as_without_a_cache():
    store, options = Large(size=2 * MIB, damaged=11), {"shuffle": False, "pad": None}
    with pytest.raises(ValueError, match="sequence 0, frame 11"):
        epoch(store, **options)
    parts, few = epoch(store, on_error="skip", **options)
    assert few == 3
    assert parts == epoch(store, on_error="skip", cache_size=0, **options)[0]


@given(st.lists(st.integers(0, 9)), st.lists(st.integers(0, 9)), st.permutations(range(-1, 9)))
def test_a_lookup_gives_each_frames_row_or_none(expected, asked, row_of):
    lookup = Lookup(None, np.array(expected, int), np.array(row_of)[expected])
    rows = lookup.rows_of(np.array(asked, int))
    assert rows.tolist() == [row_of[frame] if frame in expected else -1 for frame in asked]
