import json
import os
import pickle
import re
import shutil

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image

from containers import Container, DataError, Field, Writer, open_store
from containers.codecs import array_file
from containers.formats.per_frame import parsing
from dataloader import SeqDataLoader
from tests.support import LENGTHS, CodedStore, edit, exact, snapshot, write_frames

both_modes = pytest.mark.parametrize("index", [True, False], ids=["index", "on access"])


def read_all(path, **options):
    return open_store(path, **options).read(slice(None))


@both_modes
@pytest.mark.parametrize("folder", ["", "containers"])
def test_it_reads_what_was_written_and_writes_nothing(data, folder, index):
    before = snapshot(data)
    store = pickle.loads(pickle.dumps(open_store(data / folder, index=index)))
    frames = [29, 0, 5, 5, 7]
    assert store.lengths.tolist() == list(LENGTHS) and dict(store.schema) == CodedStore().schema
    assert exact([store.read(frames)]) == exact([CodedStore().read(frames)])
    assert store.file_of(5).endswith("000001_000000.json")
    assert store.read([]).obs.rgb.shape == (0, 8, 8, 3)
    assert snapshot(data) == before


def test_read_fills_out_and_checks_its_arguments(data):
    store = open_store(data)
    out = np.zeros((2, 8, 16, 3), np.uint8)[:, :, ::2]
    assert store.read([6, 7], "*rgb", {"obs/rgb": out}).obs.rgb is out
    assert out[:, 0, 0].tolist() == [[2, 0, 1], [2, 1, 1]]
    with pytest.raises(ValueError, match=r"out\['obs/rgb'\] must be"):
        store.read([6], out={"obs/rgb": out})
    for frame in (-1, 30):
        with pytest.raises(IndexError, match=f"frames has {frame}, but only 0 to 29"):
            store.read([frame])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([True, False], bool),
        ([1, 2**53 + 1], np.int64),
        ([0, 0.5], np.float32),
        ([[0, 1], [2, 3.0]], np.float32),
        ([0.25, 65535.5], np.float32),
        ([0.1, -65536], np.float64),
        ([1.5, float("nan"), float("-inf")], np.float32),
        (["a", "much longer, with é and \ud83d", ""], str),
        ([["a", "bc"], ["def", ""]], str),
        ([[], []], np.float32),
    ],
)
def test_types_are_decided_over_all_frames(tmp_path, values, dtype):
    result = read_all(write_frames(tmp_path, [{"x": value, "empty": {}} for value in values]))
    assert list(result) == ["x"]
    np.testing.assert_array_equal(result.x, np.array(values, dtype), strict=True)


@pytest.mark.parametrize("values", [[0, 0.5], [True, 2], [0.5, 1.7e9]])
def test_without_an_index_a_value_that_does_not_fit_frame_0_raises(tmp_path, values):
    write_frames(tmp_path, [{"x": value} for value in values])
    with pytest.raises(DataError, match="000000_000001.json: in 'x'.*dtypes="):
        read_all(tmp_path, index=False)
    assert read_all(tmp_path, index=False, dtypes={"x": "float64"}).x.tolist() == values


@both_modes
def test_dtypes_convert_but_never_wrap(data, index):
    store = open_store(data, index=index, dtypes={"id": "uint8", "obs": np.int16})
    assert store.read([1]).select("id", "obs/depth").map(
        lambda x: (x.dtype, x.max())
    ).flatten() == {
        "id": (np.uint8, 2),
        "obs/depth": (np.int16, 1),
    }
    with pytest.raises(DataError, match="000001_000000.json: in 'id', 1001 does not fit uint8"):
        store.read([5])


@both_modes
def test_wrapping_axes_are_stripped_only_if_all_numbers_have_them(tmp_path, index):
    def shapes(frame, **options):
        result = read_all(write_frames(tmp_path, [frame]), index=index, **options)
        return [leaf.shape[1:] for leaf in result.values()]

    wrapped = {"vector": [[[1, 2, 3]]], "scalar": [[1.0]], "text": "a"}
    assert shapes(wrapped) == [(3,), (), ()]
    assert shapes(wrapped, wrapped=False) == [(1, 1, 3), (1, 1), ()]
    assert shapes(wrapped | {"bare": 1}) == [(1, 1, 3), (1, 1), (), ()]
    assert shapes(wrapped | {"bare": 1}, wrapped=True) == [(3,), (), (), ()]
    assert shapes(wrapped | {"empty": []}) == [(3,), (), (), (0,)]


@pytest.mark.parametrize(
    ("template", "option"),
    [
        ("{}_{}.json", None),
        ("cam2-ep{:03d}.f{:02d}.JSON", None),
        ("{:03d}{:04d}.json", "%03d%04d.json"),
        ("{1}-of-{0}-v2.json", "{frame}-of-{sequence}-v2.json"),
    ],
)
def test_names_sort_by_number_from_any_start(tmp_path, template, option):
    pairs = [(2, 8), (2, 9), (2, 10), (10, 8), (10, 9)]
    for pair in pairs:
        (tmp_path / template.format(*pair)).write_text(json.dumps({"pair": pair}))
    for stray in (".DS_Store", "._2_8.json", "2_8.json~", "meta.json"):
        (tmp_path / stray).write_text("?")
    store = open_store(tmp_path, name_template=option)
    assert store.lengths.tolist() == [3, 2]
    assert store.read(range(5)).pair.tolist() == [list(pair) for pair in pairs]


def test_lengths_take_the_first_frames(data):
    assert read_all(data, lengths=[2, 0, 1]).id.tolist() == [1, 2, 2001]
    assert open_store(data, lengths=4).lengths.tolist() == [4, 1, 4, 3, 4]
    with pytest.raises(FileNotFoundError, match="sequence 1 2 frames"):
        open_store(data, lengths=[5, 2])


def test_faults_in_numbering_are_named(own_data):
    folder = own_data / "containers"
    (folder / "000002_000000.json").unlink()
    with pytest.warns(UserWarning, match="000002_000000.json seems to be missing"):
        open_store(own_data)
    (folder / "000004_000003.json").unlink()
    with pytest.raises(FileNotFoundError, match="000004_000003.json is missing.*allow_gaps"):
        open_store(own_data)
    assert open_store(own_data, allow_gaps=True).lengths.tolist() == [5, 1, 8, 3, 11]
    shutil.copy(folder / "000000_000001.json", folder / "0_1.json")
    with pytest.raises(DataError, match="0_1.json.*are one frame"):
        open_store(own_data, allow_gaps=True)
    (folder / "0_1.json").rename(folder / "000000_000001 copy.json")
    with pytest.raises(DataError, match="copy.json.*name_template"):
        open_store(own_data)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda empty, _: open_store(empty), "no frames in .*It is empty"),
        (lambda empty, _: open_store(empty / "gone"), "gone does not exist"),
        (lambda _, data: open_store(data / "rgb", "containers"), "It holds 000000_000000.png"),
        (lambda _, data: open_store(data / "rgb/000000_000000.png"), "is a file"),
        (lambda _, data: open_store(data, format="zip"), "format must be one of"),
        (lambda _, data: open_store(data, length=2), "no option 'length'.* takes decoders"),
        (lambda _, data: open_store(data, dtypes={"acton": "f8"}), "Did you mean 'action'"),
        (lambda _, data: open_store(data, dtypes={"id": "wide"}), "must be a number type"),
        (lambda _, data: open_store(data, dtypes={"task": int}), "do not convert"),
        (lambda _, data: open_store(data, decoders={"obs/rgb": 3}), "must be a function"),
        (lambda _, data: open_store(data, decoders={"rgb": bytes}), "Did you mean 'obs/rgb'"),
        (lambda _, data: open_store(data, name_template="x.json"), "name_template must be"),
    ],
)
def test_bad_paths_and_options_are_named(tmp_path, data, act, message):
    with pytest.raises((OSError, ValueError, TypeError), match=message):
        act(tmp_path, data)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


# The file to damage, the damage, the key that it spoils, and the cause to be named.
FAULTS = {
    "truncated json": ("containers/{}.json", halve, None, "truncated or not valid JSON"),
    "no object": (
        "containers/{}.json",
        lambda p: p.write_text("[1]"),
        None,
        "must hold a JSON object",
    ),
    "absent key": ("containers/{}.json", lambda p: edit(p, lambda c: c.pop("id")), "id", "'id'"),
    "null": ("containers/{}.json", lambda p: edit(p, lambda c: c.update(id=None)), "id", "null"),
    "text": ("containers/{}.json", lambda p: edit(p, lambda c: c.update(id="7")), "id", r"str\[\]"),
    "short vector": (
        "containers/{}.json",
        lambda p: edit(p, lambda c: c["action"].pop()),
        "action",
        r"'action' is float64\[.\], but float32\[.\]",
    ),
    "missing image": ("rgb/{}.png", os.unlink, "obs/rgb", "is missing"),
    "truncated image": ("rgb/{}.png", halve, "obs/rgb", "truncated"),
    "empty image": ("rgb/{}.png", lambda p: p.write_bytes(b""), "obs/rgb", "empty"),
    "narrow image": ("rgb/{}.png", Image.new("RGB", (7, 8)).save, "obs/rgb", r"uint8\[8, 7, 3\]"),
    "8-bit depth": ("depth/{}.png", Image.new("L", (8, 8)).save, "obs/depth", "uint8.*but uint16"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("index", "where"), [(True, (0, 0)), (True, (2, 3)), (False, (2, 3))])
def test_a_fault_names_its_file_and_the_remedies_work(own_data, fault, index, where):
    file, damage, key, cause = FAULTS[fault]
    path = own_data / file.format("{:06d}_{:06d}".format(*where))
    damage(path)

    def count(**options):
        store = open_store(own_data, index=index)
        return SeqDataLoader(store, 30, num_workers=0, **options).__iter__().__next__().batch_size

    with pytest.raises(DataError, match=f"{path.name}.*{cause}.*skip="):
        count()
    assert count(skip=[where]) == 29
    assert key is None or count(exclude=key) == 30


def test_without_an_index_a_key_that_frame_0_lacks_is_not_dropped(tmp_path):
    with pytest.raises(DataError, match="000001.json has the key 'b'"):
        read_all(write_frames(tmp_path, [{"a": 1}, {"a": 1, "b": 2}]), index=False)


def test_a_key_whose_files_are_all_gone_can_be_excluded(own_data):
    shutil.rmtree(own_data / "depth")
    with pytest.raises(FileNotFoundError, match="depth/000000_000000.png"):
        SeqDataLoader(own_data, 30)
    with SeqDataLoader(own_data, 30, exclude="obs/depth", num_workers=1) as loader:
        assert list(next(iter(loader)).obs) == ["rgb"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_other_programs_save_it(tmp_path, encoding):
    Image.new("RGB", (2, 1), "red").save(tmp_path / "é a.PNG")
    write_frames(tmp_path / "c", [{"n": 1, "rgb": "../é a.PNG", "hands": [{"x": 1}, {"x": 2}]}])
    text = '{\r\n"hands": [{"x": 3}, {"x": 4}],\r\n"rgb": "..\\\\é a.PNG",\r\n"n": 2}\r\n'
    (tmp_path / "c/000000_000001.json").write_bytes(text.encode(encoding))
    expected = {
        "n": [1, 2],
        "rgb": [[[[255, 0, 0]] * 2]] * 2,
        "hands/0/x": [1, 3],
        "hands/1/x": [2, 4],
    }
    assert read_all(tmp_path / "c") == expected


def test_array_files_are_grafted_and_hdf5_wins(tmp_path):
    with h5py.File(tmp_path / "both.hdf5", "w") as file:
        file["deep/x"], file["note"] = [1.0, 2.0], "from hdf5"
    (tmp_path / "both.pickled").write_bytes(pickle.dumps({"x": np.zeros(2)}))
    np.savez(tmp_path / "z.npz", a=np.ones(3, np.int8))
    np.save(tmp_path / "n.npy", np.eye(2))
    write_frames(tmp_path, [{"h": "both", "z": "z.npz", "n": ["n", "n.npy"], "text": "neither"}])
    assert read_all(tmp_path)[0] == {
        "h": {"deep/x": [1, 2], "note": "from hdf5"},
        "z/a": [1, 1, 1],
        "n": [np.eye(2)] * 2,
        "text": "neither",
    }
    assert read_all(tmp_path, array_suffix=".pickled").h == {"x": [[0, 0]]}
    assert read_all(tmp_path, dtypes={"z": str}).z.tolist() == ["z.npz"]


def test_image_options_and_float_depth(tmp_path):
    metres = np.full((1, 1), 0.75, "<f4")
    cv2.imwrite(str(tmp_path / "packed.png"), metres.view(np.uint8).reshape(1, 1, 4))
    Image.new("RGB", (1, 1), "red").save(tmp_path / "red.png")
    Image.new("L", (1, 1), 51).save(tmp_path / "grey.png")
    Image.new("P", (1, 1), 1).save(tmp_path / "mask.png")
    names = {"depth": "packed", "z": "packed", "rgb": "red", "grey": "grey", "mask": "mask"}
    write_frames(tmp_path, [{key: f"{name}.png" for key, name in names.items()}])
    plain = read_all(tmp_path)[0, 0, 0]
    assert (plain.depth, plain.z.shape, plain.rgb.tolist(), plain.grey) == (
        0.75,
        (4,),
        [255, 0, 0],
        51,
    )
    options = {"channel_order": "bgr", "repeat_grey": True, "float_images": True}
    other = read_all(tmp_path, decoders={"z": "float_depth"}, **options)[0, 0, 0]
    assert other == {
        "depth": 0.75,
        "z": 0.75,
        "rgb": [0, 0, 1],
        "grey": np.float32([0.2] * 3),
        "mask": 1,
    }


@pytest.mark.parametrize("selector", [".CSV", "cloud"])
def test_a_users_decoder(tmp_path, selector, workers):
    for frame, text in enumerate(["1,2", "3,4", "5,x"]):
        (tmp_path / f"{frame}.csv").write_text(text)
    write_frames(tmp_path, [{"cloud": f"{frame}.csv"} for frame in range(3)])
    decoders = {selector: lambda data: np.array([int(n) for n in data.split(b",")], np.int16)}
    store = open_store(tmp_path, decoders=decoders)
    assert store.schema["cloud"] == Field([2], np.int16)
    with SeqDataLoader(store, 2, shuffle=False, num_workers=workers) as loader:
        batches = iter(loader)
        assert next(batches).cloud.tolist() == [[[1, 2]], [[3, 4]]]
        with pytest.raises(ValueError, match="invalid literal.*2.csv.*frame 2"):
            next(batches)


def test_parsing_in_processes_gives_the_same(tmp_path, monkeypatch):
    frames = [{"n": n if n < 40 else 0.5, "text": "x" * n} for n in range(50)]
    monkeypatch.setattr(parsing, "_FILES_PER_PROCESS", (10, 20))
    monkeypatch.setattr(parsing, "parse", None)  # so that only children can have parsed
    assert read_all(write_frames(tmp_path, frames)) == Container.stack(frames)


def test_a_number_that_is_part_of_a_word_is_not_taken_for_the_frame(tmp_path):
    for frame in range(3):
        (tmp_path / f"frame{frame}_cam0.json").write_text('{"x": 1}')
    with pytest.raises(DataError, match="sequence of one frame.*name_template"):
        open_store(tmp_path)
    assert open_store(tmp_path, name_template="frame{frame}_cam0.json").lengths.tolist() == [3]


@pytest.mark.parametrize("name", ["../arrays/gone", "cloud.ply"])
def test_a_string_that_may_be_meant_as_a_file_is_text_with_a_warning(tmp_path, name):
    (tmp_path / "cloud.ply").touch()
    write_frames(tmp_path, [{"x": name}])
    with pytest.warns(UserWarning, match=f"'x' is loaded as text.*{name}"):
        assert read_all(tmp_path).x.tolist() == [name]
    assert read_all(tmp_path, dtypes={"x": str}).x.tolist() == [name]


def test_a_key_that_few_frames_have_is_still_decoded_and_blamed_on_those(tmp_path):
    Image.new("L", (1, 1), 7).save(tmp_path / "mask.png")
    frames = [{"a": [[1]]} | ({"mask": "mask.png", "n": 1} if n == 3 else {}) for n in range(50)]
    store = open_store(write_frames(tmp_path, frames))
    assert store.read([3]) == {"a": [1], "mask": [[[7]]], "n": [1]}
    with pytest.raises(DataError, match="only 1 of 50.*000000_000003.json.*exclude="):
        store.read([0])


def test_keys_with_slashes_and_an_object_that_is_null_once(tmp_path):
    store = open_store(write_frames(tmp_path, [{"/arm/": None}, *[{"/arm/": {"/q": 1}}] * 2]))
    assert store.read([1, 2]) == {"arm/q": [1, 1]}
    with pytest.raises(DataError, match="000000_000000.json: 'arm/q' is missing"):
        store.read([0])
    for frame, cause in [({"": 1}, "has no name"), ({"a": 1, "a/b": 2}, "'a' is a value")]:
        with pytest.raises(DataError, match=f"000000_000000.json.*{cause}"):
            open_store(write_frames(tmp_path / "other", [frame]))


def test_array_files_that_differ_or_are_gone(tmp_path):
    for frame, more in enumerate([{}, {}, {"a": 0.5, "b": 1}]):
        np.savez(tmp_path / f"{frame}.npz", **({"a": 1} | more))
    write_frames(tmp_path, [{"x": f"{frame}.npz", "y": "gone.h5"} for frame in range(3)])
    store = open_store(tmp_path, dtypes={"x/a": "float32"})
    with pytest.warns(UserWarning, match="2.npz has 'b', which is left out"):
        assert store.read([0, 2], "x") == {"x/a": [1, 0.5]}
    with pytest.raises(FileNotFoundError, match="gone.h5"):
        store.read([0], "y/inside")


def test_the_colour_stream_of_a_depth_camera_is_colour(tmp_path):
    for mode in ("RGB", "RGBA"):
        Image.new(mode, (1, 1), "red").save(tmp_path / f"{mode}.png")
    write_frames(tmp_path, [{"depth_camera": {"a": "RGB.png", "b": "RGBA.png"}}])
    with pytest.raises(DataError, match="opaque picture.*decoders="):
        read_all(tmp_path)
    frame = read_all(tmp_path, decoders={"*/b": "image"}, channel_order="bgr")[0, 0, 0]
    assert frame.depth_camera == {"a": [0, 0, 255], "b": [0, 0, 255, 255]}


def test_limits_are_refused_before_anything_is_allocated(tmp_path):
    path = write_frames(tmp_path, [{}]) / "000000_000000.json"
    for depth in (65, 100_000):
        path.write_text('{"a":' * depth + "1" + "}" * depth)
        with pytest.raises(DataError, match="000000.json is nested deeper than the limit of 64"):
            open_store(tmp_path)
    os.truncate(path, 1 << 36)
    with pytest.raises(DataError, match="000000.json has 68,719,476,736 bytes, over the limit"):
        open_store(tmp_path)
    Image.new("RGB", (1, 1)).save(tmp_path / "huge.png")
    png = (tmp_path / "huge.png").read_bytes()
    (tmp_path / "huge.png").write_bytes(png[:16] + (10**6).to_bytes(4) * 2 + png[24:])
    with pytest.raises(DataError, match="huge.png.*claims 1000000 x 1000000 pixels"):
        read_all(write_frames(tmp_path, [{"x": "huge.png"}]))


def test_a_linked_folder_finds_the_images_beside_its_target(data, tmp_path):
    (tmp_path / "containers").symlink_to(data / "containers")
    assert read_all(tmp_path) == read_all(tmp_path / "containers") == read_all(data)


def test_without_an_index_a_broken_first_container_can_be_skipped(own_data):
    halve(own_data / "containers/000000_000000.json")
    assert open_store(own_data, index=False).read([1]).id.tolist() == [2]


@pytest.mark.parametrize("dtypes", [None, {"t": "int64"}])
def test_a_float_in_one_frame_rounds_no_nanoseconds_of_another(dtypes, tmp_path):
    times = [1714566645200125697, 0.0, 1714566645200125699, float("nan")]
    frames = [{"t": time, "pair": [times[0], 1.0], "row": [times[0], 0.5]} for time in times]
    frames = [each | {"limit": 0.5 if each["t"] else 2**63 - 1} for each in frames]
    store = open_store(write_frames(tmp_path, frames), dtypes=dtypes)
    found = store.read([0, 1, 2])
    assert found.t.tolist() == times[:3] and found.pair[0].tolist() == [times[0], 1]
    assert found.row.dtype == np.float64 and found.limit.tolist() == [0.5, 2.0**63, 0.5]
    with pytest.raises(DataError, match="nan does not fit int64"):
        store.read([3])


def test_rare_keys_take_room_only_where_they_are(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEFEED_CACHE", str(tmp_path / "cache"))
    frames = [{f"id{n // 2}": {"box": [n] * 4, "name": f"n{n}"}} for n in range(600)]
    for _ in range(2):
        store = open_store(tmp_path / "data" if _ else write_frames(tmp_path / "data", frames))
        found = store.read([15, 14], "id7").id7
        assert (found.box[:, 0].tolist(), found.name.tolist()) == ([15, 14], ["n15", "n14"])
        with pytest.raises(DataError, match="only 2 of 600 have a value"):
            store.read([14, 16], "id7")
    [index] = tmp_path.glob(f"cache/containers/{'?' * 32}")
    assert index.stat().st_size < 600 * 500


def test_text_that_names_a_file_in_a_few_frames_gives_a_warning(tmp_path):
    write_frames(tmp_path, [{"mask": "m.png" if n == 3 else "none"} for n in range(100)])
    Image.new("L", (2, 2)).save(tmp_path / "m.png")
    with pytest.warns(UserWarning, match="in some frames it names a file, such as 'm.png'"):
        open_store(tmp_path)


def test_nanoseconds_that_begin_late_stay_exact(tmp_path):
    times = [0.0] * 6 + [1714566645200125697 + 33_333_333 * n for n in range(3)]
    frames = [{"t": time} for time in [float("nan"), *times[1:]]]
    assert open_store(write_frames(tmp_path, frames)).read(range(1, 9)).t.tolist() == times[1:]


def test_arrays_of_a_file_that_are_not_wanted_are_not_unpacked(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", small=[1], large=[2])
    Container({"small": [3], "large": [4]}).to_hdf5(tmp_path / "b.hdf5")
    store = open_store(write_frames(tmp_path, [{"a": "a.npz", "b": "b.hdf5"}]))
    names, flatten = set(), array_file.flatten
    monkeypatch.setattr(array_file, "flatten", lambda t, p="": names.add(p) or flatten(t, p))
    assert store.read([0], "*/small") == {"a/small": [[1]], "b/small": [[3]]}
    assert names == {"", "small"}


def named(folder, names):
    for number, name in enumerate(names):
        (folder / f"{name}.json").write_text(json.dumps({"n": number}))
    return folder


@pytest.mark.parametrize(
    ("names", "lengths"),
    [
        (["1714566645_900125694", "1714566646_1254", "1714566646_100125611"], [3]),
        (["at_20240501_123045_900126", "at_20240501_123046_000311"], [2]),
        (["1714566645_0", "1714566645_1", "1714566745_0", "1714566745_1"], [2, 2]),
        (["1714566645_0", "1714566745_0"], [1, 1]),
        (["1714566645.25", "1714566645.5", "1714566646.0"], [3]),
        (["1714566645.8", "1714566645.9", "1714566646.0"], [3]),
        (["1714566645.300125694", "1714566646.05012561", "1714566646.7"], [3]),
        (["1714566645.90125690", "1714566645.123125694", "1714566646.156125611"], [3]),
        (["20240501_seq_0", "20240501_seq_1"], [2]),
        (
            [f"{start}.{frame}" for start in (1714566645, 1714566745) for frame in range(11)],
            [11] * 2,
        ),
        (["2024-03-01_12-00-59", "2024-03-01_12-01-00"], [2]),
        (["scene1_camera_0", "scene1_camera_1", "scene2_camera_0"], [2, 1]),
    ],
)
def test_a_time_in_a_name_is_one_number(names, lengths, tmp_path):
    store = open_store(named(tmp_path, names))
    assert store.lengths.tolist() == lengths
    assert store.read(slice(None)).n.tolist() == list(range(len(names)))


@pytest.mark.parametrize(
    "name", ["step{t}_x{sequence}", "frame_{t}_{seq}", "{t}_cam{seq}", "img{t}_ep{episode_id}"]
)
def test_a_last_number_that_counts_no_frames_needs_a_template(name, tmp_path):
    named(tmp_path, [re.sub(r"\{\w+}", "%d", name) % (t, s) for s in range(2) for t in range(3)])
    with pytest.raises(DataError, match="seems not to count frames"):
        open_store(tmp_path)
    store = open_store(tmp_path, name_template=f"{name}.json")
    assert (store.lengths.tolist(), store.read([1, 3]).n.tolist()) == ([3, 3], [1, 3])


def test_times_that_can_be_read_in_two_orders_are_refused(tmp_path):
    with pytest.raises(
        DataError, match=r"whether a time such as 1714566645\.50012561 is a decimal"
    ):
        open_store(named(tmp_path, ["1714566645.300125694", "1714566645.50012561"]))


def test_the_words_of_a_template_say_which_number_is_the_frame(tmp_path):
    named(tmp_path, [f"{first}_{second}" for first in range(2) for second in range(3)])
    for template in ("{clip}_{seq}", "{id}_{episode_step}", "{time}_{n}", "{i}_{ep}"):
        lengths = open_store(tmp_path, name_template=f"{template}.json").lengths.tolist()
        assert lengths == ([2, 2, 2] if template == "{i}_{ep}" else [3, 3])
    for template in ("{id}_{seq}.json", "{step}_{index}.json"):
        with pytest.raises(ValueError, match="ambiguous"):
            open_store(tmp_path, name_template=template)


def test_a_linked_containers_folder_keeps_its_saved_schema(tmp_path):
    with Writer(tmp_path / "a") as writer, writer.sequence() as sequence:
        sequence.append({"n": np.uint8(1)})
    (tmp_path / "b").mkdir()
    (tmp_path / "b/containers").symlink_to(tmp_path / "a/containers")
    assert open_store(tmp_path / "b").schema["n"].dtype == np.uint8
    (tmp_path / "a/containers").rename(tmp_path / "elsewhere")
    (tmp_path / "a/containers").symlink_to(tmp_path / "elsewhere")
    assert open_store(tmp_path / "a/containers").schema["n"].dtype == np.uint8


def test_objects_where_most_frames_have_an_empty_list_are_named(tmp_path):
    write_frames(tmp_path, [{"found": []}, {"found": []}, {"found": [{"x": 1}]}])
    with pytest.raises(DataError, match=r"'found' holds objects, but is float32\[0\]"):
        read_all(tmp_path)
