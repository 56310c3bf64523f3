import ast
import re
from datetime import UTC, datetime

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from containers import open_store
from containers.errors import DataError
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

LENGTHS = (3, 12, 2)
WORDS = ["bear", "camel", "dog"]


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)


def write(root, template, keys=("rgb",), lengths=LENGTHS, words=WORDS):
    """Sequences are numbered from 9, so that plain sorting would put them in another order."""
    for sequence, length in enumerate(lengths):
        for frame in range(length):
            for camera, key in enumerate(keys):
                word = words[sequence % len(words)]
                name = template.format(s=sequence + 9, word=word, f=frame, key=key)
                save(root / name, pixels(sequence, frame, camera))
    return {key: stacked(lengths, camera) for camera, key in enumerate(keys)}


def by_pillow(files):
    return np.stack([np.asarray(Image.open(file)) for file in sorted(files)])


def test_redwood_equals_pillow(specimens):
    root = specimens / "rgbd-redwood"
    expected = {key: by_pillow(root.glob(f"{key}/*")) for key in ("color", "depth")}
    assert_holds(opened(root, "other_formats"), [5], expected)


def test_cutie_equals_pillow(specimens):
    root = specimens / "frames-cutie"
    store = opened(root, "'masks'")
    assert_holds(store, [4, 16], {"images": by_pillow(root.glob("images/*/*"))})
    files = {0: "bike/00000", 4: "judo/00000", 9: "judo/00005", 12: "judo/00008", 17: "judo/00013"}
    masks = {n: np.asarray(Image.open(root / f"masks/{name}.png")) for n, name in files.items()}
    [narrow] = [n for n in masks if masks[n].shape[1] == 853]
    for frame in set(range(20)) - {narrow}:
        found = store.read([frame], "masks")
        assert (found.masks[0] == masks.get(frame, 0)).all()
        assert found["window_info/present/masks"][0] == (frame in masks)
    with pytest.raises(DataError, match=rf"{files[narrow]}.png is uint8\[480, 853\].*resize="):
        store.read([narrow], "masks")
    resized = opened(root, "'masks'", resize=(48, 85)).read([narrow], "masks").masks
    assert {0} < set(np.unique(resized)) <= set(np.unique(masks[narrow]))


@pytest.mark.parametrize(
    ("template", "keys", "lengths"),
    [
        ("{key}/{word}/{f:05d}.png", ["JPEGImages", "Annotations"], LENGTHS),
        ("{key}/480p/{word}/{f:05d}.png", ["JPEGImages", "Annotations"], LENGTHS),
        ("{key}/{word}/{f}.png", ["alpha", "beta"], LENGTHS),
        ("{key}/{word}/{f}.png", ["left", "right"], (3, 3, 3)),
        ("{word}/{key}/{f}.png", ["rgb", "mask"], LENGTHS),
        ("episode_{s}/{key}/frame_{f}.png", ["alpha", "beta"], (3, 3)),
        ("episode_{s}/{key}/{key}_{f}.png", ["cam0", "cam1"], LENGTHS),
        ("episode_{s}/episode_{s}_{key}_{f}.png", ["rgb", "mask"], LENGTHS),
        ("segment-{s}/{f}.png", ["image"], (3, 3)),
        ("{key}/{f}.PNG", ["color", "mask"], (12,)),
        ("{key}/13050311{f:02d}.175304.png", ["rgb", "mask"], (12,)),
        ("{f}_{key}.png", ["rgb", "mask"], (12,)),
        ("frame-{f:06d}.{key}.png", ["color", "mask"], (12,)),
        ("{key}_{f}.png", [f"cam{n}" for n in range(5)], (3,)),
        ("{word}/{f}_{key}.png", ["rgb", "mask"], LENGTHS),
        ("seq{s}_{key}_{f}.png", ["rgb", "mask"], (2,) * 5),
        ("{s:06d}_{f:06d}_{key}.png", ["rgb", "mask"], (2,) * 5),
        ("{key}/{s:06d}_{f:06d}.png", ["rgb", "mask"], LENGTHS),
        ("20240501_12{s:02d}45_{f:06d}.png", ["image"], LENGTHS),
        ("202405{s:02d}_{f:06d}.png", ["image"], LENGTHS),
        ("20240501_1230{f:02d}_{f:04d}.png", ["image"], (12,)),
        ("20240501_1230{f:02d}_{s}.png", ["image"], (12, 12)),
        ("20240501_12{s:02d}45_frame_{f}.png", ["image"], LENGTHS),
        ("{f:04d}_16900000{f:02d}.png", ["image"], (12,)),
        ("{word}/{f}.png", ["image"], LENGTHS),
        ("{f}.png", ["image"], (12,)),
    ],
)
def test_layouts_are_detected(tmp_path, template, keys, lengths):
    expected = write(tmp_path, template, keys, lengths)
    assert_holds(opened(tmp_path), lengths, expected)


@pytest.mark.parametrize(
    "stem",
    [
        "{time:%Y%m%d_%H%M%S_%f}",
        "frame_{time:%Y%m%d_%H%M%S_%f}",
        "img_{time:%Y-%m-%d_%H-%M-%S.%f}",
        "{time:%Y%m%d_%H%M%S}_{milliseconds}",
        "{whole}_{milliseconds:03d}",
        "{whole}_{nanoseconds}",
        "{whole}.{nanoseconds}",
        "r-{seconds:.6f}-{counter}",
    ],
)
def test_a_time_in_several_parts_is_one_number(tmp_path, stem):
    for frame in range(12):  # through midnight, and past the end of a counter
        seconds = 1714607998.5 + frame * 0.26
        parts = {"time": datetime.fromtimestamp(seconds, UTC), "seconds": seconds}
        parts |= {"whole": int(seconds), "nanoseconds": int(seconds % 1 * 1e9)}
        parts["milliseconds"] = parts["nanoseconds"] // 10**6
        name = stem.format(counter=(4_290_000_000 + frame * 10**6) % 2**32, **parts)
        for camera, key in enumerate(["rgb", "mask"]):
            save(tmp_path / key / f"{name}.png", pixels(0, frame, camera))
    expected = {"rgb": stacked([12]), "mask": stacked([12], 1)}
    assert_holds(opened(tmp_path), [12], expected)
    if stem.startswith("{"):
        assert_holds(opened(tmp_path, layout="{key}/{frame}"), [12], expected)


def test_a_sound_counter_beats_a_clock_that_steps_back(tmp_path):
    for frame in range(6):
        save(tmp_path / f"{frame}_{1714607998.5 + frame - 2.5 * (frame > 3)}.png", pixels(0, frame))
    assert_holds(opened(tmp_path), [6], {"image": stacked([6])})


def test_recordings_named_rgbd_are_sequences(tmp_path):
    words = [f"rgbd_dataset_{word}" for word in WORDS]
    expected = write(tmp_path, "{word}/{key}/{f}.png", ["rgb", "mask"], words=words)
    assert_holds(opened(tmp_path), LENGTHS, expected)


def test_a_key_with_time_stamps_of_its_own_is_reported_as_lacking(tmp_path):
    write(tmp_path, "mask/130503110{f}.160.png", lengths=[4])
    write(tmp_path, "rgb/130503110{f}.175.png", lengths=[3])
    assert opened(tmp_path, "'rgb' is left out").lacks()


def test_sequences_with_keys_of_two_file_types_stay_sequences(tmp_path):
    write(tmp_path, "{word}/{f}_rgb.bmp")
    write(tmp_path, "{word}/{f}_mask.png")
    assert_holds(opened(tmp_path), LENGTHS, dict.fromkeys(["rgb", "mask"], stacked(LENGTHS)))


def test_an_unknown_name_between_sequence_and_key_is_part_of_the_key(tmp_path):
    keys = ["alpha/rgb", "alpha/mask", "beta/rgb", "beta/mask"]
    expected = write(tmp_path, "ep{s}/{key}/{f}.png", keys, (3, 3))
    assert_holds(opened(tmp_path), (3, 3), expected)


def test_a_key_never_lies_inside_another(tmp_path):
    write(tmp_path, "{key}/{f}.png", ["left", "right"], [3])
    write(tmp_path, "left/{f}_mask.png", lengths=[3])
    assert set(opened(tmp_path).read([0]).flatten()) == {"left/image", "left/mask", "right"}


@pytest.mark.parametrize(
    "template", ["{word}/{f}.png", "{word}/img2_{f:03d}.png", "{word}/episode_0/{f}.png"]
)
def test_an_ambiguous_layout_offers_options_that_work(tmp_path, template):
    write(tmp_path, template, lengths=(3, 3), words=["flower_a", "flower_b"])
    with pytest.raises(DataError, match="flower_a, flower_b may be sequences or keys") as caught:
        open_store(tmp_path)
    layouts = map(ast.literal_eval, re.findall("'.*?'", str(caught.value)))
    stores = [opened(tmp_path, layout=layout) for layout in layouts]
    assert [(len(s.lengths), len(s.schema)) for s in stores] == [(2, 1), (1, 2)]


def test_tasks_with_equally_long_episodes_are_not_taken_for_cameras(tmp_path):
    write(tmp_path, "{key}/episode_{s}/{f}.png", ["lift", "stack"], (3, 3))
    with pytest.raises(DataError, match=re.escape("'{sequence}/{sequence}/{frame}'")):
        open_store(tmp_path)


def test_a_bad_layout_is_explained(tmp_path):
    write(tmp_path, "{word}/{f}.png")
    with pytest.raises(ValueError, match="layout must be like"):
        open_store(tmp_path, layout="{episode}/{frame}")
    with pytest.raises(ValueError, match="no file fits .* 'bear/0.png'"):
        open_store(tmp_path, layout="{frame}")


def test_junk_is_ignored_and_stray_pictures_are_named(tmp_path):
    expected = write(tmp_path, "{word}/{key}/{f}.png", ["rgb", "mask"])
    for name in (".DS_Store", "._0.png", "Thumbs.db", "0.png~", "@eaDir/0.png", ".cache/1.png"):
        (path := tmp_path / "camel/rgb" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(b"junk")
    (tmp_path / "camel/loop").symlink_to(tmp_path)
    assert_holds(opened(tmp_path), LENGTHS, expected)
    for name in ("1 (1).png", "2 (1).png", "1 copy.png", "preview_1.png", "logo.png"):
        save(tmp_path / "camel/rgb" / name, RED)
    assert_holds(opened(tmp_path, "and 2 more: not named like the frames"), LENGTHS, expected)


def test_one_stem_with_two_extensions_is_not_guessed(tmp_path):
    expected = write(tmp_path, "ep{s}/{f}.{key}", ["bmp", "png"])
    with pytest.raises(DataError, match="0.bmp and .*0.png .* one frame") as caught:
        open_store(tmp_path)
    layout = str(caught.value).split("'")[1]
    assert_holds(opened(tmp_path, layout=layout), LENGTHS, expected)


def test_a_gap_is_an_error_but_a_regular_step_is_not(tmp_path):
    write(tmp_path, "{f}0.png", lengths=[6])
    assert opened(tmp_path).lengths.tolist() == [6]
    (tmp_path / "30.png").unlink()
    with pytest.raises(FileNotFoundError, match="missing before .*40.png.*allow_gaps"):
        open_store(tmp_path)
    assert_holds(opened(tmp_path, allow_gaps=True), [5], {"image": stacked([6])[[0, 1, 2, 4, 5]]})


def test_a_sequence_of_two_frames_takes_the_others_usual_step(tmp_path):
    write(tmp_path, "{word}/{f}0.png", lengths=[3, 10, 2])
    assert opened(tmp_path).lengths.tolist() == [3, 10, 2]
    for frame in range(1, 9):
        (tmp_path / f"camel/{frame}0.png").unlink()
    with pytest.raises(FileNotFoundError, match="missing before .*camel/90.png"):
        open_store(tmp_path)


@pytest.mark.parametrize(
    ("template", "folder", "is_lacking"),
    [
        ("episode_{s}/{key}/{f}.png", "episode_3", True),
        ("{key}/{word}/{f}.png", "rgb/ant", True),
        ("episode_{s}/{key}/{f}.png", "logs", False),
        ("episode_{s}/{key}/{f}.png", "episode_9/calibration", False),
    ],
)
def test_a_sequences_folder_without_frames_is_reported(tmp_path, template, folder, is_lacking):
    expected = write(tmp_path, template, ["rgb", "mask"])
    (tmp_path / folder / "rgb").mkdir(parents=True)
    store = opened(tmp_path, f"{folder}: no frames" if is_lacking else None)
    assert_holds(store, LENGTHS, expected)
    assert len(store.lacks()) == is_lacking


def test_a_counter_pairs_even_two_frames_of_cameras_whose_clocks_differ(tmp_path):
    for camera, key in enumerate(["left", "right"]):
        for frame in range(2):
            name = f"{frame:06d}_{1714607998500 + 33 * frame + camera}.png"
            save(tmp_path / key / name, pixels(0, frame, camera))
    assert_holds(opened(tmp_path), [2], {"left": stacked([2]), "right": stacked([2], 1)})


def test_an_episode_with_only_its_calibration_is_reported(tmp_path):
    write(tmp_path, "episode_{s}/{f}.png")
    (tmp_path / "episode_3").mkdir()
    for name in ("cam0.yaml", "cam1.yaml"):
        (tmp_path / "episode_3" / name).touch()
    opened(tmp_path, "episode_3: no frames")


def test_side_folders_are_no_sequences_but_another_tasks_episode_hides_none(tmp_path):
    write(tmp_path / "words", "{word}/{f}.png")
    (tmp_path / "words/splits").mkdir()
    (tmp_path / "words/splits/train.txt").touch()
    opened(tmp_path / "words")
    write(tmp_path / "words", "car2/{f}.png", lengths=[4])
    (tmp_path / "words/boat").mkdir()
    opened(tmp_path / "words", "boat: no frames")
    write(tmp_path / "tasks", "open/episode{s}/{f}.png")
    write(tmp_path / "tasks", "push/episode{s}/{f}.png", lengths=[4, 5])
    (tmp_path / "tasks/push/episode11").mkdir()
    opened(tmp_path / "tasks", "push/episode11: no frames")


def test_one_missing_file_shifts_nothing(tmp_path):
    expected = write(tmp_path, "{key}/{f}.png", ["rgb", "mask"], [6])
    (tmp_path / "mask/2.png").unlink()
    store = opened(tmp_path, "'mask' lacks 1")
    assert (store.read([1, 3, 5]).mask == expected["mask"][[1, 3, 5]]).all()
    with pytest.raises(FileNotFoundError, match="'mask' has no file for frame 2 .*mask/1.png"):
        store.read([2])


def test_a_partial_key_is_left_out_or_comes_with_its_mask(tmp_path):
    expected = write(tmp_path, "{key}/{word}/{f}.png")
    save(tmp_path / "mask/camel/1.png", np.full((8, 12), 7, np.uint8))
    store = opened(tmp_path, ["'mask'", "keys="])
    assert_holds(store, LENGTHS, expected)
    options = {"keys": ["rgb", "mask"], "sequences": [1], "shuffle": False, "num_workers": 0}
    with SeqDataLoader(store, batch_size=1, window_size=3, **options) as loader:
        batch = next(iter(loader))
    assert batch.mask[0, :, 0, 0].tolist() == [0, 7, 0]
    assert batch["window_info/present/mask"].tolist() == [[False, True, False]]


def test_other_file_types_are_named_until_they_have_a_decoder(tmp_path):
    expected = write(tmp_path, "rgb/{f}.png", lengths=[3])
    write(tmp_path, "mask/{f}.tif", lengths=[3])
    assert_holds(opened(tmp_path, "decoders={'.tif'"), [3], expected)
    store = opened(tmp_path, decoders={".tif": imagecodecs.tiff_decode})
    assert_holds(store, [3], expected | {"mask": stacked([3])})


def test_depth_and_arrays_keep_their_values(tmp_path):
    depth = np.tile(np.array([0, 255, 256, 65535], np.uint16), (3, 8, 2))
    poses = np.arange(48.0).reshape(3, 4, 4)
    for frame in range(3):
        save(tmp_path / f"{frame}_depth.png", depth[frame])
        np.save(tmp_path / f"{frame}_pose.npy", poses[frame])
    assert_holds(opened(tmp_path), [3], {"depth": depth, "pose": poses})


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
def test_red_stays_red(tmp_path, suffix):
    save(tmp_path / f"0.{suffix}", RED)
    assert is_red(opened(tmp_path).read([0]).image)
    assert is_red(opened(tmp_path, channel_order="bgr").read([0]).image[..., ::-1])


def test_the_common_options_apply(tmp_path):
    write(tmp_path, "{word}/{f}.png")
    store = opened(tmp_path, lengths=[2, 4], resize=(4, 6), dtypes={"image": "float32"}, fps=15)
    assert_holds(store, [2, 4], {"image": stacked([2, 4])[:, :4, :6].astype(np.float32)})
    assert store.fps == 15


@pytest.mark.parametrize("frame", [0, 7])
def test_a_damaged_file_is_named_and_harms_no_other(tmp_path, frame):
    write(tmp_path, "{f}.png", lengths=[9])
    path = tmp_path / f"{frame}.png"
    path.write_bytes(path.read_bytes()[:40])
    store = opened(tmp_path)
    assert (store.read([1]).image == pixels(0, 1)).all()
    with pytest.raises(DataError, match=re.escape(str(path))):
        store.read([frame])


def test_workers_give_the_same_bytes(tmp_path):
    write(tmp_path, "{word}/{key}/{f}.png", ["rgb", "mask"])
    assert_workers_agree(opened(tmp_path))
