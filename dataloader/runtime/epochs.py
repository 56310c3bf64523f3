"""Which position each iterator starts from, and which one moves the saved state."""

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

    def _leads(self, cursor: Cursor) -> bool:
        return self._leader is not None and self._leader() is cursor

    def _prepare_next(self) -> Position:
        self.saved = self._next = self._next or Position(self.saved.epoch + 1, 0)
        self._leader = None
        return self.saved

    def new_cursor(self) -> Cursor:
        self._newest_setting = self._setting
        return Cursor(self._prepare_next(), self._setting)

    def load(self, position: Position) -> None:
        self.saved = self._next = position
        self._is_loaded = True
        self._setting += 1

    def set_epoch(self, epoch: int) -> None:
        if self._next is not None and self._next.epoch == epoch:
            return
        self._next, self._is_loaded = Position(epoch, 0), False
        self._setting += 1
        if not (self._leader and self._leader() and self.saved.epoch == epoch):
            self._prepare_next()

    def before_batch(self, cursor: Cursor) -> None:
        if cursor.has_begun:
            takes_next = self._is_loaded and self._leads(cursor)
        else:  # unless the position was set anew for a later iterator
            takes_next = cursor.setting >= self._newest_setting
        cursor.has_begun = True
        if takes_next:
            cursor.position = self._prepare_next()
            self._leader, self._next, self._is_loaded = weakref.ref(cursor), None, False

    def after_batch(self, cursor: Cursor, position: Position) -> None:
        cursor.move(position)
        if self._leads(cursor):
            self.saved = position
            if not position.offset:
                self._leader, self._next = None, position
