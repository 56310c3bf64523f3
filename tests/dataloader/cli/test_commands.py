import json

import pytest
from click.testing import CliRunner

from containers import open_store
from dataloader.cli import main
from tests.support import snapshot


def run(*words):
    return CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)


def test_demo_renders_a_moving_scene_and_reports(tmp_path):
    result = run("demo", "--keep", tmp_path, "--seconds", 0.1)
    assert result.exit_code == 0
    assert "rgb: uint8[16, 8, 120, 160, 3]" in result.stdout and "windows/s" in result.stdout
    frames = open_store(tmp_path).read([0, 1]).obs
    assert (frames.rgb[0] != frames.rgb[1]).any() and 1000 < frames.depth[0, -1].min() < 4000
    before, again = snapshot(tmp_path), run("demo", "--keep", tmp_path)
    assert again.exit_code == 1 and "not empty" in again.output and snapshot(tmp_path) == before


def test_bench_reports_json(data):
    result = run("bench", data, "--seconds", 0.2, "--window-size", 2, "--keys", "*rgb", "--json")
    figures = json.loads(result.stdout)
    assert figures["frames_decoded"] == 30 and figures["windows_per_second"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [(["gone"], "does not exist"), ([".", "--keys", "acton"], "Did you mean 'action'")],
)
def test_mistakes_get_one_line(data, monkeypatch, words, message):
    monkeypatch.chdir(data)
    result = run("bench", *words)
    assert result.exit_code == 1 and message in result.output and result.output.count("\n") == 1
