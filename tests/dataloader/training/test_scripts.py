import json
import shutil

import pytest

from dataloader.training import Checkpoint
from tests.dataloader.training.test_builder import write
from tests.dataloader.training.test_hooks import scripted
from tests.dataloader.training.toys import names_in, one_weight
from tests.support import command, run_script, snapshot

STRANGERS = ["ckpt_9.pth", "a/checkpoints/ckpt_mine.pth", "a/checkpoints/ckpt_2.pth.bak"]


@pytest.fixture
def runs(tmp_path):
    for name in ("a", "b/deep"):
        hooks = [scripted([3, 1, 2, 0, 4]), Checkpoint((1, "iteration"))]
        one_weight(hooks, out_dir=tmp_path / name).fit((4, "iteration"))
    return write(tmp_path, dict.fromkeys([*STRANGERS, "b/deep/checkpoints/ckpt_error_4.pth"], b""))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-c", 2], {*"012", "latest -> 2", "best_loss -> 1"}),
        (["--cutoff", 0], {"0", "latest -> 0", "best_loss -> 0"}),
        (["-lo"], {"4", "latest -> 4", "best_loss -> 4"}),
        (["-ra"], set()),
    ],
)
def test_removal_recurses_repairs_links_and_touches_only_checkpoints(runs, flags, expected):
    before = snapshot(runs)
    planned = json.loads(
        command("remove-checkpoints", "-bd", runs, *flags, "--dry-run", "--json").stdout
    )
    assert snapshot(runs) == before
    assert (
        command("remove-checkpoints", "-bd", runs, *flags).stdout.split("\n")[:-2]
        == planned["checkpoints"]
    )
    assert names_in(runs / "b/deep") == expected and all(
        (runs / name).exists() for name in STRANGERS
    )


def test_the_scripts_are_the_commands(runs, options):
    assert run_script("scripts/remove_checkpoints.py", "-bd", runs, "-c", 3).endswith(
        "Removed 3 checkpoints\n"
    )
    assert (
        run_script(
            "scripts/print_json_args.py", "-sd", options / "b", "-kcts", "network_args/width"
        )
        == "8\n"
    )


@pytest.mark.parametrize("flags", [[], ["-lo", "-ra"], ["-c", 0, "-lo"]])
def test_removal_needs_exactly_one_choice(flags, tmp_path):
    assert command("remove-checkpoints", "-bd", tmp_path, *flags).exit_code == 2


@pytest.fixture
def options(tmp_path):
    files = {
        "trainer_args.json": {"seed": 1, "more": {"seed": 2, "rate": 3}},
        "network_args.json": {"width": 4},
        "network_args.json.defaults": {"width": 1},
        "a/trainer_args.json": {"more": {"rate": 5}},
        "b/network_args.json": {"width": 8, "depth": 2},
    }
    return write(tmp_path / "json_args", files)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-c", {"trainer_args": {"more": {"rate": 5}}}),
        ("-d", {"network_args": {"width": 1}}),
        ("-sn ['network_args']", {"network_args": {"width": 4}}),
        (
            "-kcts trainer_args -kti seed",
            {"seed": "not_shown", "more": {"seed": "not_shown", "rate": 5}},
        ),
        ("-kcts trainer_args -kcti trainer_args/more,x", {"seed": 1, "more": "not_shown"}),
        ("-dd b -sso", {"trainer_args": {"seed": 1, "more": {"seed": 2}}}),
        ("-dd b -kcts trainer_args/more", {"seed": 2, "rate": {"a": 5, "b": 3}}),
        (
            "-dd b -sdo -sn network",
            {"network_args": {"width": {"a": 4, "b": 8}, "depth": {"a": "(absent)", "b": 2}}},
        ),
    ],
)
def test_printing(options, flags, expected, monkeypatch):
    monkeypatch.chdir(options)
    assert json.loads(command("print-args", "-sd", "a", *flags.split()).stdout) == expected


@pytest.mark.parametrize(
    ("flags", "code"),
    [("-sdo", 2), ("-dd b -sdo -sso", 2), ("-dd .", 2), ("-kcts x", 1), ("-sn x", 1)],
)
def test_printing_refuses_what_makes_no_sense(options, flags, code, monkeypatch):
    monkeypatch.chdir(options)
    assert command("print-args", *flags.split()).exit_code == code


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["-c", 1], {"0", "1", "latest -> 1", "best_loss -> 1"}), (["-ra"], set())],
)
def test_removal_from_a_copy_whose_links_became_files(runs, flags, expected):
    shutil.copytree(runs / "b/deep", runs / "copy")
    command("remove-checkpoints", "-bd", runs / "copy", *flags)
    assert names_in(runs / "copy") == expected


def test_nothing_is_removed_in_favour_of_a_damaged_checkpoint(runs):
    last = runs / "b/deep/checkpoints/ckpt_4.pth"
    last.write_bytes(last.read_bytes()[:-100])
    before, result = snapshot(runs), command("remove-checkpoints", "-bd", runs, "-lo")
    assert result.exit_code == 1 and "ckpt_4.pth is truncated" in result.stderr
    assert snapshot(runs) == before
