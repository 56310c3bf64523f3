import json
import re
import shutil
import sys
from collections import Counter

import cv2
import h5py
import imagecodecs
import numpy as np
import pytest

from containers import open_store
from containers.errors import DataError
from containers.formats import recent
from containers.formats.hdf5 import plain
from dataloader import SeqDataLoader
from tests.containers.formats.readings import (
    RED,
    assert_holds,
    assert_workers_agree,
    is_red,
    opened,
    pixels,
    stacked,
)
from tests.support import anchors, run_python

LENGTHS = (3, 20, 2, 5, 4, 2, 3, 6, 2, 7, 3)
CAMERAS = ("observations/images/cam_high", "observations/images/cam_left_wrist")


def actions(sequence, length):
    return np.array([[sequence, frame] for frame in range(length)], np.float32)


def robomimic(path, lengths=LENGTHS):
    """Demos are numbered from 1."""
    rows = []
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        for sequence, length in enumerate(lengths):
            demo = data.create_group(f"demo_{sequence + 1}")
            images = np.stack([pixels(sequence, frame) for frame in range(length)])
            chunks = (min(length, 8), 4, 12, 1)
            demo.create_dataset("obs/image", data=images, compression="gzip", chunks=chunks)
            own = {"actions": actions(sequence, length), "unused": np.zeros((length, 0))}
            demo.update(own)
            words = [f"café {sequence} {frame}" for frame in range(length)]
            demo["task"] = words
            rows.append(own | {"obs/image": images, "task": np.array(words)})
    return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}


def aloha(root, lengths=(3, 5), suffix=None, picture=pixels):
    """With a suffix, images go through OpenCV's encoder as they are, as ALOHA's recorder does."""
    for sequence, length in enumerate(lengths):
        with h5py.File(root / f"episode_{sequence + 9}.hdf5", "w") as file:
            file.attrs["compress"] = bool(suffix)
            file["action"] = actions(sequence, length)
            sizes = []
            for camera, key in enumerate(CAMERAS):
                rows = [picture(sequence, frame, camera) for frame in range(length)]
                if suffix:
                    rows = [cv2.imencode(suffix, row)[1].ravel() for row in rows]
                    sizes.append([len(row) for row in rows])
                    rows = [np.pad(row, (0, 900 + sequence - len(row))) for row in rows]
                file.create_dataset(key, data=rows, chunks=(1, *rows[0].shape))
            if suffix:
                file["compress_len"] = np.float32(sizes)
    expected = {key: stacked(lengths, camera) for camera, key in enumerate(CAMERAS)}
    return expected | {"action": np.concatenate([actions(*each) for each in enumerate(lengths)])}


def by_h5py(paths, without=()):
    episodes = []
    for path in paths:
        with h5py.File(path) as file:
            for name in sorted(file["data"], key=lambda name: int(name[5:])):
                demo, keys = file["data"][name], []
                demo.visit(keys.append)
                keys = [k for k in keys if isinstance(demo[k], h5py.Dataset) and k not in without]
                episodes.append({key: demo[key][()] for key in keys})
    lengths = [len(next(iter(episode.values()))) for episode in episodes]
    return lengths, {key: np.concatenate([each[key] for each in episodes]) for key in episodes[0]}


@pytest.mark.parametrize(
    "name",
    [
        "robomimic-written.hdf5",
        "hdf5-robosuite-v0",
        *(f"hdf5-robosuite-v1/{task}" for task in ("door", "lift", "stack")),
    ],
)
def test_specimens_equal_h5py(specimens, name):
    path = specimens / name
    assert_holds(opened(path), *by_h5py(path.rglob("*.hdf5") if path.is_dir() else [path]))


def test_files_of_several_tasks_open_without_the_key_that_differs(specimens):
    root = specimens / "hdf5-robosuite-v1"
    store = opened(root, "'states' has another shape")
    assert_holds(store, *by_h5py(sorted(root.rglob("*.hdf5")), without=["states"]))


def test_robomimic_demos_come_in_the_order_of_their_numbers(tmp_path):
    expected = robomimic(tmp_path / "demo.hdf5")
    assert_holds(store := opened(tmp_path / "demo.hdf5"), LENGTHS, expected)
    assert store.fps == 20


def test_masks_become_splits(tmp_path):
    robomimic(path := tmp_path / "demo.hdf5")
    with h5py.File(path, "a") as file:
        file["mask/valid"] = np.array(["demo_10", "demo_3"], "S")
        file["mask/none"] = np.array([], "S")
    store = opened(path)
    assert store.splits == {"valid": [2, 9], "none": []}
    with SeqDataLoader(store, 4, sequences=store.splits["valid"], num_workers=0) as loader:
        assert Counter(sequence for sequence, _ in anchors(loader)) == {2: 2, 9: 7}
    del store, loader
    shutil.copy(path, path := tmp_path / "fewer.hdf5")
    with h5py.File(path, "a") as file:
        del file["data/demo_3"]
    assert opened(path, "lacks /data/demo_3").splits["valid"] == [8]


def test_what_is_no_frame_is_left_out_with_one_warning(tmp_path):
    expected = robomimic(path := tmp_path / "demo.hdf5")
    with h5py.File(path, "a") as file:
        for demo in file["data"].values():
            demo["initial_state"], demo["seed"] = np.zeros(3), 1  # as long as some demos
            demo["records"] = np.zeros(len(demo["actions"]), "i4,f4")
        file["data/demo_2/video"] = h5py.ExternalLink("gone.hdf5", "/video")
        file.copy("data/demo_1", "data/demo_1_old")
        file.create_group("data/demo_12")
    named = ["initial_state", "seed", "records", "'video'", "demo_1_old", "demo_12 has no frames"]
    assert_holds(opened(path, named), LENGTHS, expected)


def test_a_key_of_some_demos_comes_with_its_mask(tmp_path):
    expected = robomimic(path := tmp_path / "demo.hdf5", (2, 3))
    with h5py.File(path, "a") as file:
        file["data/demo_2/force"] = [1.0, 2, 3]
    assert_holds(store := opened(path, "'force'"), (2, 3), expected)
    found = store.read([4, 0], "force")
    assert found.force.tolist() == [3, 0]
    assert found["window_info/present/force"].tolist() == [True, False]


def test_types_that_differ_among_demos_lose_nothing(tmp_path):
    with h5py.File(path := tmp_path / "demo.h5", "w") as file:
        file["data/demo_0/rewards"] = np.array([0, 1], ">i4")
        file["data/demo_1/rewards"] = np.array([0.25, 0.5], "<f4")
    assert_holds(opened(path), (2, 2), {"rewards": np.array([0, 1, 0.25, 0.5])})


def test_numbered_cameras_are_not_taken_for_demos(tmp_path):
    expected = {f"data/camera_{n}/rgb": stacked([4], n) for n in range(2)}
    with h5py.File(tmp_path / "recording.h5", "w") as file:
        file.update(expected)
    assert_holds(opened(tmp_path), [4], expected)


def test_a_chunk_is_decompressed_once(tmp_path, monkeypatch):
    expected = robomimic(tmp_path / "demo.hdf5", [20])["obs/image"]
    store, reads, read = opened(tmp_path), [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *a: reads.append(a[1]) or read(*a))
    for frame in np.random.default_rng(0).permutation(20):
        assert (store.read([frame], "obs/image").obs.image == expected[frame]).all()
    assert sorted(each.start for each in reads) == [0, 8, 16]


def twelve_bits(file, values):
    kind = h5py.h5t.STD_U16LE.copy()
    kind.set_precision(12)
    kind.set_offset(4)
    h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple(values.shape))
    return file["x"]


def made(**options):
    return lambda file, values: file.create_dataset("x", values.shape, **{"dtype": "u2"} | options)


@pytest.mark.parametrize(
    ("make", "user_block", "is_plain"),
    [
        (made(), 0, True),
        (made(dtype="f2"), 0, True),
        (made(chunks=(1, 40, 30)), 0, True),
        (made(chunks=(4, 40, 30), maxshape=(None, 40, 30)), 0, True),
        (made(chunks=(5, 15, 20)), 0, True),
        (made(chunks=(20, 30, 2), compression="gzip", shuffle=True), 0, True),
        (made(chunks=(1, 40, 30), compression="gzip", dtype="f4"), 0, True),
        (made(chunks=(2, 40, 20), compression="lzf"), 0, True),
        (made(chunks=(2, 40, 30), compression="gzip", fletcher32=True), 0, False),
        (made(chunks=(2, 4, 3)), 0, False),
        (made(chunks=(1, 40, 30), shuffle=True), 0, False),
        (made(chunks=(1, 40, 30)), 512, False),
        (made(dtype=">u2"), 0, False),
        (twelve_bits, 0, False),
    ],
)
def test_rows_are_read_past_the_library_only_as_they_lie(
    make, user_block, is_plain, tmp_path, monkeypatch
):
    values = np.random.default_rng(0).integers(0, 2000, (39, 40, 30))
    values[:8] = 5  # LZF leaves the other chunks as they are
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        dataset = make(file, values)
        is_plain &= not dataset.chunks or hasattr(dataset.id, "chunk_iter")
        for row in np.random.default_rng(1).permutation(39):  # which scatters the chunks
            dataset[row] = values[row]
    store, reads, read = opened(tmp_path), [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *a: reads.append(1) or read(*a))
    for frames in ([*range(2, 39)], [38, 0, 7, 7], [5, 3], [9]):
        assert (store.read(frames).x == values[frames]).all()
    out = np.zeros((2, 40, 60), store.schema["x"].dtype)[..., ::2]
    assert (store.read([3, 4], out={"x": out}).x == values[3:5]).all()
    assert bool(reads) != is_plain


@pytest.mark.parametrize(
    "chunks", [(8, 12, 20, 1), (64, 30, 30, 3), (2, 30, 19, 2), (3, 16, 16, 3)]
)
def test_a_deflated_chunk_of_colours_is_inflated_once_and_its_damage_named(
    chunks, tmp_path, monkeypatch
):
    values = np.random.default_rng(0).integers(0, 9, (20, 30, 30, 3), np.uint8)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset(
            "rgb", data=values, chunks=chunks, compression="gzip", maxshape=(None, 30, 30, 3)
        )
        count, start = dataset.id.get_num_chunks(), dataset.id.get_chunk_info(0).byte_offset
        if not hasattr(dataset.id, "chunk_iter"):
            pytest.skip("this HDF5 cannot list chunks")
    store, calls, inflate = opened(path), [], imagecodecs.deflate_decode
    monkeypatch.setattr(
        imagecodecs, "deflate_decode", lambda *a, **k: calls.append(1) or inflate(*a, **k)
    )
    for frames in np.random.default_rng(0).permutation(20).reshape(5, 4):
        assert (store.read(frames).rgb == values[frames]).all()
    assert len(calls) == count
    with open(path, "r+b") as file:
        file.seek(start + 100)
        file.write(b"damage")
    with pytest.raises(DataError, match="cannot read /rgb in .*a.h5"):
        opened(path).read([0])


def test_rows_that_have_moved_in_their_file_are_found_again(tmp_path):
    values = np.arange(3000).reshape(3, 1000)
    for name, padding, count in [("a.h5", 1, 3), ("moved", 900, 3), ("short", 1, 2)]:
        with h5py.File(tmp_path / name, "w") as file:
            file["before"], file["action"] = np.ones((count, padding)), values[:count]
    store = opened(tmp_path / "a.h5")
    assert (store.read([2], "action").action == values[2]).all()
    shutil.copyfile(tmp_path / "moved", tmp_path / "a.h5")
    assert all((store.read([n], "action").action == values[n]).all() for n in range(3))
    shutil.copyfile(tmp_path / "short", tmp_path / "a.h5")
    with pytest.raises(OSError, match="has changed"):
        store.read([2], "action")


@pytest.mark.parametrize("other", [np.ones((3, 1200), "u1"), np.ones((3, 1000), "f4")])
def test_a_file_that_was_made_anew_with_other_rows_is_refused(other, tmp_path):
    for name, values in [("a.h5", np.ones((3, 1000), "u1")), ("other", other)]:
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = values
    store = opened(tmp_path / "a.h5")
    (tmp_path / "other").replace(tmp_path / "a.h5")
    with pytest.raises(OSError, match="has changed"):
        store.read([1])


def test_chunks_whose_places_do_not_fit_in_memory_are_not_listed_again(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for key in "abcdef":
            file.create_dataset(key, data=np.ones((100, 300)), chunks=(1, 300))
    calls, locate = [], plain.locate
    monkeypatch.setattr(recent, "_NOTES", recent._Recent(9000))
    monkeypatch.setattr(plain, "locate", lambda *a: calls.append(1) or locate(*a))
    store = opened(tmp_path)
    assert all(store.read([frame]).f.all() for frame in range(5)) and len(calls) == 6


def test_aloha_has_a_file_for_each_episode(tmp_path):
    expected = aloha(tmp_path)
    assert_holds(opened(tmp_path), (3, 5), expected)


def test_frames_too_large_to_read_together_are_right(tmp_path):
    def large(*place):
        return np.tile(pixels(*place), (20, 20, 1))

    aloha(tmp_path, picture=large)
    found = opened(tmp_path).read([7, 3, 3, 0])[CAMERAS[1]]
    assert (found == [large(1, 4, 1), large(1, 0, 1), large(1, 0, 1), large(0, 0, 1)]).all()


def test_compressed_aloha_is_decoded(tmp_path):
    expected = aloha(tmp_path, suffix=".png")
    assert_holds(opened(tmp_path, channel_order="bgr"), (3, 5), expected)


@pytest.mark.parametrize(("suffix", "undoing"), [(None, "rgb"), (".jpg", "bgr")])
def test_red_stays_red(tmp_path, suffix, undoing):
    aloha(tmp_path, suffix=suffix, picture=lambda *_: RED)
    for order in ("rgb", "bgr"):
        found = opened(tmp_path, channel_order=order).read(range(8))[CAMERAS[0]]
        assert is_red(found if order == undoing else found[..., ::-1])


def test_channels_that_come_first_are_swapped_too(tmp_path):
    aloha(tmp_path, picture=lambda *_: RED.transpose(2, 0, 1)[::-1])
    assert is_red(opened(tmp_path, channel_order="bgr").read([0])[CAMERAS[0]].transpose(0, 2, 3, 1))


def test_image_files_of_varying_length_are_decoded(tmp_path):
    with h5py.File(tmp_path / "episode.h5", "w") as file:
        rows = file.create_dataset("rgb", (3,), h5py.vlen_dtype(np.uint8))
        for frame in range(3):
            rows[frame] = cv2.imencode(".png", pixels(0, frame)[..., ::-1])[1].ravel()
    assert_holds(opened(tmp_path), [3], {"rgb": stacked([3])})


@pytest.mark.parametrize("dtype", [h5py.vlen_dtype(np.uint8), "S2000"])
@pytest.mark.parametrize("libver", [None, "latest"])
@pytest.mark.parametrize(
    ("options", "is_plain"),
    [({}, True), ({"chunks": (64,), "maxshape": (None,)}, True), ({"compression": "gzip"}, False)],
)
def test_image_files_are_read_past_the_library(
    dtype, libver, options, is_plain, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    pictures = rng.integers(0, rng.integers(1, 256, (150, 1, 1, 1)), (150, 20, 20, 3), np.uint8)
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        rows = file.create_dataset("rgb", (150,), dtype, **options)
        is_plain &= not rows.chunks or hasattr(rows.id, "chunk_iter")
        for frame in [*rng.permutation(150), *range(0, 150, 3)]:  # rewriting rearranges the heap
            data = bytes(imagecodecs.png_encode(pictures[frame]))
            rows[frame] = data if dtype == "S2000" else np.frombuffer(data, np.uint8)
    store, reads, read = opened(tmp_path), [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *a: reads.append(1) or read(*a))
    assert (store.read(range(150)).rgb == pictures).all() and bool(reads) != is_plain


@pytest.mark.parametrize(("at", "value"), [(0, 0), (2, 1), (4, 1), (11, 255), (12, 0), (12, 99)])
def test_a_damaged_reference_to_an_image_file_is_named(at, value, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        rows = file.create_dataset("rgb", (40,), h5py.vlen_dtype(np.uint8))
        for frame in range(40):
            rows[frame] = cv2.imencode(".png", RED[..., ::-1])[1].ravel()
        start = rows.id.get_offset()
    data = bytearray(path.read_bytes())
    data[start + 16 * 7 + at] = value
    path.write_bytes(data)
    store = opened(path)
    assert is_red(store.read([6, 8]).rgb)
    with pytest.raises(DataError, match="rgb.* in .*a.h5"):
        store.read([7])


def test_a_blank_first_row_is_damage_not_numbers(tmp_path):
    aloha(tmp_path, [4], ".jpg")
    with h5py.File(tmp_path / "episode_9.hdf5", "a") as file:
        file[CAMERAS[0]][0] = 0
    store = opened(tmp_path)
    assert store.read([1])[CAMERAS[0]].shape == (1, 8, 12, 3)
    with pytest.raises(DataError, match="frame 0 of '.*cam_high' in .*episode_9.hdf5"):
        store.read([0])


def test_a_truncated_file_is_named(tmp_path):
    aloha(tmp_path)
    path = tmp_path / "episode_10.hdf5"
    path.write_bytes(path.read_bytes()[:3000])
    assert opened(tmp_path, [str(path), "left out"]).lengths.tolist() == [3]
    with pytest.raises(DataError, match=f"cannot read {re.escape(str(path))}"):
        open_store(path)


def test_a_damaged_chunk_is_named_and_harms_no_other(tmp_path):
    expected = robomimic(path := tmp_path / "demo.hdf5", [20])
    with h5py.File(path) as file:
        chunk = file["data/demo_1/obs/image"].id.get_chunk_info_by_coord((8, 0, 0, 0))
    with open(path, "r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    store = opened(path)
    with pytest.raises(DataError, match="demo_1/obs/image in .*demo.hdf5"):
        store.read([9])
    assert (store.read([7, 16]).obs.image == expected["obs/image"][[7, 16]]).all()


def test_thousands_of_files_need_few_descriptors(tmp_path):
    pytest.importorskip("resource")
    for number in range(2000):
        with h5py.File(tmp_path / f"episode_{number}.hdf5", "w") as file:
            file["action"] = [2 * number, 2 * number + 1]
    code = """
        import resource, sys
        import numpy as np
        from containers import open_store

        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        frames = np.random.default_rng(0).permutation(4000)
        print((open_store(sys.argv[1]).read(frames).action == frames).all())
    """
    assert run_python(code, tmp_path) == "True"


def test_workers_give_the_same_bytes(tmp_path):
    robomimic(tmp_path / "demo.hdf5")
    assert_workers_agree(opened(tmp_path))
    (tmp_path / "aloha").mkdir()
    aloha(tmp_path / "aloha", suffix=".jpg")
    assert_workers_agree(opened(tmp_path / "aloha"))


@pytest.mark.parametrize(("chunks", "written"), [((1, 8), 3), (None, 0)])
def test_values_that_were_never_written_give_a_warning(tmp_path, chunks, written):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["action"] = actions(0, 4)
        file.create_dataset("late", (4, 8), "f4", chunks=chunks)[:written] = 1
        file.create_dataset("blank", data=np.zeros((4, 8)), chunks=(3, 3), compression="gzip")
    [lack] = opened(tmp_path, "'late' in").lacks()
    assert "not written in full" in lack


def parts(root, count):
    (root / "parts").mkdir()
    for number in range(count):
        with h5py.File(root / f"parts/{number}.h5", "w") as file:
            file["rgb"] = np.full((2, 8, 8, 3), number + 1, np.uint8)


def virtual(group, numbers):
    layout = h5py.VirtualLayout((2 * len(numbers), 8, 8, 3), np.uint8)
    for at, number in enumerate(numbers):
        layout[2 * at : 2 * at + 2] = h5py.VirtualSource(f"parts/{number}.h5", "rgb", (2, 8, 8, 3))
    group.create_virtual_dataset("rgb", layout)


def test_an_absent_source_of_a_virtual_data_set_gives_a_warning(tmp_path):
    parts(tmp_path, 3)
    with h5py.File(path := tmp_path / "all.h5", "w") as file:
        virtual(file, range(3))
    assert opened(path).read([0, 3, 5]).rgb[:, 0, 0, 0].tolist() == [1, 2, 3]
    (tmp_path / "parts/1.h5").unlink()
    opened(path, "cannot find its data in parts/1.h5")


def test_data_in_more_files_than_can_be_open_is_right_or_left_out(tmp_path):
    parts(tmp_path, 80)
    with h5py.File(tmp_path / "demos.h5", "w") as file:
        for number in range(80):
            virtual(demo := file.create_group(f"demo_{number}"), [number])
            demo["linked"] = h5py.ExternalLink(f"parts/{number}.h5", "rgb")
    with h5py.File(tmp_path / "one.h5", "w") as file:
        virtual(file, range(80))
        file["action"] = actions(0, 160)
    script = """
        import resource, sys
        from containers import open_store
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        found = open_store(f"{sys.argv[1]}/demos.h5").read(range(0, 160, 2))
        assert found.rgb[:, 0, 0, 0].tolist() == list(range(1, 81))
        assert (found.linked == found.rgb).all()
        print(open_store(f"{sys.argv[1]}/one.h5").lacks())
    """
    assert "more files than can be open" in run_python(script, tmp_path)


def test_lost_rows_and_a_camera_that_is_short_in_most_episodes_are_lacks(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number, rows in enumerate([9, 9, 10]):
            file[f"data/demo_{number}/actions"] = np.ones((10, 2))
            file[f"data/demo_{number}/camera"] = stacked([rows])
        file["data/demo_2"].attrs["num_samples"] = 12
    texts = ["demo_2 has 10 of its 12 num_samples", "'camera' is left out, as it lacks frames"]
    assert len(opened(tmp_path / "a.h5", texts).lacks()) == 2


@pytest.mark.skipif("hdf5plugin" in sys.modules, reason="has the filter")
def test_a_filter_that_is_not_installed_is_no_damage(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (1, 4), "compression": 32001, "allow_unknown_filter": True}
        file.create_dataset("x", (1, 4), "u1", **options).id.write_direct_chunk((0, 0), bytes(4))
        file["action"] = [7]
    assert open_store(tmp_path / "a.h5").read([0], "action").action == 7
    with pytest.raises(ImportError, match="install hdf5plugin"):
        open_store(tmp_path / "a.h5").read([0])


def test_masks_that_make_no_split_and_files_without_masks_are_named(tmp_path):
    for name in "ab":
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["demo_0/actions"] = file["demo_1/actions"] = np.ones((3, 2))
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["mask/train"], file["mask/valid"] = ["demo_1"], [0]
    store = opened(tmp_path, ["b.h5: no masks", "mask/valid in"])
    assert store.splits == {"train": [1]}
