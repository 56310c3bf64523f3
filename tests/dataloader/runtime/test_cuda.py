import itertools

import numpy as np
import pytest
import torch

from containers.formats.memory import MemoryStore
from dataloader import Dataset, SeqDataLoader
from tests.support import CodedStore, exact, noisy

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 20_000_000  # about 10 ms


def make(device, workers=2, **options):
    return SeqDataLoader(
        CodedStore([60, 60], size=128), 4, 4, device=device, num_workers=workers, **options
    )


@pytest.mark.parametrize("transform", [None, noisy])
def test_batches_equal_those_on_the_host_once_cuda_is_initialised(transform, workers):
    torch.ones(1, device="cuda")
    with make("cuda", workers, transform=transform) as loader:
        batches = [*loader, *loader]
    assert all(leaf.is_cuda for leaf in batches[0].prune("task").flatten().values())
    with make(None, transform=transform) as host:
        assert exact(batches) == exact([*host, *host])


def test_depth_keeps_all_16_bits():
    depth = np.array([0, 255, 256, 32768, 65535], np.uint16)
    [batch] = Dataset.from_container({"depth": depth}).batch(5).prefetch(1, device="cuda")
    assert batch.depth.dtype == torch.uint16 and batch.to(None).depth.tolist() == depth.tolist()


def test_a_slow_consumer_on_another_stream_never_sees_a_reused_buffer():
    """The host runs far ahead and drops each batch while its kernels are still queued."""
    stream, seen = torch.cuda.Stream(), []
    with make("cuda") as loader, torch.cuda.stream(stream):
        for batch in loader:
            torch.cuda._sleep(BUSY_CYCLES)
            seen.append(batch.obs.rgb.clone())
    stream.synchronize()
    with make(None) as host:
        assert np.array_equal(torch.cat(seen).cpu(), np.concatenate([b.obs.rgb for b in host]))


def test_a_loop_that_runs_ahead_of_its_stream_does_not_fill_the_device():
    torch.cuda.empty_cache()
    before, store = torch.cuda.memory_reserved(), CodedStore([400], size=512)
    with SeqDataLoader(store, 4, 4, keys="obs/rgb", device="cuda", num_workers=2) as loader:
        for _ in loader:
            torch.cuda._sleep(5 * BUSY_CYCLES)
    assert torch.cuda.memory_reserved() - before < 12 * (4 * 4 * 512 * 512 * 3)  # 12 of 100 batches


def test_a_slot_is_not_refilled_while_its_copy_is_still_queued():
    seen = []
    with make("cuda") as loader:
        for batch in loader:
            with torch.cuda.stream(loader._delivery._stream):
                torch.cuda._sleep(BUSY_CYCLES)
            seen.append(batch.obs.rgb.clone())
    with make(None) as host:
        assert np.array_equal(torch.cat(seen).cpu(), np.concatenate([b.obs.rgb for b in host]))


def test_slots_are_page_locked_and_released_on_close():
    with make("cuda") as loader:
        next(iter(loader))
        memory = torch.from_numpy(loader._delivery._locks._copies[0][1].memory)
        assert memory.is_pinned()
    assert not memory.is_pinned()


def test_a_device_transform_draws_the_same_on_the_device():
    def jitter(batch, rng):
        return {"x": batch.obs.rgb + torch.rand(3, device="cuda")}

    state = torch.cuda.get_rng_state()
    one, other = (exact(make("cuda", n, device_transform=jitter)) for n in (0, 2))
    assert one == other and torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("rows", [120, 1000])
def test_the_cache_on_the_device_gives_the_same_batches_to_a_slow_consumer(rows, workers):
    def read(device, **options):
        store, seen = CodedStore([300, 300], size=128), []
        with SeqDataLoader(store, 4, 4, pad="zero", device=device, **options) as loader:
            for batch in itertools.chain(loader, loader):
                if device:
                    torch.cuda._sleep(BUSY_CYCLES // 10)
                seen.append(batch.prune("task").map(torch.clone if device else np.copy))
        return exact(seen)

    size = rows * 128 * 128 * 5
    assert read("cuda", device_cache_size=size, num_workers=workers) == read(None)


def test_small_steps_come_in_bundles_as_tensors_of_their_own(workers):
    values = np.random.default_rng(0).integers(0, 100, (301, 3))
    dtypes = ["bool", "uint8", "uint16", "uint64", "float16", "complex128", "str", "datetime64[s]"]
    store = MemoryStore({dtype: values.astype(dtype) for dtype in dtypes} | {"no": values[:, :0]})
    options = {"num_workers": workers, "rank": 1, "world_size": 2}
    with SeqDataLoader(store, 4, device="cuda", **options) as loader, torch.inference_mode():
        batches = [batch for _ in range(4) for batch in loader]
        assert all(stream.bundle == 64 for stream in loader._streams)
    for leaf in batches[-1].prune("str", "datetime*").flatten().values():
        assert leaf.is_cuda and leaf.untyped_storage().nbytes() == leaf.nbytes
        assert not leaf.is_inference()
    with SeqDataLoader(store, 4, **options) as host:
        assert exact(batches) == exact([batch for _ in range(4) for batch in host])


def resident(device, size=128, **options):
    cache = {"device_cache_size": "1GiB"} if device else {}
    store = CodedStore([40, 40], size=size)
    return SeqDataLoader(store, 4, 4, exclude="task", device=device, **cache, **options)


def on_the_host(epochs, **options):
    with resident(None, num_workers=0, **options) as loader:
        return exact([batch for _ in range(epochs) for batch in loader])


@pytest.mark.parametrize("pad", [None, "zero"])
@pytest.mark.parametrize("turn", [1, 7, 1000])
def test_bundles_serve_slow_streams_that_take_turns(turn, pad, workers):
    streams, seen = [torch.cuda.Stream() for _ in range(2)], []
    with resident("cuda", pad=pad, num_workers=workers) as loader:
        batches = epochs_of(loader, 15)
        for number in range(15 * len(loader)):
            with torch.cuda.stream(streams[number // turn % 2]):
                batch = next(batches)
                torch.cuda._sleep(BUSY_CYCLES // (5 if number // turn % 2 else 20))
                seen.append(batch.map(torch.clone))
        assert all(stream.bundle == 64 for stream in loader._streams)
    assert exact(seen) == on_the_host(15, pad=pad)


def epochs_of(loader, count):
    return (batch for _ in range(count) for batch in loader)


@pytest.mark.parametrize("pad", [None, "zero"])
def test_a_bundled_loop_that_runs_ahead_does_not_fill_the_device(pad):
    with resident("cuda", 512, pad=pad, num_workers=0) as loader:
        for _ in epochs_of(loader, 3):
            torch.cuda.synchronize()
        before = torch.cuda.memory_reserved()
        for _ in epochs_of(loader, 12):
            torch.cuda._sleep(BUSY_CYCLES // 3)
        assert all(stream.bundle == 64 for stream in loader._streams)
        assert torch.cuda.memory_reserved() - before < 8 * (4 * 4 * 512 * 512 * 5)


def test_bundles_under_deterministic_algorithms():
    """New tensors are then filled, and indexing takes other kernels."""
    torch.use_deterministic_algorithms(True)
    try:
        with resident("cuda", pad="zero", num_workers=0) as loader:
            seen = list(epochs_of(loader, 6))
    finally:
        torch.use_deterministic_algorithms(False)
    assert exact(seen) == on_the_host(6, pad="zero")


def test_a_graph_is_captured_in_the_middle_of_a_bundle():
    stream, graph, sums = torch.cuda.Stream(), torch.cuda.CUDAGraph(), []
    with resident("cuda", num_workers=0) as loader:
        batches = epochs_of(loader, 10)
        with torch.cuda.stream(stream):
            for batch in itertools.islice(batches, 100):
                static = batch.obs.rgb.clone()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            total = static.long().sum()
        for batch in batches:
            if batch.obs.rgb.shape == static.shape:
                static.copy_(batch.obs.rgb)
                graph.replay()
                sums.append(total.clone())
    with resident(None, num_workers=0) as host:
        rest = [batch.obs.rgb for batch in epochs_of(host, 10)][100:]
    assert list(map(int, sums)) == [rgb.sum() for rgb in rest if rgb.shape == static.shape]


def test_a_bundle_waits_for_late_uploads():
    with resident("cuda", num_workers=2) as loader:
        seen = [batch for _ in range(10) for batch in loader]
        torch.cuda.synchronize()
        [stream] = loader._streams
        with loader._delivery.working():
            table = loader._pipeline._staging._rows._tables["obs/rgb"]
            frames = table.clone()
        batches = epochs_of(loader, 10)
        while len(stream.outcomes) > 1:  # the last of this bundle is then gathered too
            seen.append(next(batches))
        torch.cuda.synchronize()
        with loader._delivery.working():
            table.zero_()
            torch.cuda._sleep(20 * BUSY_CYCLES)
            table.copy_(frames)
        seen += batches
    assert exact(seen) == on_the_host(20)


def test_closing_leaves_the_cache_to_the_gathers_that_are_queued():
    with resident("cuda", num_workers=2) as loader, torch.cuda.stream(torch.cuda.Stream()):
        seen = [batch for _ in range(11) for batch in loader]
        torch.cuda._sleep(20 * BUSY_CYCLES)
        seen += loader
        sizes = [table.nbytes for table in loader._pipeline._staging._rows._tables.values()]
    with loader._delivery.working():
        _reused = [torch.zeros(size, dtype=torch.uint8, device="cuda") for size in sizes]
    torch.cuda.synchronize()
    assert exact(seen) == on_the_host(12)


def test_a_table_of_over_two_billion_bytes_is_gathered_whole():
    store = CodedStore([250] * 3, size=1025)  # frames of an odd size are moved byte by byte
    options = {"keys": "obs/rgb", "num_workers": 4}

    def corners(loader):
        return [batch.obs.rgb[:, :, ::1024, ::1024].tolist() for batch in loader]

    with SeqDataLoader(store, 5, device="cuda", device_cache_size="3GiB", **options) as loader:
        found = corners(loader)
        assert loader._pipeline._staging._rows._tables["obs/rgb"].numel() > 2**31
    with SeqDataLoader(store, 5, cache_size=0, **options) as host:
        assert found == corners(host)


def test_the_tensors_of_items_arrive_as_they_were_made(workers):
    def item(number):
        large = torch.arange(200 * 300).reshape(200, 300) + number
        views = [large, large.T, large[::2, 1:], large[:1].expand(5, -1), large[0, 0], large[:0]]
        return [*views, *(large.to(kind) for kind in (torch.bfloat16, torch.uint16, torch.bool))]

    items, seen = Dataset.from_indexable(range(40)).map(item), []
    with items.prefetch(workers, device="cuda") as loader:
        for tensors in loader:
            torch.cuda._sleep(BUSY_CYCLES // 5)
            seen.append([tensor.clone() for tensor in tensors])
            assert all(tensor.is_cuda for tensor in tensors) and tensors[1].stride() == (1, 300)
    torch.testing.assert_close(seen, list(items), rtol=0, atol=0, check_device=False)
