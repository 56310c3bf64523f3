"""The cache on a device: the CPU, and for tests that take `device` also a GPU."""

import os
import signal
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

from containers import Field
from containers.formats.memory import MemoryStore
from dataloader import Mixture, SeqDataLoader
from dataloader.runtime.cache.device import DeviceRows
from dataloader.runtime.delivery import Delivery
from dataloader.transforms import Resize
from tests.support import CodedStore, exact, noisy, worker_pids

ROW = 8 * 8 * 5 + 8 + 8 + 160  # a frame's numbers and pictures, and the parent's record of it


def epochs(source, *shape, count=2, **options):
    with SeqDataLoader(source, *shape, **{"device": "cpu", "num_workers": 0} | options) as loader:
        return exact([batch for _ in range(count) for batch in loader])


@pytest.fixture
def uploaded(monkeypatch):
    """The frames of each upload."""
    counts, upload = [], DeviceRows.upload

    def counting(self, shelf, rows, *rest):
        counts.append(len(rows))
        upload(self, shelf, rows, *rest)

    monkeypatch.setattr(DeviceRows, "upload", counting)
    return counts


@pytest.mark.parametrize("pool", [None, 512])
def test_batches_equal_those_without_it(pool, device):
    run = partial(epochs, CodedStore([300, 2, 400]), 4, 3, shuffle_buffer_size=pool)
    expected = run(cache_size=0)
    for rows, workers in product((90, 1000), (0, 2)):
        found = run(device=device, device_cache_size=rows * ROW, num_workers=workers)
        assert found == expected, (rows, workers)


def test_a_frame_crosses_once_and_windows_never_do(uploaded, workers):
    options = {"device": "cpu", "device_cache_size": "1GiB", "num_workers": workers}
    with SeqDataLoader(CodedStore([50, 50], size=64), 4, 8, **options) as loader:
        assert len([*loader, *loader, *loader]) == 66
        assert sum(uploaded) == 100
        assert 100 * 64 * 64 * 5 < loader.stats()["cache_bytes"] < 101 * 64 * 64 * 5
        assert loader._pipeline._usual.refers and loader._pipeline.cache.capacity == 0


def test_tasks_may_end_in_the_middle_of_a_buffer(monkeypatch, uploaded, device):
    monkeypatch.setattr("dataloader.runtime.cache.staging._BUFFER_BYTES", 7 * 8 * 8 * 5 + 200)
    store, options = CodedStore([90, 90]), {"device": device, "num_workers": 3}
    assert epochs(store, 8, 4, device_cache_size="1MiB", **options) == epochs(store, 8, 4)
    assert max(uploaded) == 7


def test_the_pooled_shuffle_sends_a_frame_about_once_within_a_small_budget(uploaded):
    options = {"device": "cpu", "device_cache_size": 1000 * ROW, "shuffle_buffer_size": 512}
    with SeqDataLoader(CodedStore([128] * 40), 8, 8, num_workers=0, **options) as loader:
        windows = sum(batch.batch_size for batch in loader)
        tables = loader._pipeline._staging._rows._tables.values()
        assert sum(table.nbytes for table in tables) <= 1000 * ROW
    assert windows < sum(uploaded) < 1.35 * windows


@pytest.mark.parametrize(
    "options",
    [
        {"window_size": 4, "pad": "zero"},
        {"window_size": 4, "pad": "edge", "fill": {"obs/depth": 65535, "action": np.nan}},
        {"offsets": {"obs/rgb": [-2, 0], "action": range(5)}, "pad": "zero"},
        {"window_size": 2, "skip": [(2, 3)], "close_gaps": True, "sequences": [4, 2]},
        {"window_size": 2, "transform": Resize((4, 6)), "rank": 1, "world_size": 4},
    ],
)
def test_every_way_of_sampling(options, device):
    assert epochs(CodedStore(), 4, device=device, device_cache_size="1MiB", **options) == epochs(
        CodedStore(), 4, **options
    )


def test_every_dtype_with_its_padding(device):
    values = np.random.default_rng(0).integers(0, 100, (12, 1025))
    dtypes = ["bool", "uint8", "uint16", "uint32", "uint64", "int8", "float16", "complex128"]
    store = MemoryStore({dtype: values.astype(dtype) for dtype in dtypes})
    options = {"pad": "zero", "fill": {"*int*": 7, "complex128": 2.5}}
    with SeqDataLoader(store, 5, 3, device=device, device_cache_size="1MiB", **options) as loader:
        found = exact([*loader, *loader])
        assert loader._pipeline.cache.device_tables.keys() == set(dtypes)
    assert found == epochs(store, 5, 3, **options)


def test_a_mixture_with_a_missing_key_and_one_source_in_memory(device):
    small = MemoryStore({"obs/rgb": np.arange(9 * 192).astype(np.uint8).reshape(9, 8, 8, 3)})
    mixture = Mixture([CodedStore(), small, {"source": CodedStore([7]), "exclude": "obs/rgb"}])
    assert epochs(mixture, 4, 2, device=device, device_cache_size="1MiB") == epochs(mixture, 4, 2)


def test_many_small_sources_need_little_staging_memory():
    mixture, options = Mixture([CodedStore([40])] * 20), {"device_cache_size": "1MiB"}
    with SeqDataLoader(mixture, 32, device="cpu", num_workers=0, **options) as loader:
        assert len(list(loader)) == 25
        assert sum(region.size for region in loader._pipeline._staging._buffers._roots) < 1 << 20


def test_a_source_without_weight_needs_no_room():
    mixture = Mixture([CodedStore(), CodedStore([7])], probabilities=[1, 0])
    assert epochs(mixture, 4, 2, device_cache_size="1MiB") == epochs(mixture, 4, 2)


def test_only_steps_with_nothing_to_upload_are_bundled(uploaded):
    store = MemoryStore({"rgb": np.ones((600, 32, 32, 3), np.uint8)})
    with SeqDataLoader(store, 4, device="cpu", device_cache_size="8MiB", num_workers=0) as loader:
        assert len([*loader]) == 150 and set(uploaded) == {4}
        [stream] = loader._streams
        assert max(len(stream.outcomes) for _ in loader) > 16


def test_a_batch_may_be_changed_and_trained_on(device):
    options = {"device": device, "device_cache_size": "1MiB", "num_workers": 0}
    with SeqDataLoader(CodedStore(), 4, 2, **options) as loader:
        with torch.inference_mode():
            next(iter(loader))
        for batch in loader:
            assert not batch.obs.rgb.is_inference()
            batch.obs.rgb.zero_()
        assert all(batch.obs.rgb[..., 2].all() for batch in loader)


@pytest.mark.filterwarnings("ignore:substituting")
def test_damage_is_substituted_or_raised_as_without_it(workers, device):
    def damaged(_, frame):  # local, or each worker would import this module and torch
        if frame == 11:
            raise ValueError("unreadable")

    store = CodedStore([12, 40], before=damaged)
    options = {"device": device, "device_cache_size": "1MiB", "num_workers": workers}
    assert epochs(store, 4, 2, on_error="skip", **options) == epochs(store, 4, 2, on_error="skip")
    with SeqDataLoader(store, 4, shuffle=False, **options) as loader:
        batches = iter(loader)
        next(batches), next(batches)
        with pytest.raises(ValueError, match="unreadable.*sequence 0, frame 11"):
            next(batches)
        assert next(batches).window_info.sequence.tolist() == [1] * 4


def test_nested_and_abandoned_iterators_that_together_need_more_rows_than_it_has(device):
    def run(**options):
        with SeqDataLoader(CodedStore([99, 99]), 4, 3, device=device, **options) as loader:
            iterators = [iter(loader) for _ in range(3)]
            batches = [next(each) for _ in range(9) for each in iterators]
            return exact([*batches, next(iter(loader)), *loader])

    assert run(device_cache_size=90 * ROW, num_workers=2) == run(num_workers=0)


@pytest.mark.filterwarnings("ignore:a loader worker")
def test_killed_workers_change_nothing(device):
    store, batches = CodedStore([200]), []
    options = {"device": device, "device_cache_size": 90 * ROW, "num_workers": 2}
    with SeqDataLoader(store, 4, 3, **options) as loader:
        for number, batch in enumerate(loader):
            batches.append(batch)
            if number % 15 == 5:
                os.kill(worker_pids(loader)[number % 2], signal.SIGKILL)
    assert exact(batches) == epochs(store, 4, 3, count=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": None}, "needs a device"),
        ({"cache_size": "1GiB"}, "not both"),
        ({"transform": noisy}, "device_transform"),
        ({"device_cache_size": "much"}, "device_cache_size"),
        ({"device_cache_size": 20 * ROW}, r"3 batches .* from 9\.7 KiB to over 17\.4 KiB"),
        ({"device_cache_size": 1}, "must hold the frames"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        epochs(CodedStore([99]), 4, 3, **{"device_cache_size": "1MiB"} | options)


def test_a_device_without_room_names_the_argument(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(DeviceRows, "_table", full)
    with pytest.raises(MemoryError, match="lower device_cache_size"):
        epochs(CodedStore(), 4, device_cache_size="1MiB")


def test_a_table_from_which_mps_would_gather_zeros_is_refused():
    tables = {"rgb": (Field((1025, 1025, 3), np.uint8), 700)}
    with pytest.raises(ValueError, match="lower device_cache_size to under 2"):
        DeviceRows(tables, Delivery(torch.device("mps")))
