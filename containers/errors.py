"""The errors that data can cause, and a way to add context to any error."""

import errno
import importlib
import traceback
from typing import Any


class DataError(ValueError):
    """Stored data is damaged or does not fit the rest of its data set."""


class MissingFileError(FileNotFoundError, DataError):
    """A file that the data set needs is not in its folder."""


class ChecksumError(DataError):
    """Stored bytes are not those that were written."""


class UnknownKeyError(KeyError, ValueError):
    """A key chain or pattern matches nothing."""

    __str__ = ValueError.__str__  # KeyError would put the message in quotes


def has_changed(place: str) -> OSError:
    """No DataError, so that it is never skipped as damage."""
    return OSError(errno.ESTALE, f"{place} has changed; open the data set again")


def import_extra(module: str, extra: str, user: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise ImportError(f"{user} needs {error.name}: pip install 'framefeed[{extra}]'") from None


def add_context(error: BaseException, context: str) -> None:
    """Make `error` show `context`. It keeps its type, so that callers can still catch it."""
    if isinstance(error, OSError) and error.strerror:
        error.strerror = f"{error.strerror} [{context}]"
    elif not error.args:
        error.args = (f"[{context}]",)
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} [{context}]",)
    if context not in str(error):
        error.add_note(f"[{context}]")


def mark_damaged(error: BaseException) -> None:
    """Record that the stored bytes caused `error`, so that reading again would not help."""
    error.__dict__["_damaged"] = True


def is_from_pillow(error: BaseException) -> bool:
    """Pillow reports a damaged image as an OSError, but without the system's error number."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    origin = frames[-1].f_globals.get("__name__", "") if frames else ""
    return isinstance(error, OSError) and error.errno is None and origin.startswith("PIL.")


def is_damaged(error: BaseException) -> bool:
    return "_damaged" in error.__dict__


def is_unreadable(error: BaseException) -> bool:
    """Whether the data may be the cause. A user's decoder may raise any type for it."""
    return isinstance(error, OSError | ValueError) or is_damaged(error)
