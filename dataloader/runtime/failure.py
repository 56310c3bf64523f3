"""An exception on its way from a worker to the caller."""

import pickle
import traceback
from typing import Any, NamedTuple

from dataloader.graph import pickling


class WorkerError(RuntimeError):
    """A worker process could not start, or the same sample kept killing workers."""


class WorkerTraceback(Exception):
    """Shown as the cause of an error that was raised in a worker."""


class Failure(NamedTuple):
    pickled: bytes
    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        summary = f"{type(error).__name__}: {error}"
        text = "".join(traceback.format_exception(error))
        notes = {"__notes__": getattr(error, "__notes__", [])}
        # Exceptions with their own __init__ or with open handles do not survive plain pickling.
        for candidate in (
            error,
            _Bare(type(error), error.args, error.__dict__),
            _Bare(type(error), (str(error),), notes),
        ):
            try:
                pickled = pickling.pickled(candidate)
                if str(pickle.loads(pickled)) == str(error):
                    return cls(pickled, summary, text)
            except Exception:
                continue
        return cls(pickle.dumps(RuntimeError(summary)), summary, text)

    def error(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception:
            error = RuntimeError(self.summary)
        error.__cause__ = WorkerTraceback(f"\n{self.traceback.rstrip()}")
        return error


class _Bare(NamedTuple):
    """Unpickles as the exception, made without calling its `__init__`."""

    kind: type[BaseException]
    args: tuple[Any, ...]
    attributes: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, tuple(self)


def _rebuild(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = args
    error.__dict__.update(attributes)
    return error
