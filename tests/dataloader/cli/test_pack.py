import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

from containers import DataError, Writer, open_store
from containers.formats import manifest
from tests.containers.formats.test_zarr import put
from tests.support import (
    ROOT,
    CodedStore,
    command,
    every_type,
    every_type_stacked,
    everything,
    python,
    record,
    snapshot,
    torchrun,
)


def run(*words, workers=0):
    result = command(*words, "--json", "--num-workers", workers)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def write(root, frames):
    with Writer(root) as writer, writer.sequence() as sequence:
        for frame in frames:
            sequence.append(frame)
    return root


@pytest.mark.parametrize("codec", ["original", "fast", "png", "raw"])
def test_lossless_round_trips_are_bit_exact(tmp_path, codec):
    write(tmp_path / "source", map(every_type, range(3)))
    run("pack", tmp_path / "source", tmp_path / "packed", "--codec", codec)
    run("unpack", tmp_path / "packed", tmp_path / "again")
    for name in ("packed", "again"):
        assert everything(tmp_path / name) == ([3], every_type_stacked(3))


def test_the_original_files_come_back_byte_for_byte(demo_data, tmp_path):
    run("pack", demo_data, tmp_path / "packed", "--shard-size", "1MB", workers=2)
    run("unpack", tmp_path / "packed", tmp_path / "again", workers=2)
    assert everything(tmp_path / "again") == everything(demo_data)
    again = tmp_path / "again/frames/000003/0-obs-rgb/000007.jpg"
    assert again.read_bytes() == (demo_data / "rgb/000003_000007.jpg").read_bytes()


def test_what_options_made_of_the_pixels_is_what_is_packed(data, tmp_path):
    run("pack", data, tmp_path / "packed", "--option", "channel_order=bgr")
    assert everything(tmp_path / "packed") == everything(data, channel_order="bgr")


def test_float_depth_and_array_files_survive(specimens, tmp_path):
    options = ["--exclude", "seq_info"]
    run("pack", specimens / "ivy-episodes", tmp_path / "packed", *options)
    run("unpack", tmp_path / "packed", tmp_path / "again")
    lengths, leaves = everything(specimens / "ivy-episodes")
    kept = {key: leaves[key] for key in leaves if not key.startswith("seq_info")}
    assert everything(tmp_path / "again") == (lengths, kept)


def test_jpeg_is_for_colour_alone(tmp_path):
    source = write(tmp_path / "source", [every_type(0)])
    report = run("pack", source, tmp_path / "packed", "--codec", "jpeg", "--codec", "rgb=fast")
    assert [key for key, facts in report["keys"].items() if facts["codec"] == "jpeg"] == ["red"]
    assert np.abs(open_store(tmp_path / "packed").read([0]).red - [255, 0, 0]).max() <= 2


def test_a_pattern_for_jpeg_spares_masks(tmp_path):
    source = write(
        tmp_path / "a", [{"obs": {"rgb": every_type(0)["red"], "mask": np.eye(9, dtype="u1")}}]
    )
    report = run("pack", source, tmp_path / "b", "--codec", "obs=jpeg")
    assert [facts["codec"] for facts in report["keys"].values()] == ["jpeg", "fast"]


def test_a_shard_that_was_lost_is_written_again_or_reported(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("RANK", "0")
        patch.setenv("WORLD_SIZE", "2")
        assert not run("pack", data, tmp_path)["finished"]
    (tmp_path / "shards/000000").write_bytes(b"cut")
    assert run("pack", data, tmp_path)["shards_written"] == 2
    assert everything(tmp_path) == everything(data)
    assert "packed already" in command("pack", data, tmp_path).stderr
    (tmp_path / "shards/000001").unlink()
    assert "000001 is missing" in command("pack", data, tmp_path).output


def test_resizing_invents_no_depths_and_scales_intrinsics(tmp_path):
    stripes = np.tile(np.array([0, 255, 256, 65535], np.uint16), (32, 12))
    camera = {
        "rgb": np.repeat(stripes.astype(np.uint8)[..., None], 3, 2),
        "depth": stripes,
        "depth_metres": stripes.astype(np.float32),
        "objects": stripes.astype(np.uint8),
        "intrinsics": np.array([[60, 0, 23.5], [0, 60, 15.5], [0, 0, 1]]),
    }
    frame = {"left": camera, "pose": np.eye(4), "tokens": np.ones((20, 64), np.float32)}
    frame |= {"depth_to_color": np.eye(4), "action_mask": np.ones((16, 14), bool)}
    frame |= {"left_depth_intrinsics": camera["intrinsics"].ravel(), "right/K": np.eye(3)}
    report = run("pack", write(tmp_path / "a", [frame]), tmp_path / "b", "--resize", "16x16")
    assert sum(facts["resized"] for facts in report["keys"].values()) == 4
    scaled = [key for key, facts in report["keys"].items() if facts["scaled"]]
    assert scaled == ["left/intrinsics", "left_depth_intrinsics"]
    left = open_store(tmp_path / "b").read([0])[0].left
    assert left.rgb.shape == (16, 16, 3) and set(left.rgb.flat) == {85, 170}
    assert set(left.depth.flat) == set(left.depth_metres.flat) == {0, 255, 256, 65535}
    assert set(left.objects.flat) == {0, 255}
    assert np.allclose(left.intrinsics, [[20, 0, 7.5], [0, 30, 7.5], [0, 0, 1]])


def test_a_long_sequence_is_shared_among_shards(tmp_path):
    record(tmp_path / "source", [3, 900, 1, 2])
    assert run("pack", tmp_path / "source", tmp_path / "packed", "--shard-size", 9000)["shards"] > 4
    assert everything(tmp_path / "packed") == everything(CodedStore([3, 900, 1, 2]))


@pytest.mark.parametrize("verb", ["pack", "unpack"])
def test_after_a_kill_the_same_command_finishes_the_job(data, tmp_path, verb):
    code = """
        import os, signal, sys
        from dataloader.cli import main

        def hook(event, args):
            if event == "os.rename" and "shards/000002" in str(args) or "000003_" in str(args[:1]):
                if sys.argv[3] in str(args):
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        main([*sys.argv[1:], "--num-workers", "0"])
    """
    words = [verb, data, tmp_path, *["--shard-size", 1] * (verb == "pack")]
    with python(code, *words) as process:
        assert process.wait() == -9
    for use in (open_store, Writer):
        with pytest.raises(DataError, match=f"unfinished: run the same `framefeed {verb}`"):
            use(tmp_path)
    assert "other options" in command(*words, "--exclude", "id").output
    report = run(*words, workers=2)
    assert verb == "unpack" or (report["shards"], report["shards_written"]) == (5, 3)
    assert everything(tmp_path) == everything(data) and not list(tmp_path.rglob("*.tmp"))
    before = snapshot(tmp_path / ("shards" if verb == "pack" else "containers"))
    run(*words)
    assert before == snapshot(tmp_path / ("shards" if verb == "pack" else "containers"))


def test_ranks_share_the_shards(data, tmp_path):
    script = ROOT / "dataloader/cli/__main__.py"
    output = torchrun(script, "pack", data, tmp_path, "--json", "--num-workers", 0)
    reports = [json.loads(line) for line in output.splitlines()]
    assert [report["shards_written"] for report in reports] == [1, 1]
    assert everything(tmp_path) == everything(data)


def test_a_damaged_source_is_named_and_packing_goes_on_after_the_repair(own_data, tmp_path):
    path = own_data / "rgb/000002_000001.png"
    sound = path.read_bytes()
    path.write_bytes(sound[:40])
    result = command("pack", own_data, tmp_path / "packed")
    assert result.exit_code == 1 and path.name in result.output and result.output.count("\n") == 1
    path.write_bytes(sound)
    run("pack", own_data, tmp_path / "packed")
    assert everything(tmp_path / "packed") == everything(own_data)


@pytest.mark.parametrize("verb", ["pack", "unpack"])
def test_a_folder_in_use_is_left_alone(data, own_data, tmp_path, verb):
    for target, message in [(own_data, "not empty"), (record(tmp_path / "b"), "holds a data set")]:
        before = everything(target)
        result = command(verb, data, target)
        assert result.exit_code == 1 and message in result.output
        assert everything(target) == before


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["--codec", "gif"], 2, "the codecs are"),
        (["--resize", "0x4"], 2, "HEIGHTxWIDTH"),
        (["--shard-size", "big"], 2, "a size such as"),
        (["--codec", "obs/depth=jpeg"], 1, "cannot hold 'obs/depth'"),
        (["--resize", "action=4"], 1, "names no picture"),
        (["--keys", "acton"], 1, "Did you mean 'action'"),
    ],
)
def test_bad_options_are_named_before_anything_is_made(data, tmp_path, words, code, message):
    result = command("pack", data, tmp_path / "packed", *words)
    assert result.exit_code == code and message in result.output
    assert not (tmp_path / "packed").exists()


@pytest.mark.parametrize("name", ["pack", "unpack"])
def test_skip_leaves_out_a_damaged_frame_and_no_window_spans_the_gap(name, tmp_path):
    with Writer(source := tmp_path / "source") as writer:
        for number in range(3):
            with writer.sequence() as sequence:
                for frame in range(5):
                    sequence.append({"rgb": np.full((40, 40, 3), 10 * number + frame, np.uint8)})
    with manifest.editing(source) as found:
        manifest.save(source, replace(found, splits={"train": [0, 1], "test": [2]}))
    [damaged] = source.glob("frames/000001/*/000002.*")
    damaged.write_bytes(damaged.read_bytes()[:40])
    result = command(name, source, tmp_path / "failed", "--num-workers", 0)
    assert result.exit_code == 1 and "with --skip or its key with --exclude" in result.output
    assert run(name, source, tmp_path / "copy", "--skip", "1:2", "--skip", 0)["frames"] == 9
    copy = open_store(tmp_path / "copy")
    assert copy.lengths.tolist() == [2, 2, 5]
    assert {name: list(own) for name, own in copy.splits.items()} == {"train": [0, 1], "test": [2]}
    assert copy.read(range(9)).rgb[:, 0, 0, 0].tolist() == [10, 11, 13, 14, 20, 21, 22, 23, 24]


@pytest.mark.parametrize("name", ["pack", "unpack"])
def test_the_report_names_a_partial_key_that_is_left_out(name, tmp_path):
    with h5py.File(source := tmp_path / "a.hdf5", "w") as file:
        file["data/demo_0/action"] = file["data/demo_1/action"] = np.zeros((3, 2))
        file["data/demo_1/force"] = np.ones((3, 2))
    result = command(name, source, tmp_path / "a", "--num-workers", 0)
    assert "Not copied:\n  'force': in some frames only" in result.stdout
    assert not run(name, source, tmp_path / "b", "--exclude", "force")["not_copied"]
    kept = run(name, source, tmp_path / "c", "--keys", "*", "--keys", "force")
    assert not kept["not_copied"]
    assert open_store(tmp_path / "c").read(range(6)).force[:, 0].tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("name", ["pack", "unpack"])
def test_the_report_says_that_the_source_is_incomplete(name, tmp_path):
    put(source := tmp_path / "a.zarr", "meta/episode_ends", np.array([4]), (1,))
    put(source, "data/action", np.ones((6, 2)), (2, 2))
    report = run(name, source, tmp_path / "a")
    assert report["not_copied"] == ["data/action has 2 rows past the last episode"]
    assert not report["source_lacks"]
    (source / "data/action/1.0").unlink()
    result = command(name, source, tmp_path / "b", "--num-workers", 0)
    assert "incomplete, which the copy does not show:\n  data/action lacks chunks" in result.stdout


def test_the_report_says_where_there_were_no_files_to_keep(demo_data, tmp_path):
    keys = run("pack", demo_data, tmp_path / "a", "--resize", "obs/depth=8")["keys"]
    assert (keys["obs/rgb"]["codec"], keys["obs/depth"]["codec"]) == ("original", "fast")


@pytest.mark.parametrize("name", ["pack", "unpack"])
def test_a_copy_with_other_skips_is_not_taken_for_ones_own(name, tmp_path):
    for number in range(40):
        source = write(tmp_path / "source", [{"n": 3 * number + frame} for frame in range(3)])
    run(name, source, tmp_path / "copy", "--skip", 12, "--skip", 39)
    run(name, source, tmp_path / "copy", "--skip", 39, "--skip", 12)
    result = command(name, source, tmp_path / "copy", "--skip", 13, "--skip", 39)
    assert result.exit_code == 1 and "other options" in result.output
