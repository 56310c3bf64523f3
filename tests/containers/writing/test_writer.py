import json
import os
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import psutil
import pytest

from containers import DataError, Writer, open_store
from tests.support import (
    CodedStore,
    coded,
    command,
    every_type,
    every_type_stacked,
    everything,
    python,
    record,
    run_python,
    write_frames,
)


@pytest.fixture(params=["containers", "packed"])
def format(request):
    return request.param


def write(root, frames, format=None, **options):
    with Writer(root, format, **options) as writer, writer.sequence() as sequence:
        for frame in frames:
            sequence.append(frame)
    return open_store(root)


def test_every_type_comes_back_bit_for_bit(tmp_path, format):
    store = write(tmp_path, map(every_type, range(3)), format, fps=30)
    assert everything(store) == ([3], every_type_stacked(3))
    assert store.fps == 30


def test_the_saved_schema_overrides_inference_however_containers_are_opened(tmp_path):
    write(tmp_path, map(every_type, range(3)))
    assert everything(tmp_path / "containers", index=False) == ([3], every_type_stacked(3))
    store = open_store(tmp_path, dtypes={"wrapped": "float32"}, channel_order="bgr")
    assert store.read([1]).wrapped.dtype == np.float32
    assert store.read([1]).red[0, 0, 0].tolist() == [0, 0, 255]


def test_a_saved_schema_that_the_files_contradict_is_an_error(tmp_path):
    path = record(tmp_path, [2], "containers") / "framefeed.json"
    path.write_text(path.read_text().replace("[2]", "[3]").replace("[8, 8]", "[8, 9]"))
    for key in ("action", "obs/depth"):
        with pytest.raises(DataError, match="framefeed.json"):
            open_store(tmp_path).read([0], key)


@pytest.mark.parametrize(
    ("format", "codec"),
    [("containers", c) for c in ("png", "jpeg", "raw")]
    + [("packed", c) for c in ("png", "jpeg", "raw", "fast")],
)
def test_red_stays_red_in_every_codec(tmp_path, format, codec):
    store = write(tmp_path, [every_type(0)], format, codecs={"red": codec})
    assert np.abs(store.read([0]).red.astype(int) - (255, 0, 0)).max() <= 2 * (codec == "jpeg")
    assert json.loads((tmp_path / "framefeed.json").read_text())["keys"]["red"]["codec"] == codec


def test_later_writers_append_in_the_format_that_is_there(tmp_path, format):
    record(tmp_path, [5, 1], format)
    earlier = open_store(tmp_path)
    record(tmp_path, [300], None, first=2)
    assert everything(tmp_path) == everything(CodedStore([5, 1, 300]))
    assert everything(earlier) == everything(CodedStore([5, 1]))


def test_a_sequence_is_invisible_until_it_ends_and_an_exception_discards_it(tmp_path, format):
    with Writer(tmp_path, format) as writer:
        with pytest.raises(DataError, match="no finished sequence"):
            open_store(tmp_path)
        with pytest.raises(KeyboardInterrupt), writer.sequence() as sequence:
            sequence.append({"another schema": 1})
            raise KeyboardInterrupt
        with writer.sequence() as outer:
            outer.append(coded(1, 0))
            with writer.sequence() as inner:
                inner.append(coded(0, 0))
            assert everything(tmp_path) == everything(CodedStore([1]))
            outer.append(coded(1, 1))
        with writer.sequence():
            pass
    assert everything(tmp_path) == everything(CodedStore([1, 2]))
    with pytest.raises(RuntimeError, match="has ended"):
        outer.append(coded(1, 2))


def test_a_reused_buffer_is_copied(tmp_path, format):
    def frames(buffer):
        for number in range(50):
            buffer[...] = number
            yield {"rgb": buffer}

    store = write(tmp_path, frames(np.zeros((64, 64, 3), np.uint8)), format)
    assert store.read(range(50)).rgb.reshape(50, -1).mean(1).tolist() == list(range(50))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": np.zeros(3, np.float32)}, r"'action' is float32\[3\], but float32\[2\]"),
        ({"action": np.zeros(2)}, "'action' is float64"),
        ({"action": [[1], [1, 2]]}, "'action' is ragged"),
        ({"id": 0.5}, "in 'id', 0.5 does not fit int64"),
        ({"action": [0, 1766656390.25]}, "1766656390.25 would be rounded by float32"),
        ({"action": np.ma.masked_equal(np.float32([0, 1]), 0)}, "'action' is a masked array"),
        ({"id": "7"}, "'id' is str"),
        ({"task": None}, "'task' is object"),
        ({"extra": 1}, "it has 'extra'"),
        ({"obs/rgb": {}}, "it lacks 'obs/rgb'"),
    ],
)
def test_a_frame_that_breaks_the_schema_is_refused_by_key(tmp_path, format, change, message):
    with Writer(tmp_path, format) as writer, writer.sequence() as sequence:
        sequence.append(coded(0, 0))
        with pytest.raises(ValueError, match=message):
            sequence.append(coded(0, 1) | change)
        sequence.append(coded(0, 1) | {"action": [0, 1.5], "id": 2})
    assert everything(tmp_path) == everything(CodedStore([2]))


def test_tensors_and_other_byte_orders_are_taken(tmp_path, format):
    import torch

    frame = {"a": torch.ones(2, requires_grad=True), "b": np.array([1, 2], ">i4")}
    read = write(tmp_path, [frame], format).read([0])
    assert read.a.tolist() == [[1, 1]] and read.b.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"a": b"bytes"}, {}, "'a' is .*only numbers"),
        ({"a": ["x", 1]}, {}, "'a' mixes text and numbers"),
        ({}, {}, "a frame needs"),
        (coded(0, 0), {"codecs": {"obs/depth": "jpeg"}}, "'jpeg' cannot hold 'obs/depth'"),
        (coded(0, 0), {"codecs": {"obs/rbg": "png"}}, "Did you mean 'obs/rgb'"),
        (coded(0, 0), {"codecs": {"obs/rgb": "gif"}}, "must be one of"),
    ],
)
def test_a_bad_first_frame_or_codec_is_named(tmp_path, format, frame, options, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path, [frame], format, **options)


def test_settings_that_contradict_the_data_set_are_refused(tmp_path):
    record(tmp_path, [1], fps=10)
    for options in ({"format": "containers"}, {"fps": 20}, {"codecs": {"obs/rgb": "jpeg"}}):
        with pytest.raises(ValueError, match=", not "):
            Writer(tmp_path, **options)
    (tmp_path / "framefeed.json").unlink()
    with pytest.raises(FileExistsError, match="no framefeed.json"):
        Writer(tmp_path, "packed")


def test_containers_that_others_wrote_are_appended_to_or_left_alone(own_data, tmp_path):
    record(own_data, [2], None, first=5)
    assert everything(own_data) == everything(CodedStore([5, 1, 9, 3, 12, 2]))
    with pytest.raises(FileExistsError, match="framefeed unpack"):
        Writer(write_frames(tmp_path / "flat", [{"a": 1}]))


def test_lost_sequences_and_last_frames_are_reported(tmp_path):
    record(tmp_path, [2, 2, 3], "containers")
    for name in ("000001_000000", "000001_000001", "000002_000002"):
        (tmp_path / f"containers/{name}.json").unlink()
    with pytest.warns(UserWarning, match="numbered 1 .* has 0 of the 2 frames"):
        open_store(tmp_path)
    result = command("check", tmp_path)
    assert result.exit_code == 1 and "has 2 of the 3 frames" in result.stdout


def test_an_array_too_long_for_a_png_is_stored_raw(tmp_path):
    colours = np.ones((1_000_001, 3), np.uint8)
    assert np.array_equal(write(tmp_path, [{"colours": colours}]).read([0]).colours[0], colours)


def test_format_keeps_the_saved_schema_in_step(tmp_path):
    write(tmp_path, map(every_type, range(2)))
    assert command("format", tmp_path, "--rename", "cam=eye", "--drop", "limits").exit_code == 0
    expected = {k.replace("cam", "eye"): v for k, v in every_type_stacked(2).items()}
    assert everything(tmp_path)[1] == {k: v for k, v in expected.items() if "limits" not in k}
    assert write(tmp_path, [open_store(tmp_path).read([0])[0]]).lengths.tolist() == [2, 1]


def test_several_processes_record_into_one_data_set_while_it_is_read(tmp_path, format):
    code = """
        import sys
        from tests.support import record
        record(sys.argv[1], [7] * 10, sys.argv[2], first=int(sys.argv[3]))
    """
    record(tmp_path, [7], format, first=30)
    writers, seen = [python(code, tmp_path, format, first) for first in (0, 10, 20)], []
    for is_last in iter(lambda: all(w.poll() is not None for w in writers), None):
        store = open_store(tmp_path)
        assert set(store.lengths) == {7}
        read = store.read(range(store.lengths.sum()))
        order = read.action[::7, 0].astype(int).tolist()
        assert order[: len(seen)] == seen
        assert read.obs.rgb[:, 0, 0, :2].tolist() == [[s, f] for s in order for f in range(7)]
        seen = order
        if is_last:
            break
    assert [w.communicate()[1] for w in writers] == [""] * 3
    assert sorted(seen) == list(range(31))


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_fault_at_any_step_keeps_the_finished_sequences_and_appending_goes_on(
    tmp_path, format, fault
):
    """A forked writer meets the fault at its nth file operation, for every n."""
    code = """
        import errno, itertools, os, signal, sys
        import filelock
        from containers import open_store
        from tests.support import CodedStore, everything, record
        folder, format, fault = sys.argv[1:]

        def hook(event, args, counter=itertools.count()):
            if event in ("open", "os.rename", "os.mkdir", "os.truncate") and root in str(args):
                if next(counter) >= step:
                    if fault == "kill":
                        os.kill(os.getpid(), signal.SIGKILL)
                    raise OSError(errno.ENOSPC, "No space left on device")

        for step in itertools.count():
            root = record(f"{folder}/{step}", [2, 1], format)
            if not (child := os.fork()):
                sys.addaudithook(hook)
                try:
                    record(root, [3], format, first=2)
                except OSError:
                    os._exit(1)
                os._exit(0)
            status = os.waitpid(child, 0)[1]
            lengths = open_store(root).lengths.tolist()
            assert lengths == [2, 1, 3] or (status and lengths == [2, 1]), (step, lengths)
            record(root, [2], format, first=len(lengths))
            assert everything(root) == everything(CodedStore([*lengths, 2])), step
            if not status:
                break
        print(step)
    """
    assert int(run_python(code, tmp_path, format, fault)) > 15


def test_a_write_that_fails_in_the_background_fails_the_sequence(tmp_path, format):
    code = """
        import resource, sys
        from contextlib import suppress
        import numpy as np
        from containers import Writer
        noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
        with Writer(*sys.argv[1:]) as writer:
            for limit, image in [(-1, noise * 0), (50_000, noise), (-1, noise * 0 + 1)]:
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
                try:
                    with writer.sequence() as sequence:
                        for _ in range(20):
                            with suppress(OSError):
                                sequence.append({"rgb": image})
                except OSError as error:
                    print(error)
    """
    assert "File too large" in run_python(code, tmp_path, format)
    assert open_store(tmp_path).read(range(40)).rgb.mean((1, 2, 3)).tolist() == [0] * 20 + [1] * 20
    assert sum(p.stat().st_size for p in tmp_path.rglob("*") if p.is_file()) < 50_000


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="needs I/O counters")
def test_sequence_500_does_no_more_io_than_the_first_ones(tmp_path, format, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    process, costs = psutil.Process(), []
    with Writer(tmp_path, format) as writer:
        for _ in range(500):
            before = np.array(process.io_counters())
            with writer.sequence() as sequence:
                sequence.append(coded(0, 0))
            costs.append((np.array(process.io_counters()) - before)[[0, 1, 4, 5]])
    assert (np.min(costs[-10:], axis=0) <= 1.05 * np.max(costs[1:10], axis=0)).all()
    assert len(open_store(tmp_path).lengths) == 500


def test_threads_may_share_a_sequence(tmp_path, format):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with (
            Writer(tmp_path, format) as writer,
            writer.sequence() as sequence,
            ThreadPoolExecutor(4) as threads,
        ):
            list(threads.map(sequence.append, [coded(0, n) for n in range(200)]))
    finally:
        sys.setswitchinterval(interval)
    found = open_store(tmp_path).read(slice(None))
    assert found[found.id.argsort()] == CodedStore([200]).read(range(200))


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_appending_to_a_linked_copy_spares_the_original(link, tmp_path, format):
    first = record(tmp_path / "first", [2], format)
    second = shutil.copytree(
        first, tmp_path / "second", copy_function=link, ignore=lambda *_: [".framefeed"]
    )
    (second / "framefeed.json").unlink()
    shutil.copy(first / "framefeed.json", second)
    record(first, [2], format, first=1)
    record(second, [3], format, first=2)
    with warnings.catch_warnings(action="error"):
        ids = [open_store(each).read([0, 2]).id.tolist() for each in (first, second)]
    assert ids == [[1, 1001], [1, 2001]]


def test_data_of_another_format_is_not_hidden(tmp_path, format):
    with h5py.File(tmp_path / "episode_0.hdf5", "w") as file:
        file["action"] = np.zeros((7, 2))
    with pytest.raises(FileExistsError, match="holds data in the format 'hdf5'"):
        Writer(tmp_path, format)
    assert open_store(tmp_path).lengths.tolist() == [7]


def test_a_sequence_outlasts_the_main_thread_and_a_forked_child(tmp_path, format):
    code = """
        import os, sys, threading, time
        from containers import Writer
        from containers.formats.packed import shard
        from tests.support import coded

        def record(number, interruption):
            with Writer(*sys.argv[1:]) as writer, writer.sequence() as sequence:
                sequence.append(coded(number, 0))
                interruption()
                sequence.append(coded(number, 1))

        def fork():
            time.sleep(0.2)
            os.wait() if os.fork() else sys.exit()

        shard._BUFFER_BYTES = 1
        record(0, fork)
        threading.Thread(target=record, args=[1, threading.main_thread().join]).start()
    """
    run_python(code, tmp_path, format)
    assert everything(tmp_path) == everything(CodedStore([2, 2]))


def test_a_calibration_in_the_folder_gives_only_a_warning(tmp_path):
    np.save(tmp_path / "cam0_intrinsics.npy", np.eye(3))
    with pytest.warns(UserWarning, match="open only with format='frames'"):
        assert write(tmp_path, [{"a": 1}]).lengths.tolist() == [1]


def test_interrupts_at_any_moment_of_append_keep_each_frame_whole(tmp_path, format):
    code = """
        import itertools, signal, sys
        import numpy as np
        from containers import Writer

        def interrupt(_, frame):
            if is_appending and "containers" in frame.f_code.co_filename:
                raise KeyboardInterrupt

        is_appending, caught = False, 0
        signal.signal(signal.SIGALRM, interrupt)
        with Writer(*sys.argv[1:]) as writer, writer.sequence() as sequence:
            for number in itertools.takewhile(lambda _: caught < 300, itertools.count()):
                try:
                    is_appending = number > 0
                    signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + number % 97))
                    sequence.append({"rgb": np.full((8, 8, 3), number % 256, "u1"), "n": number})
                except KeyboardInterrupt:
                    caught += 1
                is_appending = False
        print(len(sequence))
    """
    count = int(run_python(code, tmp_path, format))
    frames = (store := open_store(tmp_path)).read(range(count))
    assert store.lengths.tolist() == [count]
    assert (frames.rgb[:, 0, 0, 0] == frames.n % 256).all() and (np.diff(frames.n) > 0).all()
