"""Termination: SIGTERM only leaves a note, which the trainer reads after each step."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

EXIT_CODE = 128 + signal.SIGTERM


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """As SystemExit, so that `finally` blocks run. A further SIGTERM leaves them to finish."""

    def leave(*_: Any) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise SystemExit(EXIT_CODE)

    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGTERM, leave) if is_main else None
    try:
        yield
    finally:
        if handler is not None:
            signal.signal(signal.SIGTERM, handler)


def report_saved(checkpoint: Path) -> None:
    """Or under torchrun the end looks like a crash. Unbuffered, as a pipe's reader may be dead."""
    with suppress(OSError):
        os.write(2, os.fsencode(f"SIGTERM: saved {checkpoint}\n"))


class Termination:
    """A context that may be entered again from within."""

    def __init__(self) -> None:
        self.is_requested = False
        self._handlers: list[Any] = []

    def _note(self, *_: Any) -> None:
        self.is_requested = True

    def __enter__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self._handlers.append(signal.signal(signal.SIGTERM, self._note) if is_main else None)

    def __exit__(self, *_: object) -> None:
        if (handler := self._handlers.pop()) is not None:
            signal.signal(signal.SIGTERM, handler)
        if self.is_requested and not self._handlers:  # it came after the last step
            self.is_requested = False
            raise SystemExit(EXIT_CODE)
