import json
import subprocess
import warnings
from dataclasses import dataclass
from typing import Any

import pytest
import torch

from dataloader.cli import specs
from dataloader.training import NetworkSpec, TrainerSpec, build
from dataloader.training.building import cascade
from tests.dataloader.training import parts
from tests.dataloader.training.toys import events, names_in, weights
from tests.support import anchors, command

PARTS = parts.__name__


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return root


def toy(out_dir, **trainer):
    network = {"network_class": f"{PARTS}.Weight", "network_spec_class": f"{PARTS}.WideSpec"}
    return {
        "data_loader": {"data_loader_class": f"{PARTS}.ones"},
        "network": network,
        "trainer": {"step": f"{PARTS}.step", "out_dir": str(out_dir), "bar": False} | trainer,
    }


def as_files(folder, sections):
    return write(folder, {f"{name}_args.json": options for name, options in sections.items()})


def test_from_defaults_to_explicit_arguments_mappings_merge_and_lists_are_replaced(tmp_path):
    def layer(name, *keys):
        return {"notes": dict.fromkeys(keys, name) | {"list": [name]}}

    spec = build(
        "network_spec",
        as_files(tmp_path, {"network": layer("file", "a", "b", "c")}),
        {"network": layer("combined", "b", "c")},
        network_spec_args=layer("explicit", "c"),
        network_spec_class=parts.WideSpec,
    )
    assert spec.notes == {"a": "file", "b": "combined", "c": "explicit", "list": ["explicit"]}
    assert spec.width == 1


def test_another_class_does_not_inherit_the_arguments_of_the_first():
    first = {"t": {"class": "A", "size": 1, "p": 2}}
    assert cascade.merge(first, {"t": {"size": 3}}) == {"t": {"class": "A", "size": 3, "p": 2}}
    assert cascade.merge(first, {"t": {"class": "B"}}) == {"t": {"class": "B"}}


def test_files_cascade_up_to_json_args_and_parents_apply_once(tmp_path):
    files = {
        "a.json": {"outside": 1},
        "json_args/a.json": {"top": "top", "x": "top", "y": "top", "z": "top", "w": "top"},
        "json_args/first/a.json": {"x": "first", "y": "first", "z": "first"},
        "json_args/second/other.json": {"parents": ["../a.json"], "y": "second", "z": "second"},
        "json_args/run/a.json": {"parents": ["../first", "..\\second\\other.json"], "z": "run"},
        "json_args/run/a.json.defaults": {"w": "only shown"},
        "json_args/run/deep/a.json": {"parents": ["../../first"]},
        "alone/a.json": {"alone": 1},
    }
    write(tmp_path, files)
    expected = {"top": "top", "x": "first", "y": "second", "z": "run", "w": "top"}
    assert cascade.read(tmp_path / "json_args/run", "a.json") == expected
    assert cascade.read(tmp_path / "json_args/run/deep", "a.json") == expected
    assert cascade.read(tmp_path / "alone", "a.json") == {"alone": 1}


def test_a_parent_may_have_a_name_like_its_childs(tmp_path):
    files = {"dataset_args.json": {"parents": ["dataset_args_2.json"]}}
    write(tmp_path, files | {"dataset_args_2.json": {"dataset_dir": "here"}})
    assert build("dataset_spec", tmp_path).path == "here"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding, tmp_path):
    write(tmp_path, {"dataset_dirs_args.json": '{\r\n"dataset_dir": "é"}\r\n'.encode(encoding)})
    assert build("dataset_dirs", tmp_path).dataset_dir == "é"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"trainer_args.json": {"parents": ["."]}}, "cycle"),
        (
            {"trainer_args.json": {"parents": ["b"]}, "b/trainer_args.json": {"parents": [".."]}},
            "parents form a cycle: .*trainer_args.json -> .*b/trainer_args.json -> ",
        ),
        ({"trainer_args.json": {"parents": ["gone"]}}, "gone, which does not exist"),
        ({"trainer_args.json": b'{"seed": 1,\n"seed": 2}'}, "has 'seed' twice"),
        ({"trainer_args.json": b'{"seed": 1\n"a": 2}'}, "trainer_args.json is not valid.*line 2"),
        ({"trainer_args.json": b"// rates\n{}"}, "line 1 column 1.*at '// rates"),
        ({"trainer_args.json": b""}, "at the file's end"),
        ({"trainer_args.JSON": {}}, "Did you mean 'trainer_args.json'"),
        ({"trainer_args.json": [1]}, "must hold a JSON object"),
        ({"trainner_args.json": {}}, "Did you mean 'trainer_args.json'"),
        ({"notes.json": {}}, "has no options"),
    ],
)
def test_bad_files_are_named(files, message, tmp_path):
    with pytest.raises((ValueError, OSError), match=message):
        build("dataset_dirs", write(tmp_path, files))


@pytest.mark.parametrize(
    ("section", "options", "message"),
    [
        ("trainer", {"learning_rat": 1}, "no option 'learning_rat'. Did you mean 'learning_rate'"),
        ("data_loader", {"batchsize": 1}, "Did you mean 'batch_size'"),
        ("network", {"widht": 1}, "Did you mean 'width'"),
        ("network", {"netwrok_class": "a"}, "Did you mean 'network_class'"),
        ("dataset", {"zebra": 1}, "subclass the spec"),
        ("trainer", {"log_freq": 1}, 'add "dialect": "ivy"'),
        ("trainer", {"accumulate": 1.5}, "accumulate: Input should be a valid integer.*1.5"),
        ("trainer", {"learning_rate": float("inf")}, "learning_rate: Input should be a finite"),
        ("network", {"width": "wide"}, "WideSpec's width"),
        ("trainer", {"step": "nowhere.step"}, "step: cannot import 'nowhere.step'"),
        ("trainer", {"hooks": [{"class": "dataloader.training.Clip", "nrm": 1}]}, "'nrm'"),
        ("trainers", {}, "Did you mean 'trainer'"),
    ],
)
def test_a_misspelt_or_mistyped_option_is_named(section, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        build(overrides=cascade.merge(toy(tmp_path), {section: options}))


def test_specs_and_build_check_their_own_arguments():
    with pytest.raises(ValueError, match="Did you mean 'seed'"):
        TrainerSpec(sead=1)
    with pytest.raises(ValueError, match="Did you mean 'network_class'"):
        build(network_clas=None)


def test_a_level_comes_from_arguments_a_class_or_a_ready_object(tmp_path):
    @dataclass
    class Plain:
        dataset_spec: object
        depth: int = 1

    sections = toy(tmp_path)
    assert type(build("network", None, sections, network_class=parts.Other)) is parts.Weight
    first = build("network", None, sections, network_class=parts.Other, class_priority=True)
    assert type(first) is parts.Other
    assert build(overrides=sections, network=first, data_loader=[1]).model is first
    assert build("network", None, sections, network_spec=parts.WideSpec(width=7)).spec.width == 7
    own = {"network_class": parts.Weight, "network_spec_class": Plain}
    assert build("network", network_spec_args={"depth": 3}, **own).spec.depth == 3


def test_subnets_have_their_class_and_spec_and_inherit_data_and_device():
    subnets = {
        "a": toy("")["network"] | {"width": 3},
        "b": {"subnets": {"c": {"network_class": "torch.nn.PReLU", "args": {"init": 0.5}}}},
    }
    sections = {"network": {"subnets": subnets, "frozen": "a"}, "trainer": {"device": "meta"}}
    network = build("network", None, sections, dataset_dirs_args={"dataset_dir": "here"})
    assert (network.a.spec.width, network.a.spec.dataset_spec.path) == (3, "here")
    assert network.a.spec.device == "meta" and network.b.c.weight.is_meta
    assert [each.requires_grad for each in network.parameters()] == [False, True]


def test_the_seed_decides_weights_and_order(data):
    def made(seed):
        network = NetworkSpec(
            network_class=torch.nn.Linear, args={"in_features": 2, "out_features": 2}
        )
        sections = {"dataset": {"dataset_dir": data}, "trainer": {"seed": seed}}
        options = {"batch_size": 30, "num_workers": 0}
        trainer = build(overrides=sections, network_spec=network, data_loader_spec_args=options)
        return weights(trainer), anchors(trainer.loader)

    assert made(1) == made(1) and all(a != b for a, b in zip(made(1), made(2), strict=True))


@pytest.mark.parametrize(
    "validation", [0.4, {"sequences": [1, 3], "batch_size": 2}, {"sequences": slice(-2, None)}]
)
def test_no_sequence_is_in_both_loaders(validation, data):
    options = {"batch_size": 30, "num_workers": 0, "validation": validation}
    options["preset"] = {"name": "robomimic", "seq_length": 2}
    sections = {"dataset_dirs": {"dataset_dir": data}, "data_loader": options}
    train, held = (
        list(build(each, None, sections)) for each in ("data_loader", "validation_loader")
    )
    assert len(anchors(train + held)) == 30 and held[0].id.shape[1] == 2
    assert [len({s for s, _ in anchors(each)}) for each in (train, held)] == [3, 2]


def test_the_cost_falls_over_1_10_and_a_resume_to_20_steps(tmp_path):
    def run(folder, steps, **options):
        (
            trainer := build(
                overrides=toy(tmp_path / folder, until=[steps, "iteration"], **options)
            )
        ).fit()
        assert trainer.iteration == trainer.model.updates == steps
        return trainer.validate(trainer.loader)["loss"]

    assert run("a", 1) > run("b", 10) > run("b", 20, resume=True)
    with pytest.raises(FileExistsError):
        run("b", 3)
    with pytest.raises(TypeError, match="expected a pair"):
        build(overrides=toy(tmp_path / "b", overwrite=True)).fit(until=5)
    assert "20" in names_in(tmp_path / "b")
    (tmp_path / "b/notes.txt").touch()
    run("b", 3, overwrite=True)
    assert (
        names_in(tmp_path / "b") == {"0", "3", "latest -> 3"}
        and (tmp_path / "b/notes.txt").exists()
    )


def test_the_resolved_spec_and_the_commit_are_saved_and_build_the_same_run(tmp_path):
    clip = {"class": "dataloader.training.Clip", "value": 0.5}
    folder = as_files(
        tmp_path / "specs", toy(tmp_path / "run", hooks=[clip], optimizer_class="torch.optim.SGD")
    )
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in ("init", "add .", "commit -m specs", "rev-parse HEAD"):
        commit = subprocess.check_output([*git, *words.split()], text=True).strip()
    (first := build("trainer", folder, network_spec_args={"width": 5})).fit()
    saved = json.loads((tmp_path / "run/spec_0.json").read_text())
    assert saved["git"] == {"commit": commit, "has_changes": False}
    assert (saved["specs"]["network"]["width"], saved["specs"]["trainer"]["learning_rate"]) == (
        5,
        0.001,
    )
    (
        again := build(overrides=saved["specs"], trainer_spec_args={"out_dir": tmp_path / "again"})
    ).fit()
    assert weights(again) == weights(first) and first.model.value.item() == pytest.approx(0.0015)


@pytest.fixture
def second_gpu(monkeypatch):
    """Call it to become the second of two ranks with a GPU each, as far as specs can tell."""

    def pretend():
        monkeypatch.setattr("torch.cuda.is_available", lambda: True)
        monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
        monkeypatch.setenv("LOCAL_RANK", "1")
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")

    return pretend


def devices(sections, **given):
    return [build(n, None, sections, **given).device for n in ("data_loader_spec", "network_spec")]


def test_a_saved_spec_names_only_the_device_that_was_asked_for(tmp_path, second_gpu):
    def saved(name, **options):
        build(overrides=toy(tmp_path / name, until=[1, "iteration"], **options)).fit()
        return json.loads((tmp_path / name / "spec_0.json").read_text())["specs"]

    chosen, asked = saved("chosen"), saved("asked", device="cpu")
    second_gpu()
    assert devices(chosen) == ["cuda:1"] * 2 and devices(asked) == ["cpu"] * 2
    assert devices(asked, trainer_spec_args={"device": "meta"}) == ["meta"] * 2


def test_the_data_goes_where_the_network_is(second_gpu):
    second_gpu()
    layer = torch.nn.Linear(1, 1, device="meta")
    assert devices({}, network=layer)[0] == devices({}, network={"a": layer})[0] == "meta"
    assert devices({}, network={"scale": 2, "a": layer})[0] == "meta"
    assert devices({}, network_spec=NetworkSpec(device="meta"))[0] == "meta"
    assert devices({}, network_spec=NetworkSpec())[0] == "cpu"
    ivy = {"dialect": "ivy", "data_loader": {"batch_size": 2, "prefetch_to_devs": "gpu:0"}}
    assert devices(ivy) == ["cuda:1"] * 2


def test_the_command_takes_settings_with_or_without_their_section(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    folder = as_files(tmp_path / "specs", toy(tmp_path / "run"))
    (folder / "my_schedule.py").write_text("def halving(step): return 0.5**step")
    settings = [
        'trainer.until=[2, "iteration"]',
        "learning_rate=1e-1",
        "schedule=my_schedule.halving",
    ]
    assert "Trained to step 2" in command("train", folder, *settings, "network/notes/a.b=1").stdout
    assert events(tmp_path / "run")["training/lr/param_group_0"] == [(2, pytest.approx(0.05))]
    assert '"a.b": 1' in (tmp_path / "run/spec_0.json").read_text()
    for words, code, message in [
        (["learning_rat=1"], 1, "Did you mean 'learning_rate'"),
        (["resume"], 2, "expected KEY=VALUE"),
        (["until=[2, epoch]"], 2, "not valid JSON"),
        (["until=5"], 1, "expected a pair"),
        (["optimizer_args.betas.0=0.5"], 2, "give all of trainer.optimizer_args.betas"),
        (["optimizer_args.maximize=no"], 2, "write optimizer_args.maximize=false"),
        (["schedule=0.5", "overwrite=true"], 1, "schedule: expected a function"),
        ([], 1, "holds another run"),
    ]:
        result = command("train", folder, *words)
        assert result.exit_code == code and message in result.stderr
        assert result.stderr.count("\n") == 1
    failed = command("train", folder, "overwrite=true", f"step={PARTS}.fails_if_wide", "width=2")
    assert failed.exit_code == 1 and "in fails_if_wide" in failed.stderr


@pytest.mark.parametrize("schedule", [None, lambda step: 0.5**step])
def test_a_resume_takes_the_specs_changed_rate_and_optimizer_options(schedule, tmp_path):
    def run(steps, **options):
        options |= {"until": [steps, "iteration"], "resume": "auto", "schedule": schedule}
        (trainer := build(overrides=toy(tmp_path, **options))).fit()
        return trainer.optimizer.param_groups[0]

    run(2, learning_rate=0.1, optimizer_args={"weight_decay": 0.5, "betas": [0.5, 0.5]})
    group = run(3, learning_rate=0.4, optimizer_args={"weight_decay": 0.25})
    assert (group["weight_decay"], group["betas"]) == (0.25, (0.9, 0.999))
    rate = dict(events(tmp_path)["training/lr/param_group_0"])[3]
    assert rate == pytest.approx(0.1 if schedule else 0.4)


def test_the_defaults_of_a_users_spec_class_hold_and_merge(tmp_path):
    class Network(parts.WideSpec):
        network_class: Any = parts.Other
        notes: dict = {"a": 1, "b": 1}  # noqa: RUF012

    class Training(TrainerSpec):
        seed: int = 7
        device: str = "meta"

    sections = toy(tmp_path) | {"network": {"notes": {"b": 2}}}
    own = {"network_spec_class": Network, "trainer_spec_class": Training}
    spec = build("trainer_spec", None, sections, **own)
    assert type(spec.network) is parts.Other and spec.network.spec.notes == {"a": 1, "b": 2}
    assert spec.network.value.is_meta and spec.seed == 7
    assert build("data_loader_spec", None, sections, **own).seed == 7
    assert type(build("network", None, sections, network_class=parts.Weight, **own)) is parts.Weight


def test_an_option_beats_the_preset_even_at_its_default_value(data):
    options = {"batch_size": 30, "num_workers": 0, "preset": {"name": "act", "chunk_size": 2}}
    sections = {"dataset_dirs": {"dataset_dir": data}, "data_loader": options}
    assert len(anchors(build("data_loader", None, sections))) == 5
    options["one_per_sequence"] = False
    assert len(anchors(build("data_loader", None, sections))) == 30


def test_what_a_named_module_fails_to_import_is_named(tmp_path, monkeypatch):
    files = {"my_nets/__init__.py": b"", "my_nets/big.py": b"import absent_library"}
    monkeypatch.syspath_prepend(write(tmp_path, files))
    with pytest.raises(ValueError, match="No module named 'absent_library'"):
        NetworkSpec(network_class="my_nets.big.Net")
    with pytest.raises(ValueError, match="has no attribute 'small'"):
        NetworkSpec(network_class="my_nets.small")


def test_the_command_says_where_the_snapshot_of_an_error_is(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    folder = as_files(tmp_path / "specs", toy(tmp_path, check_finite=True, learning_rate=1e30))
    result = command("train", folder)
    assert result.exit_code == 1 and "infinite in step 2" in result.stderr
    assert "ckpt_error_1.pth" in result.stderr


def test_a_setting_goes_to_the_section_that_sets_it_and_is_read_as_meant(tmp_path):
    sections = toy(tmp_path) | {"data_loader": {"stride": 2}}
    sections["network"]["network_spec_class"] = f"{PARTS}.StridedSpec"
    folder = as_files(tmp_path / "specs", sections)
    spec = specs.built("network_spec", folder, ["stride=4", "notes.a=FALSE", "notes.b=-.5"])
    assert (spec.stride, spec.notes) == (1, {"a": False, "b": -0.5})
    assert specs.built("data_loader_spec", folder, ["stride=4"]).stride == 4
    (folder / "data_loader_args.json").unlink()
    with pytest.raises(ValueError, match=r"write data_loader\.stride or network\.stride"):
        specs.built("network_spec", folder, ["stride=4"])


def test_two_data_sets_are_refused_and_one_setting_replaces_both(data, tmp_path):
    sections = {"dataset_dirs": {"dataset_dir": "other"}, "dataset": {"dataset_dir": data}}
    with pytest.raises(ValueError, match="Set it in one of them"):
        build("data_loader", None, sections)
    sections["dataset"]["dataset_dir"] = str(data)
    folder = as_files(tmp_path, sections)
    assert specs.built("dataset_spec", folder, ["dataset_dir=third"]).path == "third"


@pytest.mark.parametrize("name", ["training_args.json", "model_args.json", "trainer.json"])
def test_a_file_of_options_that_nothing_reads_is_named(name, tmp_path):
    write(tmp_path, {"dataset_dirs_args.json": {"dataset_dir": "a"}, name: {}})
    with pytest.warns(UserWarning, match=f"{name} is not read"):
        build("dataset_dirs", tmp_path)
    write(tmp_path, {"dataset_dirs_args.json": {"dataset_dir": "a", "parents": [name]}})
    with warnings.catch_warnings(action="error"):
        build("dataset_dirs", tmp_path)


def test_a_saved_spec_keeps_its_preset(data, tmp_path):
    loader = {"batch_size": 30, "num_workers": 0, "preset": {"name": "act", "chunk_size": 2}}
    sections = toy(tmp_path) | {"dataset_dirs": {"dataset_dir": data}, "data_loader": loader}
    build(overrides=sections).fit()
    saved = json.loads((tmp_path / "spec_0.json").read_text())["specs"]
    assert list(build("data_loader", None, saved)) == list(build("data_loader", None, sections))


def resumed(out_dir, steps, **options):
    options |= {"until": [steps, "iteration"], "resume": "auto"}
    (trainer := build(overrides=toy(out_dir, **options))).fit()
    return trainer


def test_a_resume_drops_a_removed_schedule_and_takes_an_added_one_at_once(tmp_path):
    resumed(tmp_path, 2, learning_rate=0.1, schedule=lambda step: 0.5**step)
    plain = resumed(tmp_path, 3, learning_rate=0.1)
    assert plain.optimizer.param_groups[0]["lr"] == 0.1
    assert resumed(tmp_path, 4, schedule=lambda step: 0).model.value == plain.model.value


@pytest.mark.parametrize(
    "other", [{"optimizer_class": "torch.optim.RMSprop"}, {"optimizer_args": {"amsgrad": True}}]
)
def test_an_optimiser_that_needs_unsaved_state_says_so(other, tmp_path):
    resumed(tmp_path, 2)
    with pytest.raises(ValueError, match="which the checkpoint's optimiser lacks"):
        resumed(tmp_path, 3, **other)
    assert resumed(tmp_path, 3).iteration == 3


def test_a_saved_spec_has_no_credentials(tmp_path):
    sections = toy(tmp_path, until=[1, "iteration"])
    options = {"storage_options": {"secret": "SECRET"}, "retries": 3}
    sections["dataset"] = {"dataset_dir": "https://me:SECRET@host/set?SECRET", "options": options}
    build(overrides=sections).fit()
    saved = (tmp_path / "spec_0.json").read_text()
    assert "SECRET" not in saved and '"https://host/set"' in saved and '"retries": 3' in saved
