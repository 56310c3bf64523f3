"""Feed: any iterable of batches, pass after pass, with a position that can be saved."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from dataloader.dataset import Dataset
from dataloader.runtime.loader import Loader
from dataloader.runtime.state import ForeignStateError
from dataloader.training import generators
from dataloader.training.world import World


def _parts(loader: Any) -> dict[str, Any]:
    """What may decide the order of torch's DataLoader, by the name of its generator in a state."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    return {
        "own": loader,
        "sampler": getattr(loader, "sampler", None),
        "batch_sampler": batch_sampler,
        "inner_sampler": getattr(batch_sampler, "sampler", None),
    }


def set_epoch(loader: Any, epoch: int) -> None:
    for each in {id(part): part for part in _parts(loader).values()}.values():
        if hasattr(each, "set_epoch"):
            each.set_epoch(epoch)


def is_endless(loader: Any) -> bool:
    """Only ours can tell."""
    return isinstance(loader, Loader) and operator.length_hint(loader, -1) < 0


class Feed:
    """A loader without a state of its own is resumed by repeating its pass up to the position."""

    def __init__(self, loader: Any, device: torch.device, world: World) -> None:
        self._loader = loader
        self._device, self._world = device, world
        try:
            self.length: int | None = len(self._loader)
        except TypeError:
            self.length = None
        self.is_endless = is_endless(loader)
        self._has_state = hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")
        self._iterator: Iterator[Any] | None = None
        self._passes = self._taken = 0
        self._opening: dict[str, Any] | None = None  # the generators when this pass began
        self._is_leading, self._handed_over = False, 0.0
        self._take_back: Callable[[], None] = lambda: None
        # A hand-written loop takes its first batch before the first checkpoint is saved.
        self.pinned = loader.state_dict() if isinstance(loader, Loader) else None

    @contextmanager
    def leading(self) -> Iterator[None]:
        """Our loader's state follows this feed, even if a hook looks at a batch of its own."""
        if self._loader is None:
            raise ValueError("fit needs a loader; without one, use `with trainer.step():`")
        if isinstance(self._loader, Loader) and self._iterator is None:
            self._loader._leave_iterators()
            self._mark()
        self.pinned, self._is_leading = None, True
        try:
            yield
        finally:
            self._take_back()
            self._is_leading = False

    def take(self, count: int) -> tuple[list[Any], bool]:
        """Up to `count` batches of one pass, and whether that is now known to be over."""
        self._take_back()
        try:
            return self._take(count)
        finally:
            self._mark()

    def seconds_on_device(self) -> float:
        """Since the last call. Our loader holds a loop back that is too far ahead of its GPU."""
        last = self._handed_over
        if isinstance(self._loader, Loader):
            self._handed_over = self._loader._meter.handing_over
        return self._handed_over - last

    def _mark(self) -> None:
        if isinstance(self._loader, Loader):
            self._take_back = self._loader._bookmark()

    def _take(self, count: int) -> tuple[list[Any], bool]:
        if self._iterator is None:
            self._iterator = self._open()
        batches = list(itertools.islice(self._iterator, count))
        self._taken += len(batches)
        is_over = len(batches) < count
        if not is_over and self.length is not None and self._taken >= self.length:
            if extra := list(itertools.islice(self._iterator, 1)):  # len() was only an estimate
                self._iterator = itertools.chain(extra, self._iterator)
            is_over = not extra
        own = len(batches), is_over
        if self._world.sum(*own) != [self._world.size * each for each in own]:
            raise ValueError("the ranks' loaders differ in their number of batches; even them out")
        if not self._taken:
            raise ValueError(
                "the loader gave no batch: it is empty, or an iterator that was used up"
            )
        if is_over:
            self._iterator, self._passes, self._taken = None, self._passes + 1, 0
        return batches, is_over

    def _open(self) -> Iterator[Any]:
        if self._has_state and (self._taken or isinstance(self._loader, Loader)):
            return iter(self._loader)
        set_epoch(self._loader, self._passes)
        if not (self._taken and self._opening):
            self._opening = generators.capture(self._device) | self._own_draws()
            return self._pass()
        with generators.kept(self._device):
            generators.restore(self._opening, self._device)
            self._restore_own_draws(self._opening)
            iterator = self._pass()
            self._taken = sum(1 for _ in itertools.islice(iterator, self._taken))
        return iterator

    def _pass(self) -> Iterator[Any]:
        """On its own, a Dataset would give epoch 0 every time."""
        is_dataset = isinstance(self._loader, Dataset)
        return self._loader._epoch(self._passes) if is_dataset else iter(self._loader)

    def _generators(self) -> dict[str, torch.Generator]:
        found = {name: getattr(p, "generator", None) for name, p in _parts(self._loader).items()}
        return {name: each for name, each in found.items() if isinstance(each, torch.Generator)}

    def _own_draws(self) -> dict[str, Any]:
        return {name: generator.get_state() for name, generator in self._generators().items()}

    def _restore_own_draws(self, state: Mapping[str, Any]) -> None:
        for name, generator in self._generators().items():
            if name in state:
                generator.set_state(state[name])

    def state_dict(self) -> dict[str, Any]:
        state = {"passes": self._passes, "taken": self._taken, "length": self.length}
        if self._is_leading:
            self._take_back()
        if self._has_state:
            return state | {"loader": self.pinned or self._loader.state_dict()}
        return state | {"opening": self._opening} | self._own_draws()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._loader is None:
            return
        if self._has_state != ("loader" in state) and (state["taken"] or "loader" in state):
            raise ValueError(
                "the checkpoint's position belongs to another kind of loader. To take only the "
                "weights, use load(path, only='models')"
            )
        if "loader" in state:
            try:
                self._loader.load_state_dict(state["loader"])
            except ForeignStateError as error:
                remedy = "begin a new run from these weights with load(path, only='models')"
                raise ForeignStateError(error.cause, remedy) from None
        self._restore_own_draws(state)
        self._iterator, self._opening = None, state.get("opening")
        self._passes, self._taken = state["passes"], state["taken"]
        self.pinned = state.get("loader")
        if self._taken and self.length and state["length"] not in (None, self.length):
            # Another batch size. Too few is safe, as the loader's end is found anyway.
            self._taken = max(self._taken * self.length // state["length"] - 1, 1)
