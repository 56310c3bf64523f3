import json

import numpy as np
import pytest
import torch
from PIL import Image

from dataloader.training import build
from tests.dataloader.training import parts
from tests.dataloader.training.test_builder import PARTS, as_files
from tests.dataloader.training.toys import events, names_in
from tests.support import anchors, coded, record, write_frames


def loader(path, dataset=None, **options):
    options = {"batch_size": 4, "preshuffle_data": False, "with_prefetching": False} | options
    options = {"prefetch_to_devs": False} | options
    sections = {"dataset_dirs": {"dataset_dir": str(path), "containers_dir": "theirs"}}
    return build(
        "data_loader",
        None,
        sections | {"dialect": "ivy", "dataset": dataset, "data_loader": options},
    )


@pytest.mark.parametrize("number", range(20))
def test_its_own_options_give_ivy_builders_batches(specimens, number):
    case = json.loads((specimens / "ivy-episodes.expected.json").read_text())["cases"][number]
    options = {"array_mode": "hdf5", "array_strs": ["array"], "float_strs": ["depth"]}
    options |= {"uint8_strs": ["rgb"], "cache_size": number % 2} | case["options"]
    dataset = {"sequence_lengths": options.pop("sequence_lengths")}
    dataset["cont_fname_template"] = "%06d_%06d.json"
    with loader(specimens / "ivy-episodes", dataset, **options) as ours:
        batches = [ours.get_next_batch() for _ in case["batches"]]
        assert ours.get_first_batch() == batches[0]
    found = [np.stack([b["seq_info/seq_idx"], b["seq_info/idx"]], -1).tolist() for b in batches]
    assert found == case["batches"]
    for key, expected in case["first_batch"].items():
        assert list(batches[0][key].shape) == expected["shape"]
        assert batches[0][key].double().mean() == pytest.approx(expected["mean"], abs=1e-6), key


def test_images_are_bgr_floats_and_windows_close_over_skipped_frames(data):
    options = {"starting_idx": 2, "num_sequences": 1, "containers_to_skip": [[2, 1]]}
    batch = loader(data, window_size=2, unused_key_chains=["task"], **options).get_next_batch()
    assert batch.id[0].tolist() == [2001, 2003] and "task" not in batch
    assert batch.obs.rgb[0, 1, 0, 0].tolist() == pytest.approx([1 / 255, 2 / 255, 2 / 255])


def test_a_single_pass_ends_and_a_list_of_devices_splits_the_batch(data):
    options = {"post_proc_fn": f"{PARTS}.doubled", "prefetch_to_devs": ["cpu", "cpu"]}
    ours = loader(data, batch_size=6, single_pass=True, **options)
    batches = [ours.get_next_batch() for _ in range(5)]
    assert [part.id.tolist() for part in batches[0]] == [[[2], [4], [6]], [[8], [10], [2002]]]
    with pytest.raises(StopIteration):
        ours.get_next_batch()


def test_shuffling_loses_nothing(data):
    shuffled = anchors(loader(data, single_pass=True, preshuffle_data=True, shuffle_buffer_size=8))
    assert sorted(shuffled) == anchors(loader(data, single_pass=True)) != shuffled


def test_a_pool_that_is_narrow_for_its_batch_warns(tmp_path):
    record(tmp_path, [600], "containers")
    with pytest.warns(UserWarning, match="takes several from each run"):
        loader(tmp_path, batch_size=256, window_size=8, shuffle_buffer_size=8).close()


def test_custom_functions_get_pixels_or_strings(data):
    with loader(
        data,
        with_prefetching=True,
        custom_img_strs=[["rgb"]],
        custom_img_fns=[lambda pixels: pixels[0, 0]],
        custom_strs=[["depth"]],
        custom_fns=[lambda names, folder: np.array([len(folder + name) for name in names])],
    ) as ours:
        batch = ours.get_next_batch()
    assert batch.obs.rgb[3].tolist() == [[1, 3, 0]]
    assert batch.obs.depth[0] == len(f"{data}/containers/../depth/000000_000000.png")


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": torch.from_numpy(x)}])
def test_an_image_functions_first_axis_is_time(data, wrap):
    options = {"custom_img_strs": [["rgb"]], "custom_img_fns": [lambda x: wrap(x[None, 0, :2])]}
    batch = loader(data, window_size=3, **options).get_next_batch()
    assert [x.shape for key, x in batch.flatten().items() if "rgb" in key] == [(4, 3, 2, 3)]


def test_the_custom_mode_needs_no_files():
    with loader(
        "nowhere",
        {"sequence_lengths": [2, 3]},
        with_prefetching=True,
        container_load_mode="custom",
        custom_init_fn=lambda spec: setattr(spec, "size", 2),
        custom_container_load_fn=lambda spec, sequence, frame: coded(sequence, frame, spec.size),
    ) as ours:
        batch = ours.get_next_batch()
    assert batch.id[:, 0].tolist() == [1, 2, 1001, 1002] and batch.obs.rgb.shape == (4, 1, 2, 2, 3)


def files(tmp_path, data, **trainer):
    sections = {
        "dataset": {"dataset_dir": str(data), "vector_dim": 3},
        "data_loader": {"batch_size": 2, "with_prefetching": False, "prefetch_to_devs": "gpu:0"},
        "network": {"network_class": f"{PARTS}.Weight", "num_layers": 2},
        "trainer": {"dialect": "ivy", "log_dir": str(tmp_path / "log"), "step": f"{PARTS}.step"},
    }
    sections["trainer"] |= trainer
    return as_files(tmp_path / "json_args", sections)


def test_its_trainers_json_trains_and_resumes(tmp_path, data):
    options = {"ld_chkpt": "try", "initial_learning_rate": 0.01, "save_freq": 4, "log_freq": 5}
    options |= {"vis_freq": -1, "log_at_end": False, "log_time": False, "log_variables": ["max"]}
    options |= {"dev_strs": ["cpu"], "tune_splitting": True, "compile_graph": False}
    for steps in (1, 10.0, 21):
        (
            trainer := build("trainer", files(tmp_path, data, total_iterations=steps, **options))
        ).fit()
        assert trainer.iteration == trainer.model.updates == steps
    assert (trainer.model.spec.num_layers, trainer.model.spec.dataset_spec.vector_dim) == (2, 3)
    assert names_in(tmp_path / "log") == {*map(str, [*range(0, 21, 4), 1, 10, 21]), "latest -> 21"}
    found = events(tmp_path / "log")
    assert [step for step, _ in found["weights/value/max"]] == [5, 10, 15, 20]
    assert not any("timings" in tag for tag in found)


def test_a_starting_iteration_an_endless_run_and_a_custom_step(tmp_path, data):
    def update(model, optimizer, batch):
        model.updates += 1
        if model.updates == 3:
            trainer.stop()

    folder = files(tmp_path, data, starting_iteration=100, total_iterations=-1)
    (trainer := build("trainer", folder, trainer_spec_args={"custom_train_step": update})).fit()
    assert trainer.iteration == 103


@pytest.mark.parametrize("keeps", [True, False])
def test_v_keychains_are_frozen_or_the_only_ones_to_learn(keeps):
    def network(spec):
        return torch.nn.ModuleDict({"a": parts.Weight(spec), "b": parts.Weight(spec)})

    options = {"dialect": "ivy", "v_keychains": ["a/value"], "keep_v_keychains": keeps}
    made = build("network", network_class=network, network_spec_args=options)
    assert (made.a.value.requires_grad, made.b.value.requires_grad) == (keeps, not keeps)


@pytest.mark.parametrize("name", ["auto_detect_weights", "dev_map_fn", "tune_device_allocation"])
def test_options_without_a_counterpart_warn(name, tmp_path, data):
    network = {"build_mode": "explicit", "store_vars": True}
    with pytest.warns(UserWarning, match="has no counterpart") as caught:
        build("trainer", files(tmp_path, data, **{name: True}), {"network": network})
    assert {str(each.message).split()[0] for each in caught} == {name, *network}


@pytest.mark.parametrize(
    ("section", "options", "message"),
    [
        ("trainer", {"dev_strs": ["gpu:0", "gpu:1"]}, "torchrun"),
        ("data_loader", {"on_error": "skip"}, '"dialect": "ivy" has no on_error'),
        ("trainer", {"save_frq": 1}, "Did you mean 'save_freq'"),
        ("dataset", {"sequence_length": 1}, "Did you mean 'sequence_lengths'"),
        ("trainer", {"out_dir": "a"}, "log_dir and out_dir both set"),
        ("trainer", {"custom_train_step": True}, "must name your function"),
        ("data_loader", {"custom_strs": [["a"]]}, "custom_fns needs a function"),
        ("data_loader", {"first_frame_validity_fn": "a.b"}, "use containers_to_skip"),
    ],
)
def test_mistakes_are_named(section, options, message, tmp_path, data):
    with pytest.raises(ValueError, match=message):
        build("trainer", files(tmp_path, data), {section: options})


def test_the_lists_of_substrings_reach_lists_of_files_past_a_damaged_container(tmp_path):
    write_frames(tmp_path, [{"views": ["a.png"], "n": 1}] * 3)
    (tmp_path / "000000_000000.json").write_text("{")
    Image.new("L", (2, 2), 7).save(tmp_path / "a.png")
    options = {"custom_img_strs": [["view"]], "custom_img_fns": [lambda pixels: pixels[0]]}
    dataset = {"options": {"decoders": {".exr": "image"}}}
    ours = loader(tmp_path, dataset, containers_to_skip=[[0, 0]], **options)
    assert ours.get_next_batch().views[0, 0].tolist() == [[7, 7]]


@pytest.mark.parametrize("pattern", ["*gb", ".png"])
def test_the_lists_of_substrings_yield_to_a_decoder_and_spare_plain_text(pattern, tmp_path):
    write_frames(tmp_path, [{"rgb": "a.png", "names_of_rgbs": ["left"]}] * 3)
    Image.new("L", (2, 2), 7).save(tmp_path / "a.png")
    dataset = {"options": {"decoders": {pattern: lambda data: np.array(3)}}}
    batch = loader(tmp_path, dataset, uint8_strs=["rgb"]).get_next_batch()
    assert batch.rgb[0, 0] == 3 and batch.names_of_rgbs[0, 0].tolist() == ["left"]


def test_choices_that_would_miss_their_mark_are_named(data, tmp_path):
    with pytest.raises(ValueError, match="starting_idx=5 with num_sequences=-1"):
        loader(data, starting_idx=5, single_pass=True)
    with pytest.warns(UserWarning, match="has an effect only in data_loader"):
        loader(data, {"containers_to_skip": [[0, 0]]})
    for number in (1, 2):
        (tmp_path / f"{number}_0.json").write_text('{"n": 1}')
    with pytest.warns(UserWarning, match="the files are numbered otherwise"):
        loader(tmp_path, starting_idx=1)


def test_a_function_that_is_never_called_or_returns_nothing_is_named(data):
    with pytest.warns(UserWarning, match=r"\['rbg'\] is never called.*obs/rgb"):
        loader(data, custom_img_strs=[["rbg"]], custom_img_fns=[np.flip])
    with pytest.raises(TypeError, match="post_proc_fn returned None"):
        loader(data, post_proc_fn=lambda batch: None).get_next_batch()
    with pytest.raises(TypeError, match="'obs/depth' returned None"):
        loader(data, custom_strs=[["depth"]], custom_fns=[lambda *_: None]).get_next_batch()


def test_an_option_of_the_store_outside_options_warns(data):
    with pytest.warns(UserWarning, match="decoders has an effect only in dataset.options"):
        loader(data, {"decoders": {"*depth": "float_depth_rgba"}})


def test_packed_data_is_refused_by_name(tmp_path):
    record(tmp_path)
    with pytest.raises(ValueError, match="reads no packed data"):
        loader(tmp_path)
