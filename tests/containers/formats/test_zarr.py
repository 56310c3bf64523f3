import json
import pickle
import shutil
import sys
import zipfile

import imagecodecs
import numpy as np
import pytest

from containers import open_store
from containers.errors import DataError
from containers.formats.recent import forget_all
from containers.formats.zarr import archive
from dataloader import SeqDataLoader
from tests.containers.formats.readings import (
    RED,
    assert_holds,
    assert_workers_agree,
    is_red,
    opened,
    stacked,
)
from tests.support import anchors

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")

LENGTHS = (3, 12, 5)
IS_ZARR_3 = not zarr.__version__.startswith("2.")


def put(root, name, values, chunks, compressor=None, **options):
    options |= {"compressor": compressor or numcodecs.Blosc(), "write_empty_chunks": True}
    if IS_ZARR_3:
        options |= {"zarr_format": 2, "config": {"write_empty_chunks": True}}
        del options["write_empty_chunks"]
    array = zarr.create(
        values.shape, chunks=chunks, dtype=values.dtype, store=str(root), path=name, **options
    )
    array[...] = values


def describe(folder, **changes):
    path = folder / ".zarray"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def buffer(root, lengths=LENGTHS):
    """Chunks cross the ends of episodes, and split the pictures."""
    images = stacked(lengths)
    expected = {
        "img": images.astype(np.float32) / 255,
        "cameras/wrist": stacked(lengths, 1),
        "action": images[:, 0, 0, :2].astype(np.int32),
    }
    put(root, "meta/episode_ends", np.cumsum(lengths), (2,))
    put(root, "data/img", expected["img"], (8, 4, 12, 3))
    put(root, "data/cameras/wrist", expected["cameras/wrist"], (1, 8, 12, 3))
    put(root, "data/action", expected["action"], (7, 2), dimension_separator="/")
    return expected


def zipped(root, with_top=False):
    inside = (root.parent, root.name) if with_top else (root,)
    return shutil.make_archive(str(root), "zip", *inside)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "replay.zarr"


def test_pusht_equals_zarr(specimens):
    group = zarr.open(str(specimens / "zarr-pusht/pusht_cchi_v7_replay.zarr"), mode="r")
    store = opened(specimens / "zarr-pusht", "data/img lacks chunks, so frames 1,288 to 25,649")
    assert store.lengths.cumsum().tolist() == group["meta/episode_ends"][:].tolist()
    assert sorted(store.schema) == sorted(group["data"])
    for key in store.schema:
        values = group["data"][key][: 1400 if key == "img" else None]
        for frames in (np.arange(len(values)), np.random.default_rng(0).permutation(1400)[:200]):
            assert np.array_equal(store.read(frames, key)[key], values[frames])


@pytest.mark.parametrize("form", ["folder", "zip", "zip of the folder"])
def test_a_replay_buffer_is_read(root, form):
    expected = buffer(root)
    path = root if form == "folder" else zipped(root, with_top=form != "zip")
    assert_holds(opened(path), LENGTHS, expected)


def test_groups_are_the_chunks_across_episodes(root):
    buffer(root)
    groups = opened(root).groups(np.arange(20), ["action", "cameras/wrist", "img"])
    assert np.unique(groups, return_counts=True)[1].tolist() == [8, 8, 4]


@pytest.mark.skipif(not IS_ZARR_3, reason="zarr 2 does not have format 3")
def test_format_3_with_shards_is_read(root):
    group, images = zarr.open_group(root, mode="w"), stacked(LENGTHS) + 1
    group.create_array("meta/episode_ends", data=np.cumsum(LENGTHS))
    group.create_array("data/img", data=images, chunks=(2, 8, 12, 3), shards=(8, 8, 12, 3))
    group["data/img"].attrs["task"] = "fetch the pickle jar"
    assert_holds(opened(root), LENGTHS, {"img": images})
    shutil.rmtree(root / "data/img/c/1")
    opened(root, "frames 8 to 15")


@pytest.mark.skipif(not IS_ZARR_3, reason="zarr 2 does not have format 3")
@pytest.mark.parametrize("index", ["start", "end"])
@pytest.mark.parametrize("form", [lambda root: root, zipped])
def test_a_truncated_shard_is_named_and_harms_no_other(root, index, form):
    group = zarr.open_group(root, mode="w")
    group.create_array("meta/episode_ends", data=np.cumsum(LENGTHS))
    noise = np.random.default_rng(0).integers(1, 256, (20, 500), np.uint8)
    options = {"chunks": (2, 200), "shards": {"shape": (8, 400), "index_location": index}}
    noise[10:12] = 0  # which is not stored
    group.create_array("data/noise", data=noise, compressors=None, **options)
    assert_holds(opened(root), LENGTHS, {"noise": noise})
    path = root / "data/noise/c/0/0"
    path.write_bytes(path.read_bytes()[:1200])
    store = opened(form(root))
    with pytest.raises(DataError, match="data/noise.* in chunk 3"):
        store.read([7])
    assert (store.read([8, 19]).noise == noise[[8, 19]]).all()


@pytest.mark.skipif(not IS_ZARR_3, reason="zarr 2 does not have format 3")
@pytest.mark.parametrize(("height", "calls"), [(4, 1), (8, 0)])
def test_consecutive_frames_in_shards_take_one_call_or_none(root, monkeypatch, height, calls):
    group, images = zarr.open_group(root, mode="w"), stacked([20]) + 1
    group.create_array("meta/episode_ends", data=np.array([20]))
    images[7] = 0  # which is not stored
    group.create_array("data/img", data=images, chunks=(1, height, 12, 3), shards=(8, 8, 12, 3))
    store, uses, use = opened(root), [], archive.Archive.use
    monkeypatch.setattr(archive.Archive, "use", lambda *a: uses.append(1) or use(*a))
    assert (store.read([9, 6, 7, 8]).img == images[[9, 6, 7, 8]]).all() and len(uses) == calls


@pytest.mark.skipif(not IS_ZARR_3, reason="zarr 2 does not have format 3")
@pytest.mark.parametrize("index", ["start", "end"])
@pytest.mark.parametrize("compressors", [None, "auto"])
def test_a_shard_of_whole_rows_gives_its_values_or_an_error(root, index, compressors):
    group = zarr.open_group(root, mode="w")
    group.create_array("meta/episode_ends", data=np.cumsum(LENGTHS))
    noise = np.random.default_rng(0).integers(1, 1 << 16, (20, 5), np.uint16)
    noise[10:12] = 7  # which is not stored
    options = {"chunks": (2, 5), "shards": {"shape": (8, 5), "index_location": index}}
    group.create_array("data/x", data=noise, compressors=compressors, fill_value=7, **options)
    assert_holds(opened(zipped(root)), LENGTHS, {"x": noise})
    assert_holds(store := opened(root), LENGTHS, {"x": noise})
    whole = (path := root / "data/x/c/0/0").read_bytes()
    at = 0 if index == "start" else len(whole) - 68
    swapped = whole[:at] + whole[at + 16 : at + 32] + whole[at : at + 16] + whole[at + 32 :]
    for damaged in [swapped, *(whole[:size] for size in range(len(whole)))]:
        path.write_bytes(damaged)
        forget_all()
        with pytest.raises(DataError, match="data/x.*(truncated|checksum).* in chunk"):
            store.read(range(8))
    path.unlink()
    with pytest.raises(DataError, match="c/0/0 is missing"):
        store.read([7])


@pytest.mark.skipif(not IS_ZARR_3, reason="zarr 2 does not have format 3")
@pytest.mark.parametrize("form", [lambda root: root, zipped])
@pytest.mark.parametrize("width", [2, 4])
def test_a_shard_of_no_bytes_is_no_run_of_zeros(root, form, width):
    group = zarr.open_group(root, mode="w")
    group.create_array("meta/episode_ends", data=np.array([8, 16]))
    group.create_array("data/action", data=np.ones((16, 4)), chunks=(1, width), shards=(8, 4))
    (root / "data/action/c/1/0").write_bytes(b"")
    store = opened(form(root))
    assert store.read(range(8)).action.all()
    for frames in [range(8, 16), [9]]:
        with pytest.raises(DataError, match="truncated"):
            store.read(frames)


@pytest.mark.skipif(not IS_ZARR_3, reason="zarr 2 does not have format 3")
@pytest.mark.parametrize("form", [lambda root: root, zipped])
@pytest.mark.parametrize("cut", [1, 16, 32, 64, 500])
@pytest.mark.parametrize("last", [0, 7, 255])
def test_a_truncated_shard_without_a_checksum_is_named(root, form, cut, last):
    group = zarr.open_group(root, mode="w")
    group.create_array("meta/episode_ends", data=np.array([16]))
    noise = np.random.default_rng(0).integers(1, 256, (16, 100), np.uint8)
    noise[2:4], noise[4:, 20:] = 0, last  # the first is not stored
    codec = zarr.codecs.ShardingCodec(chunk_shape=(2, 100), index_codecs=[zarr.codecs.BytesCodec()])
    group.create_array("data/x", data=noise, chunks=(8, 100), serializer=codec, compressors=None)
    assert_holds(opened(root), [16], {"x": noise})
    (path := root / "data/x/c/0/0").write_bytes(path.read_bytes()[:-cut])
    store = opened(form(root))
    for frame in range(8):
        with pytest.raises(DataError, match="data/x is truncated"):
            store.read([frame])
    assert (store.read(range(8, 16)).x == noise[8:]).all()


@pytest.mark.skipif(not IS_ZARR_3, reason="zarr 2 does not have format 3")
@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")
def test_a_truncated_shard_behind_a_transpose_is_named(root):
    group = zarr.open_group(root, mode="w")
    group.create_array("meta/episode_ends", data=np.array([16]))
    noise = np.random.default_rng(0).integers(1, 256, (16, 16), np.uint8)
    noise[4:, 8:] = 255  # which passes for the index entries of empty chunks
    codec = zarr.codecs.ShardingCodec(chunk_shape=(2, 2), index_codecs=[zarr.codecs.BytesCodec()])
    options = {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))], "compressors": None}
    group.create_array("data/x", data=noise, chunks=(8, 16), serializer=codec, **options)
    assert_holds(opened(root), [16], {"x": noise})
    whole = (path := root / "data/x/c/0/0").read_bytes()
    for cut in range(16, 80, 16):
        path.write_bytes(whole[:-cut])
        store = opened(root)
        with pytest.raises(DataError, match="data/x is truncated"):
            store.read([7])
        assert (store.read(range(8, 16)).x == noise[8:]).all()


@pytest.mark.skipif(not IS_ZARR_3, reason="zarr 2 does not have format 3")
def test_a_shard_that_fails_its_zips_checksum_harms_no_other(root):
    group = zarr.open_group(root, mode="w")
    group.create_array("meta/episode_ends", data=np.array([8]))
    noise = np.random.default_rng(0).integers(1, 256, (8, 50), np.uint8)
    options = {"chunks": (2, 50), "shards": {"shape": (4, 50), "index_location": "start"}}
    group.create_array("data/x", data=noise, compressors=None, **options)
    with zipfile.ZipFile(path := root.with_suffix(".zip"), "w") as stored:
        for file in root.rglob("*"):
            stored.write(file, file.relative_to(root))
    path.write_bytes(path.read_bytes().replace(noise[1].tobytes(), bytes(50)))
    with pytest.raises(DataError, match="damaged"):
        opened(path).read([1])
    assert (opened(path).read(range(4, 8)).x == noise[4:]).all()


@pytest.mark.parametrize("form", [lambda root: root, zipped])
@pytest.mark.parametrize("height", [16, 32])
@pytest.mark.parametrize("codec", ["imagecodecs_jpeg", "imagecodecs_blosc", "blosc as a filter"])
def test_truncation_is_found_for_each_codec_that_ignores_it(root, form, height, codec):
    archive._zarr()  # which registers the codecs
    noise = np.random.default_rng(0).integers(1, 256, (2, 32, 32, 3), np.uint8)
    put(root, "meta/episode_ends", np.array([2]), (1,))
    put(root, "data/x", noise, (1, height, 32, 3))
    if codec.startswith("blosc"):
        encoder = numcodecs.Blosc()
        describe(root / "data/x", compressor=None, filters=[encoder.get_config()])
    else:
        encoder = numcodecs.get_codec({"id": codec})
        describe(root / "data/x", compressor={"id": codec})
    padding = bytes(50 * ("jpeg" in codec))
    for frame, part in np.ndindex(2, 32 // height):
        pixels = noise[frame, part * height : (part + 1) * height]
        (root / f"data/x/{frame}.{part}.0.0").write_bytes(encoder.encode(pixels) + padding)
    sound = opened(root).read([0, 1]).x
    (path := root / "data/x/0.0.0.0").write_bytes(path.read_bytes()[:-100])
    store = opened(form(root))
    with pytest.raises(DataError, match="data/x.*truncated.* in chunk 0"):
        store.read([0])
    assert (store.read([1]).x == sound[1]).all()


def test_jpeg_xl_as_umi_writes_it_stays_red(root):
    put(root, "meta/episode_ends", np.array([2]), (1,))
    put(root, "data/camera0_rgb", np.stack([RED, RED[..., ::-1]]), (1, 16, 16, 3))
    unset = "effort distance lossless decodingspeed photometric planar usecontainer index"
    codec = dict.fromkeys([*unset.split(), "keeporientation"]) | {"level": 99, "numthreads": 1}
    describe(root / "data/camera0_rgb", compressor=codec | {"id": "imagecodecs_jpegxl"})
    for frame, picture in enumerate([RED, RED[..., ::-1].copy()]):
        data = imagecodecs.jpegxl_encode(picture, lossless=True)
        (root / f"data/camera0_rgb/{frame}.0.0.0").write_bytes(data)
    red, blue = opened(zipped(root)).read([0, 1]).camera0_rgb
    assert is_red(red) and is_red(blue[..., ::-1])


def test_a_chunk_is_decoded_once(root, monkeypatch):
    expected = buffer(root)["img"]
    store, decoded, decode = opened(root), [], numcodecs.Blosc.decode
    monkeypatch.setattr(numcodecs.Blosc, "decode", lambda *a: decoded.append(1) or decode(*a))
    for frame in np.random.default_rng(0).permutation(20):
        assert (store.read([frame], "img").img == expected[frame]).all()
    assert len(decoded) == len(list(root.glob("data/img/[0-9]*"))) == 6


def in_format_3(root, values, **options):
    group = zarr.open_group(root, mode="w")
    group.create_array("meta/episode_ends", data=np.array([len(values)]))
    group.create_array("data/x", data=values, chunks=(3, 4, 5), **options)


def in_format_2(root, values, dtype="<u2", **options):
    put(root, "meta/episode_ends", np.array([len(values)]), (1,))
    put(root, "data/x", values.astype(dtype), (3, 4, 5), **options)


@pytest.mark.parametrize(
    ("make", "options", "is_direct"),
    [
        (in_format_2, {}, True),
        (in_format_2, {"dtype": ">u2", "compressor": numcodecs.Zlib()}, True),
        (in_format_2, {"dimension_separator": "/"}, True),
        (in_format_2, {"order": "F"}, False),
        (in_format_2, {"filters": [numcodecs.Delta("u2")]}, False),
        (in_format_3, {}, True),
        (in_format_3, {"compressors": {"name": "gzip", "configuration": {"level": 1}}}, True),
        (in_format_3, {"serializer": {"name": "bytes", "configuration": {"endian": "big"}}}, True),
        (in_format_3, {"compressors": {"name": "crc32c"}}, False),
        (
            in_format_3,
            {"filters": {"name": "transpose", "configuration": {"order": (0, 2, 1)}}},
            False,
        ),
    ],
)
def test_only_simple_chunks_are_decoded_without_zarr(root, make, options, is_direct, monkeypatch):
    if make is in_format_3 and not IS_ZARR_3:
        pytest.skip("zarr 2 does not have format 3")
    make(root, values := np.arange(200, dtype=np.uint16).reshape(10, 4, 5) * 301, **options)
    stores, uses, use = [opened(root), opened(zipped(root))], [], archive.Archive.use
    monkeypatch.setattr(archive.Archive, "use", lambda *a: uses.append(1) or use(*a))
    assert all((store.read([9, 0, 4, 5]).x == values[[9, 0, 4, 5]]).all() for store in stores)
    assert bool(uses) != is_direct


def test_a_whole_chunk_may_be_absent_but_not_of_another_size(root):
    in_format_2(root, np.ones((9, 4, 5)), fill_value=7)
    (root / "data/x/0.0.0").unlink()
    (root / "data/x/1.0.0").write_bytes(numcodecs.Blosc().encode(bytes(100)))
    for path in (root, zipped(root)):
        store = opened(path, "lacks chunks")
        assert store.read([0, 8]).x[:, 0, 0].tolist() == [7, 1]
        with pytest.raises(DataError, match="100 bytes, where 120 are expected, in chunk 1"):
            store.read([3])


@pytest.mark.parametrize("fill", [0, None])
def test_absent_chunks_read_as_zeros_with_a_warning(root, fill):
    expected = buffer(root)
    describe(root / "data/img", fill_value=fill)
    (root / "data/img/1.1.0.0").unlink()
    expected["img"][8:16, 4:] = 0
    assert_holds(opened(root, "data/img lacks chunks, so frames 8 to 15"), LENGTHS, expected)


def test_an_empty_episode_keeps_its_place(root):
    expected = buffer(root, (2, 0, 3))
    assert_holds(store := opened(root), (2, 0, 3), expected)
    with SeqDataLoader(store, 8, window_size=2, shuffle=False, num_workers=0) as loader:
        assert anchors(loader) == [(0, 0), (2, 0), (2, 1)]


def test_arrays_of_other_lengths_are_named(root):
    expected = buffer(root)
    put(root, "data/short", np.arange(19), (8,))
    put(root, "data/long", np.arange(22), (8,))
    store = opened(root, ["data/short is [19]", "data/long has 2 rows past"])
    assert_holds(store, LENGTHS, expected | {"long": np.arange(20)})


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["data/action", "meta/episode_ends"])
@pytest.mark.parametrize("role", ["compressor", "filters"])
def test_pickles_are_never_loaded(root, name, role):
    buffer(root)
    codec = {"id": "pickle", "protocol": 4}
    describe(root / name, **{"compressor": None, role: [codec] if role == "filters" else codec})
    for chunk in (root / name).rglob("0"):
        if chunk.is_file():
            chunk.write_bytes(pickle.dumps(Trap(root / "sprung")))
    if name == "data/action":
        assert "action" not in opened(root, "data/action: it holds pickles").read([0])
    else:
        with pytest.raises(DataError, match="episode_ends: it holds pickles"):
            open_store(root)
    assert not (root / "sprung").exists()


@pytest.mark.parametrize("compressor", ["Blosc", "Zstd"])
@pytest.mark.parametrize("width", [250, 500])
@pytest.mark.parametrize("form", [lambda root: root, zipped])
def test_a_truncated_chunk_is_named_and_harms_no_other(root, compressor, width, form):
    buffer(root)
    noise = np.random.default_rng(0).integers(0, 256, (20, 500), np.uint8)  # Blosc just copies it
    put(root, "data/noise", noise, (8, width), getattr(numcodecs, compressor)())
    path = root / "data/noise/1.0"
    path.write_bytes(path.read_bytes()[:-100])
    store = opened(form(root))
    with pytest.raises(DataError, match=r"replay.zarr(.zip)?/data/noise.* in chunk 1"):
        store.read([8])
    assert (store.read([7, 16]).noise == noise[[7, 16]]).all()


def test_unsound_episode_ends_are_refused(root):
    buffer(root)
    (root / "meta/episode_ends/0").unlink()
    with pytest.raises(DataError, match="episode_ends lacks the chunks of episodes 0 to 1"):
        open_store(root)
    put(root, "meta/episode_ends", np.array(LENGTHS), (2,), overwrite=True)
    with pytest.raises(DataError, match="must list rising frame counts"):
        open_store(root)
    shutil.rmtree(root / "meta")
    with pytest.raises(DataError, match="has no meta/episode_ends.* data/action"):
        open_store(root)


def test_a_truncated_zip_is_named(root):
    buffer(root)
    with open(path := zipped(root), "r+b") as file:
        file.truncate(1000)
    with pytest.raises(DataError, match="replay.zarr.zip is truncated"):
        open_store(path)


def test_the_missing_extra_is_named(root, monkeypatch):
    buffer(root)
    archive._zarr.cache_clear()
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ImportError, match=r"framefeed\[zarr\]"):
        open_store(root)


def test_workers_give_the_same_bytes(root):
    buffer(root)
    assert_workers_agree(opened(zipped(root)))


@pytest.mark.parametrize("chunk", ["img/1.1.0.0", "cameras/wrist/9.0.0.0"])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_chunk_that_goes_later_or_links_to_nothing_is_an_error(root, chunk, is_link):
    buffer(root)
    store = opened(root)
    (root / "data" / chunk).unlink()
    if is_link:
        (root / "data" / chunk).symlink_to("nowhere")
        store = opened(root)
    with pytest.raises(DataError, match=f"{chunk} is missing"):
        store.read([9])


def test_a_half_copied_folder_has_its_lacks_named(root):
    buffer(root)
    (root / "data/img/.zarray").unlink()
    (chunk := root / "data/cameras/wrist/9.0.0.0").rename(f"{chunk}.1")
    texts = ["data/img: chunks without a .zarray", "frames 9 to 9 (sequence 1, frame 6 to"]
    assert len(opened(root, texts).lacks()) == 2
