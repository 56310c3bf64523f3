"""Workers and parents that really die or hang. Every process here was started by the test."""

import ctypes
import itertools
import os
import random
import signal
import sys
import time

import numpy as np
import pytest

from containers.formats.memory import MemoryStore
from dataloader import SeqDataLoader, WorkerError
from tests.support import (
    CodedStore,
    anchors,
    eventually,
    exact,
    is_running,
    noisy,
    python,
    run_python,
    worker_pids,
)


def test_100_random_kills_in_one_epoch_change_nothing():
    def make(workers, before=None):
        store = CodedStore([60] * 20, before=before)
        return SeqDataLoader(store, 4, 4, transform=noisy, cache_size=60_000, num_workers=workers)

    expected, found, killed, rng = exact(make(0)), [], set(), random.Random(0)
    with make(2, lambda *_: time.sleep(0.0005)) as loader, pytest.warns(RuntimeWarning) as warned:
        for batch in loader:
            found += exact([batch])
            if len(killed) < 100 and len(found) % 2:
                time.sleep(rng.uniform(0, 0.005))
                killed.add(pid := rng.choice(worker_pids(loader)))
                os.kill(pid, signal.SIGKILL)
        assert loader.stats()["worker_restarts"] == len(killed) == 100
        assert loader.stats()["cache_hits"] > 0
    assert found == expected
    assert len(warned) == 1 and "SIGKILL" in str(warned[0].message)


@pytest.mark.filterwarnings("ignore:a loader worker")
@pytest.mark.parametrize("cache_size", [0, None])
def test_a_sample_may_kill_two_workers_and_still_arrive(tmp_path, cache_size):
    def die_twice(sequence, frame):
        if (sequence, frame) == (2, 5) and len(os.listdir(tmp_path)) < 2:
            (tmp_path / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    with SeqDataLoader(
        CodedStore(before=die_twice), 4, 3, num_workers=1, cache_size=cache_size
    ) as loader:
        assert exact(loader) == exact(SeqDataLoader(CodedStore(), 4, 3, num_workers=0))
        assert loader.stats()["worker_restarts"] == 2


@pytest.mark.filterwarnings("ignore:a loader worker")
@pytest.mark.parametrize("stage", ["read", "transform"])
@pytest.mark.parametrize(
    ("die", "cause"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "SIGSEGV"),
        (lambda: sys.exit(3), "exit code 3"),
    ],
)
def test_a_sample_that_kills_three_workers_is_named(tmp_path, stage, die, cause):
    def poison(sequence, frame):
        if (sequence, frame) == (2, 5):
            (tmp_path / str(os.getpid())).touch()
            die()

    def transform(window, rng):
        poison(*divmod(int(window.id[0]) - 1, 1000))
        return window

    store = CodedStore(before=poison if stage == "read" else None)
    loader = SeqDataLoader(store, 8, transform=transform, num_workers=2)
    with pytest.raises(WorkerError, match=f"died of {cause}.*stage {stage}.*sequence 2, frame 5,"):
        list(loader)
    assert len(os.listdir(tmp_path)) == 3 and loader._pipeline is None


@pytest.mark.filterwarnings("ignore:a loader worker")
def test_a_crash_in_reading_a_column_is_pinned_on_its_frame():
    class Crashing(MemoryStore):
        def read_into(self, frames, out):
            if 240 in frames:
                os._exit(1)
            super().read_into(frames, out)

    with pytest.raises(WorkerError, match="sequence 0, frame 240"):
        list(SeqDataLoader(Crashing({"x": np.arange(400)}), 4, shuffle=False, num_workers=1))


@pytest.mark.filterwarnings("ignore:a loader worker")
def test_workers_that_cannot_start_end_in_an_error():
    class Exits(CodedStore):
        def __setstate__(self, state):
            os._exit(9)

    with pytest.raises(WorkerError, match="exit code 9 while starting"):
        list(SeqDataLoader(Exits(), 2, num_workers=2))


@pytest.mark.parametrize(
    "block",
    [lambda: time.sleep(999), lambda: ctypes.PyDLL(None).sleep(999)],
    ids=["free", "locked"],
)
def test_a_timeout_names_the_sample_and_shows_the_stack(data, block):
    def never_returns(window, rng):
        while window.id[0] == 2006:
            block()
        return window

    with SeqDataLoader(
        data, 4, transform=never_returns, timeout=1, num_workers=2, shuffle=False
    ) as loader:
        batches = iter(loader)
        next(batches), next(batches)
        pids = worker_pids(loader)
        with pytest.raises(
            TimeoutError, match="sequence 2, frame 5, file .*000002_000005"
        ) as caught:
            next(batches)
    assert " in never_returns" in str(caught.value) and not any(map(is_running, pids))


@pytest.mark.parametrize("cache_size", [0, None])
def test_a_timeout_finds_the_one_frame_in_a_long_read(cache_size):
    store = CodedStore([4] * 40, before=lambda *frame: frame == (37, 2) and time.sleep(999))
    with pytest.raises(TimeoutError, match=r"\[stage read; sequence 37, frame 2, file [^;]*\]"):
        list(SeqDataLoader(store, 160, timeout=1, num_workers=1, cache_size=cache_size))


def test_a_timeout_names_what_a_stopped_worker_owes():
    with SeqDataLoader(CodedStore([99]), 1, timeout=1, num_workers=1, cache_size=0) as loader:
        batches = iter(loader)
        next(batches)
        os.kill(worker_pids(loader)[0], signal.SIGSTOP)
        with pytest.raises(TimeoutError, match=r"sequence 0, frame \d+"):
            list(batches)


def test_slow_but_steady_work_and_a_slow_consumer_do_not_time_out():
    def slow(window, rng):
        time.sleep(0.1)
        return window

    with SeqDataLoader(CodedStore([30]), 15, transform=slow, timeout=1, num_workers=1) as loader:
        assert [time.sleep(1.2) or batch.batch_size for batch in loader] == [15, 15]


STUCK = """
    import ctypes, sys, time
    from dataloader import SeqDataLoader
    from tests.support import CodedStore, worker_pids

    def stuck(window, rng):
        if window.id[0] > 2:
            print("stuck", flush=True)
            ctypes.PyDLL(None).sleep(999)  # holding the interpreter lock
        return window

    loader = SeqDataLoader(CodedStore(), 2, transform=stuck, shuffle=False, num_workers=2)
    batches = iter(loader)
    next(batches)
    print(*worker_pids(loader), flush=True)
    next(batches)
"""


@pytest.fixture
def stuck_script():
    default_sigint = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with python(STUCK, start_new_session=True, **default_sigint) as process:
        words = []
        while words.count("stuck") < 2 or len(words) < 4:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            words += line.replace("stuck", " stuck ").split()
        yield process, [int(word) for word in words if word != "stuck"]
        process.kill()


def test_ctrl_c_gives_one_traceback_and_leaves_nothing(stuck_script):
    process, pids = stuck_script
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=30)[1]
    assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n")
    assert not any(map(is_running, pids))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker needs its lock to exit")
def test_nothing_outlives_a_killed_parent(stuck_script):
    process, pids = stuck_script
    process.kill()
    assert eventually(lambda: not any(map(is_running, pids)))


def test_after_an_interrupt_the_same_iterator_goes_on():
    code = """
        import random, signal, time
        from dataloader import SeqDataLoader
        from tests.support import CodedStore, exact

        def make(workers):
            store = CodedStore(before=lambda *_: time.sleep(0.01 * workers))
            return SeqDataLoader(store, 3, 2, num_workers=workers, cache_size=3000)

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        batches = iter(make(2))
        found = [next(batches)]
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            found.extend(batches)
        except KeyboardInterrupt:
            found.extend(batches)
            print(exact(found) == exact(make(0)))
    """
    assert run_python(code) == "True"


def test_workers_inherit_no_handles_or_thread_pools(data):
    import cv2
    import h5py
    import numpy as np

    def blur(window, rng):
        return {"x": cv2.blur(window.obs.rgb[0], (3, 3)), "threads": cv2.getNumThreads()}

    cv2.blur(np.zeros((2000, 2000), np.uint8), (9, 9))
    with h5py.File("in memory", "w", driver="core", backing_store=False):
        ours, theirs = (
            next(iter(SeqDataLoader(data, 30, transform=blur, num_workers=n))) for n in (0, 2)
        )
    assert ours.prune("threads") == theirs.prune("threads") and set(theirs.threads) == {1}


def test_time_during_which_the_job_was_suspended_is_no_timeout():
    code = """
        import time
        from dataloader import Dataset

        def slow(number):
            print("working", flush=True)
            return [time.sleep(0.05) for _ in range(10)] and number

        print(list(Dataset.from_indexable([7]).map(slow).prefetch(1, timeout=2)))
    """
    with python(code, start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGSTOP)
        time.sleep(2.5)
        os.killpg(process.pid, signal.SIGCONT)
        output, errors = process.communicate()
    assert "[7]" in output, errors


def test_ctrl_c_in_a_device_transform_loses_no_batch():
    def once(batch, rng):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return batch

    calls, options = itertools.count(), {"num_workers": 0, "keys": "id"}
    batches = iter(SeqDataLoader(CodedStore(), 2, device_transform=once, **options))
    first = next(batches)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert anchors([first, *batches]) == anchors(SeqDataLoader(CodedStore(), 2, **options))
