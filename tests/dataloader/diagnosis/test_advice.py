"""What `stats()` makes of given times. No clock is judged here."""

from collections import Counter

import pytest

from dataloader import SeqDataLoader
from dataloader.diagnosis import advice
from dataloader.diagnosis.advice import Advisor
from dataloader.runtime.meter import Totals
from tests.containers.formats.videos import write_video
from tests.support import CodedStore, noisy

MIB = 1 << 20


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Four cores, and 200 MiB that are available."""
    monkeypatch.setattr(advice, "default_workers", lambda: 4)
    monkeypatch.setattr(
        advice.machine, "memory", lambda: advice.machine.Memory(800 * MIB, 200 * MIB)
    )


def advised(frames=5000, workers=4, decodes=8, stages=None, times=(9, 1, 0), **options):
    """A frame takes 20 KiB in two files, and a window has 8."""
    options = {"cache_size": 40 * MIB, "keys": "obs"} | options
    loader = SeqDataLoader(CodedStore([frames], size=64), 4, 8, **options)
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
