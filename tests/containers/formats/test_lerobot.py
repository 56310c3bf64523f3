import json
import os
import pickle
import shutil
import sys

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from containers import open_store
from containers.codecs import image
from containers.codecs.video.decoder import Decoder
from containers.errors import DataError
from dataloader import SeqDataLoader
from tests.containers.formats.videos import (
    FRONT,
    WRIST,
    copy_video,
    damage_first_key_frame,
    decoded,
    numbers,
    picture,
    shown,
    write_lerobot,
    write_table,
    write_video,
)
from tests.support import edit, exact, run_python

VERSIONS = ["v2.1", "v3.0"]
LENGTHS = [5, 3, 7, 4]
EPISODES = "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture
def v2(tmp_path):
    return write_lerobot(tmp_path, "v2.1")


@pytest.fixture
def v3(tmp_path):
    return write_lerobot(tmp_path, "v3.0")


def v2_table(root, episode):
    return root / f"data/chunk-000/episode_{episode:06d}.parquet"


def v2_video(root, episode):
    return root / f"videos/chunk-000/{FRONT}/episode_{episode:06d}.mp4"


def rewrite_video(path, frames, **options):
    write_video(path, [picture(n, 16, 16) for n in frames], rate=10, **options)


def change_tables(root, change, pattern="data/*/*"):
    for path in root.glob(pattern):
        write_table(path, change(pq.read_table(path)))


def put(table, name, values):
    others = table.select([each for each in table.column_names if each != name])
    return others.append_column(name, pa.array(values))


def drop_from_meta(root, *endings):
    def change(table):
        return table.select([name for name in table.column_names if not name.endswith(endings)])

    change_tables(root, change, EPISODES)


def change_info(root, **changes):
    edit(root / "meta/info.json", lambda info: info.update(changes))


def declare(root, key, dtype):
    edit(root / "meta/info.json", lambda info: info["features"].update({key: {"dtype": dtype}}))


def warned(root, match):
    with pytest.warns(UserWarning, match=match) as caught:
        store = open_store(root)
    assert len(caught) == 1
    return store


def assert_right(store, episodes=range(4), cameras=(FRONT, WRIST)):
    assert store.lengths.tolist() == [LENGTHS[n] for n in episodes]
    rows = np.array([(n, k, sum(LENGTHS[:n]) + k) for n in episodes for k in range(LENGTHS[n])])
    for order in (np.arange(len(rows)), np.random.default_rng(0).integers(0, len(rows), 30)):
        found = store.read(order)
        assert found["action"].tolist() == rows[order, :2].tolist()
        assert found["task"].tolist() == [f"task {n % 2}" for n in rows[order, 0]]
        for key in cameras:
            assert numbers(found[key]) == shown(key, rows[order, 2]).tolist()


@pytest.mark.parametrize("version", ["v2.0", *VERSIONS])
def test_each_version_gives_its_rows_pictures_tasks_and_splits(tmp_path, version):
    store = open_store(write_lerobot(tmp_path, version, images=True))
    assert_right(store, cameras=(FRONT, WRIST, "image"))
    assert np.array_equal(store.read([11])["image"][0], picture(11))
    assert (store.fps, store.splits) == (10, {"train": [0, 1, 2], "val": [3]})


@pytest.mark.parametrize(
    ("name", "lack"),
    [
        ("lerobot-v21-internvla", "no video for episodes 0, 1, 3.*never unpickled"),
        ("lerobot-v30-droid", "no video files were found for"),
        ("lerobot-v30-written", None),
        ("lerobot-tiny-ioai/lerobotv2", None),
        ("lerobot-tiny-ioai/lerobotv2-image", None),
        ("lerobot-tiny-ioai/lerobotv3", None),
    ],
)
def test_every_specimen_equals_pyarrow_and_pyav(specimens, name, lack):
    root = specimens / name
    store = warned(root, lack) if lack else open_store(root)
    table = pa.concat_tables(map(pq.read_table, sorted(root.glob("data/*/*.parquet"))))
    order = np.random.default_rng(0).permutation(len(table))
    assert store.lengths.sum() == len(table)
    for key in (key for key in table.column_names if table[key].type != pa.binary()):
        cells = table[key].to_pylist()
        if isinstance(cells[0], dict):
            cells = [image.decode(cell["bytes"], None) for cell in cells]
        for rows in (np.sort(order), order):
            assert np.array_equal(store.read(rows, [key])[key], np.array(cells)[rows]), key
    assert all(store.read(order, ["task"]).task)
    first = store.lengths[:2].sum() if "internvla" in name else 0
    for folder in sorted({file.parent for file in root.glob("videos/**/*.mp4")}):
        key = next(part for part in folder.parts[-2:] if not part.startswith("chunk"))
        sample = {}
        frames = (frame for file in sorted(folder.iterdir()) for frame in decoded(file))
        for number, frame in enumerate(frames, first):
            assert np.array_equal(store.read([number], [key])[key][0], frame), (key, number)
            sample |= {number: frame} if number % 23 == 0 else {}
        for number in order[np.isin(order, list(sample))]:
            assert np.array_equal(store.read([number], [key])[key][0], sample[number])


def test_late_episodes_of_a_long_joined_video_do_not_drift(tmp_path):
    lengths = [1001 + n for n in range(33)]  # 1,118 s
    root = write_lerobot(tmp_path, lengths=lengths, cameras={FRONT: 33}, fps=30)
    start = f"videos/{FRONT}/from_timestamp"
    change_tables(root, lambda t: put(t, start, np.float32(t[start].to_numpy())), EPISODES)
    ends = np.cumsum(lengths)
    frames = [*(ends - lengths), *(ends - 1)]
    assert numbers(open_store(root).read(frames)[FRONT]) == frames


def test_one_image_and_50_actions_cost_one_decode(tmp_path, monkeypatch):
    store = open_store(write_lerobot(tmp_path, lengths=[60]))
    converted, pixels = [], Decoder.pixels
    monkeypatch.setattr(Decoder, "pixels", lambda *given: converted.append(1) or pixels(*given))
    options = {"keys": [FRONT, "action"], "offsets": {"action": range(50)}, "cache_size": 0}
    with SeqDataLoader(store, batch_size=11, num_workers=0, **options) as loader:
        [batch] = loader
        assert batch.action.shape == (11, 50, 2)
        assert loader.stats()["frames_decoded"] == len(converted) == 11


def test_workers_give_the_same_bytes_after_the_parent_read(tmp_path):
    assert_right(store := open_store(write_lerobot(tmp_path, images=True)))
    runs = []
    for workers in (0, 2):
        with SeqDataLoader(store, batch_size=4, window_size=2, num_workers=workers) as loader:
            runs.append(exact(loader))
    assert runs[0] == runs[1] and len(runs[0]) == 4


def test_a_declared_camera_or_column_that_is_absent_gives_one_warning(v3):
    shutil.rmtree(v3 / "videos" / WRIST)
    declare(v3, "reward", "float32")
    store = warned(v3, f"no column 'reward'.*no video files were found for '{WRIST}'")
    assert_right(store, cameras=[FRONT])


def test_a_camera_that_some_episodes_lack_comes_by_name_with_a_mask(v2):
    v2_video(v2, 1).unlink()
    store = warned(v2, "no video for episodes 1;")
    assert FRONT not in store.schema
    found = store.read([4, 5, 8], [FRONT])
    assert numbers(found[FRONT]) == [4, 0, 8]
    assert found[f"window_info/present/{FRONT}"].tolist() == [True, False, True]


@pytest.mark.parametrize("dtype", ["video", "float32"])
def test_the_stored_types_count_and_not_the_declared_ones(tmp_path, dtype):
    root = write_lerobot(tmp_path, images=True)
    declare(root, "image", dtype)
    declare(root, "action", "int64")
    change_tables(root, lambda t: put(t, "task_index", t["task_index"].to_numpy() * 1.0))
    assert_right(store := open_store(root), cameras=["image"])
    assert [store.schema[key].dtype for key in ("action", "task_index")] == [np.float32, np.int64]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "template",
    [
        None,
        "clips/{video_key}/{episode_index}.mp4",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-000.mp4",
        "videos/chunk-{chunk_index:03d}/{video_key}/episode_000000.mp4",
        "videos/chunk-000/{video_key}/episode_{file_index:06d}.mp4",
        f"videos/{FRONT}/chunk-000/file-{{file_index:03d}}.mp4",
    ],
)
def test_a_wrong_template_never_gives_another_file(tmp_path, version, template):
    change_info(write_lerobot(tmp_path, version), video_path=template, data_path=template)
    assert_right(open_store(tmp_path))


def test_names_may_go_on_after_the_episode_number(v2):
    for path in [*v2.rglob("episode_*")]:
        path.rename(path.with_stem(f"{path.stem}_take1"))
    assert_right(open_store(v2))


@pytest.mark.parametrize("version", VERSIONS)
def test_the_index_columns_are_not_needed(tmp_path, version):
    change_tables(write_lerobot(tmp_path, version), lambda table: table.select(["action"]))
    assert_right(warned(tmp_path, "no column 'timestamp', 'episode_index'"))


def test_rows_without_an_index_are_never_given_to_other_episodes(tmp_path):
    root = write_lerobot(tmp_path, lengths=[3] * 4)
    change_tables(root, lambda table: table.drop_columns(["episode_index"]))
    (root / "data/chunk-000/file-000.parquet").unlink()
    found = warned(root, "episodes 0, 1 have no data").read(range(6))
    assert numbers(found[FRONT]) == found["index"].tolist() == list(range(6, 12))
    drop_from_meta(root, "data/file_index")
    with pytest.raises(DataError, match="file-001.parquet has no episode_index"):
        open_store(root)


def test_starts_that_meta_lacks_are_counted_only_if_the_frames_add_up(v3):
    drop_from_meta(v3, "_timestamp")
    assert_right(open_store(v3))
    rewrite_video(v3 / f"videos/{FRONT}/chunk-000/file-000.mp4", range(20))
    with pytest.raises(DataError, match="no from_timestamp for episode 1 in .*file-000.mp4"):
        open_store(v3).read([5])


def test_a_later_video_file_is_not_taken_for_the_only_one(v3):
    drop_from_meta(v3, f"{WRIST}/file_index")
    (v3 / f"videos/{WRIST}/chunk-000/file-000.mp4").unlink()
    assert_right(warned(v3, f"no video files were found for '{WRIST}'"), cameras=[FRONT])


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("dtype", ["binary", "image"])
def test_pickled_columns_are_never_loaded(v2, dtype):
    cell = pickle.dumps(Trap(v2 / "loaded"))
    change_tables(v2, lambda table: put(table, "notes", [cell] * len(table)))
    declare(v2, "notes", dtype)
    assert_right(store := warned(v2, "left out .*'notes'"))
    assert "notes" not in store.schema and not (v2 / "loaded").exists()


def test_a_partial_download_gives_the_episodes_that_are_there(v2):
    v2_table(v2, 0).unlink()
    v2_table(v2, 2).write_text("version https://git-lfs.github.com/spec/v1")
    store = warned(v2, "episode_000002.parquet.*episodes 0, 2 have no data")
    assert_right(store, episodes=[1, 3])
    assert store.splits == {"train": [0], "val": [1]}
    (v2 / "meta/episodes.jsonl").unlink()
    assert_right(warned(v2, "only 2 of 4 episodes"), episodes=[1, 3])


def test_an_earlier_try_of_an_episode_is_passed_over(v3):
    stale = pq.read_table(v3 / "data/chunk-000/file-001.parquet")[:2]
    write_table(v3 / "data/chunk-000/file-002.parquet", stale)
    assert_right(open_store(v3))


def test_a_video_shorter_than_its_episode_fails_only_where_it_ends(v2):
    rewrite_video(v2_video(v2, 2), range(8, 13))
    store = open_store(v2)
    assert numbers(store.read(range(13))[FRONT]) == list(range(13))
    with pytest.raises(DataError, match="episode_000002.mp4 has no picture for frame 5"):
        store.read([13])


@pytest.mark.parametrize("lost", [[5], [6], [1, 2, 3, 5, 6, 9, 10, 11]])
def test_pictures_that_a_video_dropped_are_not_replaced_by_neighbours(v3, lost):
    kept = [n for n in range(15) if n not in lost]
    path = v3 / f"videos/{FRONT}/chunk-000/file-000.mp4"
    rewrite_video(path, kept, stamps=kept, options={"bf": "0"})
    store = open_store(v3)
    assert numbers(store.read(kept)[FRONT]) == kept
    for frame in lost:
        with pytest.raises(DataError, match="has no picture"):
            store.read([frame])


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("jitter", [0, 0.02])
def test_rows_that_were_cut_away_take_their_pictures_along(tmp_path, version, jitter):
    def cut(table):
        table = put(table, "timestamp", table["timestamp"].to_numpy() + jitter)
        return table.filter(pa.array(~np.isin(table["index"].to_numpy(), [0, 8, 9, 12])))

    change_tables(write_lerobot(tmp_path, version), cut)
    drop_from_meta(tmp_path, "to_timestamp")
    found = warned(tmp_path, "episodes 0, 2 have other lengths").read(range(15))
    assert numbers(found[FRONT]) == found["index"].tolist()


@pytest.mark.parametrize("cell", [None, [1.0], [1.0, None]])
def test_a_null_or_short_row_fails_alone(v2, cell):
    rows = [[1.0, 0.0], cell, [1.0, 2.0]]
    write_table(v2_table(v2, 1), put(pq.read_table(v2_table(v2, 1)), "action", rows))
    store = open_store(v2)
    assert store.read([5, 7]).action.tolist() == [[1, 0], [1, 2]]
    with pytest.raises(DataError, match="frame 1 of sequence 1, in .*episode_000001.parquet"):
        store.read([6])


def test_a_camera_whose_first_image_is_null_fails_only_there(tmp_path):
    root = write_lerobot(tmp_path, "v2.1", images=True)
    table = pq.read_table(path := v2_table(root, 0))
    write_table(path, put(table, "image", [None, *table["image"].to_pylist()[1:]]))
    store = open_store(root)
    assert numbers(store.read([1, 7])["image"]) == [1, 7]
    with pytest.raises(DataError, match="frame 0 of 'image'"):
        store.read([0])


def write_images(root, **options):
    """Noise, flat pictures, repeats, a null and a path, in row groups of 20, 20 and 5."""
    [path] = write_lerobot(root, lengths=[45], cameras={}, images=True).glob("data/*/*")
    pictures = np.random.default_rng(0).integers(0, 256, (45, 64, 64, 3), np.uint8)
    pictures[::3] = pictures[::3, :1]
    pictures[[5, 6, 19, 39]] = pictures[[4, 1, 0, 21]]
    cells = [{"bytes": bytes(imagecodecs.png_encode(each, 0)), "path": "a"} for each in pictures]
    (root / "8.png").write_bytes(cells[8]["bytes"])
    cells[7:9] = None, {"bytes": None, "path": "8.png"}
    pq.write_table(put(pq.read_table(path), "image", cells), path, row_group_size=20, **options)
    return path, pictures


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["snappy", "none", "zstd"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False},
        {"dictionary_pagesize_limit": 50_000, "data_page_size": 30_000, "write_batch_size": 3},
    ],
    ids=["dictionary", "plain", "both"],
)
def test_an_image_is_read_without_its_row_group(
    tmp_path, monkeypatch, page_version, compression, options
):
    options = {**options, "compression": compression, "data_page_version": page_version}
    _, pictures = write_images(tmp_path, **options)
    frames = np.random.default_rng(0).permutation(np.delete(np.arange(45), 7))
    store = open_store(tmp_path)
    assert np.array_equal(store.read(frames).image, pictures[frames])
    with pytest.raises(DataError, match="frame 7 of 'image'"):
        store.read([7])
    if compression != "zstd":
        in_a_worker, frames = (
            pickle.loads(pickle.dumps(store)),
            frames[(frames < 40) & (frames != 8)],
        )
        monkeypatch.setattr(pq, "ParquetFile", None)
        assert np.array_equal(in_a_worker.read(frames, ["image"]).image, pictures[frames])


def test_an_image_is_never_taken_from_a_place_that_now_holds_another(tmp_path):
    path, pictures = write_images(tmp_path, compression="none", use_dictionary=False)
    store = open_store(tmp_path)
    assert np.array_equal(store.read([21]).image[0], pictures[21])
    table = pq.read_table(path).take([*range(21), 22, 21, *range(23, 45)])
    pq.write_table(table, path, row_group_size=20, compression="none", use_dictionary=False)
    assert np.array_equal(store.read([21], ["image"]).image[0], pictures[22])


def test_a_damaged_footer_is_an_error_that_names_the_table(tmp_path):
    path, _ = write_images(tmp_path, store_schema=False, write_statistics=False)
    data = bytearray(path.read_bytes())
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    data[data.index(b"\x05image\x05bytes", footer) + 13] ^= 1  # the codec of the first group
    path.write_bytes(data)
    script = """
        import sys
        from containers import DataError, open_store
        try:
            open_store(sys.argv[1]).read([0])
        except DataError as error:
            print(error)
    """
    assert f"cannot read {path}" in run_python(script, tmp_path)


def test_rows_out_of_order_give_a_warning(v2):
    change_tables(v2, lambda table: put(table, "frame_index", range(len(table))))
    write_table(v2_table(v2, 1), pq.read_table(v2_table(v2, 1)).take([0, 2, 1]))
    warned(v2, "rows of episodes 1 are not in the order")


@pytest.mark.parametrize("key", ["index", "image"])
def test_a_table_that_gets_other_row_groups_is_an_error(tmp_path, key):
    path, _ = write_images(tmp_path)
    store = open_store(tmp_path)
    pq.write_table(pq.read_table(path), path, row_group_size=16)
    with pytest.raises(OSError, match="has changed; open the data set again"):
        store.read([25], [key])


def test_a_footer_whose_counts_disagree_is_refused(tmp_path):
    [path] = write_lerobot(tmp_path, lengths=[45], cameras={}).glob("data/*/*")
    write_table(path, pq.read_table(path), group=20)
    data = bytearray(path.read_bytes())
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    data[data.index(bytes([0x16, 2 * 45, 0x19]), footer) + 1] = 2 * 44  # the total, in Thrift
    path.write_bytes(data)
    with pytest.raises(DataError, match="counts of rows disagree"):
        open_store(tmp_path)


def test_a_footer_is_parsed_once_for_all_row_groups(tmp_path, monkeypatch):
    [path] = write_lerobot(tmp_path, lengths=[40], cameras={}).glob("data/*/*")
    write_table(path, pq.read_table(path), group=2)
    store = open_store(tmp_path)
    parsed, opening = [], pq.ParquetFile

    def counting(path, metadata, **_):
        parsed.append(metadata is None)
        return opening(path, metadata=metadata)

    monkeypatch.setattr(pq, "ParquetFile", counting)
    assert store.read(range(39))["index"].tolist() == list(range(39))
    assert parsed == [True, *[False] * 19]
    assert store.read(range(40))["index"].tolist() == list(range(40)) and len(parsed) == 21


def test_a_damaged_row_group_harms_no_episode_that_is_read_with_it(tmp_path):
    [path] = write_lerobot(tmp_path, lengths=[4, 4], cameras={}).glob("data/*/*")
    write_table(path, table := pq.read_table(path), group=4)
    store, expected = open_store(tmp_path), table["index"].to_pylist()
    columns = pq.read_metadata(path).row_group(1).to_dict()["columns"]
    [start] = [each["data_page_offset"] for each in columns if each["path_in_schema"] == "index"]
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 12)
    assert store.read(range(4))["index"].tolist() == expected[:4]
    with pytest.raises(DataError, match="cannot read"):
        store.read(range(4, 8))


def test_nested_lists_text_and_images_named_by_path(v2):
    Image.new("RGB", (4, 3), (255, 0, 0)).save(v2 / "red.png")
    cells = {"pose": [[1, 2, 3], [4, 5, 6]], "note": "é", "still": {"path": "red.png"}}
    for key, cell in cells.items():
        change_tables(v2, lambda table, key=key, cell=cell: put(table, key, [cell] * len(table)))
    declare(v2, "still", "image")
    found = open_store(v2).read([18])
    assert (found.pose.tolist(), found.note.tolist()) == ([cells["pose"]], ["é"])
    assert found.still.tolist() == [[[[255, 0, 0]] * 4] * 3]


def test_an_unlisted_task_is_an_error(v2):
    (v2 / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": "only"}))
    assert open_store(v2).read([0]).task.tolist() == ["only"]
    with pytest.raises(DataError, match="episode_000001.parquet has the task_index 1"):
        open_store(v2).read([5])


def test_another_version_and_broken_metadata_are_refused_by_name(v2):
    (v2 / "meta/episodes.jsonl").write_text('{"episode_index": 0}\n{"episode_in')
    with pytest.raises(DataError, match="line 2 of .*episodes.jsonl"):
        open_store(v2)
    change_info(v2, codebase_version="v1.6")
    with pytest.raises(DataError, match="'v1.6'; v2.0, v2.1 and v3.0"):
        open_store(v2)


@pytest.mark.parametrize(("module", "extra"), [("pyarrow", "lerobot"), ("av", "video")])
def test_a_missing_extra_is_named(v3, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"needs {module}: pip install 'framefeed\[{extra}\]'"):
        open_store(v3)


def with_one_video(root):
    write_lerobot(root, lengths=(15, 5, 10), cameras={FRONT: 3})
    return next(root.rglob("*.mp4"))


@pytest.mark.parametrize("pictures", [30, 42])
@pytest.mark.parametrize("muxer", [None, {"use_editlist": "0"}])
def test_a_damaged_first_key_frame_shifts_no_later_picture(tmp_path, pictures, muxer):
    write_video(path := with_one_video(tmp_path), pictures, rate=10, muxer=muxer)
    damage_first_key_frame(path)
    store = open_store(tmp_path)
    assert numbers(store.read(range(12, 30))[FRONT]) == list(range(12, 30))
    with pytest.raises(DataError, match="no picture for frame 11 of episode 0"):
        store.read([11])


def test_a_late_first_stamp_is_the_first_row_only_if_no_picture_is_missing(tmp_path):
    write_video(path := with_one_video(tmp_path), 30, stamps=range(5, 35), rate=10)
    assert numbers(open_store(tmp_path).read(range(30))[FRONT]) == list(range(30))
    write_video(path, 29, rate=10, muxer={"use_editlist": "0"})  # B-frames make it late
    assert numbers(open_store(tmp_path).read(range(29))[FRONT]) == list(range(29))
    for lost in (1, 2):
        write_video(path, range(lost, 30), stamps=range(lost, 30), rate=10)
        with pytest.raises(DataError, match=f"begins at 0.{lost} s, and has {30 - lost} pictures"):
            open_store(tmp_path).read([0])
    write_video(path, range(5, 30), stamps=range(5, 30), rate=10)
    (tmp_path / "data/chunk-000/file-001.parquet").unlink()
    with pytest.raises(DataError, match="begins at 0.5 s, and has 25 pictures for 30 rows"):
        warned(tmp_path, "episodes 2 have no data").read([0])


def test_a_video_that_was_cut_after_its_first_key_frame_is_refused(tmp_path):
    path = with_one_video(tmp_path / "data")
    whole = write_video(tmp_path / "whole.mp4", 30, options={"g": "12", "bf": "0"}, rate=10)
    copy_video(whole, path, slice(1, None))
    with pytest.raises(DataError, match="it is unknown which belong together"):
        open_store(tmp_path / "data").read([14])


def test_a_page_with_a_bad_checksum_costs_only_its_own_rows(v2):
    path = v2_table(v2, 0)
    table = pq.read_table(path).append_column("x", pa.array([1234.5] * 5))
    pq.write_table(
        table, path, compression="none", write_page_checksum=True, write_statistics=False
    )
    path.write_bytes(path.read_bytes().replace(np.float64(1234.5).tobytes(), bytes(8)))
    store = warned(v2, "'x': in some frames only")
    with pytest.raises(DataError, match="checksum"):
        store.read([0], "x")
    assert store.read([5], "action").action.tolist() == [[1, 0]]


def test_rows_and_episodes_that_were_taken_out_are_named(v2):
    table = pq.read_table(v2_table(v2, 0)).append_column("frame_index", pa.array([0, 1, 2, 7, 8]))
    write_table(v2_table(v2, 0), table)
    listed = v2 / "meta/episodes.jsonl"
    listed.write_text("".join(listed.read_text().splitlines(keepends=True)[:3]))
    lacks = warned(v2, "episodes 0 have gaps in their frame_index").lacks()
    assert "only 3 of 4 episodes" in lacks


def test_a_split_that_is_no_range_is_named(v3):
    edit(v3 / "meta/info.json", lambda info: info.update(splits={"train": "0:1", "val": [1]}))
    assert warned(v3, "the split 'val' is no range").splits == {"train": [0]}
