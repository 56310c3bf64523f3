"""Real recordings, against their own loader's results and against a plain reading."""

import json

import h5py
import numpy as np
import pytest
from PIL import Image

from containers import Container, DataError, open_store
from dataloader import Dataset, SeqDataLoader


@pytest.mark.parametrize("number", range(20))
def test_order_shapes_and_means_equal_ivy_builders(specimens, number):
    case = json.loads((specimens / "ivy-episodes.expected.json").read_text())["cases"][number]
    options = case["options"]
    store = open_store(specimens / "ivy-episodes", lengths=options["sequence_lengths"])
    first = options["starting_idx"]
    choice = {
        "sequences": range(first, first + options["num_sequences"]),
        "skip": options.get("containers_to_skip"),
        "exclude": options.get("unused_key_chains"),
    }
    size, window = options["batch_size"], options["window_size"]
    graph = Dataset.from_store(store, **choice).window(window, close_gaps=True).repeat().batch(size)
    with graph[: len(case["batches"])].prefetch(number % 3) as loader:
        batches = list(loader)

    found = [np.stack([b["seq_info/seq_idx"], b["seq_info/idx"]], -1).tolist() for b in batches]
    assert found == case["batches"]
    leaves = batches[0].prune("window_info").flatten()
    assert leaves.keys() == case["first_batch"].keys()
    for key, expected in case["first_batch"].items():
        mean = leaves[key].mean(dtype=float) / (255 if key.endswith("rgb") else 1)
        assert list(leaves[key].shape) == expected["shape"], key
        assert mean == pytest.approx(expected["mean"], abs=1e-6), key

    direct = SeqDataLoader(store, size, window, shuffle=False, num_workers=0, **choice)
    assert next(iter(direct)).prune("window_info") == leaves


def plain_reading(path):
    def read(key, value):
        if isinstance(value, dict):
            return {name: read(name, inner) for name, inner in value.items()}
        if not isinstance(value, str):
            return np.array(value, np.float32)[0, 0]
        if not value.endswith(".png"):
            with h5py.File(path.parent / f"{value}.hdf5") as file:
                return {name: file[name][0] for name in file}
        pixels = np.array(Image.open(path.parent / value))
        return pixels[..., [2, 1, 0, 3]].copy().view("<f4")[..., 0] if key == "depth" else pixels

    return Container(read("", json.loads(path.read_text())))


@pytest.mark.parametrize("index", [True, False])
def test_every_leaf_equals_a_plain_reading(specimens, index, workers):
    root = specimens / "ivy-episodes"
    expected = Container.stack(map(plain_reading, sorted(root.glob("containers/*.json"))))
    with SeqDataLoader(
        open_store(root, index=index), 5, shuffle=False, num_workers=workers
    ) as ours:
        frames = Container.concat(ours).prune("window_info")[:, 0]
    assert frames == expected and frames.batch_size == 14
    assert frames["observations/image/ego/ego_cam_px/depth"][0, 0, 0] == np.float32(0.56335753)


def test_pickles_load_unless_they_need_jax(specimens):
    store = open_store(specimens / "ivy-episodes", array_suffix=".pickled")
    assert store.read(range(13), "array") == open_store(specimens / "ivy-episodes").read(
        range(13), "array"
    )
    with pytest.raises(DataError, match="000005_000000.pickled.*refused jax"):
        store.read([13])


def test_its_depth_is_smooth_only_when_read_red_first(specimens):
    def roughness(**options):
        frames = open_store(specimens / "ivy-episodes", **options).read(range(14), "*depth")
        return np.array([np.abs(np.diff(leaf)).mean() for leaf in frames.flatten().values()])

    assert (roughness(decoders={"*depth": "float_depth_rgba"}) < roughness() / 2).all()
