"""The CUDA delivery's bookkeeping, on a stand-in whose copies run as late as a stream may."""

import ctypes
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch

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


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(side=LateStream(), loop=LateStream(), locked=set(), splits=0)
    gpu.current, split = gpu.loop, torch.split_with_sizes_copy

    def copy(leaf, device, non_blocking=False):
        # Like a DMA engine, it knows the address, and keeps no view alive.
        target, address = torch.zeros_like(leaf), leaf.data_ptr()
        gpu.current.queued.append(lambda: ctypes.memmove(target.data_ptr(), address, target.nbytes))
        return target

    def late_split(*arguments, out):
        gpu.splits += 1
        gpu.current.queued.append(partial(split, *arguments, out=out))

    runtime = SimpleNamespace(
        cudaHostRegister=lambda address, *_: gpu.locked.add(address) or 0,
        cudaHostUnregister=gpu.locked.remove,
    )
    for name, value in {
        "Stream": lambda _, priority: gpu.side,
        "current_stream": lambda _: gpu.current,
        "set_stream": partial(setattr, gpu, "current"),
        "synchronize": lambda _: (gpu.side.synchronize(), gpu.loop.synchronize()),
        "device": nullcontext,
        "cudart": lambda: runtime,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch, "split_with_sizes_copy", late_split)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(delivery, "to_tensor", copy)
    return gpu


@pytest.mark.parametrize("small_step", [0, 1 << 20])
def test_a_slot_is_held_until_its_copy_is_done_and_unlocked_at_the_end(
    gpu, monkeypatch, small_step, workers
):
    def make():
        return SeqDataLoader(CodedStore([700, 700]), 4, 3, num_workers=workers)

    monkeypatch.setattr(delivery, "_SMALL_STEP", small_step)
    with make() as loader:
        loader._delivery = delivery.CudaDelivery(torch.device("cuda:0"))
        with torch.inference_mode():
            batches = [*loader, *loader]
        assert 1 < len(gpu.locked) <= 9 and gpu.current is gpu.loop
    assert not gpu.locked and bool(gpu.splits) == bool(small_step)
    assert not any(batch.obs.rgb.is_inference() for batch in batches)
    with make() as host:
        assert exact(batches) == exact([*host, *host])
