import itertools

import numpy as np
import pytest
import torch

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
        memory = torch.from_numpy(loader._delivery._copies[0][1].memory)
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
