import itertools
import math
import os
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from containers import Field, open_store
from containers.errors import DataError
from containers.formats import recent
from containers.store import FormatStore, GroupSize
from dataloader import Dataset, Mixture, SeqDataLoader
from dataloader.runtime.cache.read_ahead import Groups, ReadAhead
from tests.support import exact

ROW = 8 * 8 * 4 + 160  # a frame, and the parent's record of it


class Grouped(FormatStore):
    """Notes in `log` each process's frames, in the order of their decoding."""

    likes_order = True

    def __init__(self, lengths, group, log=os.devnull, damaged=(), first=0):
        self.lengths, self.schema = np.array(lengths), {"n": Field([8, 8], np.int32)}
        self.group, self.log, self.damaged, self.first = group, log, damaged, first

    def read_into(self, frames, out):
        if np.isin(frames, self.damaged).any():
            raise DataError("it is damaged")
        out["n"][...] = self.first + frames[:, None, None]
        with open(self.log, "a") as file:
            file.write("".join(f"{os.getpid()} {frame}\n" for frame in frames))

    def decodes(self, keys):
        return 1

    def group_size(self, keys):
        return GroupSize(1 << 20, self.group)

    def groups(self, frames, keys):
        return frames // self.group

    def decoded(self):
        """With those passed on the way, by decoders that keep nothing; and those asked for."""
        places, total, lines = defaultdict(int), 0, self.log.read_text().splitlines()
        for process, frame in (map(int, line.split()) for line in lines):
            start = frame - frame % self.group
            total += frame + 1 - (places[process] if start <= places[process] <= frame else start)
            places[process] = frame + 1
        return total, len(lines)


def test_frames_in_order_are_decoded_by_one_of_the_workers(tmp_path):
    store = Grouped([3000] * 2, 100, tmp_path / "log")
    with SeqDataLoader(store, 10, shuffle=False, num_workers=3, cache_size=800 * ROW) as loader:
        assert np.concatenate([b.n[:, 0, 0, 0] for b in loader]).tolist() == list(range(6000))
    passed, asked = store.decoded()
    assert passed < 1.05 * asked < 1.05 * 6800


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"shuffle_buffer_size": 512, "shuffle_whole_runs": True, "window_size": 8}, 2.5),
        ({"shuffle_buffer_size": 512}, 2.5),
        ({}, 16),
        ({"cache_size": "10MB"}, 5),
    ],
)
def test_a_shuffled_frame_does_not_cost_half_a_group(options, most, workers, tmp_path):
    """While its sight grows, a loop passes each group a few times."""
    store = Grouped([1000] * 8, 100, tmp_path / "log")
    options = {"cache_size": 1000 * ROW, "num_workers": workers} | options
    with SeqDataLoader(store, 16, **options) as loader:
        windows = sum(batch.batch_size for batch in loader)
    assert store.decoded()[0] < most * windows


def test_the_first_read_of_a_frame_that_was_read_ahead_is_no_hit(workers):
    with SeqDataLoader(Grouped([200, 100], 50), 4, 3, num_workers=workers) as loader:
        reads = 3 * sum(batch.batch_size for batch in loader)
        assert loader.stats()["cache_hits"] == reads - 300


def test_the_first_batch_waits_for_its_own_frames_alone(tmp_path):
    store = Grouped([1000], 100, tmp_path / "log")
    with SeqDataLoader(store, 4, num_workers=0) as loader:
        next(iter(loader))
    assert store.decoded()[1] == 4


def test_a_short_loop_reads_little_ahead(tmp_path):
    store = Grouped([1000] * 8, 100, tmp_path / "log")
    with SeqDataLoader(store, 8, num_workers=0) as loader:
        assert len(list(itertools.islice(loader, 5))) == 5
    assert store.decoded()[1] < 3 * 40


def test_a_full_cache_leaves_room_for_more_short_jobs():
    options = {"num_workers": 2, "transform": lambda window, rng: window}
    with SeqDataLoader(Grouped([4000], 50), 8, **options) as loader:
        assert len([*loader, *loader]) == 1000
        assert loader._pipeline._pace._seconds[Groups] == 0


def test_a_decoder_keeps_frames_that_are_read_ahead_only_beside_a_small_cache(tmp_path):
    videos = pytest.importorskip("tests.containers.formats.videos")
    videos.write_video(tmp_path / "a.mp4", 400, options={"x264-params": "keyint=50:scenecut=0"})
    recent.forget_all()
    with SeqDataLoader(tmp_path, 4, shuffle=False, num_workers=0) as loader:
        assert [n for b in loader for n in videos.numbers(b.video[:, 0])] == list(range(400))
        assert len(recent._CHUNKS._entries) == 4  # of the first batch
        size = 300 * math.prod(open_store(tmp_path).schema["video"].shape)
    with SeqDataLoader(tmp_path, 4, shuffle=False, num_workers=0, cache_size=size) as loader:
        assert len(list(loader)) == 100 and len(recent._CHUNKS._entries) > 300


def test_later_groups_are_begun_before_a_batch_misses_them(monkeypatch):
    """So that workers decode side by side what is read in order."""
    leads, admit = [], ReadAhead.admit

    def spy(self, start, stop, *others):
        for groups in admit(self, start, stop, *others):
            leads.append(groups.fill.frames.min() - self._uses.frames[stop - 1])
            yield groups

    monkeypatch.setattr(ReadAhead, "admit", spy)
    with SeqDataLoader(Grouped([2000], 100), 10, shuffle=False, num_workers=2) as loader:
        assert len(list(loader)) == 200
    assert max(leads) > 100


@given(
    rows=st.integers(32, 260),
    window=st.integers(1, 4),
    order=st.sampled_from([{}, {"shuffle": False}, {"rank": 1, "world_size": 3}]),
    damaged=st.lists(st.integers(0, 119), max_size=3),
    turns=st.lists(st.sampled_from([0, 0, 0, 1, 1, None]), min_size=10, max_size=40),
)
def test_batches_are_those_without_a_cache(rows, window, order, damaged, turns):
    def taken(cache_size):
        sources = [Grouped([50, 3, 67], 8, damaged=damaged), Grouped([120], 9, first=1000)]
        source = Mixture(sources) if order.get("shuffle", True) else sources[0]
        options = {"num_workers": 0, "cache_size": cache_size, **order}
        with SeqDataLoader(source, 5, window, **options) as loader:
            iterators, found = [iter(loader), iter(loader)], []
            for turn in turns:
                if turn is None:
                    iterators[0] = iter(loader)
                    continue
                try:
                    found += exact(itertools.islice(iterators[turn], 1))
                except DataError as error:
                    found.append(str(error))
            return found

    assert taken(rows * ROW) == taken(0)


def test_what_a_function_made_of_several_stores_is_read_ahead(workers, tmp_path):
    stores = [Grouped([400], 50, tmp_path / f"{n}", first=400 * n) for n in range(2)]
    frames = Dataset.from_store(stores[0]).concat(Dataset.from_store(stores[1]))[::2]
    graph = frames.map(lambda frame: {"n": frame.n[0, 0]}).cache().shuffle(0).batch(2)
    with graph.prefetch(workers) as loader:
        assert Counter(np.concatenate([b.n for b in loader])) == Counter(range(0, 800, 2))
    assert sum(store.decoded()[0] for store in stores) < 5 * 800


def test_a_video_is_read_ahead_by_its_key_frames(tmp_path, workers):
    videos = pytest.importorskip("tests.containers.formats.videos")
    for name, count in {"a": 120, "b": 50}.items():
        settings = {"x264-params": "keyint=40:scenecut=0"}
        videos.write_video(tmp_path / f"{name}.mp4", count, options=settings)
    groups = open_store(tmp_path).groups(np.arange(170), ["video"])
    assert np.unique(groups, return_counts=True)[1].tolist() == [40, 40, 40, 40, 10]
    shorter = open_store(tmp_path, lengths=45).groups(np.arange(90), ["video"])
    assert np.unique(shorter, return_counts=True)[1].tolist() == [40, 5, 40, 5]
    frames = Dataset.from_store(open_store(tmp_path)).cache().window(2)
    with frames.shuffle(0).batch(4).prefetch(workers) as loader:
        for batch in loader:
            assert videos.numbers(batch.video[:, 0]) == batch.window_info.frame.tolist()
        assert loader._pipeline.cache._unread
