import copy
import pickle
from collections.abc import Mapping

import h5py
import numpy as np
import pytest
import torch
from torch.utils import _pytree
from torch.utils.data import default_collate

from containers import Container, DataError
from tests.support import exact, run_python


@pytest.fixture
def c():
    return Container(
        {
            "obs": {"cam/rgb": np.arange(24, dtype=np.uint8).reshape(4, 2, 3)},
            "obs/depth": np.array([0, 255, 256, 65535], np.uint16),
            "items": np.array([0.1, np.nan, np.inf, 1e300]),
            "task": np.array(["a", "", "héllo", "a/b"]),
        }
    )


def test_it_is_a_mapping_of_its_top_level_keys(c):
    assert isinstance(c, Mapping)
    assert (list(c), len(c), c.batch_size) == (["obs", "items", "task"], 3, 4)
    assert "obs/cam/rgb" in c and "obs/cam" in c
    assert "rgb" not in c and "task/x" not in c and 0 not in c
    assert c.obs.cam.rgb is c["obs/cam/rgb"] is c["obs"]["cam/rgb"]
    assert callable(c.items) and c["items"][0] == 0.1
    assert c.get("nothing", 7) == 7


def test_only_a_slash_nests():
    assert list(Container({"observation.state": np.zeros(1)})) == ["observation.state"]


@pytest.mark.parametrize(
    "index", [1, -1, slice(1, 3), [3, 0, 0], np.array([True, False, True, False]), (..., None)]
)
def test_other_indices_slice_every_leaf(c, index):
    for key, leaf in c.flatten().items():
        np.testing.assert_array_equal(c[index][key], leaf[index])


def test_setting_and_deleting(c):
    c["new/deep/leaf"], c.reward = [1, 2, 3, 4], np.zeros(4)
    del c["obs/cam"]
    c[0] = c[3]
    assert list(c.flatten()) == ["obs/depth", "items", "task", "new/deep/leaf", "reward"]
    assert c.new.deep.leaf.tolist() == [4, 2, 3, 4]


def test_select_prune_merge_and_map_leave_the_original_alone(c):
    before = exact([c])
    assert list(c.select("obs").flatten()) == ["obs/cam/rgb", "obs/depth"]
    assert list(c.select(["*rgb", "task"]).flatten()) == ["obs/cam/rgb", "task"]
    assert list(c.prune("obs/cam", "it*").flatten()) == ["obs/depth", "task"]
    merged = c.merge({"obs": {"depth": np.ones(4), "more": np.ones(4)}})
    assert list(merged.obs) == ["cam", "depth", "more"] and merged.obs.depth.sum() == 4
    assert c.map(len).flatten() == dict.fromkeys(c.flatten(), 4)
    copy.copy(c).obs["depth"] = 0
    assert exact([c]) == before


def test_split_undoes_concat_and_indexing_undoes_stack(c):
    assert [part.batch_size for part in c.split(3)] == [3, 1]
    assert Container.concat(c.split([1, 0, 3])) == c
    assert Container.stack([c[row] for row in range(4)]) == c
    assert Container.stack([c, c], axis=1).obs.cam.rgb.shape == (4, 2, 2, 3)
    assert c != c[::-1] and c != c.prune("task")


def test_scatter_splits_rows_among_devices(c):
    parts = c.scatter(["cpu", "meta", "cpu"])
    assert [(p.batch_size, p["items"].device.type) for p in parts] == [
        (2, "cpu"),
        (1, "meta"),
        (1, "cpu"),
    ]
    assert parts[2].task.tolist() == ["a/b"]


def test_repr_gives_shapes_and_dtypes(c):
    assert repr(c.prune("items")).splitlines() == [
        "Container(",
        "  obs:",
        "    cam:",
        "      rgb: uint8[4, 2, 3]",
        "    depth: uint16[4]",
        "  task: str[4]",
        ")",
    ]
    assert "depth: torch.uint16[4] on cpu" in repr(c.to("cpu"))


@pytest.mark.parametrize(
    ("act", "kind", "message"),
    [
        (lambda c: c["obs/dpeth"], KeyError, "Did you mean 'obs/depth'"),
        (lambda c: c.tsak, AttributeError, "Did you mean 'task'"),
        (lambda c: c.select("rgb"), KeyError, "Did you mean 'obs/cam/rgb'"),
        (lambda c: c[9], IndexError, "obs/cam/rgb"),
        (lambda c: c.split([1, 1]), ValueError, "add up to the 4 rows"),
        (lambda c: c.merge({"x": np.zeros(2)}).batch_size, ValueError, "'x' is float64.2"),
        (lambda c: c.merge({"task/x": 1}), ValueError, "'task' is a leaf"),
        (lambda c: Container.stack([c, c[:2]]), ValueError, "stack 'obs/cam/rgb'"),
        (lambda c: Container.concat([c, c.prune("task")]), ValueError, "has 'task'"),
        (lambda c: Container({"a/b": 1, "a": {"b": 2}}), ValueError, "'a/b' is given twice"),
        (lambda c: Container({"a": [[1], [1, 2]]}), ValueError, "'a' is ragged"),
        (lambda c: Container({3: 1}), TypeError, "are text"),
        (lambda c: setattr(c, "items", 1), AttributeError, "c.'items'"),
    ],
)
def test_mistakes_are_named(c, act, kind, message):
    with pytest.raises(kind, match=message):
        act(c)


def test_hdf5_and_pickle_keep_everything(c, tmp_path):
    c = c.merge({"flag": np.array(True), "word": np.array("one"), "empty": np.zeros((4, 0))})
    c.to_hdf5(tmp_path / "c.h5")
    assert exact([Container.from_hdf5(tmp_path / "c.h5")]) == exact([c])
    assert exact([pickle.loads(pickle.dumps(c))]) == exact([c])


def test_json_keeps_every_value(c, tmp_path):
    c = c.merge({"single": np.float32([0.1] * 4), "big": [2**62 + 1] * 4, "flag": [True] * 4})
    c.to_json(tmp_path / "c.json")
    back = Container.from_json(tmp_path / "c.json")
    assert back == c
    assert exact([back.prune("obs")]) == exact([c.prune("obs")])


@pytest.mark.parametrize("kind", ["json", "hdf5"])
def test_a_failed_write_keeps_the_old_file_and_a_bad_file_is_named(c, tmp_path, kind):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(TypeError, match="'odd' has dtype object"):
        getattr(c.merge({"odd": np.array([object()])}), f"to_{kind}")(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    with pytest.raises(DataError, match=str(path)):
        getattr(Container, f"from_{kind}")(path)


def test_to_a_device_and_back(c):
    tensors = c[::-1].to("cpu")
    assert tensors.obs.depth.dtype == torch.uint16 and isinstance(tensors.task, np.ndarray)
    assert exact([tensors]) == exact([c[::-1]])
    assert Container.concat([tensors, tensors])[torch.tensor([4])] == c[3:]


def test_torch_collates_and_maps_it(c):
    batch = default_collate([c[:2], c[2:]])
    assert isinstance(batch, Container) and batch.obs.cam.rgb.shape == (2, 2, 2, 3)
    assert batch.task.tolist() == [["a", ""], ["héllo", "a/b"]]
    assert _pytree.tree_map(lambda leaf: leaf[1], {"batch": batch})["batch"] == c[2:]


@pytest.mark.parametrize("early", ["", "import torch", "import containers.torch_bridge"])
def test_the_pytree_is_registered_whichever_is_imported_first(early):
    code = f"""
        {early}
        from containers import Container
        c = Container(a=1, b={{"c": 2}})
        from torch.utils._pytree import tree_leaves
        print(tree_leaves(c))
    """
    assert run_python(code) == "[1, 2]"


def test_nothing_is_lost_to_narrow_text_or_to_torchs_tools(c, tmp_path):
    c[1] = c[0].merge({"task": "a much longer task"})
    assert c.task[1] == "a much longer task"
    assert c.obs.cam[torch.tensor([1]), :].rgb.shape == (1, 2, 3)
    with pytest.raises(ValueError, match="has 'task'"):
        default_collate([c.prune("task"), c])
    with pytest.raises(TypeError, match="Dataset.from_container"):
        list(torch.utils.data.DataLoader(c))
    # torch 2.4 cannot save uint16; 2.7 can.
    saved = c.obs if torch.__version__ >= (2, 7) else c.obs.prune("depth")
    torch.save(saved.to("cpu", non_blocking=True), tmp_path / "c.pt")
    assert torch.load(tmp_path / "c.pt", weights_only=True) == saved


def test_a_view_writes_all_of_a_row_through_or_none():
    c = Container({"n": [0, 1, 2], "task": ["lift", "push", "pour"]})
    c[1:][0] = {"n": 7, "task": np.array("tip", "U20")}
    for view in (c[1:], c[:], c.map(lambda leaf: leaf[1:])):
        with pytest.raises(ValueError, match="too long for 'task'"):
            view[1] = {"n": 8, "task": "stack the cubes"}
    assert c == {"n": [0, 7, 2], "task": ["lift", "tip", "pour"]}
    column = Container({"n": [0, 1], "task": np.array([["a", "b"]] * 2)[:, 1]})
    for own in (column, copy.deepcopy(c[1:]), c[[1, 2]], pickle.loads(pickle.dumps(c, 5))):
        own[1] = {"n": 8, "task": "stack the cubes"}
        assert own.task[1] == "stack the cubes"


def test_to_takes_no_dtype_and_short_floats_compare():
    with pytest.raises(TypeError, match="changes no dtype"):
        Container(depth=np.uint16([1000, 2000])).to(torch.float32)
    short = Container(a=torch.ones(2, dtype=torch.bfloat16))
    assert short == {"a": [1, 1]} and short != {"a": [1, 2]}


def test_setdefault_gives_what_is_stored():
    (c := Container()).setdefault("obs", {})["a"] = [1]
    assert c.setdefault("obs/a", [2]).tolist() == [1]


def test_what_would_change_values_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"'a'.*numbers would become text"):
        Container.concat([{"a": [1]}, {"a": ["b"]}])
    assert Container.concat([{"a": [b"a"]}, {"a": ["b"]}]).a.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="'a' has an integer beyond int64"):
        Container(a=np.uint64([2**63])).to_json(tmp_path / "a.json")
    with pytest.raises(ValueError, match="key 'a'"):
        Container(a=np.zeros((2, 2)))[0] = {"a": [1, 2, 3]}


@pytest.mark.parametrize(
    "misuse", [np.asarray, lambda c: np.stack([c, c]), lambda c: Container(views=[c.obs, c.obs])]
)
def test_numpy_never_takes_it_for_the_names_of_its_keys(c, misuse):
    with pytest.raises(TypeError, match="no array.*flatten"):
        misuse(c)
    assert c != np.zeros(3)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_assigning_to_rows_can_swap_keys_and_move_depth(device):
    both = Container(left=[1, 2], right=[3, 4], depth=np.array([7, 65535], np.uint16)).to(device)
    both[:] = {"left": both.right, "right": both.left, "depth": both.depth}
    both[[0]] = both[[1]]
    assert both == {"left": [4, 4], "right": [2, 2], "depth": [65535, 65535]}


@pytest.mark.parametrize("is_chosen", [False, True])
def test_a_torch_mask_of_one_row_is_a_mask_for_text_too(is_chosen):
    row = Container(x=torch.zeros(1), task=["old"])
    row[torch.tensor([is_chosen])] = {"x": 1, "task": "new"}
    assert row == {"x": [float(is_chosen)], "task": ["new" if is_chosen else "old"]}


def test_an_empty_list_rounds_no_integers_that_join_it():
    assert Container.concat([{"t": []}, {"t": [2**62 + 1]}]).t.tolist() == [2**62 + 1]


def test_a_failing_map_names_its_key(c):
    with pytest.raises(TypeError, match="key 'task'"):
        c.map(lambda leaf: leaf / 255)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("as_index", [lambda leaf: leaf, np.asarray])
def test_a_leaf_may_choose_the_rows_in_which_it_is_replaced(device, as_index):
    steps = Container(done=[True, False, True], reward=[1, 1, 1]).to(device)
    steps[as_index(steps.done)] = {"done": False, "reward": 0}
    assert steps == {"done": [False] * 3, "reward": [0, 1, 0]}


def test_assigning_rows_does_not_read_a_leaf_that_lies_in_a_file(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        log = Container(x=file.create_dataset("x", (3,), int))
        monkeypatch.setattr(h5py.Dataset, "__array__", lambda *_, **__: pytest.fail("read whole"))
        log[:2] = {"x": np.array([4, 5])}
        assert file["x"][:].tolist() == [4, 5, 0]


def test_rows_can_be_assigned_under_vmap():
    def first_from_last(x):
        rows = Container(x=x.clone())
        rows[0] = rows[-1]
        return rows.x

    assert torch.vmap(first_from_last)(torch.tensor([[1, 2], [3, 4]])).tolist() == [[2, 2], [4, 4]]
