"""Slots, descriptors and shared memory."""

import gc
import itertools
import os
import sys
import threading

import numpy as np
import psutil
import pytest

from dataloader import Dataset, SeqDataLoader
from dataloader.runtime import pace
from dataloader.runtime.pipeline import Pipeline
from tests.support import CodedStore, exact, is_running, run_python, worker_pids

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")


def large(workers, **options):
    return SeqDataLoader(CodedStore([200], size=128), 2, num_workers=workers, **options)


def shared_bytes(loader):
    return os.fstat(loader._pipeline._arena.descriptor).st_blocks * 512


def test_slots_are_reused_even_if_labels_are_kept(workers):
    with large(workers) as loader:
        labels, addresses = [], set()
        for batch in loader:
            labels.append(batch.id)
            assert not batch.obs.rgb.flags.owndata
            addresses.add(batch.obs.rgb.ctypes.data)
    assert len(addresses) <= 5 + workers and sorted(np.ravel(labels)) == list(range(1, 201))


def test_a_waiting_loop_has_four_batches_under_way_in_five_slots(monkeypatch):
    under_way, peek = [], Pipeline.peek

    def watched(pipeline, stream):
        under_way.append(sum(job.is_sent for job in stream.jobs))
        return peek(pipeline, stream)

    monkeypatch.setattr(pace, "_SPARE_BYTES", 0)
    monkeypatch.setattr(Pipeline, "peek", watched)
    with large(2, cache_size=0) as loader:
        addresses = {batch.obs.rgb.ctypes.data for batch in loader}
    assert set(under_way) == {4} and len(addresses) == 5


@pytest.mark.parametrize("device", [None, "cpu"])
def test_kept_batches_and_views_of_them_are_never_overwritten(device, workers):
    with large(workers, device=device) as loader:
        kept = [
            (batch.obs.depth[1, 0, 5:], int(batch.id[1, 0])) for _ in range(2) for batch in loader
        ]
    gc.collect()
    assert all((np.asarray(view) == number - 1).all() for view, number in kept)


def test_5000_kept_batches_fit_in_256_descriptors():
    code = """
        import resource
        from dataloader import SeqDataLoader
        from tests.support import CodedStore

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        store = CodedStore([5000], size=96)
        kept = list(SeqDataLoader(store, 1, keys="obs/depth", shuffle=False, num_workers=2))
        print(len(kept), all((batch.obs.depth == n).all() for n, batch in enumerate(kept)))
    """
    assert run_python(code) == "5000 True"


@on_linux
def test_shared_memory_is_the_cache_and_the_batches_in_flight_and_not_in_dev_shm():
    before, cache, batch = set(os.listdir("/dev/shm")), 4 << 20, 2 * 8 * 128 * 128 * 5
    with large(2, window_size=8, cache_size=cache) as loader:
        for _ in itertools.chain(loader, loader):
            assert shared_bytes(loader) <= cache + 5 * batch + (1 << 17)
        assert shared_bytes(loader) > cache * 0.9
        for pid in worker_pids(loader):
            assert not [m for m in psutil.Process(pid).memory_maps() if "/dev/shm" in m.path]
        assert set(os.listdir("/dev/shm")) <= before


@on_linux
def test_a_kept_batch_does_not_keep_the_cache():
    with large(1) as loader:
        *_, kept = loader
        file = os.dup(loader._pipeline._arena.descriptor)
    assert os.fstat(file).st_blocks * 512 < 1 << 20 and kept.obs.rgb[..., 2].all()
    os.close(file)


@on_linux
def test_a_large_cache_takes_memory_only_as_it_fills(workers):
    store, frame = CodedStore([2000], size=256), 256 * 256 * 5
    with SeqDataLoader(store, 32, num_workers=workers, cache_size="1GiB") as loader:
        batches = list(itertools.islice(loader, 3))
        assert shared_bytes(loader) < (10 + 8 + 3) * 32 * frame  # rows ahead, and slots
        assert exact(batches) == exact(
            itertools.islice(SeqDataLoader(store, 32, cache_size=0, num_workers=0), 3)
        )


def test_abandoned_iterators_leak_nothing():
    def usage():
        me = psutil.Process()
        return me.num_fds(), len(me.children()), threading.active_count(), len(loader._streams)

    with large(2, cache_size=0) as loader:
        for _ in range(20):
            next(iter(loader))
        before = usage()
        for _ in range(200):
            next(iter(loader))
        assert all(now <= then for now, then in zip(usage(), before, strict=True))


def test_a_dropped_loader_ends_its_workers_at_once():
    before = psutil.Process().num_fds()
    loader = large(2)
    next(iter(loader))
    pids = worker_pids(loader)
    del loader
    assert not any(map(is_running, pids))
    gc.collect()
    assert psutil.Process().num_fds() <= before


@on_linux
def test_large_arrays_reach_workers_by_mapping():
    frames = Dataset.from_container({"x": np.ones((2_000_000, 16), np.float32)})
    with frames.shuffle().batch(20_000).prefetch(2) as loader:
        assert sum(batch.x.sum(dtype=float) for batch in loader) == 32_000_000
        for pid in worker_pids(loader):
            assert sum(m.anonymous for m in psutil.Process(pid).memory_maps()) < 64 << 20


def test_without_memfd_a_temporary_file_serves(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with large(2) as loader:
        assert all((batch.obs.depth[..., 0, 0] == batch.id - 1).all() for batch in loader)


def test_a_forked_child_neither_uses_nor_harms_its_parents_loader():
    code = """
        import os, sys
        from dataloader import SeqDataLoader
        from tests.support import CodedStore, exact

        loader = SeqDataLoader(CodedStore(), 4, shuffle=False, num_workers=2)
        before = exact(loader)
        if not (child := os.fork()):
            print(exact(loader) == before, flush=True)
            sys.exit()
        os.waitpid(child, 0)
        print(exact(loader) == before, loader.stats()["worker_restarts"])
    """
    assert run_python(code).split() == ["True", "True", "0"]


def test_a_forked_child_keeps_its_batch_while_the_parent_goes_on():
    code = """
        import os, resource, weakref
        from dataloader import SeqDataLoader
        from tests.support import CodedStore

        loader = SeqDataLoader(CodedStore([60], size=128), 2, num_workers=0)
        batches, (gate, opener) = iter(loader), os.pipe()
        batch = next(batches)
        before, slot = batch.obs.rgb.copy(), weakref.ref(batch.obs.rgb.base)
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        for _ in range(50):  # those that have ended cost no descriptor
            os.wait() if os.fork() else os._exit(0)
        if not os.fork():
            os.read(gate, 1)
            print((batch.obs.rgb == before).all(), flush=True)
            os._exit(0)
        for batch in batches:
            pass
        os.write(opener, b".")
        os.wait()
        next(iter(loader))
        print(slot() is None)
    """
    assert run_python(code).split() == ["True", "True"]


def test_shared_memory_does_not_take_the_place_of_a_closed_standard_stream():
    code = """
        import os
        from dataloader import SeqDataLoader
        from tests.support import CodedStore, exact

        def talk(window, rng):
            print("x" * 5000, flush=True)
            return window

        expected, output = exact(SeqDataLoader(CodedStore(), 4, num_workers=0)), os.dup(1)
        os.close(0), os.close(1)
        found = exact(SeqDataLoader(CodedStore(), 4, num_workers=1, transform=talk))
        os.write(output, str(found == expected).encode())
    """
    assert run_python(code) == "True"
