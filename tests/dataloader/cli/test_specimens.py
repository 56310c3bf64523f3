"""The commands on data sets that other programs wrote."""

import json

import h5py
import numpy as np
import pytest
from PIL import Image

from containers import open_store
from tests.support import command, everything

# The options that keep each one short, and the kinds of problem that it has.
SPECIMENS = {
    "ivy-episodes": ({}, set()),
    "frames-cutie": ({}, {"damaged"}),
    "rgbd-redwood": ({}, set()),
    "hdf5-robosuite-v0": ({"lengths": 50}, set()),
    "hdf5-robosuite-v1": ({"lengths": 50}, {"missing"}),
    "robomimic-written.hdf5": ({}, set()),
    "zarr-pusht": ({"lengths": [20, 5]}, {"missing"}),
    "lerobot-tiny-ioai/lerobotv2": ({}, set()),
    "lerobot-tiny-ioai/lerobotv2-image": ({}, set()),
    "lerobot-tiny-ioai/lerobotv3": ({}, set()),
    "lerobot-v21-internvla": ({"lengths": 4}, {"missing"}),
    "lerobot-v30-droid": ({"lengths": 8}, {"missing"}),
    "lerobot-v30-written": ({}, set()),
    "video-decord": ({"resize": [64, 64]}, set()),
    "video-decord/video_90.mov": ({}, set()),
    "video-torchcodec": ({"lengths": 8, "resize": [64, 64]}, set()),
    "video-torchcodec/nasa_13013.mp4": ({"lengths": 20}, set()),
}


def run(name, path, options, *words, status=0):
    flags = [f"--option={key}={json.dumps(value)}" for key, value in options.items()]
    result = command(name, path, *words, *flags)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in words else result.stdout


@pytest.mark.filterwarnings("ignore::UserWarning")  # each format's own tests look at these
@pytest.mark.parametrize("name", SPECIMENS)
def test_every_specimen_is_listed_checked_drawn_and_packed(specimens, tmp_path, name):
    path, (options, kinds) = specimens / name, SPECIMENS[name]
    store = open_store(path, **options)
    summary = run("info", path, options, "--json")
    assert (summary["frames"], list(summary["keys"])) == (store.lengths.sum(), list(store.schema))
    report = run("check", path, options, "--json", "--num-workers=0", status=int(bool(kinds)))
    assert {problem["kind"] for problem in report["problems"]} == kinds
    run("view", path, options, "-o", tmp_path / "sheet.png")
    assert np.asarray(Image.open(tmp_path / "sheet.png"))[30:].std() > 5
    run("pack", path, options, tmp_path / "packed", "--num-workers=0")
    packed = open_store(tmp_path / "packed")
    assert everything(packed) == everything(store)
    assert (packed.fps, packed.splits) == (store.fps, store.splits)


def test_check_names_absent_chunks_and_the_narrow_mask(specimens):
    text = run("check", specimens / "zarr-pusht", {"lengths": [5]}, status=1)
    assert "missing: data/img lacks chunks, so frames 1,288 to 25,649" in text
    [problem] = run("check", specimens / "frames-cutie", {}, "--json", status=1)["problems"]
    assert problem["sequence"] == 1 and ".png is uint8[480, 853]" in problem["message"]


def test_info_lists_partial_keys_and_splits(specimens):
    assert "frames only: masks uint8[480, 854]" in run("info", specimens / "frames-cutie", {})
    with h5py.File(path := specimens / "robomimic-written.hdf5") as file:
        splits = {name: len(members) for name, members in file["mask"].items()}
    assert splits and run("info", path, {}, "--json")["splits"] == splits


def test_a_partial_key_is_drawn_and_packed_by_name(specimens, tmp_path):
    path, options = specimens / "frames-cutie", {"lengths": [4]}
    run("view", path, options, "--keys=masks", "-o", tmp_path / "sheet.png")
    run("pack", path, options, tmp_path / "packed", "--keys=masks", "--num-workers=0")
    found = open_store(tmp_path / "packed").read(range(4))
    assert found["window_info/present/masks"].tolist() == [True, False, False, False]
    assert (found.masks[0] == np.asarray(Image.open(path / "masks/bike/00000.png"))).all()


def test_view_draws_pictures_with_their_channels_first(tmp_path):
    with h5py.File(tmp_path / "episode.h5", "w") as file:
        file["rgb"] = np.full((2, 16, 16, 3), (255, 0, 0), np.uint8).transpose(0, 3, 1, 2)
    run("view", tmp_path, {}, "-o", tmp_path / "sheet.png")
    assert (np.asarray(Image.open(tmp_path / "sheet.png")) == (255, 0, 0)).all(2).mean() > 0.2
