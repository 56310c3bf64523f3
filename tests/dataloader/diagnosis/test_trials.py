import copy
import itertools
import time
from collections import Counter
from pathlib import Path

import pytest

from dataloader import Mixture, SeqDataLoader
from dataloader.diagnosis import trials
from dataloader.diagnosis.advice import Advisor
from dataloader.runtime.meter import Totals
from dataloader.transforms import Resize
from tests.support import CodedStore, exact, noisy


def test_trials_use_the_loaders_own_arguments_and_leave_its_batches_alone():
    def make():
        return SeqDataLoader(
            CodedStore([40, 50, 60]),
            4,
            offsets={"camera/*": [-1, 0]},
            rename={"obs/depth": "camera/depth"},
            keys=iter(["obs", "camera"]),
            skip=((sequence, 3) for sequence in (1, 2)),
            sequences=[1, 2],
            transform=[Resize(4), noisy],
            drop_last=True,
            cache_size=0,
            num_workers=0,
        )

    with make() as loader:
        first = [next(batches := iter(loader))]
        started, stats = time.perf_counter(), loader.stats(try_for=0.05)
        spent = time.perf_counter() - started
        assert exact(itertools.chain(first, batches)) == exact(make())
        assert loader._meter.lately(None).looping < spent
    gains = {trial["name"]: trial["gain"] for trial in stats["trials"]}
    assert gains.keys() == {"workers", "cache", "pack"} and min(gains.values()) > 0
    assert stats["batches"] == 1 and ("measured" in stats["advice"]) == (max(gains.values()) >= 1.1)


def test_a_transforms_state_does_not_move():
    calls = []

    def counting(batch, rng):
        calls.append(None)
        return batch

    options = {"transform": counting, "device_transform": counting, "num_workers": 0}
    assert SeqDataLoader(CodedStore(), 4, **options).stats(try_for=0.02)["trials"] and not calls


def unreadable(sequence, frame):
    if sequence == 0:
        raise OSError("the disk is gone")


def test_packing_is_tried_on_chosen_frames_and_enough_for_a_window():
    store, options = CodedStore([300, 1500], before=unreadable), {"cache_size": 0, "num_workers": 0}
    loader = SeqDataLoader(store, 4, offsets=iter([0, 299]), sequences=[1], **options)
    [pack] = (trial for trial in loader.stats(try_for=0.02)["trials"] if trial["name"] == "pack")
    assert pack["gain"] > 0 and pack["remark"].startswith("judged by 1200 frames")


def report_from(monkeypatch, rate_of, source, hits=0):
    """Of a real run at 10 windows a second. A rate of None is 10, with the cache still filling."""

    def measure(loader, *_):
        rate = rate_of(loader._options["source"], loader._options["cache_size"])
        return None, {"windows_per_second": rate or 10, "cache_is_settled": bool(rate)}

    monkeypatch.setattr(trials, "measure", measure)
    loader = SeqDataLoader(source, 4, cache_size=1000, num_workers=0)
    counts = Counter(frames_decoded=100 - hits, cache_hits=hits)
    advisor = Advisor(loader._schedule, 0, Totals(100, 9, 1, 0, counts, Counter(read=9)))
    return trials.Trials(SeqDataLoader, loader._options, advisor, 1, 10).report()


@pytest.mark.parametrize(("hits", "gain"), [(0, 5), (50, 8)])
def test_packing_is_weighed_against_the_real_run_at_its_hit_rate(monkeypatch, hits, gain):
    def rate_of(source, cache_size):
        if isinstance(source, Path):
            return 200 if cache_size else 50
        return 10 if source is store else 1000  # a video's reader keeps a sample decoded

    report = report_from(monkeypatch, rate_of, store := CodedStore([400]), hits)
    assert report["advice"].startswith("convert it")
    assert f"measured {gain}.0x as fast (judged by 256 frames" in report["advice"]


def test_a_cache_that_fills_slowly_is_judged_by_a_sample_or_left_open(monkeypatch):
    def rate_of(source, cache_size):
        if cache_size <= 1000:
            return 10
        return 900 if isinstance(source, trials._Sample) else None

    advice = report_from(monkeypatch, rate_of, CodedStore([400]))["advice"]
    assert "holds every frame: measured 90.0x as fast (once it is full" in advice
    advice = report_from(monkeypatch, rate_of, Mixture([CodedStore(), CodedStore()]))["advice"]
    assert advice.startswith("none") and advice.endswith("still filling: try for longer")


def test_the_arguments_are_those_of_the_loaders_making(data, monkeypatch):
    monkeypatch.chdir(data)
    loader = SeqDataLoader(".", 4, keys=(keys := ["id"]), num_workers=0)
    monkeypatch.chdir("rgb")
    keys.append("absent")
    assert all(trial["gain"] for trial in loader.stats(try_for=0.02)["trials"])


def test_a_mixture_is_tried_without_packing():
    mixture = Mixture([CodedStore(), CodedStore([30])])
    stats = SeqDataLoader(mixture, 4, 2, cache_size=0, num_workers=0).stats(try_for=0.02)
    assert [trial["name"] for trial in stats["trials"]] == ["workers", "cache"]


@pytest.mark.filterwarnings("ignore:drop_last leaves no batch")
def test_what_cannot_be_tried_is_refused():
    loader = SeqDataLoader(CodedStore(), 4, keys={"id": 0}.keys())
    with pytest.raises(ValueError, match="try_for"):
        loader.stats(try_for=0)
    with pytest.raises(ValueError, match="ask the original"):
        copy.deepcopy(loader).stats(try_for=1)
    with pytest.raises(ValueError, match="no batch"):
        SeqDataLoader(CodedStore(), 400, drop_last=True).stats(try_for=1)
