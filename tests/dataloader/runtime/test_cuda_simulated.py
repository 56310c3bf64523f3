"""The CUDA delivery's bookkeeping, on a stand-in whose work is done as late as a stream may."""

import ctypes
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from containers.formats.memory import MemoryStore
from dataloader import SeqDataLoader
from dataloader.runtime.cuda import delivery
from tests.support import CodedStore, exact


class LateStream:
    def __init__(self):
        self.queued, self.done = [], 0

    def run_to(self, count):
        while self.done < count:
            self.done += 1
            self.queued[self.done - 1]()

    def record_event(self):
        count = len(self.queued)
        return SimpleNamespace(
            query=lambda: self.done >= count, synchronize=lambda: self.run_to(count)
        )

    def wait_event(self, event):
        self.queued.append(event.synchronize)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self):
        self.run_to(len(self.queued))


class LateGpu:
    def __init__(self, monkeypatch):
        self.side, self.loops = LateStream(), [LateStream(), LateStream()]
        self.current, self.locked, self.splits, pinned = self.loops[0], set(), 0, []
        self._split, self._embedding = torch.split_with_sizes_copy, torch.embedding
        runtime = SimpleNamespace(
            cudaHostRegister=lambda address, *_: self.locked.add(address) or 0,
            cudaHostUnregister=self.locked.remove,
        )
        for owner, name, value in [
            (torch.cuda, "Stream", lambda _, priority: self.side),
            (torch.cuda, "current_stream", lambda _: self.current),
            (torch.cuda, "set_stream", partial(setattr, self, "current")),
            (torch.cuda, "synchronize", self.synchronize),
            (torch.cuda, "device", nullcontext),
            (torch.cuda, "cudart", lambda: runtime),
            (torch, "split_with_sizes_copy", self.split),
            (torch, "embedding", self.embedding),
            (torch.Tensor, "index_copy_", self.late(torch.Tensor.index_copy_)),
            (torch.Tensor, "__setitem__", self.late(torch.Tensor.__setitem__)),
            (torch.Tensor, "record_stream", lambda *_: None),
            (torch.Tensor, "pin_memory", lambda host: pinned.append(host.clone()) or pinned[-1]),
            (delivery, "to_tensor", self.copy),
        ]:
            monkeypatch.setattr(owner, name, value)

    def late(self, fn):
        return lambda *arguments: self.current.queued.append(partial(fn, *arguments))

    def synchronize(self, _=None):
        for stream in (*self.loops[::-1], self.side):
            stream.synchronize()

    def copy(self, leaf, device, non_blocking=False):
        # Like a DMA engine, it knows the address, and keeps no view alive.
        target, address = torch.zeros_like(leaf), leaf.data_ptr()
        self.late(lambda: ctypes.memmove(target.data_ptr(), address, target.nbytes))()
        return target

    def split(self, whole, sizes, out):
        assert whole.numel(), "CUDA's kernel would divide by zero"
        self.splits += 1
        self.late(partial(self._split, out=out))(whole, sizes)

    def embedding(self, table, rows):
        cells = table.new_zeros((*rows.shape, table.shape[1]))
        self.late(lambda: cells.numpy().__setitem__(..., self._embedding(table, rows).numpy()))()
        return cells

    def serve(self, loader):
        loader._delivery = delivery.CudaDelivery(torch.device("cuda:0"))
        loader._delivery.device = torch.device("cpu")
        return loader

    def read(self, loader, epochs, turn=10**6, between=lambda: None):
        """What a loop's kernels see. It changes streams after each `turn` batches."""
        batches, seen = (batch for _ in range(epochs) for batch in loader), {}
        for number in range(epochs * len(loader)):
            self.current = stream = self.loops[number // turn % 2]
            with torch.inference_mode():
                batch = next(batches)
            assert self.current is stream
            tensors = [leaf for leaf in batch.flatten().values() if torch.is_tensor(leaf)]
            assert not any(leaf.is_inference() for leaf in tensors)
            self.late(lambda number, batch: seen.update({number: exact([batch])[0]}))(number, batch)
            between()
        self.synchronize()
        return [seen[number] for number in sorted(seen)]


@pytest.fixture
def gpu(monkeypatch):
    return LateGpu(monkeypatch)


def on_the_host(store, epochs, **options):
    with SeqDataLoader(store, 4, 3, num_workers=0, **options) as loader:
        return exact([batch for _ in range(epochs) for batch in loader])


@pytest.mark.parametrize("small_step", [0, 1 << 20])
def test_a_slot_is_held_until_its_copy_is_done_and_unlocked_at_the_end(
    gpu, monkeypatch, small_step, workers
):
    store = MemoryStore({"x": np.arange(900), "none": np.zeros((900, 0)), "text": ["a"] * 900})
    monkeypatch.setattr(delivery, "_SMALL_STEP", small_step)
    with gpu.serve(SeqDataLoader(store, 4, 3, num_workers=workers)) as loader:
        assert gpu.read(loader, 2) == on_the_host(store, 2)
        assert 1 < len(gpu.locked) <= 9
    assert not gpu.locked and bool(gpu.splits) == bool(small_step)


def resident(gpu, store, **options):
    options |= {"device": "cpu", "device_cache_size": "1MiB", "num_workers": 0}
    return gpu.serve(SeqDataLoader(store, 4, 3, **options))


@pytest.mark.parametrize("pad", [None, "zero"])
@pytest.mark.parametrize("turn", [1, 7, 10**6])
def test_gathered_bundles_reach_a_loop_that_changes_streams(gpu, turn, pad):
    store = CodedStore([30, 30])
    with resident(gpu, store, pad=pad) as loader:
        assert gpu.read(loader, 12, turn) == on_the_host(store, 12, pad=pad)
    assert gpu.splits


def test_a_bundle_waits_for_an_upload_that_no_batch_has_waited_for(gpu):
    def upload_again():
        if len(stream.outcomes) == 1:  # the next batch that is asked for opens a bundle
            gpu.synchronize()
            gpu.side.queued.append(partial(table.copy_, table.clone()))
            table.zero_()

    store = CodedStore([30, 30])
    with resident(gpu, store) as loader:
        seen = gpu.read(loader, 10)
        [stream], table = loader._streams, loader._pipeline._staging._rows._tables["obs/rgb"]
        seen += gpu.read(loader, 10, between=upload_again)
    assert seen == on_the_host(store, 20)
