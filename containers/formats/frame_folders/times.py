"""Time stamps that a name spells as several numbers, and that count as one."""

import calendar
import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

_DATE = r"(?:19|20)\d\d[-_]?(?:0[1-9]|1[0-2])[-_]?[0-3]\d"
_CLOCK = r"[0-2]\d[-_:.]?[0-5]\d[-_:.]?[0-6]\d"
# A date with a time of day and perhaps a fraction; or ROS's seconds and nanoseconds.
TIME = rf"(?<!\d)(?:{_DATE}[-_T ]{_CLOCK}(?:[-_.]\d+)?|[12]\d{{9}}[-_]\d{{1,9}})(?!\d)"

_LONGEST_STEP = 10  # into a new second, as a multiple of the longer ones within a second


def frame_number(text: str) -> Decimal:
    """Of a plain number, or of a time, in seconds."""
    if not re.fullmatch(TIME, text):
        return Decimal(text)
    if text[:10].isdigit():
        return Decimal(text[:10]) + Decimal(text[11:]).scaleb(-9)
    digits = re.sub(r"\D", "", text)
    date = int(digits[:4]), *(int(digits[at : at + 2]) for at in range(4, 14, 2))
    return calendar.timegm(date) + Decimal(f"0.{digits[14:]}")


def are_timed(stems: Iterable[str]) -> bool:
    """Not if the time names a recording, and what looks like its fraction counts the frames."""
    times = []
    for stem in stems:
        if not (found := re.search(TIME, stem)):
            return False
        times.append(float(frame_number(found[0])))
    seconds = np.unique(times)
    steps, is_new = np.diff(seconds), np.diff(seconds // 1) > 0
    if is_new.all() or not is_new.any():
        return bool(is_new.any())
    return bool(np.median(steps[is_new]) <= _LONGEST_STEP * np.quantile(steps[~is_new], 0.9))
