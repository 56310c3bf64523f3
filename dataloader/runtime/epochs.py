"""Which position each iterator starts from, and which one moves the saved state."""

import warnings
import weakref
from dataclasses import dataclass

from dataloader.runtime.schedule import Position


@dataclass(eq=False)
class Cursor:
    """One iterator's place."""

    position: Position | None  # of its next batch; None once its epoch is over
    setting: int  # how many times a position had been set when it was made
    has_begun: bool = False

    def move(self, position: Position) -> None:
        self.position = position if position.offset else None


class Epochs:
    """A cursor takes its epoch at its first batch, because frameworks leave iterators unused."""

    def __init__(self, position: Position) -> None:
        self.saved = position
        self._next: Position | None = position  # None: the epoch after the saved one
        self._leader: weakref.ref[Cursor] | None = None
        self._is_loaded = False
        self._setting = self._newest_setting = 0

    def _running(self) -> Cursor | None:
        """The cursor that moves the saved position, if its iterator still exists."""
        return self._leader() if self._leader else None

    def upcoming(self) -> Position:
        return self._next or Position(self.saved.epoch + 1, 0)

    @property
    def for_copy(self) -> Position:
        """One that was set, or else the saved one."""
        return self._next or self.saved

    def prepare_next(self) -> Position:
        self.saved = self._next = self.upcoming()
        self._leader = None
        return self.saved

    def new_cursor(self) -> Cursor:
        self._newest_setting = self._setting
        return Cursor(self.upcoming() if self._running() else self.prepare_next(), self._setting)

    def load(self, position: Position) -> None:
        self.saved = self._next = position
        self._is_loaded = True
        self._setting += 1

    def set_epoch(self, epoch: int) -> None:
        self._setting += 1
        if self._next is not None and self._next.epoch == epoch:
            return
        if self._is_loaded and self._next == (epoch + 1, 0):
            warnings.warn(
                f"set_epoch({epoch}) repeats an epoch that the loaded state has finished; to go "
                "on, start from state['epoch']",
                stacklevel=3,
            )
        self._next, self._is_loaded = Position(epoch, 0), False
        if not (self._running() and self.saved.epoch == epoch):
            self.prepare_next()

    def return_to(self, earlier: "Epochs") -> None:
        """Undo what iterators did since this copy was made, unless a position was set since."""
        if self._setting == earlier._setting:
            vars(self).update(vars(earlier))

    def before_batch(self, cursor: Cursor) -> None:
        if cursor.has_begun:
            takes_next = self._is_loaded and self._running() is cursor
        else:  # unless the position was set anew for a later iterator
            takes_next = cursor.setting >= self._newest_setting
        cursor.has_begun = True
        if takes_next:
            cursor.position = self.prepare_next()
            self._leader, self._next, self._is_loaded = weakref.ref(cursor), None, False

    def after_batch(self, cursor: Cursor, position: Position) -> None:
        cursor.move(position)
        if self._running() is cursor:
            self.saved = position
            if not position.offset:
                self._leader, self._next = None, self._next or position
