"""The ranks that train together. With one rank, nothing here does anything."""

import atexit
import sys
import time
from collections.abc import Iterable
from itertools import groupby
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

import torch
from torch import distributed

from dataloader import ranks

T = TypeVar("T")

_BUCKET_BYTES = 64 << 20

# Held weakly, so that destroy_process_group ends the groups' threads: one that is still
# letting go of a tensor when Python shuts down aborts the process.
_host_groups: WeakKeyDictionary[Any, ref[Any]] = WeakKeyDictionary()


def _host_group(default_group: Any) -> Any:
    """Small messages go over gloo, so that they wait for no GPU."""
    if default_group not in _host_groups:
        _host_groups[default_group] = ref(distributed.new_group(backend="gloo"))
    return _host_groups[default_group]()


def _end_groups() -> None:
    # NCCL ends only with all ranks. After an error the others are still waiting for this one,
    # and the launcher ends them once it has exited.
    has_failed = World.has_failed or hasattr(sys, "last_value")
    if distributed.is_initialized() and not (has_failed and distributed.get_backend() == "nccl"):
        # torch 2.7 joins gloo's threads while it holds the interpreter lock, which they need to
        # let go of their last tensors. Nothing tells when they have.
        time.sleep(0.1)
        distributed.destroy_process_group()


class World:
    has_failed = False  # whether any trainer of this process has

    def __init__(self, device: torch.device) -> None:
        self.rank, self.size = ranks.resolve(None, None)
        self._device = device

    @property
    def _group(self) -> Any:
        if not distributed.is_initialized():
            if self._device.type == "cuda":
                torch.cuda.set_device(self._device)
            distributed.init_process_group(distributed.get_default_backend_for_device(self._device))
            atexit.register(_end_groups)
        return _host_group(distributed.group.WORLD)

    def gather(self, value: T) -> list[T]:
        """Each rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self._group)
        return values

    def sum(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        distributed.all_reduce(
            sums := torch.tensor(numbers, dtype=torch.float64), group=self._group
        )
        return sums.tolist()

    def on_first(self, function: Any) -> Any:
        """Run it on rank 0. All ranks wait, and get its result or its error."""
        result, failure = None, None
        try:
            result = None if self.rank else function()
        except (OSError, ValueError, TypeError) as error:
            failure = error
        result, first_failure = self.gather((result, failure))[0]
        if first_failure:
            raise failure or first_failure
        return result

    def copy_from_first(self, tensors: Iterable[torch.Tensor]) -> None:
        if self.size > 1 and self._group:
            for tensor in tensors:
                # NCCL refuses a tensor with gaps, and gloo takes them for values.
                own = _unexpanded(tensor.detach())
                distributed.broadcast(whole := own.contiguous(), 0)
                if whole is not own:
                    with torch.inference_mode(own.is_inference()):
                        own.copy_(whole)

    def average_gradients(self, parameters: list[torch.Tensor]) -> None:
        """A parameter that no rank used keeps no gradient, as it would in one process."""
        if self.size == 1 or not parameters:
            return
        users = self.sum(*(each.grad is not None for each in parameters))
        gradients = []
        for parameter in (each for each, count in zip(parameters, users, strict=True) if count):
            own = parameter.grad
            parameter.grad = torch.zeros_like(parameter) if own is None else own.to_dense()
            gradients.append(parameter.grad)
        for bucket in _buckets(gradients):
            flat = torch.cat([each.flatten() for each in bucket]).div_(self.size)
            distributed.all_reduce(flat)
            for each, part in zip(bucket, flat.split([g.numel() for g in bucket]), strict=True):
                each.copy_(part.view(each.shape))


def _unexpanded(tensor: torch.Tensor) -> torch.Tensor:
    """A view that has each value once, and so can be written to."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _buckets(tensors: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    total = 0

    def bucket_of(tensor: torch.Tensor) -> tuple[Any, ...]:
        nonlocal total
        total += tensor.nbytes
        return tensor.dtype, tensor.device, total // _BUCKET_BYTES

    return [list(bucket) for _, bucket in groupby(tensors, bucket_of)]
