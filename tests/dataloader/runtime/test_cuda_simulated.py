"""The CUDA delivery's bookkeeping, on a stand-in whose copies run as late as a stream may."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from dataloader import SeqDataLoader
from dataloader.runtime import cuda
from tests.support import CodedStore, exact


class LateStream:
    def __init__(self):
        self.queued, self.done, self.locked = [], 0, set()

    def copy(self, leaf, device, non_blocking=False):
        # Like a DMA engine, it knows the address, and keeps no view alive.
        target = torch.zeros_like(leaf)
        self.queued.append((target, leaf.data_ptr()))
        return target

    def run_to(self, count):
        for target, address in self.queued[self.done : count]:
            ctypes.memmove(target.data_ptr(), address, target.nbytes)
        self.done = max(self.done, count)

    def record_event(self):
        count = len(self.queued)
        return SimpleNamespace(
            query=lambda: self.done >= count, synchronize=lambda: self.run_to(count)
        )

    def synchronize(self):
        self.run_to(len(self.queued))


@pytest.fixture
def stream(monkeypatch):
    stream, pinned = LateStream(), []
    consumer = SimpleNamespace(wait_event=lambda _: None, record_event=LateStream().record_event)
    runtime = SimpleNamespace(
        cudaHostRegister=lambda address, *_: stream.locked.add(address) or 0,
        cudaHostUnregister=stream.locked.remove,
    )
    for name, value in {
        "Stream": lambda _, priority: stream,
        "stream": nullcontext,
        "device": nullcontext,
        "cudart": lambda: runtime,
        "current_stream": lambda _: consumer,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda t: pinned.append(t.clone()) or pinned[-1]
    )
    monkeypatch.setattr(cuda, "to_tensor", stream.copy)
    return stream


def test_a_slot_is_held_until_its_copy_is_done_and_unlocked_at_the_end(stream, workers):
    def make():
        return SeqDataLoader(CodedStore([40, 40]), 4, 3, num_workers=workers)

    with make() as loader:
        loader._delivery = cuda.CudaDelivery(torch.device("cuda:0"))
        with torch.inference_mode():
            batches = list(loader)
        assert 1 < len(stream.locked) <= 8
    assert not stream.locked and not batches[0].obs.rgb.is_inference()
    assert exact(batches) == exact(make())
