import math

import pytest

from dataloader.runtime.pace import Pace

MIB = 1 << 20


def settled(seconds, slot=MIB, free=1 << 40, cached_jobs=math.inf, is_awaited=False, period=0):
    """For 16 workers: the tasks of a job that takes `seconds`, and the jobs under way."""
    (pace := Pace(16, 64)).make_room(slot, free, cached_jobs)
    pace.record(int, 64, seconds)
    pace.note_due(100)
    pace.note_due(100 + period)
    parts = pace.split(int, 0, 64, is_awaited)
    assert [unit for part in parts for unit in range(64)[part]] == list(range(64))
    return len(parts), pace.depth


def test_short_jobs_stay_whole_and_long_ones_are_cut():
    assert settled(0.04) == (1, 40)
    assert settled(10) == (16, 3)


@pytest.mark.parametrize("seconds", [0.04, 0.2, 0.5, 3])
@pytest.mark.parametrize("slot", [MIB, 13 * MIB, 98 * MIB, 1000 * MIB])
def test_every_worker_has_two_tasks_within_the_spare_memory(seconds, slot):
    tasks, depth = settled(seconds, slot)
    assert tasks * (depth + 1) >= 2 * 16 and (depth - 3) * slot <= 16 * 16 * MIB


def test_a_small_cache_is_not_filled_with_work_ahead():
    assert settled(0.04, cached_jobs=20) == (7, 4)


def test_scarce_memory_is_left_alone():
    assert settled(0.04, free=MIB) == (8, 3)


def test_a_slower_loop_is_served_with_fewer_tasks_but_none_of_over_50_ms():
    tasks = [settled(0.19, free=MIB, period=period)[0] for period in (0.005, 0.03, 0.04, 60)]
    assert tasks == [8, 7, 5, 4]


def test_a_job_that_the_loop_waits_for_is_for_all_workers():
    assert settled(0.04, is_awaited=True, period=1)[0] == 16


@pytest.mark.parametrize(
    ("workers", "cached_jobs", "lead"),
    [(0, 99, 0), (2, 99, 2), (16, 3, 2), (16, 11, 4), (16, 99, 8)],
)
def test_fills_run_further_ahead_for_many_workers_and_a_large_cache(workers, cached_jobs, lead):
    (pace := Pace(workers, 64)).make_room(98 * MIB, 1 << 40, cached_jobs)
    assert pace.reach(1000) - pace.depth == lead
    assert pace.reach(5) - pace.depth == min(lead, 2)
