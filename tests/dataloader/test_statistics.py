import json

import numpy as np
import pytest

from containers import Container, Writer
from containers.formats.memory import MemoryStore
from dataloader import Mixture, compute_statistics, statistics
from tests.support import CodedStore, command

LEVELS = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def assert_describes(found, values):
    values = values.astype(np.float64)
    expected = {
        name: getattr(np, f"nan{name}")(values, 0) for name in ("mean", "std", "min", "max")
    }
    expected |= {name: np.nanquantile(values, level, 0) for name, level in LEVELS.items()}
    assert found.keys() == {*expected, "count"}
    for name, figures in expected.items():
        np.testing.assert_allclose(found[name], figures, rtol=1e-7, strict=True, err_msg=name)


@pytest.mark.parametrize("loose_rows", [1, 40, 300, 5000])
def test_episodes_of_900_and_100_frames_give_true_quantiles(workers, loose_rows, monkeypatch):
    monkeypatch.setattr("containers.tools.quantiles._LOOSE_ROWS", loose_rows)
    monkeypatch.setattr(statistics, "_PIECE_BYTES", 1000)
    rng = np.random.default_rng(0)
    action = np.r_[rng.random((900, 3)), 10 + rng.random((100, 3))].astype(np.float32)
    columns = {"action": action, "time": 1.7e9 + np.arange(1000), "done": action[:, 0] > 10}
    store = MemoryStore(columns | {"task": np.array(["a"] * 1000)}, [900, 100])
    found = compute_statistics(store, num_workers=workers)
    assert found.keys() == columns.keys()
    for key, values in columns.items():
        assert_describes(found[key], values)
    assert_describes(compute_statistics(store, "action", sequences=[1])["action"], action[900:])


def test_no_image_is_decoded_unless_asked(own_data):
    for path in own_data.glob("rgb/*"):
        path.write_bytes(b"no picture" if path.stem != "000000_000000" else path.read_bytes())
    assert set(compute_statistics(own_data, num_workers=0)) == {"action", "id"}
    with pytest.raises(ValueError, match="000000_000001.png"):
        compute_statistics(own_data, images=True, num_workers=0)


def test_pictures_are_measured_by_channel():
    found = compute_statistics(CodedStore(), images=True, num_workers=0)
    frames = CodedStore().read(range(30))
    assert_describes(found["obs/rgb"], frames.obs.rgb.reshape(-1, 3))
    assert_describes(found["obs/depth"], frames.obs.depth.ravel())


@pytest.mark.parametrize("quantiles", [tuple(LEVELS.values()), ()])
def test_many_pixels_are_measured_as_few_are(quantiles, monkeypatch):
    monkeypatch.setattr(statistics, "_PIECE_BYTES", 100_000)  # so that the last piece has few
    pixels = np.random.default_rng(0).integers([0, 7, 200], [256, 8, 220], (10, 64, 64, 3), "u1")
    store = MemoryStore({"rgb": pixels})
    found = compute_statistics(store, "rgb", quantiles=quantiles, num_workers=0)["rgb"]
    left_out = {n: np.quantile(pixels, q, (0, 1, 2)) for n, q in LEVELS.items() if not quantiles}
    assert_describes(found | left_out, pixels.reshape(-1, 3))


def test_nan_is_left_out_with_a_warning():
    values = np.array([[1, 5], [np.nan, 6], [3, 8]])
    with pytest.warns(UserWarning, match="values of force were left out"):
        found = compute_statistics(MemoryStore({"force": values}))["force"]
    assert_describes(found, values)
    assert found["count"].tolist() == [2, 3]


def test_the_command_prints_a_table_or_json(data):
    words = "stats", data, "--keys", "id", "--sequences", "0-1", "--quantile", 0.999
    found = json.loads(command(*words, "--json").stdout)["id"]
    assert (found["count"], found["max"], found["q99.9"]) == (6, 1001, pytest.approx(996.02))
    assert "max          1001" in command(*words).stdout
    refused = command("stats", data, "--keys", "task")
    assert refused.exit_code == 1 and "has no statistics" in refused.stderr
    assert command("stats", data, "--sequences", "first").exit_code == 2
    assert command("stats", data, "--sequences", "0,3-1").exit_code == 2


def test_a_mixture_pools_each_key_over_the_sources_that_have_it():
    values = np.random.default_rng(0).random((30, 2))
    second = MemoryStore({"actions": values[10:]}, [15, 5])
    sources = [
        MemoryStore({"action": values[:10]}),
        {"source": second, "rename": {"actions": "action"}, "sequences": [0]},
        MemoryStore({"other": values}),
        MemoryStore({"rgb": np.ones((2, 8, 8, 3), np.uint8)}),
    ]
    assert_describes(compute_statistics(Mixture(sources), "action")["action"], values[:25])
    assert_describes(compute_statistics(Mixture(sources))["other"], values)
    with pytest.raises(ValueError, match=r"'action' is \[\] here.*source 4"):
        compute_statistics(Mixture([*sources, MemoryStore({"action": values[:, 0]})]))


def test_pictures_stored_channels_first_are_not_measured_unasked():
    store = MemoryStore({"rgb": np.ones((2, 3, 16, 16), np.uint8), "action": np.ones(2)})
    assert set(compute_statistics(store)) == {"action"}


def test_a_damaged_file_is_named_with_the_frame_to_skip(tmp_path):
    with Writer(tmp_path) as writer:
        for _ in range(2):
            with writer.sequence() as sequence:
                for _ in range(3):
                    sequence.append({"cloud": np.ones(900)})
    [damaged] = tmp_path.glob("frames/000001/*/000002.npy")
    damaged.write_bytes(damaged.read_bytes()[:200])
    with pytest.raises(ValueError, match="sequence 1, frame 2"):
        compute_statistics(tmp_path, num_workers=0)
    found = json.loads(command("stats", tmp_path, "--skip", "1:2", "--json").stdout)
    assert set(found["cloud"]["count"]) == {5}


def test_depth_stored_channels_first_is_not_measured_unasked():
    store = MemoryStore(
        {"depth": np.ones((2, 1, 9, 9), np.uint16), "hands": np.ones((2, 2, 21, 3))}
    )
    assert list(compute_statistics(store)) == ["hands"]


def test_a_key_that_no_chosen_frame_has_is_named(tmp_path):
    Container(action=[1, 2]).to_hdf5(tmp_path / "0.h5")
    Container(action=[1], force=[5]).to_hdf5(tmp_path / "1.h5")
    with pytest.warns(UserWarning) as caught:
        compute_statistics(tmp_path, "force", sequences=[0])
    assert any("no chosen frame has force" in str(each.message) for each in caught)
