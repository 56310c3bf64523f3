import os
import weakref
from collections import Counter
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from containers import Field
from dataloader import Dataset, Mixture, SeqDataLoader
from dataloader.runtime.cache.plan import SOUND, RowPlan, Uses
from dataloader.runtime.dispatch import Dispatcher
from dataloader.runtime.pool import WorkerPool
from dataloader.runtime.schedule import BatchSchedule
from tests.support import CodedStore

ROW = 16 * 16 + 160  # a frame, and the parent's record of it


class Numbered:
    def __init__(self, sequences):
        self.lengths, self.schema = [128] * sequences, {"n": Field([8, 8], np.int32)}

    def read(self, frames, keys=None, out=None):
        out["n"][...] = frames[:, None, None]
        return out


def run(loader):
    """One checked epoch. Gives decodes per window."""
    before, windows = loader.stats()["frames_decoded"], 0
    for batch in loader:
        first = batch.window_info.sequence * 128 + batch.window_info.frame
        assert (batch.n[:, :, -1, -1] == first[:, None] + np.arange(batch.n.shape[1])).all()
        windows += batch.batch_size
    return (loader.stats()["frames_decoded"] - before) / windows


@given(
    st.lists(st.lists(st.integers(0, 12), max_size=6), max_size=25),
    st.integers(1, 8),
    st.integers(0, 3),
)
def test_a_pinned_row_always_holds_its_frame(steps, row_count, in_flight):
    uses = Uses(np.array([frame for step in steps for frame in step], np.int64))
    plan, contents, pinned, start = RowPlan(row_count), np.full(row_count, -1), [], 0
    for step in steps:
        admission = plan.admit(uses, start, start + len(step))
        start += len(step)
        contents[admission.new_rows], plan.states[admission.new_rows] = admission.new_frames, SOUND
        pinned.append((np.array(step), admission))
        for frames, held in pinned:
            assert (contents[held.rows] == frames)[held.rows >= 0].all()
        if len(pinned) > in_flight:
            plan.release(pinned.pop(0)[1].pinned)


def test_data_that_fits_is_decoded_once(data, workers):
    with SeqDataLoader(data, 4, 3, num_workers=workers) as loader:
        reads = 2 * 3 * sum(batch.batch_size for _ in range(3) for batch in loader)
        stats = loader.stats()
    assert (stats["frames_decoded"], stats["cache_hits"]) == (2 * 30, reads - 2 * 30)


@pytest.mark.parametrize(("share", "served"), [(0.02, 0.16), (0.11, 0.39), (0.3, 0.63)])
def test_planning_serves_far_more_than_the_caches_share(share, served):
    size = int(share * 64 * 128 * ROW)
    with SeqDataLoader(Numbered(64), 8, 8, cache_size=size, num_workers=0) as loader:
        run(loader)
        assert 1 - run(loader) / 8 > served
        assert 0.5 * size < loader.stats()["cache_bytes"] <= size


def test_the_first_batch_takes_few_rows_under_the_uniform_shuffle():
    with SeqDataLoader(Numbered(64), 8, 8, cache_size=400 * ROW, num_workers=0) as loader:
        next(iter(loader))
        assert loader.stats()["cache_bytes"] < 20 * ROW
        next(iter(loader))
        assert loader.stats()["cache_bytes"] > 30 * ROW


def test_a_first_batch_for_a_transform_is_filled_as_its_first_window_is_made_alone():
    options = {"transform": lambda window, rng: window, "cache_size": 400 * ROW, "num_workers": 0}
    with SeqDataLoader(Numbered(64), 8, 8, **options) as loader:
        next(iter(loader))
        assert loader.stats()["cache_bytes"] > 30 * ROW


def test_all_workers_decode_a_first_batch_of_one_long_window():
    class Signed(Numbered):
        def read(self, frames, keys=None, out=None):
            out["n"][...] = os.getpid()
            return out

    with SeqDataLoader(Signed(256), 1, 64, cache_size=300 * ROW, num_workers=2) as loader:
        _, shares = np.unique(next(iter(loader)).n[..., 0, 0], return_counts=True)
    assert shares.tolist() == [32, 32]


@pytest.mark.parametrize("size", [None, 5000])
def test_the_item_that_sizes_the_rows_is_kept(size):
    made = []
    items = Dataset.from_indexable(range(100)).map(lambda n: made.append(n) or [n]).cache(size)
    with items.batch(4).prefetch(0) as loader:
        next(iter(loader))
    assert made == [0, 1, 2, 3]


def test_the_plan_looks_across_the_end_of_an_epoch(workers):
    with SeqDataLoader(Numbered(16), 16, cache_size=1024 * ROW, num_workers=workers) as loader:
        assert run(loader) == 1
        assert run(loader) < 0.56


def test_loops_that_were_broken_off_give_their_rows_back():
    options = {"shuffle_buffer_size": 512, "cache_size": 1000 * ROW, "num_workers": 2}
    with SeqDataLoader(Numbered(32), 16, 8, **options) as loader:
        for _ in range(20):
            next(iter(loader))
        assert run(loader) < 2


def test_looking_ahead_works_out_each_step_once_and_lets_go_of_past_ones(monkeypatch, workers):
    made, work_out = [], BatchSchedule._step

    def noting(schedule, start):
        step = work_out(schedule, start)
        made.append((start, weakref.ref(step.request.positions)))
        return step

    monkeypatch.setattr(BatchSchedule, "_step", noting)
    with SeqDataLoader(Numbered(16), 4, cache_size=64 * ROW, num_workers=workers) as loader:
        run(loader)
        assert len(made) > len(loader)
        assert len(made) == len({start for start, _ in made})
        assert all(positions() is None for _, positions in made[: len(loader) // 2])


def test_windows_in_order_need_only_a_few_rows():
    with SeqDataLoader(
        Numbered(4), 4, 8, shuffle=False, cache_size=24 * ROW, num_workers=0
    ) as loader:
        assert run(loader) == 128 / 121


@pytest.mark.parametrize("whole_runs", [False, True])
@pytest.mark.parametrize("world_size", [1, 2, 4, 8])
@pytest.mark.filterwarnings("ignore:.*takes several from each run")
def test_the_pooled_shuffle_decodes_a_frame_about_once_on_every_rank(world_size, whole_runs):
    options = {
        "shuffle_whole_runs": whole_runs,
        "shuffle_buffer_size": 1024,
        "cache_size": 2000 * ROW // world_size,
        "num_workers": 0,
    }
    for rank in range(world_size):
        with SeqDataLoader(
            Numbered(64), 32, 8, rank=rank, world_size=world_size, **options
        ) as loader:
            assert run(loader) <= 1.3


@pytest.mark.parametrize("world_size", [2, 8])
def test_a_pooled_mixture_decodes_a_frame_about_once(world_size):
    mixture = Mixture([Numbered(65), Numbered(99), Numbered(33)], probabilities=[2, 3, 1])
    options = {"shuffle_buffer_size": 3072, "cache_size": 6000 * ROW // world_size}
    with SeqDataLoader(
        mixture, 32, 8, rank=1, world_size=world_size, num_workers=0, **options
    ) as loader:
        assert run(loader) <= 1.3


@pytest.mark.parametrize("world_size", [16, 64])
def test_a_mixture_of_large_pools_decodes_a_frame_about_once_on_many_ranks(world_size):
    mixture = Mixture([Numbered(195), Numbered(297), Numbered(99)], probabilities=[2, 3, 1])
    options = {"shuffle_buffer_size": 6144, "cache_size": 2 * 6144 * ROW // world_size}
    with SeqDataLoader(
        mixture, 8, 8, rank=5, world_size=world_size, num_workers=0, **options
    ) as loader:
        assert run(loader) <= 1.3


def test_the_rare_sources_of_a_mixture_get_the_cache_that_their_pools_need():
    mixture = Mixture([Numbered(40)] * 5, probabilities=[16, 1, 1, 1, 1], length=12000)
    options = {"shuffle_buffer_size": 640, "cache_size": 3900 * ROW}  # five pools of 512
    with SeqDataLoader(mixture, 32, 8, num_workers=0, **options) as loader:
        assert run(loader) <= 1.3


def test_rare_sources_do_not_starve_the_main_one_of_a_small_cache():
    mixture = Mixture([Numbered(40)] * 8, probabilities=[93] + [1] * 7, length=5000)
    options = {"shuffle_buffer_size": 512, "cache_size": 1024 * ROW}
    with SeqDataLoader(mixture, 32, 8, num_workers=0, **options) as loader:
        assert run(loader) <= 1.8


def test_what_a_small_source_leaves_of_the_cache_goes_to_the_others():
    mixture = Mixture([Numbered(1), Numbered(8)], probabilities=[3, 1], length=4000)
    with SeqDataLoader(mixture, 32, 8, cache_size=9 * 128 * ROW, num_workers=0) as loader:
        run(loader)
        assert run(loader) == 0


def test_small_keys_that_reach_far_stay_cached_under_a_sliding_pool():
    reads = Counter()

    class Robot:
        lengths = (300,) * 20
        schema = MappingProxyType(
            {"image": Field([256, 256], np.uint8), "action": Field([2], float)}
        )

        def read(self, frames, keys=None, out=None):
            reads.update(dict.fromkeys(keys, len(frames)))
            return out

    options = {"shuffle_buffer_size": 512, "cache_size": "44MiB", "num_workers": 0}
    with SeqDataLoader(
        Robot(), 32, offsets={"image": [-1, 0], "action": range(16)}, **options
    ) as loader:
        windows = sum(batch.batch_size for batch in loader)
        assert loader._pipeline.cache.capacity <= 44 << 20
    assert max(reads.values()) < 1.3 * windows


def test_what_small_keys_cannot_use_is_left_to_the_pictures():
    offsets, size = {"obs": [0], "id": range(2), "action": range(3)}, 8 << 20
    with SeqDataLoader(
        CodedStore([500], size=64), 8, offsets=offsets, cache_size=size, num_workers=0
    ) as loader:
        next(iter(loader))
        assert 0.96 * size < loader._pipeline.cache.capacity <= size


def test_a_subset_takes_no_more_cache_than_it_has_frames():
    store = CodedStore([100] * 10, size=32)
    with SeqDataLoader(store, 10, sequences=[3], cache_size="1GiB", num_workers=0) as loader:
        list(loader)
        assert loader._pipeline.cache.capacity < 110 * 32 * 32 * 5


@pytest.mark.filterwarnings("ignore:substituting")
def test_a_damaged_frame_does_not_cost_the_others_their_rows():
    reads = []
    store = CodedStore([200], before=lambda _, frame: reads.append(frame) or frame - 50 or int("x"))
    with SeqDataLoader(store, 32, keys="obs", on_error="skip", num_workers=0) as loader:
        list(loader)
        reads.clear()
        list(loader)
    assert len(set(reads)) <= 2  # that frame, and its substitute


@pytest.mark.parametrize("transform", [None, lambda window, rng: {"n": window.n[:, :1]}])
def test_the_work_ahead_is_sized_by_what_a_batch_reads_not_by_what_it_becomes(transform):
    options = {"cache_size": 6 * 32 * 8 * ROW, "num_workers": 0, "transform": transform}
    with SeqDataLoader(Numbered(40), 32, 8, **options) as loader:
        next(iter(loader))
        assert loader._pipeline.cache.steps_of_room == pytest.approx(6)


def test_a_small_cache_limits_the_work_ahead_beside_a_large_one_and_when_it_is_read_late():
    frames = Dataset.from_store(Numbered(20))
    small, large = frames.cache(4 * 32 * ROW), frames.cache(10**9)
    for graph in small.concat(large).shuffle(0), frames.concat(small):
        with graph.batch(32).prefetch(0) as loader:
            next(iter(loader))
            assert loader._pipeline.cache.steps_of_room < 10


def test_no_later_fill_is_sent_before_the_first_batch_is(monkeypatch):
    kinds, submit = [], WorkerPool.submit

    def noting(pool, message):
        kinds.append(type(message.task).__name__)
        submit(pool, message)

    monkeypatch.setattr(WorkerPool, "submit", noting)
    with SeqDataLoader(CodedStore([200]), 4, num_workers=1) as loader:
        next(iter(loader))
    assert kinds[:3] == ["Fills", "Assemble", "Fills"]


@pytest.mark.parametrize("cache", ["cache_size", "device_cache_size"])
def test_the_sources_of_a_mixture_share_their_fill_tasks(monkeypatch, cache, workers):
    kinds, submit = [], Dispatcher.submit

    def noting(tasks, urgency, task, handle):
        kinds.append((urgency, type(task).__name__))
        submit(tasks, urgency, task, handle)

    monkeypatch.setattr(Dispatcher, "submit", noting)
    mixture = Mixture([Numbered(1) for _ in range(20)], length=600)
    options = {cache: "1MiB", "device": "cpu", "num_workers": workers}
    with SeqDataLoader(mixture, 60, 3, **options) as loader:
        for batch in (batch.to(None) for batch in loader):
            assert (batch.n[..., 0, 0] == batch.window_info.frame[:, None] + np.arange(3)).all()
        assert loader.stats()["cache_hits"] > 0
    assert 0 < kinds.count((1, "Fills")) <= max(workers, 1)
