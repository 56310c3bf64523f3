import json
import shutil

import pytest
from PIL import Image

from containers import Writer, open_store
from tests.support import coded, command, python, record, run_script, snapshot, write_frames


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "words",
    [
        ["-f", '{"obs": {"rgb": true, "depth": false}, "id": true}'],
        ["-f", '["*rgb", "id"]'],
        ["--keep", "obs", "--keep", "id", "--drop", "obs/depth"],
        ["--drop", "*depth", "--drop", "action", "--drop", "task"],
    ],
)
def test_it_keeps_what_is_asked_for(data, own_data, words):
    before = snapshot(own_data)
    report = json.loads(command("format", own_data, *words, "--dry-run", "--json").stdout)
    assert (report["changed"], report["removed"]) == (30, ["action", "obs/depth", "task"])
    assert snapshot(own_data) == before
    assert command("format", own_data, *words).exit_code == 0
    assert open_store(own_data).read(range(30)) == open_store(data).read(
        range(30), ["obs/rgb", "id"]
    )


def test_kept_values_stay_exactly_as_written(tmp_path):
    kept = '"n": [1.10, 1e400, -0, 12345678901234567890123, NaN], '
    kept += '"/s": "é\\ud83d\\n", "e": {}, "z": null'
    path = tmp_path / "0_0.json"
    path.write_text("{" + kept + ', "old": {"a": [{"b": 1.0}]}, "gone": 1}', encoding="utf-16")
    path.chmod(0o640)
    assert command("format", tmp_path, "--rename", "old=new/deep", "--drop", "gone").exit_code == 0
    assert path.read_text() == "{" + kept + ', "new": {"deep": {"a": [{"b": 1.0}]}}}\n'
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_linked_container_is_replaced_and_its_target_spared(tmp_path):
    (tmp_path / "target").write_text('{"a": 1, "b": 2}')
    (tmp_path / "0_0.json").symlink_to("target")
    command("format", tmp_path, "--keep", "a")
    assert contents(tmp_path) == {"target": b'{"a": 1, "b": 2}', "0_0.json": b'{"a": 1}\n'}


@pytest.mark.parametrize(
    ("words", "last_file", "message"),
    [
        (["--keep", "first", "--keep", "secnd"], None, "Did you mean 'second'"),
        (["--drop", "third"], None, "drop: no key matches"),
        (["--rename", "third=x"], None, "rename: no key matches 'third'"),
        (["--rename", "frist=second"], None, "Did you mean 'first'"),
        (["--rename", "first/typo=x"], None, "no key matches 'first/typo'"),
        (["--drop", "q[0]"], '{"q[0]": 1, "q0": 2, "a": 3}', "write 'q[[]0]'"),
        (["--rename", "first"], None, "OLD=NEW"),
        (["--rename", "first=second"], None, "has both"),
        (["--rename", "first=x", "--rename", "second=x"], None, "one key twice"),
        (["--rename", "first=x", "--rename", "second=x/y"], None, "both a value and an object"),
        (["--rename", "first=second", "--rename", "second=first"], None, "two runs"),
        (["--drop", "*"], None, "left with no key"),
        (["-f", "{}"], None, "keeps no key"),
        (["-f", "[first]"], None, "not valid JSON"),
        (["-f", "3"], None, "mask or a list"),
        (["-f", '["first"]', "--keep", "first"], None, "exactly one of"),
        ([], None, "exactly one of"),
        (["--keep", "first"], '{"first": 1', "000002.json is truncated"),
        (["--keep", "first"], '{"first": 1, "first": 2}', "'first' twice"),
        (["--keep", "first"], '{"second": 1}', "000002.json would be left with no key"),
    ],
)
def test_a_refusal_changes_no_file(tmp_path, words, last_file, message):
    write_frames(tmp_path, [{"first": 1, "second": 2}] * 3)
    if last_file:
        (tmp_path / "000000_000002.json").write_text(last_file)
    before, result = contents(tmp_path), command("format", tmp_path, *words)
    assert result.exit_code and message in result.output and contents(tmp_path) == before


def test_after_a_kill_the_same_command_finishes_the_job(tmp_path):
    frames = [{"a": n, "b": 0} | ({"early": 1} if n < 3 else {}) for n in range(200)]
    words = ["format", write_frames(tmp_path, frames), "--rename", "a=c", "--drop", "early"]
    code = """
        import itertools, os, signal
        from dataloader.cli import main

        calls, replace = itertools.count(), os.replace
        die = lambda: os.kill(os.getpid(), signal.SIGKILL)
        os.replace = lambda *paths: replace(*paths) if next(calls) < 50 else die()
        main()
    """
    with python(code, *words, "--num-workers", 0) as process:
        assert process.wait() == -9
    assert len(contents(tmp_path)) == 201
    assert "Changed 150 of 200" in command(*words, "--num-workers", 2).stdout
    assert len(contents(tmp_path)) == 200
    assert open_store(tmp_path).read(range(200)) == {"c": list(range(200)), "b": [0] * 200}
    assert "Changed 0 of 200" in command(*words, "--num-workers", 0).stdout


def test_a_failure_halfway_says_how_to_finish(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    words = ["format", write_frames(tmp_path, [{"a": 0, "b": 0}]), "--drop", "b"]
    monkeypatch.setattr("containers.tools.reformat.Format.rewrite", full_disk)
    assert "same command to finish" in command(*words, "--num-workers", 0).stderr


def test_it_warns_where_a_kept_key_would_load_differently(tmp_path):
    write_frames(tmp_path, [{"a": [[[1, 2]]], "b": 1}])
    assert (
        "[1, 1, 2], and after this format loads as int64[2]"
        in command("format", tmp_path, "--drop", "b").stderr
    )


def test_it_refuses_while_a_sequence_is_being_recorded(tmp_path):
    with Writer(record(tmp_path, [1], "containers")) as writer, writer.sequence() as sequence:
        sequence.append(coded(1, 0))
        assert "a Writer is recording" in command("format", tmp_path, "--drop", "id").output
    assert open_store(tmp_path).read([0, 1]).id.tolist() == [1, 1001]


def test_the_script_formats_ivy_builders_specimen(specimens, tmp_path):
    source = specimens / "ivy-episodes"
    shutil.copytree(source / "containers_to_format", tmp_path / "c", copy_function=shutil.copyfile)
    (tmp_path / "c").chmod(0o755)
    mask = source / "new_container_format.json"
    run_script("scripts/format_dataset_containers.py", "-cd", tmp_path / "c", "-ff", mask)
    for path in source.glob("containers_to_format/*"):
        whole = json.loads(path.read_text())
        expected = {key: whole[key] for key in json.loads(mask.read_text())}
        assert json.loads((tmp_path / "c" / path.name).read_text()) == expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--rename all/0/pos=first --drop all", {"first": 1}),
        ("--keep *pos", {"all": [{"pos": 1}, {"pos": 3}]}),
        ("--drop all/1/id", {"all": [{"pos": 1, "id": 2}, {"pos": 3}]}),
        ("--rename all/0/pos=all/0/at --drop *id", {"all": [{"at": 1}, {"pos": 3}]}),
        ("--drop all/0", {"all": {"1": {"pos": 3, "id": 4}}}),
    ],
)
def test_lists_of_objects_have_the_loaders_keys(words, expected, tmp_path):
    write_frames(tmp_path, [{"all": [{"pos": 1, "id": 2}, {"pos": 3, "id": 4}]}])
    assert command("format", tmp_path, *words.split()).exit_code == 0
    assert json.loads((tmp_path / "000000_000000.json").read_text()) == expected


def test_a_finished_format_checks_the_names_of_new_data_again(tmp_path):
    words = ["format", tmp_path, "--keep", "obs", "--keep", "action", "--drop", "obs/debug"]
    write_frames(tmp_path, [{"obs": {"a": 1, "debug": 2}, "action": 3}])
    assert command(*words).exit_code == 0
    write_frames(tmp_path, [{"obs": {"a": 1, "debug": 2}, "actions": 3}])
    assert "Did you mean 'actions'" in command(*words).output
    write_frames(tmp_path, [{"obs": {"a": 1}, "action": 3, "more": 4}])
    assert "Changed 1 of 1" in command(*words).output


def test_a_rename_within_a_list_passes_over_an_empty_one(tmp_path):
    write_frames(tmp_path, [{"all": [{"id": 1}]}, {"all": []}])
    assert "Changed 1 of 2" in command("format", tmp_path, "--rename", "all/0/id=all/0/n").output


def test_a_saved_schema_is_not_changed_for_some_of_its_files(tmp_path):
    before = snapshot(record(tmp_path, [1, 1], "containers"))
    result = command("format", tmp_path, "--drop", "id", "--name-template", "000000_{frame}.json")
    assert "leave out --name-template" in result.output and snapshot(tmp_path) == before


@pytest.mark.parametrize("names", ["d.png", ["./d.png"]])
def test_it_warns_where_depth_would_load_as_a_picture(names, tmp_path):
    Image.new("RGBA", (2, 2)).save(write_frames(tmp_path, [{"depth": names}]) / "d.png")
    assert "loads as uint8" in command("format", tmp_path, "--rename", "depth=range").stderr


def test_a_read_only_container_stays_so(tmp_path):
    (path := write_frames(tmp_path, [{"a": 1, "b": 2}]) / "000000_000000.json").chmod(0o444)
    assert command("format", tmp_path, "--drop", "b").exit_code == 0
    assert (path.read_text(), path.stat().st_mode & 0o777) == ('{"a": 1}\n', 0o444)
