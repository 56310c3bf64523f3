"""That the benchmarks run. Their figures are never judged here."""

import json

from tests.support import run_script


def test_the_contenders_agree_and_are_measured(tmp_path):
    run_script("-m", "benchmarks", "cached", "--smoke", "--rounds", 1, "--json", tmp_path / "out")
    result = json.loads((tmp_path / "out").read_text())["cached"]
    assert result["ratio"] == result["framefeed"]["rate"] / result["torch"]["rate"]


def test_the_scale_benchmarks_run():
    lines = run_script("-m", "benchmarks.scale", "--smoke").splitlines()
    assert [line.split(":")[0] for line in lines] == ["start", "resume", "reopen", "packed", "soak"]


def test_the_codec_benchmark_runs():
    lines = run_script("-m", "benchmarks.codec", "--smoke").splitlines()
    assert [line.split(":")[0] for line in lines] == ["colour", "depth"]
