"""Time stamps that a name spells as several numbers, and that count as one."""

import calendar
import re
from collections.abc import Collection, Iterable
from decimal import Decimal

import numpy as np

from containers.errors import DataError

_DATE = r"(?:19|20)\d\d[-_]?(?:0[1-9]|1[0-2])[-_]?[0-3]\d"
# Six digits that nothing follows might as well count frames.
_CLOCK = r"[0-2]\d(?:[-_:.][0-5]\d[-_:.][0-6]\d|[0-5]\d[0-6]\d(?=[-_.]\d))"
# A date with a time of day, or Unix seconds; then a fraction.
TIME = rf"(?<!\d)(?:{_DATE}[-_T ]{_CLOCK}(?:[-_.]\d{{1,9}})?|[12]\d{{9}}[-_]\d{{1,9}})(?!\d)"
DECIMAL_TIME = r"(?<!\d)[12]\d{9}\.\d+"

_LONGEST_STEP = 10  # into a new second, as a multiple of the longer ones within a second


def frame_number(text: str) -> Decimal:
    """What orders the frames, from a plain number or a time."""
    if not re.fullmatch(TIME, text):
        return Decimal(text)
    seconds, tail = _split(text)
    return seconds + Decimal(tail or 0).scaleb(-9)


def frame_numbers(texts: Collection[str]) -> dict[str, Decimal]:
    """Seen together, they tell decimals from ROS's `f"{secs}.{nsecs}"`, which lacks zeros."""
    plain = {text: frame_number(text) for text in texts}
    tails = [text[11:] for text in plain if re.fullmatch(DECIMAL_TIME, text)]
    if len(tails) < len(plain) or max(map(len, tails), default=0) != 9:
        return plain
    if any(tail[0] == "0" and tail[1:] for tail in tails):
        return plain
    padded = {text: frame_number(text.replace(".", "_")) for text in plain}
    if any(tail[-1] == "0" for tail in tails if tail[1:]):  # a trimmed decimal never ends so
        return padded
    if sorted(plain.values()) != [plain[text] for text in sorted(padded, key=padded.__getitem__)]:
        raise DataError(
            f"the frames' order depends on whether a time such as {min(plain, key=len)} is a "
            "decimal, or nanoseconds without their leading zeros. Give all names nine digits there"
        )
    return plain


def _split(text: str) -> tuple[int, str]:
    """Whole seconds, and the digits after them. These may lack their leading zeros."""
    digits = re.sub(r"\D", "", text)
    if text[:10].isdigit():
        return int(digits[:10]), digits[10:]
    date = int(digits[:4]), *(int(digits[at : at + 2]) for at in range(4, 14, 2))
    tail = digits[14:]
    return calendar.timegm(date), tail.ljust(9, "0") if text.endswith(f".{tail}") else tail


def are_timed(stems: Iterable[str]) -> bool:
    """Not if what looks like a fraction counts frames or cameras."""
    parts = []
    for stem in stems:
        if not (found := re.search(TIME, stem)):
            return False
        parts.append(_split(found[0]))
    numbers = np.array([(whole, int(tail or 0)) for whole, tail in parts])
    return keep_time(numbers, max(len(tail) for _, tail in parts))


def keep_time(numbers: np.ndarray, digits: int) -> bool:
    """Whether these rows are seconds and their fractions, which have that many digits."""
    seconds, tails = _steps(numbers)
    if not (is_new := seconds > 0).any() or np.median(np.abs(tails)) == 1:
        return False
    steps = seconds + tails / 10**digits
    usual = np.inf if is_new.all() else np.quantile(steps[~is_new], 0.9)
    return bool(np.median(steps[is_new]) <= _LONGEST_STEP * usual)


def are_decimal(stamps: Iterable[str]) -> bool:
    """Not if they are a start and a counter, which unlike tenths ends before the next second."""
    seconds, tails = _steps(np.array([[*map(float, text.split("."))] for text in stamps]))
    return bool(seconds.all() or (seconds == 1).any() or np.median(tails[seconds == 0]) != 1)


def _steps(numbers: np.ndarray) -> np.ndarray:
    """From each pair to the next larger one, by column."""
    changes = np.diff(numbers[np.lexsort(numbers.T[::-1])], axis=0)
    return changes[changes.any(axis=1)].T
