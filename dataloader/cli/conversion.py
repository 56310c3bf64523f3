"""What `pack` and `unpack` share: choosing what to copy, and saying what the copy lacks."""

from collections.abc import Sequence
from typing import Any

from containers import SequenceIndexMap
from containers.formats.paths import some
from containers.formats.views.selection import Stretches, choose
from containers.index_map import Skips
from containers.keys import PRESENT
from containers.store import FormatStore

_LISTED = 12
_HEADINGS = {
    "not_copied": "Not copied:",
    "source_lacks": "The source is incomplete, which the copy does not show:",
}


def chosen(
    source: FormatStore, keys: Sequence[str], exclude: Sequence[str], skip: Skips
) -> FormatStore:
    store = choose(source, keys or None, exclude)
    return Stretches(store, SequenceIndexMap(store.lengths, skip=skip)) if skip else store


def shortfalls(source: FormatStore, store: FormatStore, exclude: Sequence[str]) -> dict[str, Any]:
    """The copy will look whole, so this is the last place where they show."""
    known = {*store.schema, *source.match(exclude, "exclude")}
    unnamed = [key for key in source.partial if key not in known and not key.startswith(PRESENT)]
    remedy = (
        "Named in --keys, beside --keys '*' for the others, it is copied with zeros where it is "
        "absent or has another shape"
    )
    partial = f"{some(map(repr, unnamed), _LISTED)}: in some frames only. {remedy}"
    return {
        "not_copied": [partial] * bool(unnamed) + source.ignored(),
        "source_lacks": source.lacks() + source.gaps(),
    }


def shortfall_lines(report: dict[str, Any]) -> list[str]:
    lines = []
    for name, heading in _HEADINGS.items():
        if notes := report[name]:
            lines += [heading, *(f"  {note}" for note in notes[:_LISTED])]
            lines += [f"  and {len(notes) - _LISTED:,} more"] * (len(notes) > _LISTED)
    return lines
