"""What `stats()` makes of given times. No clock is judged here."""

from collections import Counter

import pytest

from dataloader import Mixture, SeqDataLoader
from dataloader.diagnosis import advice
from dataloader.diagnosis.advice import Advisor
from dataloader.diagnosis.pools import Pools
from dataloader.runtime.meter import Totals
from tests.containers.formats.videos import write_video
from tests.dataloader.runtime.test_cache import Numbered, run
from tests.support import CodedStore, noisy

MIB = 1 << 20


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Four cores, and 200 MiB that are available."""
    monkeypatch.setattr(advice, "default_workers", lambda: 4)
    monkeypatch.setattr(
        advice.machine, "memory", lambda: advice.machine.Memory(800 * MIB, 200 * MIB)
    )


def advised(frames=5000, workers=4, decodes=8, stages=None, times=(9, 1, 0), batch=4, **options):
    """A frame takes 20 KiB in two files, and a window has 8."""
    options = {"cache_size": 40 * MIB, "keys": "obs"} | options
    loader = SeqDataLoader(CodedStore([frames], size=64), batch, 8, **options)
    counts = Counter(frames_decoded=100 * 2 * decodes)
    lately = Totals(100, *times, counts, Counter(stages or {"read": 30, "assemble": 10}))
    return lately.bottleneck, Advisor(loader._schedule, workers, lately).sentence()


@pytest.mark.parametrize(
    ("case", "bottleneck", "words"),
    [
        ({"frames": 4000}, "read", 'cache_size="80MiB", which holds every frame: about 4.0x'),
        ({"frames": 50_000}, "read", "shuffle_buffer_size=1024 (less varied batches): about 2.8x"),
        ({"frames": 50_000, "workers": 1}, "read", "num_workers=4: about 4.0x"),
        ({"frames": 50_000, "workers": 0, "times": (1, 1, 0)}, "read", "about 2.0x"),
        ({"frames": 50_000, "shuffle_buffer_size": 512}, "read", "try_for"),
        ({"frames": 50_000, "batch": 256}, "read", 'size=2048, cache_size="61MiB" (less varied'),
        ({"frames": 50_000, "batch": 1024}, "read", "try_for"),
        ({"frames": 50_000, "one_per_sequence": True}, "read", "try_for"),
        ({"frames": 50_000, "shuffle_buffer_size": 2048}, "read", '"53MiB", which the pool needs'),
        ({"frames": 50_000, "shuffle_buffer_size": 8192}, "read", "1024, which the cache can hold"),
        ({"frames": 50_000, "shuffle_buffer_size": 2048, "decodes": 1.1}, "read", "try_for"),
        ({"frames": 50_000, "shuffle": False, "decodes": 1}, "read", "try_for"),
        ({"frames": 100}, "read", "still filling"),
        ({"frames": 100, "decodes": 0, "times": (9, 1, 8)}, "dispatch", "larger batch_size"),
    ],
)
def test_the_change_that_helps_most_is_named(case, bottleneck, words):
    found, sentence = advised(**case)
    assert found == bottleneck and words in sentence


@pytest.mark.parametrize("pool", [None, 512])
def test_whole_runs_are_advised_for_long_groups_of_pictures(pool, tmp_path):
    path = write_video(tmp_path / "a.mp4", 1200)
    options = {"shuffle_buffer_size": pool, "shuffle_whole_runs": False, "cache_size": 12 * MIB}
    lately = Totals(100, 9, 1, 0, Counter(frames_decoded=400), Counter(read=30))
    changes = Advisor(SeqDataLoader(path, 4, 8, **options)._schedule, 4, lately).changes()
    [change] = [each for each in changes if each.name == "pool"]
    assert "shuffle_whole_runs=True" in change.text
    assert "buffer_size=512)" in repr(SeqDataLoader(path, 4, 8, **options | change.options))


@pytest.mark.parametrize(
    ("sources", "window"),
    [(1, {"window_size": 8}), (1, {"window_size": 50}), (3, {"window_size": 16, "stride": 4})],
)
def test_the_cache_that_a_pool_is_said_to_need_gives_the_decodes_that_are_said(sources, window):
    source = Numbered(120) if sources == 1 else Mixture([Numbered(240)] * sources)
    options = window | {"shuffle_buffer_size": 2048, "num_workers": 0}
    whole_runs = window["window_size"] > 8
    pools = Pools(SeqDataLoader(source, 8, **options)._schedule.node, 1, whole_runs)
    decodes = []
    for size in (int(pools.cache_needed), int(pools.cache_needed) // 4):
        with SeqDataLoader(source, 32, cache_size=size, **options) as loader:
            decodes.append(run(loader) / pools.decodes)
    assert 0.75 < decodes[0] < 1.1 and decodes[1] > 1.3


def test_nothing_is_advised_where_nothing_would_help():
    assert advised(times=(1, 99, 0)) == ("your loop", None)
    assert advised(times=(0, 0, 0)) == (None, None)
    assert advised(stages={"read": 1, "transform(f)": 99}) == ("transform(f)", None)


def test_stats_has_every_stage_and_survives_closing(workers):
    with SeqDataLoader(CodedStore(size=64), 2, 3, transform=noisy, num_workers=workers) as loader:
        assert loader.stats()["bottleneck"] is loader.stats()["advice"] is None
        list(loader)
        stats = loader.stats()
    stages = {"read", "transform(noisy)", "stack", "assemble", "dispatch"}
    assert stats["stage_seconds"].keys() == stages and stats["bottleneck"] in {*stages, "your loop"}
    assert stats["memory_bytes"] > stats["cache_bytes"] > 0 < stats["hit_rate"] < 1
    assert loader.stats()["stage_seconds"] == stats["stage_seconds"]
