import json
import signal

import pytest

from containers import open_store
from dataloader import SeqDataLoader
from dataloader.cli import main, scene
from tests.containers.formats.videos import write_video
from tests.support import command, snapshot, write_dataset


def test_demo_renders_a_moving_scene_and_reports(tmp_path):
    result = command("demo", "--keep", tmp_path, "--seconds", 0.1)
    assert result.exit_code == 0
    assert "rgb: uint8[16, 8, 120, 160, 3]" in result.stdout and "windows/s" in result.stdout
    frames = open_store(tmp_path).read([0, 1]).obs
    assert (frames.rgb[0] != frames.rgb[1]).any() and 1000 < frames.depth[0, -1].min() < 4000
    before, again = snapshot(tmp_path), command("demo", "--keep", tmp_path)
    assert again.exit_code == 1 and "not empty" in again.output and snapshot(tmp_path) == before


def test_ctrl_c_has_an_exit_code_of_its_own(monkeypatch):
    monkeypatch.setattr(scene, "record", lambda _: signal.default_int_handler(signal.SIGINT, None))
    result = command("demo")
    assert result.exit_code == 130 and "Aborted!" in result.stderr


def test_bench_reports_json(data):
    result = command(
        "bench", data, "--seconds", 0.2, "--window-size", 2, "--keys", "*rgb", "--json"
    )
    figures = json.loads(result.stdout)
    assert figures["frames_decoded"] == 30 and figures["windows_per_second"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [(["gone"], "does not exist"), ([".", "--keys", "acton"], "Did you mean 'action'")],
)
def test_mistakes_get_one_line(data, monkeypatch, words, message):
    monkeypatch.chdir(data)
    result = command("bench", *words)
    assert result.exit_code == 1 and message in result.output and result.output.count("\n") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--shuffle-whole-runs"], "--shuffle-whole-runs needs a --shuffle-buffer-size"),
        (["--cache-size", "2gigs"], "'--cache-size'"),
        (["--device-cache-size", "1GiB"], "--device-cache-size needs a device"),
        (["--offsets", "{action}"], "no JSON"),
        (["--skip", "1-2"], "SEQUENCE:FRAME"),
    ],
)
def test_a_mistake_in_benchs_flags_is_named_by_its_flag(data, words, message):
    result = command("bench", data, *words)
    assert result.exit_code == 2 and message in result.output


def test_bench_takes_offsets_and_skips(data):
    words = ["--offsets", '{"action": [0, 1]}', "--keys", "*rgb", "--keys", "action", "--skip", 0]
    result = command("bench", data, *words, "--seconds", 0.1, "--no-trials", "--json")
    with SeqDataLoader(data, 99, 2, skip=[(0, None)], num_workers=0) as loader:
        [batch] = loader
    assert json.loads(result.stdout)["frames_decoded"] == batch.batch_size


def test_bench_warns_of_a_sliding_pool_on_long_groups_of_pictures(tmp_path):
    words = ["--window-size", 2, "--shuffle-buffer-size", 512, "--num-workers", 0, "--no-trials"]
    result = command("bench", write_video(tmp_path / "a.mp4", 600), *words, "--seconds", 0.01)
    assert "Warning: video at" in result.stderr and "shuffle_whole_runs=True" in result.stderr


@pytest.mark.parametrize("name", main.commands)
def test_every_command_has_help_with_an_example(name):
    assert f"Example: framefeed {name}" in command(name, "--help").stdout


@pytest.mark.parametrize("name", ["bench", "check", "info", "view"])
def test_an_empty_folder_or_a_bad_option_gets_one_line(name, tmp_path, data):
    for words, cause in [([tmp_path], "It is empty"), ([data, "--option", "x=1"], "no option 'x'")]:
        result = command(name, *words)
        assert cause in result.output and result.output.count("\n") == 1
        assert result.exit_code == (2 if "--option" in words else 1)


def test_bench_tries_each_change_that_applies_and_advises_the_best(tmp_path):
    root = write_dataset(tmp_path, [300, 300])
    words = ["--seconds", 0.1, "--window-size", 4, "--cache-size", 0, "--num-workers", 0]
    figures = json.loads(command("bench", root, *words, "--json").stdout)
    assert {"workers", "cache", "pack"} <= {trial["name"] for trial in figures["trials"]}
    assert all(trial["gain"] > 0 for trial in figures["trials"])
    best = max(figures["trials"], key=lambda trial: trial["gain"])
    assert figures["advice"].startswith(best["change"] if best["gain"] >= 1.1 else "none")
    assert "Bottleneck: " in command("bench", root, *words, "--no-trials").stdout


def test_an_interrupted_demo_leaves_no_part_of_its_data(tmp_path, monkeypatch):
    frames, render = iter(range(70)), scene._render

    def render_a_few(*args):
        if next(frames, None) is None:
            raise KeyboardInterrupt
        return render(*args)

    monkeypatch.setattr(scene, "_render", render_a_few)
    assert command("demo", "--keep", tmp_path).exit_code and not list(tmp_path.iterdir())
