"""That the benchmarks run, and that their check finds wrong data. Figures are never judged here."""

import importlib.util
import json
from dataclasses import replace
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import __main__ as command
from benchmarks import compare, data, report, turn
from benchmarks.check import WrongData, check, shows
from benchmarks.clips import Clips
from benchmarks.contenders import step
from benchmarks.formats import __main__ as formats
from benchmarks.formats import turns
from benchmarks.formats.layouts import LAYOUTS
from benchmarks.pictures import crop, pictures
from benchmarks.training import make_step
from benchmarks.workloads import FPS, WORKLOADS, Job
from tests.support import run_script


def job_of(contender, name):
    workload = WORKLOADS[name].tiny()
    root = data.prepare(workload, [], "", is_tiny=True).theirs
    return Job(contender, workload, root, cores=1, device="cpu", seconds=0)


def run(folder, *words):
    words = [*words, "--smoke", "--rounds", "1", "--out", str(folder)]
    return CliRunner().invoke(command.main, words, catch_exceptions=False)


@pytest.mark.skipif(bool(importlib.util.find_spec("grain")), reason="needs a peer to be absent")
def test_a_run_measures_what_is_there_and_shows_the_rest_as_skipped(tmp_path):
    only = [f"--only={name}" for name in ("framefeed", "torch", "grain", "floor")]
    output = run(tmp_path, "frames", "video", *only).stdout
    frames, video = json.loads((tmp_path / "results.json").read_text())["workloads"].values()
    rates = {name: own.get("rate") for name, own in frames["contenders"].items()}
    assert frames["ratio"] == rates["framefeed"] / rates["torch"]
    assert frames["floor_share"] == rates["framefeed"] / rates["floor"]
    assert any("Grain" in line and "skipped" in line for line in output.splitlines())
    assert "LeRobot" in video["skipped"] and "video: skipped" in output

    drawn = {name: (tmp_path / name).read_text() for name in ("tables.md", "chart.svg")}
    assert "torch DataLoader" in "".join(ElementTree.fromstring(drawn["chart.svg"]).itertext())
    for name in drawn:
        (tmp_path / name).unlink()
    assert CliRunner().invoke(report.main, [str(tmp_path / "results.json")]).stdout in output
    assert drawn == {name: (tmp_path / name).read_text() for name in drawn}


def test_gpu_workloads_are_skipped_without_cuda(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "gpu-train: skipped: no CUDA device" in run(tmp_path, "gpu-train").stdout


@pytest.mark.parametrize(
    ("contender", "name"),
    [("framefeed", "state"), ("torch:batches", "cached"), ("torch:no-workers", "gpu-clips")],
)
def test_other_set_ups_deliver_the_data(contender, name):
    job = job_of(contender, name)
    windows = turn.first_batches(job)
    check(windows, job.workload, job.root)
    assert windows["state"].shape == (2 * job.workload.batch, job.workload.window, 14)


def test_a_turn_counts_whole_rounds():
    assert turn.rate(replace(job_of("bus", "gpu-resident"), cores=3))["batches"] == 6


def test_the_training_step_learns_its_batch():
    batch = next(step.batches(job_of("step", "gpu-train")))
    batch["left"] = batch["left"][:, :, ::4, ::4]
    train = make_step("cpu")
    assert train(batch) > train(batch)


def test_the_ratio_is_to_the_fastest_rival():
    rates = {"framefeed": 160, "torch": 50, "granular": 100, "floor": 170}
    result = compare.verdict(WORKLOADS["frames"], {k: {"rate": v} for k, v in rates.items()})
    assert (result["against"], result["ratio"], result["missed"]) == ("granular", 1.6, ["ratio"])


def one_bit_off(leaf):
    leaf[-1, -1, -1, -1] ^= 1
    return leaf


SHUFFLED = [200, 3, 77, 120, 121, 9, 150, 41]


@pytest.mark.parametrize(
    ("key", "spoil"),
    [
        ("depth", one_bit_off),
        ("left", lambda leaf: leaf[..., ::-1]),
        ("wrist", lambda leaf: leaf[:, ::-1]),
        ("wrist", lambda leaf: leaf.astype(np.float32)),
        ("action", lambda leaf: leaf[::-1]),
        ("state", lambda leaf: leaf + 1),
    ],
)
def test_the_check_fails_on_wrong_values(key, spoil):
    job = job_of("torch", "clips")
    windows = Clips(job).batch(SHUFFLED)
    check(windows, job.workload, job.root)
    with pytest.raises(WrongData, match=key):
        check(windows | {key: spoil(windows[key])}, job.workload, job.root)


@pytest.mark.parametrize(
    ("indices", "message"),
    [(range(8), "not shuffled"), (SHUFFLED[:4] * 2, "twice"), (SHUFFLED[:6], "not of 4")],
)
def test_the_check_fails_on_wrong_windows(indices, message):
    job = job_of("torch", "clips")
    with pytest.raises(WrongData, match=message):
        check(Clips(job).batch(indices), job.workload, job.root)


def test_wrong_data_stops_the_run_before_any_turn(tmp_path, monkeypatch):
    def in_process(python, task, job):
        assert task is turn.first_batches
        return Clips(job).batch(range(8))

    monkeypatch.setattr(turn, "in_process", in_process)
    result = run(tmp_path, "clips")
    assert result.exit_code == 1 and "clips: framefeed delivers wrong data" in result.stderr


def test_a_video_frame_may_be_rounded_otherwise_but_not_be_its_neighbour(tmp_path):
    texture, file = pictures([])[0][0], tmp_path / "video.mp4"
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", FPS, width=224, height=224, options={"g": "2"})
        for number in range(8):
            frame = av.VideoFrame.from_ndarray(crop(texture, 0, number).copy())
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    with av.open(str(file)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert [shows(frame | 1, file, 5) for frame in frames] == [n == 5 for n in range(8)]
    assert not shows(frames[5] | 7, file, 5)


def test_the_scale_benchmarks_run():
    lines = run_script("-m", "benchmarks.scale", "--smoke").splitlines()
    assert [line.split(":")[0] for line in lines] == [
        "start",
        "resume",
        "reopen",
        "restart",
        "packed",
        "soak",
    ]


def test_the_formats_benchmark_runs_and_finds_wrong_data(monkeypatch):
    output = CliRunner().invoke(formats.main, ["--smoke"], catch_exceptions=False).stdout
    assert [line.split(":")[0] for line in output.splitlines()] == list(LAYOUTS)
    root = turns.prepare(layout := LAYOUTS["aloha"].tiny(), [])
    monkeypatch.setattr(turns, "_SECONDS", 0.01)
    assert (
        turns.rate(turns.theirs, turns.prepare(light := LAYOUTS["function"].tiny(), []), light) > 0
    )
    monkeypatch.setattr(turns.Windows, "__getitem__", lambda *_: {"obs/front": 0})
    with pytest.raises(WrongData):
        turns.check(root, layout)


def test_the_codec_benchmark_runs():
    lines = run_script("-m", "benchmarks.codec", "--smoke").splitlines()
    assert [line.split(":")[0] for line in lines] == ["colour", "depth"]
