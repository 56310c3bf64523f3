"""Copies batches to a CUDA device, straight from their slots."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from containers.torch_bridge import as_tensor, to_tensor
from dataloader.graph.trees import map_leaves
from dataloader.runtime.cuda.locking import LockedSlots
from dataloader.runtime.delivery import Cut, Delivery, Make, Send, views
from dataloader.runtime.slots import Lease, Slots

# Batches by which a loop may run ahead of its stream; each holds memory on the device until then.
_MOST_AHEAD = 4
# Bytes that cross the bus in much less time than the host spends on using a side stream.
_SMALL_STEP = 1 << 20


class _OnStream(Delivery):
    works_ahead = True

    def __init__(self, device: torch.device, stream: torch.cuda.Stream, locks: LockedSlots) -> None:
        super().__init__(device)
        self._stream, self._locks = stream, locks

    def _current_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.device.index)

    @contextmanager
    def working(self) -> Iterator[None]:
        # Not `torch.cuda.stream`, which looks for the available devices twice on every entry.
        with super().working(), torch.cuda.device(self.device.index):
            previous = self._current_stream()
            try:
                torch.cuda.set_stream(self._stream)
                yield
            finally:
                torch.cuda.set_stream(previous)

    @contextmanager
    def sending(self, lease: Lease) -> Iterator[Send]:
        def send(leaf: Any, _path: str = "") -> Any:
            if isinstance(leaf, torch.Tensor) and leaf.device == self.device:
                return leaf
            in_slot = isinstance(leaf, np.ndarray) and np.may_share_memory(leaf, lease.memory)
            if not isinstance(host := as_tensor(leaf), torch.Tensor):
                return host.copy() if in_slot else host
            # A copy from pageable memory would make the caller wait for the whole stream.
            if not (in_slot and is_locked):
                host = host.cpu().pin_memory()
            return to_tensor(host, self.device, non_blocking=True)

        with self.working(), self._locks.copying(lease, self._stream) as is_locked:
            yield send


class CudaDelivery(_OnStream):
    """On a side stream, so that copies run beside the training step."""

    def __init__(self, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        device = torch.device("cuda", index)
        stream = torch.cuda.Stream(device, priority=-1)  # not behind training's kernels
        super().__init__(device, stream, LockedSlots(device))
        self._handovers: deque[torch.cuda.Event] = deque()

    def for_bundle(self, step_size: int) -> Delivery:
        if step_size > _SMALL_STEP:
            return self
        stream = self._current_stream()
        stream.wait_stream(self._stream)  # for the uploads to the cache
        return _Bundle(self, stream, self._locks)

    def start(self, make: Make, lease: Lease, slots: Slots) -> Any:
        with self.sending(lease) as send:
            batch = make(send)
        return batch, self._locks.last_copy

    def finish(self, started: Any) -> Any:
        batch, copied = started
        consumer = self._current_stream()
        consumer.wait_event(copied)
        self._handovers.append(consumer.record_event())
        if len(self._handovers) > _MOST_AHEAD:
            self._handovers.popleft().synchronize()

        def hand_over(_: str, leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):  # or its own stream could reuse it while in use
                leaf.record_stream(consumer)
            return leaf

        return map_leaves(hand_over, batch)

    @contextmanager
    def seeded(self, key: int) -> Iterator[None]:
        generator = torch.cuda.default_generators[self.device.index]
        state = generator.get_state()
        try:
            generator.manual_seed(key)
            with super().seeded(key):
                yield
        finally:
            generator.set_state(state)

    def release(self) -> None:
        torch.cuda.synchronize(self.device)  # bundles read slots and the cache from any stream
        self._locks.release()


class _Bundle(_OnStream):
    """On the stream that the loop has now, all steps at once. Most then need no copy or event."""

    def __init__(self, side: CudaDelivery, stream: torch.cuda.Stream, locks: LockedSlots) -> None:
        super().__init__(side.device, stream, locks)
        self._side = side

    @contextmanager
    def cutting(self, lease: Lease) -> Iterator[Cut]:
        def cut(column: np.ndarray, spans: list[slice], for_user: bool) -> Sequence[Any]:
            if not isinstance(whole := send(column[: spans[-1].stop]), torch.Tensor):
                return views(whole, spans)
            sizes, rest = [rows.stop - rows.start for rows in spans], column.shape[1:]
            if not for_user:
                return whole.split(sizes)
            # Views would be aligned as timing has it, and torch.save would store all of a bundle.
            parts = [whole.new_empty((size, *rest)) for size in sizes]
            if whole.numel():  # or its CUDA kernel divides by zero, which ends the process
                torch.split_with_sizes_copy(whole, sizes, out=parts)
            return parts

        with self.sending(lease) as send:
            yield cut

    def start(self, make: Make, lease: Lease, slots: Slots) -> Any:
        if self._current_stream() == self._stream and not torch.is_inference_mode_enabled():
            return make(self._send_rest)
        with self.working():
            return make(self._send_rest)

    def _send_rest(self, leaf: Any, _path: str = "") -> Any:
        if type(leaf) is torch.Tensor or leaf.dtype.kind not in "biufc":
            return leaf
        # From a copy, since no event holds the slot for this.
        return to_tensor(as_tensor(leaf.copy()).pin_memory(), self.device, non_blocking=True)

    def finish(self, started: Any) -> Any:
        if self._current_stream() == self._stream:
            return started
        return self._side.finish((started, self._stream.record_event()))
